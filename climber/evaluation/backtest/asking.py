"""One attempt at one call to the backtest's model, on this machine or on a Dask worker."""

from typing import NamedTuple

from msgspec.structs import replace

from climber.config import Settings
from climber.models import ModelError, Models
from climber.models.protocol import Reply, Request


class Attempted(NamedTuple):
    reply: Reply | None
    error: str = ""
    may_pass: bool = False  # so another attempt is worth a call
    wait: float | None = None  # seconds, where the provider named them


class ModelCaller:
    """The model stands in for the agent, so it has a bill of its own. It never retries: each call has to be
    charged to the budget first."""

    def __init__(self, settings: Settings) -> None:
        """Raises SetupError for a missing key."""
        assert settings.backtest
        changed = {"retries": 0, "max_model_usd": None, "max_model_tokens": None}
        self._models = Models(
            settings.model_copy(update={"night": settings.night.model_copy(update=changed)})
        )
        self._model = self._models.get(settings.backtest.model)
        self._temperature = settings.backtest.temperature

    def attempt(self, request: Request) -> Attempted:
        try:
            *_, reply = self._model.stream(replace(request, temperature=self._temperature))
        except ModelError as error:
            if error.trouble == "refused":
                return Attempted(Reply(ending="refused"))
            cause = error.__cause__
            wait = cause.wait if isinstance(cause, ModelError) else error.wait
            return Attempted(None, str(error), error.trouble == "passing", wait)
        assert isinstance(reply, Reply)
        return Attempted(reply)

    def stop(self) -> None:
        self._models.cancel()
