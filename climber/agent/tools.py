"""Typed functions as tools: the schema comes from the signature, and descriptions from the docstring."""

import asyncio
import atexit
import contextvars
import inspect
import json
import re
import threading
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic_core import to_jsonable_python

from climber.errors import OutageError
from climber.models.protocol import ToolSpec
from climber.models.shapes import problems
from climber.util.text import Json, as_text, storable

# What wrong arguments commonly cause.
_MENDABLE = (
    ValueError,
    LookupError,
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
)
# HTTP libraries share no base class with each other or with Python's own errors, but they share names.
_PASSING = re.compile(r"\w*Connection(Error|Closed)|\w*Timeout(Error|Exception)?|NetworkError")


class Mistake(Exception):
    """Raised by a tool for an error that the model can mend. The message should say how."""


class Tool:
    """A `final` tool ends the run when it succeeds. A `read_only` one changes nothing by being called."""

    def __init__(
        self,
        function: Callable[..., object],
        *,
        name: str | None = None,
        needs_approval: bool = False,
        final: bool = False,
        read_only: bool = False,
    ) -> None:
        self.name, self._function = name or function.__name__, function
        self.needs_approval, self.final, self.read_only = needs_approval, final, read_only
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ValueError("providers take only names of up to 64 ASCII letters, digits and underscores")
        hints, given = get_type_hints(function, include_extras=True), inspect.signature(function).parameters
        self._parameters = [p for p in given.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        # Aliases, since pydantic keeps such names as "schema" and "json" for itself.
        fields: dict[str, Any] = {
            f"p{n}": (
                Annotated[hints.get(p.name, Any), Field(alias=p.name)],
                ... if p.default is p.empty else p.default,
            )
            for n, p in enumerate(self._parameters)
        }
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        self._arguments = create_model(self.name, __config__=config, **fields)
        schema = _untitled(self._arguments.model_json_schema())
        # The whole docstring, since parsers drop text that follows a section, where an edit may add some.
        self.spec = ToolSpec(self.name, " ".join((function.__doc__ or "").split()), schema)
        for described in docstring_parser.parse(function.__doc__ or "").params:
            if described.description and described.arg_name in schema["properties"]:
                text = " ".join(described.description.split())
                schema["properties"][described.arg_name].setdefault("description", text)

    def check(self, arguments: str) -> list[object]:
        """A value for each parameter. Raises Mistake."""
        try:
            return list(dict(self._arguments.model_validate_json(arguments.strip() or "{}")).values())
        except ValidationError as error:
            schema = json.dumps(self.spec.parameters)
            raise Mistake(
                f"The arguments are not valid: {problems(error)}. They must fit {schema}"
            ) from error

    def __call__(self, arguments: str) -> str:
        values = list(zip(self._parameters, self.check(arguments), strict=True))
        placed = [value for p, value in values if p.kind is p.POSITIONAL_ONLY]
        named = {p.name: value for p, value in values if p.kind is not p.POSITIONAL_ONLY}
        try:
            result = self._function(*placed, **named)
            if inspect.iscoroutine(result):
                result = _runner(threading.get_ident()).run(result, context=contextvars.copy_context())
        except _MENDABLE as error:
            if is_passing(error):
                raise
            hint = "Check the arguments against the tool's description, or try another way."
            raise Mistake(f"{describe(error).rstrip('.')}. {hint}") from error
        if not isinstance(result, str):
            try:
                result = as_text(to_jsonable_python(result, fallback=str))
            except ValueError:  # such as bytes that are not text
                result = str(result)
        return storable(result)


def is_passing(error: BaseException) -> bool:
    """Whether a tool's fault may be gone at the next try."""
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int):
        return status in (408, 429) or 500 <= status < 600
    kinds = [*type(error).__mro__, *type(getattr(error, "reason", None)).__mro__]  # urllib wraps its cause
    return OutageError in kinds or any(_PASSING.fullmatch(kind.__name__) for kind in kinds)


def describe(error: BaseException) -> str:
    return storable(f"{type(error).__name__}: {error}".removesuffix(": "))


@cache
def _runner(thread: int) -> asyncio.Runner:
    """One event loop for all of a thread's calls, since a client that is kept between them belongs to it."""
    runner = asyncio.Runner()
    atexit.register(runner.close)
    return runner


def _untitled(schema: Json) -> Json:
    """Without the titles that pydantic makes from names, which only cost tokens."""
    if isinstance(schema, dict):
        return {
            key: value if key == "default" and "type" in schema else _untitled(value)
            for key, value in schema.items()
            if not (key == "title" and isinstance(value, str))
        }
    return schema
