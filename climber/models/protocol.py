"""What is sent to a model and what comes back, whoever provides it."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Literal, Protocol

import msgspec

from climber.errors import OutageError, SetupError
from climber.util.text import Json

Ending = Literal["done", "cut_off", "refused"]
Trouble = Literal[
    "passing",  # worth another try
    "lasting",  # a person has to mend it
    "overflow",  # the request is longer than the model's context
    "no_tools",  # the model or its server cannot call tools
    "wrong_api",  # the server wants the request on OpenAI's Responses API
    "cut_off",
    "refused",
    "junk",  # the reply does not have the shape that was asked for
]
# In a signed block, the name of the model that gave it. Such a block holds whatever else in the conversation
# changes. Anthropic's have no such key: they are the whole reply, and are refused once anything has changed.
SOURCE = "source_model"


class ToolCall(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: str  # as the model wrote them, which may not be JSON

    @property
    def readable(self) -> dict[str, Json]:
        """The arguments, or none where they are not a JSON object."""
        try:
            return msgspec.json.decode(self.arguments, type=dict[str, Json])
        except (msgspec.DecodeError, RecursionError):
            return {}


class ToolSpec(msgspec.Struct, frozen=True):
    name: str
    description: str
    parameters: Json


class Message(msgspec.Struct, frozen=True, omit_defaults=True):
    role: Literal["user", "assistant", "tool", "system"]  # the last for instructions in mid-conversation
    text: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    is_error: bool = False
    signed: tuple[Json, ...] = ()  # the provider's own blocks, where it wants them back unchanged


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    schema: Json = None  # of the reply
    max_output_tokens: int | None = None
    seed: int | None = None
    temperature: float | None = None


class Usage(msgspec.Struct, frozen=True):
    input_tokens: int  # those read from or written to a cache included
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    ending: Ending = "done"
    usage: Usage | None = None
    signed: tuple[Json, ...] = ()


class Text(msgspec.Struct, frozen=True):
    """The next piece of a reply. It is empty where what arrived is not for showing."""

    text: str


class Retry(msgspec.Struct, frozen=True):
    """The pieces so far are void: the reply starts again."""

    reason: str


class ModelError(OutageError):
    def __init__(
        self,
        message: str,
        trouble: Trouble,
        *,
        wait: float | None = None,
        free: bool = False,
        denied: bool = False,
    ):
        super().__init__(message)
        self.trouble = trouble
        self.wait = wait  # seconds, where the provider named them
        self.free = free  # the request was turned away, so nothing is billed
        self.denied = denied  # for the key, the credit or the quota, so any other request would fail too


class MissingKeyError(SetupError):
    """The fault is in the environment, and says nothing about a harness that names the model."""


@dataclass(frozen=True)
class Address:
    """Where one model is served."""

    name: str  # such as "openai:NAME"
    base_url: str
    hosted: bool  # by the provider itself
    key_env: str
    key: str | None = field(repr=False)
    timeout: float
    api: str | None = None  # which of OpenAI's, where a setting chooses
    reasoning_effort: str | None = None

    @property
    def model(self) -> str:
        return self.name.partition(":")[2]


class Provider(Protocol):
    def stream(self, request: Request) -> Generator[Text | Reply, None, None]:
        """One attempt: pieces of text, then the whole reply. Raises ModelError."""
