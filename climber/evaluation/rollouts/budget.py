"""Holds a night to its budgets. Dollars and time are turned into rollouts, at the pace so far."""

import math
import time
from collections.abc import Callable

from climber.config import NightSettings
from climber.domain.night import Night, NightEnding
from climber.domain.rollout import Rollout
from climber.evaluation.executors.conversation.users import spend_of
from climber.evaluation.rollouts.transcripts import calls_of, usage
from climber.models import Models, Spend
from climber.store.usage import Allowance
from climber.util.values import as_dict

_USABLE_SHARE = 0.9  # of what is left, in case later rollouts cost more
_SLOW_SECONDS = 0.5  # seconds a rollout, from which a night's length is the agent's and not Climber's own


class Budget:
    def __init__(
        self, night: Night, settings: NightSettings, month: Allowance, models: Models, spent: int
    ) -> None:
        self.spent = spent  # starts of the agent and a backtest's calls, retries included
        self.kept_back: Callable[[], int] = lambda: 0  # for a later phase, which lifts this
        self._night, self._models = night, models
        self._usd = min(month.usd, math.inf if settings.max_usd is None else settings.max_usd)
        self._tokens = math.inf
        if night.method == "backtest":  # All its calls are Climber's own, so the caps on those hold too.
            self._usd = min(self._usd, math.inf if settings.max_model_usd is None else settings.max_model_usd)
            self._tokens = settings.max_model_tokens or math.inf
        self.backtest_spend = Spend()
        self._seconds = min(month.seconds, 60 * (settings.max_minutes or math.inf))
        self._started = time.monotonic() - night.seconds
        self._ended = self._slow = 0
        self._agent_usd = self._dearest = self._waited = 0.0
        self._model_caps, self._dearest_user = (settings.max_model_usd, settings.max_model_tokens), 0.0
        self._hold_models()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def caps_dollars(self) -> bool:
        return self._usd < math.inf

    @property
    def is_blind(self) -> bool:
        """Whether there is a cap on dollars, and the agent has reported none."""
        return (
            self.caps_dollars and self._ended > 0 and not self._agent_usd and self._night.method != "backtest"
        )

    @property
    def is_slow(self) -> bool:
        """Whether nearly every rollout is. A mean would count the starts of a quick agent."""
        return self._slow > 3 * (self._ended - self._slow)

    def charge(self) -> bool:
        """Spends one, and says whether that was one of the night's own, which must be recorded."""
        self.spent += 1
        return True

    def count(self, rollout: Rollout) -> None:
        tokens_in, tokens_out, usd = usage(rollout)
        usd = usd or 0.0
        calls = calls_of(rollout)
        if rollout.method == self._night.method:  # A backtest that only screens says nothing of the pace.
            self._ended, self._waited = self._ended + calls, self._waited + rollout.seconds
            self._slow += calls * (rollout.seconds >= calls * _SLOW_SECONDS)
        # A simulated user's cost is on the models' bill already, but the next rollout will have it too.
        user = spend_of(as_dict((rollout.reply or {}).get("user")))
        self._dearest_user = max(self._dearest_user, self._share(user))
        self._agent_usd, self._dearest = self._agent_usd + usd, max(self._dearest, usd + user.usd)
        if rollout.method == "backtest":
            self.backtest_spend += Spend(tokens_in or 0, tokens_out or 0, usd)
        self._hold_models()

    def allows(self, running: int) -> bool:
        """Whether one more rollout fits, even if it and those under way cost as much as any has."""
        if self.seconds + self._waited / max(1, self._ended) >= self._seconds:
            return False
        if self._spent_tokens * (1 + (running + 1) / max(1, self._ended)) > self._tokens:
            return False
        if self.caps_dollars and not self._ended:
            return not running and self._usd > 0
        models, headroom = self._models, self._models.headroom
        if (
            self._dearest_user
            and self._dearest_user * (running + 1) + self._share(models.spent + headroom) > 1
        ):
            return False
        return self._dearest * (running + 1) <= self._usd - headroom.usd - self._spent_usd + 1e-12

    def affordable(self) -> int:
        """The rollouts that the whole night can have, less any that are kept back."""
        return int(min(self._ceilings().values())) - self.kept_back()

    def limit(self) -> NightEnding:
        """The budget that binds."""
        ceilings = self._ceilings()
        return min(ceilings, key=ceilings.__getitem__)

    @property
    def _spent_usd(self) -> float:
        return self._agent_usd + self._models.spent.usd

    @property
    def _spent_tokens(self) -> int:
        return self.backtest_spend.tokens + self._models.spent.tokens

    def _share(self, spend: Spend) -> float:
        """Of the caps on model calls, which limit rollouts too once a simulated user spends under them."""
        amounts = zip((spend.usd, spend.tokens), self._model_caps, strict=True)
        return max((amount / cap for amount, cap in amounts if cap), default=0.0)

    def _ceilings(self) -> dict[NightEnding, float]:
        def at_pace(used: float, most: float) -> float:
            if used >= most:
                return self.spent
            return (
                self.spent + _USABLE_SHARE * (most - used) / used * self._ended
                if used and self._ended
                else math.inf
            )

        spent, headroom = self._models.spent, self._models.headroom
        by_user = at_pace(self._share(spent), 1 - self._share(headroom)) if self._dearest_user else math.inf
        return {
            "budget": self._night.budget,
            "spending_cap": min(
                at_pace(self._spent_usd, self._usd - headroom.usd),
                at_pace(self._spent_tokens, self._tokens),
                by_user,
            ),
            "time_limit": at_pace(self.seconds, self._seconds),
        }

    def _hold_models(self) -> None:
        if self.caps_dollars:
            self._models.lower_cap(self._usd - self._agent_usd, "what max_usd leaves for model calls")


class ScreeningBudget(Budget):
    """Counts the calls of a backtest that only screens. So many of them cost the night one rollout, and its
    dollars and time are the night's."""

    def __init__(self, night: Budget, rollouts: int, calls_a_rollout: int) -> None:
        self._of_night, self._rate = night, calls_a_rollout
        self.spent, self.calls, self.kept_back = 0, rollouts * calls_a_rollout, lambda: 0

    @property
    def seconds(self) -> float:
        return self._of_night.seconds

    @property
    def caps_dollars(self) -> bool:
        return self._of_night.caps_dollars

    @property
    def is_slow(self) -> bool:
        return self._of_night.is_slow

    def charge(self) -> bool:
        self.spent += 1
        return (self.spent - 1) % self._rate == 0 and self._of_night.charge()

    def count(self, rollout: Rollout) -> None:
        self._of_night.count(rollout)

    def allows(self, running: int) -> bool:
        return self._of_night.allows(running)

    def affordable(self) -> int:
        return self.calls

    def limit(self) -> NightEnding:
        return self._of_night.limit()
