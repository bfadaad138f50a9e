"""Templates, in which every value is text: escaped, with control characters made visible."""

import re
from datetime import UTC, datetime
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from climber.domain.candidate import LIVE, VETOED
from climber.review import prose
from climber.server import choosing, readable, transcripts
from climber.server.scales import scale
from climber.store import pages
from climber.store.scope import ALL_RUNS
from climber.util.phrases import LONGEST, Snippet, snippet
from climber.util.text import as_text, counted, digest, one_line, printable
from climber.util.tracebacks import last_line


def render(template: str, **given: object) -> str:
    defaults: dict[str, object] = {"style": None, "token": None, "config": None, "form": {}}
    defaults |= {"query": {}, "scope": None, "here": None}
    return _TEMPLATES.get_template(template).render(defaults | given)


def asset(name: str) -> str:
    return (files("climber.server") / "templates" / name).read_text("utf-8")


def asset_names() -> list[str]:
    """The stylesheets, scripts and images, which are served as they are."""
    return _TEMPLATES.list_templates(["css", "js", "svg"])


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value


def _when(moment: datetime | None) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if moment else ""


def _unprefixed(message: str) -> str:
    """A refusal, for a page that has said already that nothing was changed."""
    rest = re.sub(r"\ANothing was changed[.:] ", "", message)
    return message if rest == message else re.sub(r"\A[a-z]+(?= )", lambda word: word[0].capitalize(), rest)


@pass_context
def _scoped(context: Context, address: str, **more: object) -> str:
    """Another page, for the agent and the period that are chosen on this one."""
    return choosing.with_choice(address, context.get("query", {}), **more)


@pass_context
def _changed(context: Context, address: str, **changes: object) -> str:
    """This page, from its start, with some of its query changed."""
    return choosing.with_choice(address, {}, **{**context["query"], "page": None, **changes})


@pass_context
def _marked(context: Context, text: str) -> Markup:
    """With each match of the page's `pattern` marked."""
    pattern = context.get("pattern")
    parts = re.split(f"({pattern.removeprefix('(?i)')})", text, flags=re.IGNORECASE) if pattern else [text]
    shown = (Markup("<mark>{}</mark>" if at % 2 else "{}").format(printable(p)) for at, p in enumerate(parts))
    return Markup().join(shown)


@pass_context
def _first_match(context: Context, text: str) -> Snippet | None:
    return snippet(text, pattern) if (pattern := context.get("pattern")) else None


_TEMPLATES = Environment(
    loader=PackageLoader("climber.server"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "as_text": as_text,
    "counted": counted,
    "digest": digest,
    "one_line": one_line,
    "unprefixed": _unprefixed,
    "when": _when,
    "scoped": _scoped,
    "marked": _marked,
    "first_match": _first_match,
    "as_lines": readable.as_lines,
    "as_is": lambda values: {value: value for value in values},
    "changed": _changed,
    "number": "{:,}".format,
    "percent": "{:.1%}".format,
    "words": lambda name: name.replace("_", " "),
}
_TEMPLATES.globals |= {"prose": prose, "scale": scale, "ROWS": pages.PAGE, "STEPS": transcripts.STEPS}
_TEMPLATES.globals |= {"LIVE": LIVE, "VETOED": VETOED, "ALL_RUNS": ALL_RUNS, "LONGEST": LONGEST}
_TEMPLATES.globals |= {"readable": readable, "last_line": last_line, "nested": transcripts.nested}
_TEMPLATES.tests |= {"day": re.compile(r"\d{4}-\d\d-\d\d").fullmatch, "measured": transcripts.is_measured}
_TEMPLATES.globals |= {"PERIODS": choosing.PERIODS, "describe_period": choosing.describe_period}
