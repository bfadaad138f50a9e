from climber.config import Settings
from climber.models import Models
from tests.models.scripted import Scripted

APIS = ["openai:m", "anthropic:m", "openai:responses"]


def settings_for(server=None, night=None, **model):
    """Settings under which all of APIS are served by `server`, and retries do not wait."""
    urls = (
        [server.openai_url, server.anthropic_url, server.openai_url]
        if server
        else ["http://scripted.invalid"] * 3
    )
    models = {name: {"base_url": url, **model} for name, url in zip(APIS, urls, strict=True)}
    models["openai:responses"]["api"] = "responses"
    return Settings.model_validate({"models": models, "night": {"retry_wait": 0, **(night or {})}})


def scripted(script, night=None, **model):
    """Models that follow a script in this process, and the provider that keeps their requests."""
    provider = Scripted(script)
    return Models(settings_for(None, night, **model), connect=lambda _: provider), provider
