"""A model as the rest of Climber uses it: with its fallbacks, and under its caps."""

import json
import time
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from climber.models.endpoint import Endpoint
from climber.models.protocol import Message, ModelError, Reply, Request, Retry, Text
from climber.models.shapes import Shape, read_shape, strict_schema
from climber.models.sizes import BYTES_A_TOKEN, clip, size
from climber.models.spending import Account, Spend
from climber.models.waiting import Patience
from climber.util.text import one_line, storable

if TYPE_CHECKING:
    from climber.models.catalog import Models

# Text, which loses its middle if it is too long; or a function that writes at most so many bytes.
Prompt = str | Callable[[int], str]

_REST = 300.0  # seconds for which a model that failed is tried last
_FRAMING = 300  # bytes, for a chat template and a second request to keep to the shape


class Model:
    """Safe to share between threads. A call raises ModelError, which is an outage, or SpendingCapError."""

    def __init__(
        self, chain: Sequence[Endpoint], accounts: Sequence[Account], patience: Patience, catalog: "Models"
    ) -> None:
        self.name, self.chain = chain[0].name, chain
        self.accounts = accounts  # its own first
        self.patience, self.catalog = patience, catalog

    @property
    def spent(self) -> Spend:
        """Through this object alone."""
        return self.accounts[0].spent

    @property
    def worst_case(self) -> Spend:
        """What the caps had to have left for its latest call."""
        return self.accounts[0].last_held

    @property
    def room(self) -> int:
        """The bytes that a request may have. It falls whenever a server says that one was too long."""
        return BYTES_A_TOKEN * min(each.context_tokens - each.output_tokens for each in self.chain)

    def stream(self, request: Request) -> Generator[Text | Retry | Reply, None, None]:
        """Ends with the whole reply."""
        now = time.monotonic()
        errors: list[ModelError] = []
        for endpoint in sorted(self.chain, key=lambda each: each.resting_until > now):
            if errors:
                yield Retry(str(errors[-1]))
            try:
                reply = yield from endpoint.stream(request, self.accounts, self.patience)
            except ModelError as error:
                if error.trouble in ("overflow", "no_tools"):  # the caller can mend these
                    raise
                endpoint.resting_until = time.monotonic() + _REST
                errors.append(error)
            else:
                yield reply
                return
        # A refusal is the model's answer only if no outage kept a fallback from giving another.
        first = next((error for error in errors if error.trouble != "refused"), errors[0])
        denied = all(error.denied for error in errors)
        raise ModelError(" Then ".join(map(str, errors)), first.trouble, denied=denied) from first

    def text(self, prompt: Prompt, *, system: str = "", max_output_tokens: int | None = None) -> str:
        """One whole reply. A refusal, or a reply that was cut off, raises ModelError."""
        return self._ask(prompt, Request(storable(system), (), max_output_tokens=max_output_tokens))

    def structured(
        self,
        prompt: Prompt,
        shape: type[Shape],
        *,
        system: str = "",
        max_output_tokens: int | None = None,
        seed: int | None = None,
        temperature: float | None = None,
    ) -> Shape:
        """One reply as a pydantic model. After junk it asks once more, and then raises ModelError."""
        schema = strict_schema(shape.model_json_schema())
        # Not every server enforces a schema, and some that do never show it to the model.
        system = (
            f"{storable(system)}\n\nReply with one JSON object that fits this schema:\n{json.dumps(schema)}"
        )
        request = Request(system.lstrip(), (), (), schema, max_output_tokens, seed, temperature)
        for _ in range(2):
            text = self._ask(prompt, request)
            try:
                return read_shape(text, shape)
            except ValueError as error:
                problem = one_line(str(error), 200)
            again = f"\n\nYour last reply could not be used: {problem}. Reply with the JSON object alone."
            request = replace(request, system=request.system + again)
        said = one_line(text, 120)
        raise ModelError(f'The reply of {self.name} cannot be used: {problem}. It said "{said}".', "junk")

    def _ask(self, prompt: Prompt, request: Request) -> str:
        while True:
            room = self.room
            left = room - size(request.system) - _FRAMING
            if left < _FRAMING:
                raise too_small(self.name)
            message = Message("user", clip(prompt if isinstance(prompt, str) else prompt(left), left))
            try:
                *_, reply = self.stream(replace(request, messages=(message,)))
            except ModelError as error:
                if error.trouble != "overflow" or self.room >= room:
                    raise
                continue
            assert isinstance(reply, Reply)
            if reply.ending != "done":
                raise unfinished(self.name, reply)
            return reply.text


def too_small(name: str) -> ModelError:
    fix = f'Serve it with a longer one, and set context_tokens under [models."{name}"].'
    return ModelError(f"The context of {name} is too short for its instructions. {fix}", "overflow")


def unfinished(name: str, reply: Reply) -> ModelError:
    if reply.ending == "refused":
        said = f': "{one_line(reply.text, 200)}"' if reply.text.strip() else "."
        return ModelError(f"{name} refused to answer{said}", "refused")
    fix = f'If that keeps happening, raise max_output_tokens under [models."{name}"].'
    return ModelError(f"The reply of {name} was cut off. {fix}", "cut_off")
