"""The models of one night: finds each by its name, and keeps their common bill."""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from climber.config import ModelSettings, Settings
from climber.errors import SetupError
from climber.models.endpoint import Endpoint
from climber.models.model import Model
from climber.models.protocol import Address, MissingKeyError, Provider
from climber.models.spending import Account, Spend, SpendTracker
from climber.models.waiting import Patience

_HOSTS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_NOTHING = Spend()


def connect(address: Address) -> Provider:
    if address.name.startswith("anthropic:"):
        from climber.models.anthropic_messages import AnthropicMessages

        return AnthropicMessages(address)
    if address.api == "embeddings":
        from climber.models.openai_embeddings import OpenAIEmbeddings

        return OpenAIEmbeddings(address)
    from climber.models.openai_chat import OpenAIChat
    from climber.models.openai_either import ChatOrResponses
    from climber.models.openai_responses import OpenAIResponses

    if address.api == "chat":
        return OpenAIChat(address)
    return OpenAIResponses(address) if address.api or address.hosted else ChatOrResponses(address)


class Models:
    """Safe to share between threads. `spent` is what the night had spent before it was resumed.

    Outside a night, `account` takes the place of its caps and its bill.
    """

    def __init__(
        self,
        settings: Settings,
        spent: Spend = _NOTHING,
        *,
        connect: Callable[[Address], Provider] = connect,
        account: Account | None = None,
    ) -> None:
        self._settings, self._connect = settings, connect
        caps = settings.night.max_model_usd, settings.night.max_model_tokens
        self._night = account or Account(*caps, "[night] max_model_usd", "[night] max_model_tokens", spent)
        self._tracker = SpendTracker()
        self.headroom = _NOTHING  # what the caps must have left for a call in mid-rollout to be made
        self._endpoints: dict[Address, Endpoint] = {}
        self._lock = threading.Lock()
        self._cancel = threading.Event()

    @property
    def spent(self) -> Spend:
        return self._night.spent

    @property
    def key_variables(self) -> list[str]:
        """Those that the settings name as holding a model's key."""
        return [model.api_key_env for model in self._settings.models.values() if model.api_key_env]

    def count(self, spent: Spend) -> None:
        """Adds to the night's bill what another program reports to have spent."""
        self._tracker.add(self._night, spent)

    def lower_cap(self, usd: float, setting: str) -> None:
        """Lowers the night's cap on dollars, if it is higher. Messages then call it `setting`."""
        if self._night.max_usd is None or usd < self._night.max_usd:
            self._night.max_usd, self._night.usd_setting = max(0.0, usd), setting

    def cancel(self) -> None:
        """Ends the calls under way on every thread, and refuses new ones. For Ctrl-C."""
        self._cancel.set()

    def get(
        self,
        name: str,
        *,
        base_url: str | None = None,
        fallback: Sequence[str] = (),
        max_usd: float | None = None,
        max_tokens: int | None = None,
        cap_setting: str = "its own cap",
        seconds: float = math.inf,
        within: Model | None = None,
        embeds: bool = False,
    ) -> Model:
        """Raises SetupError now for what can be known without a call.

        `max_usd`, `max_tokens` and `seconds` limit all calls through the result together, within the
        night's caps. Messages call the first two `cap_setting`. Its calls also count as calls of `within`,
        and end by the same deadline. One that `embeds` replies with a vector for each message.
        """
        own = Account(max_usd, max_tokens, cap_setting, cap_setting)
        accounts = [own, *(within.accounts if within else [self._night])]
        deadline = min(time.monotonic() + seconds, within.patience.deadline if within else math.inf)
        chain = []
        for each in dict.fromkeys([name, *fallback]):
            settings = self._settings.models.get(each, ModelSettings())
            same_api = each.partition(":")[0] == name.partition(":")[0]
            address = _address(each, settings, base_url if same_api else None)
            for account in accounts:
                _check_prices(each, settings, account)
            chain.append(self._endpoint(replace(address, api="embeddings") if embeds else address, settings))
        return Model(chain, accounts, Patience(deadline, self._cancel), self)

    def _endpoint(self, address: Address, settings: ModelSettings) -> Endpoint:
        with self._lock:
            if address not in self._endpoints:
                provider, night = self._connect(address), self._settings.night
                self._endpoints[address] = Endpoint(address, provider, settings, night, self._tracker)
            return self._endpoints[address]


def base_url_of(name: str, settings: ModelSettings, base_url: str | None = None) -> str:
    api = name.partition(":")[0]
    return (settings.base_url or base_url or os.environ.get(f"{api.upper()}_BASE_URL") or _HOSTS[api]).strip()


def _address(name: str, settings: ModelSettings, base_url: str | None) -> Address:
    api, _, model = name.partition(":")
    if api not in _HOSTS or not model:
        raise SetupError(f'"{name}" is not the name of a model. Write openai:NAME or anthropic:NAME.')
    section, url_env = f'[models."{name}"]', f"{api.upper()}_BASE_URL"
    chosen = settings.base_url or base_url
    url = base_url_of(name, settings, base_url)
    if not _is_url(url):
        source = "base_url" if chosen else url_env
        example = "http://localhost:8080" + urlsplit(_HOSTS[api]).path
        raise SetupError(f'{source} for {name} is not an HTTP address. Write it like "{example}".')
    if settings.api and api != "openai":
        raise SetupError(f"{section} api chooses between OpenAI's two APIs. Remove it from this model.")
    hosted = f".{urlsplit(url).hostname}".endswith(f".{urlsplit(_HOSTS[api]).hostname}")  # or a region of it
    key_env = settings.api_key_env or f"{api.upper()}_API_KEY"
    if not key_env.isidentifier():
        raise SetupError(f"{section} api_key_env must be the name of an environment variable, not a key.")
    key = os.environ.get(key_env, "").strip()
    if not key and (hosted or settings.api_key_env):
        other = "" if settings.api_key_env else f", or set base_url under {section} for a local server"
        raise MissingKeyError(f"{name} needs a key, and {key_env} is not set. Export it{other}.")
    if not (key.isascii() and key.isprintable()):
        raise MissingKeyError(f"{key_env} holds characters that no key has. Copy the key again.")
    return Address(
        name, url, hosted, key_env, key or None, settings.timeout, settings.api, settings.reasoning_effort
    )


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return (
            parts.scheme in ("http", "https")
            and bool(parts.hostname)
            and parts.port != 0
            and url.isprintable()
        )
    except ValueError:
        return False


def _check_prices(name: str, settings: ModelSettings, account: Account) -> None:
    missing = [price for price in ("input_price", "output_price") if getattr(settings, price) is None]
    if missing and account.max_usd is not None:
        raise SetupError(
            f"{account.usd_setting} is in dollars, and the price of {name} is not known. Add "
            f'{" and ".join(missing)} under [models."{name}"], in dollars a million tokens (0 if it is free).'
        )
