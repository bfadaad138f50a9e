"""Tokens and dollars, held under caps."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from climber.config import ModelSettings
from climber.errors import SpendingCapError
from climber.models.protocol import Request, Usage
from climber.models.sizes import size

_CACHE_WRITE = 1.25  # times the input price, at Anthropic and at OpenAI
_TOOL_PREAMBLE = 600  # tokens that a provider may add to explain tools or a schema to the model
_OBJECTION = (
    "The next model call could pass {} = {}: {} spent, and it may take {}. Raise that setting to go on."
)


class TokenCapError(SpendingCapError):
    """The cap in the way is one on tokens."""


class Spend(msgspec.Struct, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0  # for models whose prices are set

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.usd + other.usd,
        )


def priced(usage: Usage, prices: ModelSettings) -> Spend:
    full = prices.input_price or 0.0
    cached = full if prices.cached_price is None else prices.cached_price
    plain = max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0)
    millionths = (
        (plain + usage.cache_write_tokens * _CACHE_WRITE) * full
        + usage.cache_read_tokens * cached
        + usage.output_tokens * (prices.output_price or 0.0)
    )
    return Spend(usage.input_tokens, usage.output_tokens, millionths / 1e6)


def worst_case(request: Request, prices: ModelSettings) -> Spend:
    """The most that a request can cost: no token is shorter than a byte, and OpenAI caches unasked."""
    most = size(request) + (_TOOL_PREAMBLE if request.tools or request.schema else 0)
    return priced(Usage(most, request.max_output_tokens or 0, 0, most), prices)


@dataclass(eq=False)
class Account:
    """What has been spent under one pair of caps."""

    max_usd: float | None
    max_tokens: int | None
    usd_setting: str
    tokens_setting: str
    spent: Spend = field(default_factory=Spend)
    held: list[Spend] = field(default_factory=list)  # for calls under way
    last_held: Spend = field(default_factory=Spend)

    def objection(self, more: Spend) -> SpendingCapError | None:
        total = self.spent + more
        if self.max_usd is not None and total.usd > self.max_usd:
            sums = f"${self.spent.usd:.4f}", f"${more.usd:.4f}"
            return SpendingCapError(_OBJECTION.format(self.usd_setting, f"{self.max_usd:g}", *sums))
        if self.max_tokens is not None and total.tokens > self.max_tokens:
            sums = f"{self.spent.tokens:,} tokens", f"{more.tokens:,}"
            return TokenCapError(_OBJECTION.format(self.tokens_setting, self.max_tokens, *sums))
        return None


class SpendTracker:
    """Sets a call's worst case aside before it is made, so that calls at the same time cannot pass a cap."""

    def __init__(self) -> None:
        self._settled = threading.Condition()

    def hold(self, accounts: Sequence[Account], worst: Spend) -> None:
        with self._settled:
            while True:
                for account in accounts:
                    if objection := account.objection(worst):
                        raise objection
                if not any(account.objection(sum(account.held, worst)) for account in accounts):
                    break
                # Calls under way mostly cost far less than was set aside for them.
                self._settled.wait()
            for account in accounts:
                account.held.append(worst)
                account.last_held = worst

    def add(self, account: Account, cost: Spend) -> None:
        with self._settled:
            account.spent += cost

    def settle(self, accounts: Sequence[Account], worst: Spend, cost: Spend) -> None:
        with self._settled:
            for account in accounts:
                account.held.remove(worst)
                account.spent += cost
            self._settled.notify_all()
