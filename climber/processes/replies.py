"""Finds the reply among whatever else a program printed."""

import json
import re
from collections.abc import Collection, Iterator

from climber.util.nesting import MOST_LEVELS
from climber.util.text import Json

_LOG_KEYS = {"level", "levelname", "severity", "lvl"}
_LEVEL = re.compile(r"trace|debug|verbose|info|notice|warn(ing)?|error|critical|fatal|[1-6]0", re.IGNORECASE)
_LOG_CONTENTS = {"msg", "message", "event", "error", "time", "timestamp", "ts", "asctime"}
_OBJECT_START = re.compile(r'^[ \t]*\{(?=\s*")', re.MULTILINE)
_REPLY_KEY = re.compile(r'"(output|score)"\s*:')
_TOO_DEEP = json.loads("[" * (MOST_LEVELS + 1) + "]" * (MOST_LEVELS + 1))
_STATUS = r"(?:40[1-3]|429|5\d\d)"
_PROVIDER_TROUBLE = re.compile(
    # The names of SDKs' errors, and the codes in providers' error bodies.
    r"(?:RateLimit|InternalServer|ServiceUnavailable|Overloaded|APIConnection|APITimeout|Authentication"
    r"|PermissionDenied|RemoteProtocol|Throttling|ExpiredToken|UnrecognizedClient|AccessDenied|ModelStreamError"
    r"|ServiceQuotaExceeded|NoCredentials|DefaultCredentials|LoadAPIKey)(?:Error|Exception)"
    r"|\bAPI call error:|\bRate limit exceeded\b|\bAPI key is not set\b"  # as promptfoo words them
    r"|ResourceExhausted|RESOURCE_EXHAUSTED|UNAUTHENTICATED|PERMISSION_DENIED|API_KEY_INVALID"
    r"|\b(?:overloaded|authentication|permission|billing|api|server)_error\b|rate_limit_(?:error|exceeded)"
    r"|insufficient_quota|invalid_api_key|billing_hard_limit_reached"
    # A stream that fails has had its 200, so its error has no status.
    r"|\bopenai\.APIError\b|(?i:the server had an error|error occurred (?:while processing|during streaming))"
    r"|(?i:credit balance is too low|insufficient quota|exceeded your current quota"
    r"|quota exceeded for|(?:invalid|incorrect|expired|missing)[ _-](?:x-)?api[ _-]?key"
    r"|api[ _-]?key (?:not valid|(?:has |is )?(?:expired|invalid|missing)|client option must be set)"
    r"|could not resolve authentication method|missing credentials)"
    rf"|(?i:(?:error code|returned error|status(?:[ _]?code)?|http(?:/[\d.]+| ?error)?)\W{{0,4}}{_STATUS}\b)"
    rf"|\b{_STATUS}\W{{1,3}}(?i:too many requests|rate limit|server error|internal server error|bad gateway"
    r"|service unavailable|gateway time-?out|overloaded|unauthori[sz]ed|payment required|forbidden"
    r"|client error)"
)


def find_reply(stdout: str, keys: Collection[str]) -> dict[str, Json] | None:
    """The last object that has one of `keys`, or failing that the last that has an `error`."""
    objects = [found for found in _objects(stdout) if not _is_log(found)]
    answers = [found for found in objects if not found.keys().isdisjoint(keys)]
    errors = [found for found in objects if found.get("error") and _LOG_KEYS.isdisjoint(found)]
    return next(reversed(answers or errors), None)


def plain_text(stdout: str) -> str:
    """What a program printed, less its JSON log lines."""
    lines = stdout.replace("\r\n", "\n").split("\n")
    logs = {line for line in lines if any(map(_is_log, _objects(line)))}
    return "\n".join(line for line in lines if line not in logs).strip()


def is_provider_trouble(stderr: str) -> bool:
    """Whether a program died of a provider's trouble or refusal. One that it survived is not the cause."""
    _, traceback, rest = stderr.rpartition("Traceback (most recent call last):")
    if traceback:
        cause = [line for line in rest.splitlines() if not line.startswith(" ")]
    else:
        cause = [line for line in stderr.splitlines() if not line.lstrip().startswith("at ")]
        cause = cause if "Node.js v" in stderr else cause[-3:]
    return bool(_PROVIDER_TROUBLE.search("\n".join(cause)))


def provider_trouble_in(errors: str) -> str | None:
    """The first of these lines that tells of a provider's trouble or refusal."""
    return next(filter(_PROVIDER_TROUBLE.search, errors.splitlines()), None)


def _is_log(found: dict[str, Json]) -> bool:
    """A key's name is not enough, since an answer may have a `severity` of its own."""
    has_level = any(_LEVEL.fullmatch(str(found[key])) for key in _LOG_KEYS & found.keys())
    return has_level and not _LOG_CONTENTS.isdisjoint(found)


def _objects(text: str) -> Iterator[dict[str, Json]]:
    """JSON objects that begin a line. One may span several."""
    decoder, position = json.JSONDecoder(parse_constant=lambda _: None), 0
    while start := _OBJECT_START.search(text, position):
        try:
            found, position = decoder.raw_decode(text, start.end() - 1)
        except ValueError:
            position = start.end()
        except RecursionError:
            # If this is a reply, it must be refused as too deep, and not passed over or waited for.
            position = start.end()
            yield dict.fromkeys(_REPLY_KEY.findall(text[position:].partition("\n")[0]), _TOO_DEEP)
        else:
            yield found
