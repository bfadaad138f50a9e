"""The variables of `[agent] env`, and which of them are secrets."""

import os
import re

from climber.config import FILE_NAME, Settings
from climber.errors import SetupError
from climber.util.masking import Masker

_REFERENCE = re.compile(r"\$\{(\w+)\}")
_SECRET_NAME = re.compile(r"(?i)secret|passw|credential|(key|token|pass|_pwd|auth|cookie|dsn)$")
_RANDOM_LOOKING = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^\s/]\S{11,}")
_SHORTEST_SECRET = 6  # characters. To mask a shorter value would mask ordinary words and numbers too


def agent_variables(settings: Settings) -> dict[str, str]:
    """With each `${NAME}` filled in from Climber's own environment."""

    def fill(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise SetupError(f"[agent] env in {FILE_NAME} needs the variable {found[1]}. Export it.")
        return os.environ[found[1]]

    return {name: _REFERENCE.sub(fill, value) for name, value in _written(settings).items()}


def borrowed_secrets(settings: Settings) -> list[str]:
    """Each `${NAME}` that a scheduled night must be given as a secret."""
    return list(filter(_SECRET_NAME.search, _borrowed(settings)))


def borrowed_settings(settings: Settings) -> dict[str, str | None]:
    """What `${NAME}` stands for, except for keys: a new key must not void the rollouts of the old one."""
    return {name: os.environ.get(name) for name in _borrowed(settings) if not _SECRET_NAME.search(name)}


def rollout_masker(settings: Settings) -> Masker:
    """It also masks each value that is named like a secret, and any `${NAME}` that looks like one."""
    secrets = set()
    for name, value in _written(settings).items():
        is_secret = _SECRET_NAME.search(name)
        secrets |= {value} if is_secret else set()
        for other in _REFERENCE.findall(value):
            text = os.environ.get(other, "")
            if is_secret or _SECRET_NAME.search(other) or _RANDOM_LOOKING.fullmatch(text):
                secrets.add(text)
    long = sorted((text for text in secrets if len(text) >= _SHORTEST_SECRET), key=len, reverse=True)
    return Masker([*map(re.escape, long), *settings.ingest.mask], settings.ingest.mask_emails)


def _written(settings: Settings) -> dict[str, str]:
    return settings.agent.env if settings.agent else {}


def _borrowed(settings: Settings) -> list[str]:
    return _REFERENCE.findall("\n".join(_written(settings).values()))
