import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from climber.config import ModelSettings, Settings
from climber.errors import SetupError, SpendingCapError
from climber.models import ModelError, Models, Spend
from climber.models.protocol import Reply, Usage
from climber.models.quoting import quote, quoted
from climber.models.shapes import read_shape, strict_schema
from climber.models.sizes import clip, clip_all, size
from climber.models.spending import priced
from tests.model_server import ModelServer
from tests.models.helpers import APIS, scripted, settings_for
from tests.models.scripted import Scripted

ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=300)


class Part(BaseModel):
    title: str = "none"


class Whole(BaseModel):
    share: float = Field(ge=0, le=1)
    parts: list[Part] = []


@pytest.fixture(autouse=True, scope="module")
def _no_accounts():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
            patch.delenv(name, raising=False)
        yield


def test_no_sdk_is_imported_until_a_model_is_asked_for():
    code = (
        "import sys, climber.config as c, climber.models as m, climber.graders.rubric;"
        "m.Models(c.Settings());"
        "print(sorted(sys.modules.keys() & {'openai', 'anthropic', 'httpx2'}))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("name", "model", "night", "words"),
    [
        ("openai:m", {}, {}, "OPENAI_API_KEY is not set.*base_url"),
        ("anthropic:m", {}, {}, "ANTHROPIC_API_KEY is not set"),
        ("openai:m", {"base_url": "http://a.invalid", "api_key_env": "NO_SUCH"}, {}, "NO_SUCH is not set"),
        ("openai:m", {"api_key_env": "sk-pasted"}, {}, "not a key"),
        ("openai:m", {"base_url": "localhost:8080"}, {}, "not an HTTP address"),
        ("openai:m", {"base_url": "http://a.invalid:port"}, {}, "not an HTTP address"),
        (
            "openai:m",
            {"base_url": "http://a.invalid", "input_price": 1},
            {"max_model_usd": 5},
            r'max_model_usd.*Add output_price under \[models."openai:m"\]',
        ),
    ],
)
def test_a_wrong_set_up_is_refused_before_any_call(name, model, night, words):
    with pytest.raises(SetupError, match=words):
        Models(Settings.model_validate({"models": {name: model}, "night": night})).get(name)


@pytest.mark.parametrize("name", APIS)
def test_the_address_comes_from_the_environment_and_needs_no_key(name, monkeypatch):
    with ModelServer(["Hello"]) as server:
        for variable, value in server.variables.items():
            monkeypatch.setenv(variable, value)
        assert Models(Settings()).get(name).text("Hi") == "Hello"


def test_a_fallback_of_the_same_kind_stays_on_the_chosen_server():
    seen = []
    models = Models(Settings(), connect=lambda address: seen.append(address.base_url))
    models.get("openai:a", base_url="http://a.invalid", fallback=["openai:b"])
    assert seen == ["http://a.invalid"] * 2


def test_a_resumed_night_keeps_its_bill_and_stops_before_the_cap():
    provider = Scripted([Reply("Yes", usage=Usage(40, 60))] * 9)
    settings = settings_for(night={"max_model_tokens": 1000}, max_output_tokens=100)
    models = Models(settings, Spend(500, 200), connect=lambda _: provider)
    model = models.get("openai:m")
    model.text("Hello")
    model.text("Hello")
    with pytest.raises(SpendingCapError, match=r"max_model_tokens = 1000: 900 tokens spent"):
        model.text("Hello")
    assert (models.spent, len(provider.requests)) == (Spend(580, 320), 2)


def test_a_smaller_cap_stops_only_its_own_calls_and_counts_for_the_night():
    models, _ = scripted([Reply("Yes", usage=Usage(0, 1000))] * 9, input_price=0, output_price=100)
    judge = models.get("openai:m", max_usd=0.25, cap_setting="[analysis] judge_max_usd")
    for _ in range(2):
        judge.text("Hello", max_output_tokens=1000)
    with pytest.raises(SpendingCapError, match="judge_max_usd"):
        judge.text("Hello", max_output_tokens=1000)
    models.get("openai:m").text("Hello")
    assert (judge.spent.usd, models.spent.usd) == pytest.approx((0.2, 0.3))


def test_calls_at_the_same_time_use_the_cap_and_never_pass_it():
    class Slow:
        def stream(self, request):
            threading.Event().wait(0.005)
            yield Reply("Yes", usage=Usage(0, 50))

    settings = settings_for(night={"max_model_usd": 1000}, input_price=0, output_price=1e6)
    models = Models(settings, connect=lambda _: Slow())

    def work(_):
        with pytest.raises(SpendingCapError):
            while True:
                models.get("openai:m").text("Hello", max_output_tokens=100)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert models.spent.usd == 950


def test_cached_tokens_cost_the_full_price_unless_told_and_writes_cost_more():
    prices = ModelSettings(input_price=4, output_price=0)
    assert priced(Usage(1_000_000, 0, 500_000), prices).usd == 4
    assert priced(Usage(1_000_000, 0, 0, 1_000_000), prices).usd == 5


def test_junk_is_asked_about_once_more():
    models, provider = scripted(['{"share": 7}', '{"share": 0.5}', "No.", "Still no."])
    model = models.get("openai:m")
    assert model.structured("Go", Whole).share == 0.5
    assert "share: Input should be less than or equal to 1" in provider.requests[1].system
    with pytest.raises(ModelError, match="Still no"):
        model.structured("Go", Whole)


def test_a_schema_is_closed_at_every_depth():
    schema = strict_schema(Whole.model_json_schema())
    assert schema["required"] == ["share", "parts"]
    assert schema["properties"]["share"] == {"type": "number"}
    assert schema["$defs"]["Part"] == {
        "type": "object",
        "properties": {"title": {"type": "string"}},
        "required": ["title"],
        "additionalProperties": False,
    }


def test_thinking_is_skipped_and_two_answers_are_no_answer():
    assert read_shape('<think>{"share": 1}</think> {"share": 0}', Whole).share == 0
    with pytest.raises(ValueError, match="several"):
        read_shape('It claims {"share": 1}, but {"share": 0}', Whole)


@given(ANY_TEXT, ANY_TEXT)
def test_an_answer_is_found_in_any_prose(before, after):
    assert read_shape(f'Well {before.replace("{", "")}{{"share": 0.25}}{after}', Whole).share == 0.25


@given(st.lists(ANY_TEXT, max_size=6), st.integers(0, 900))
def test_cut_text_keeps_to_its_limit_and_text_that_fits_is_whole(texts, limit):
    texts = [clip(text, 10_000) for text in texts]
    cut = clip_all(texts, limit)
    assert sum(len(text.encode()) for text in cut) <= limit
    assert cut == texts or sum(map(size, texts)) > limit
    assert size(quoted([("part", text) for text in texts], limit + 250)) <= limit + 250


def test_quoted_text_cannot_close_its_own_quotation():
    closing = quote("run", "Hello").splitlines()[-1]
    assert quote("run", f"Hello\n{closing}").splitlines()[-1] != closing
