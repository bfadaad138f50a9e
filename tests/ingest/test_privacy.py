"""Masking and forgetting. The keys are put together here, so that no scanner takes them for real ones."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from climber.cli import main
from climber.domain.rollout import Rollout
from climber.domain.run import Run, Step
from climber.store import Store, forgetting
from climber.store.frames import RunFrames
from climber.store.journal import open_journal
from climber.util.masking import MASK, Masker
from climber.util.text import input_key
from tests.ingest.helpers import all_text, chat, query, read_runs, said, tool_span, write

BODY = "q7Zr4Kx9Tm2Vb8Nc5Wd3Hf6Jg1Lp0Ys7Ua4E"
SECRETS = [
    *(prefix + BODY for prefix in ("sk-", "sk-ant-api03-", "sk-proj-", "ghp_", "hf_", "lsv2_pt_", "AIza")),
    "xoxb-1" + BODY,
    f"eyJ{BODY}.{BODY}.{BODY}",
    f"Bearer {BODY}",
    f"Authorization: Basic {BODY}==",
    f"postgres://app:{BODY}@db/main",
    f"API_KEY={BODY}",
    f'{{"access_token": "{BODY}"}}',
    f"-----BEGIN {'PRIVATE'} KEY-----\n{BODY}\n-----END {'PRIVATE'} KEY-----",
]
HARMLESS = [
    "task-management-system-for-large-teams",
    "api_key = os.environ['OPENAI_API_KEY']",
    "max_tokens: 4096",
    f"next_page_token={BODY}",
    "Authorization: Bearer YOUR_TOKEN_GOES_HERE",
    "commit 9bce4136e789ec006c62582f5f9d107d20f8b398",
    "Fare: Basic economy",
    "ana@example.org",
]


@given(st.sampled_from(SECRETS), st.sampled_from(["", "Use ", "\n", "("]), st.integers(0, 2))
def test_a_secret_is_masked_in_text_and_in_escaped_json(secret, before, escapes):
    text = f"{before}{secret} now"
    for _ in range(escapes):
        text = json.dumps({"text": text})
    run = Run(format="plain", metadata={"note": text}, steps=[Step("user", output=text)])
    (stored,) = RunFrames.of([run]).masked(Masker()).to_runs().values()
    assert stored.metadata["note"] == stored.steps[0].output == Masker().text(text)
    assert BODY not in stored.steps[0].output
    assert " now" in stored.steps[0].output


@given(st.text() | st.text(' aZ.{["\\\n\0\x7f') | st.text(' \t{}[]"\\1aÉßﬁ\x1c\x7f😀\ud83d'))
def test_a_stored_run_has_the_key_by_which_a_holdout_case_is_known(text):
    (keys,) = RunFrames.of([Run(format="plain", input=text)]).runs["input_keys"].to_list()
    assert keys == [input_key(text)]


@given(st.lists(st.sampled_from(["a" * 600, "b" * 600, "a" * 599 + "b", "a" * 601, "a", "", None])))
def test_long_texts_that_are_alike_stay_apart(texts):
    run = Run(format="plain", steps=[Step("system", output=text) for text in texts])
    assert RunFrames.of([run]).to_runs() == {0: run}


def test_a_long_text_is_masked_as_a_short_one_is():
    padding = "\n" + "word " * 41_000
    for text in (*SECRETS, *HARMLESS):
        assert Masker().text(text + padding) == Masker().text(text) + padding


@pytest.mark.parametrize("text", HARMLESS)
def test_other_text_is_left_alone(text):
    assert Masker().text(text) == text


def test_no_part_of_the_store_holds_a_secret(tmp_path):
    key = SECRETS[0]
    record = chat(*SECRETS, id=key, feedback=key, expected=[key], metadata={key: 1, "api_key": BODY})
    record["tools"] = [{"name": "find", "description": key}]
    call = {"id": "c", "function": {"name": "find", "arguments": {"password": BODY}}}
    record["messages"] += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": key}]
    write(tmp_path / "a.jsonl", record, tool_span(1, 2, key))
    write(tmp_path / "s.jsonl", {"id": key, "score": 0, "feedback": key}, {"id": "later", "feedback": key})
    report, runs = read_runs("a.jsonl", tmp_path, score_files=["s.jsonl"])
    assert (report.rejected, sorted(run.outcome for run in runs)) == (0, ["fail", "unknown"])
    assert BODY not in all_text(tmp_path)


def test_patterns_and_addresses_from_the_settings(climber, tmp_path):
    (tmp_path / "climber.toml").write_text(
        "[ingest]\nmask = ['(?<=card )\\d+', '^\"PIN']\nmask_emails = true"
    )
    record = chat("card 4417 for ana@example.org", "4417 books", metadata={"a": '"PIN 1'})
    write(tmp_path / "a.jsonl", record)
    climber("ingest", "a.jsonl", cwd=tmp_path)
    ((asked, answer, metadata),) = query(tmp_path, "SELECT input, output, metadata FROM runs")
    assert (asked, answer) == (f"card {MASK} for {MASK}", "4417 books")
    assert json.loads(metadata) == {"a": f"{MASK} 1"}


def test_new_settings_mask_the_stored_runs_of_files_that_are_read_again(tmp_path):
    path = write(tmp_path / "a.jsonl", chat("I am ana@example.org"), tool_span(1, 2, "bo@example.org"))
    read_runs(path, tmp_path)
    report, runs = read_runs(path, tmp_path, {"mask_emails": True})
    assert (report.new_runs, said(runs)) == (0, [[f"I am {MASK}"], [MASK]])
    assert query(tmp_path, "SELECT count(*) FROM internal.spans WHERE contains(body, '@')") == [(0,)]


def days_ago(days):
    return datetime.now(UTC) - timedelta(days=days)


def add_rollout(root, id, text, ended):
    names = dict.fromkeys(("commit", "files", "base_files", "agent", "case_id", "case_key"), "x")
    fields = {"night": 1, "purpose": "sample", "edits": [], "seed": 0, "seconds": 1, **names}
    with open_journal(Store(root / ".climber")) as journal:
        journal.add(
            Rollout(run_id=id, ended_at=ended, reply={"output": text}, **fields),
            Run(run_id=id, format="rollout", origin="rollout", ended_at=ended, output=text),
        )


@pytest.mark.slow
def test_forgetting_by_age_leaves_no_word_in_any_table_or_file(climber, tmp_path):
    old = {"timestamp": days_ago(40).isoformat(), "score": 0}
    records = [chat(f"Zanzibar {n}", "No", id=n, feedback="It left out Zanzibar", **old) for n in range(3)]
    kept = chat("Kept", id="new", timestamp=days_ago(20).isoformat())
    write(tmp_path / "a.jsonl", *records, kept, tool_span(1, 2, "Zanzibar"))
    write(tmp_path / "s.jsonl", {"id": 0, "feedback": "Zanzibar again"})
    read_runs("a.jsonl", tmp_path, score_files=["s.jsonl"])
    add_rollout(tmp_path, "old", "Zanzibar", days_ago(40))
    add_rollout(tmp_path, "recent", "Kept", days_ago(1))
    climber("analyze", cwd=tmp_path)
    analysis = "SELECT count(*) FROM findings UNION ALL SELECT count(*) FROM cluster_runs"
    assert (0,) not in query(tmp_path, analysis)
    assert b"Zanzibar" in (tmp_path / ".climber/climber.duckdb").read_bytes()

    assert climber("forget", "--older-than", "30d", cwd=tmp_path).stdout == "Forgot 5 runs.\n"
    assert "zanzibar" not in all_text(tmp_path).lower()
    assert query(tmp_path, analysis) == [(0,), (0,)]
    assert query(tmp_path, "SELECT run_id FROM rollouts") == [("recent",)]

    write(tmp_path / "copy.jsonl", *records, kept, tool_span(1, 3, "Zanzibar"))
    report, runs = read_runs(["a.jsonl", "copy.jsonl"], tmp_path, score_files=["s.jsonl"])
    assert (report.new_runs, report.known_runs, report.forgotten_runs, len(runs)) == (0, 1, 4, 2)
    assert "zanzibar" not in all_text(tmp_path).lower()


@pytest.fixture
def forget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        result = CliRunner().invoke(main, ["forget", *arguments])
        assert result.exit_code == code, result.output
        return result.output

    return run


def test_forgetting_by_id(forget, tmp_path):
    path = write(tmp_path / "a.jsonl", chat("One", id=1), chat("Two", id=1), chat("Three", id="c"))
    _, (first, second, _) = read_runs(path, tmp_path)
    add_rollout(tmp_path, "r", "Zanzibar", days_ago(0))
    assert first.run_id in forget("c", "1", code=2)
    assert forget("c", "--dry-run") == "Would forget 1 run.\n"
    assert json.loads(forget("c", "r", first.run_id, "--json"))["forgotten_runs"] == 3
    assert read_runs(path, tmp_path)[1] == [second]
    assert "Zanzibar" not in all_text(tmp_path)


def test_forget_is_refused_while_a_night_runs(forget, tmp_path):
    add_rollout(tmp_path, "r", "Zanzibar", days_ago(0))
    with open_journal(Store(tmp_path / ".climber")):
        assert "running" in forget("r", code=1)
    assert query(tmp_path, "SELECT run_id FROM rollouts") == [("r",)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "either by ID or"), (["x"], 'No run has the id "x"'), (["--older-than", "soon"], "no age or date")],
)
def test_forget_used_wrongly(forget, arguments, message):
    assert message in forget(*arguments, code=2)


def test_scores_that_never_found_a_run_age_too(tmp_path):
    write(tmp_path / "s.jsonl", {"id": "lost", "feedback": "Zanzibar"})
    read_runs([], tmp_path, score_files=["s.jsonl"])
    for days, remains in ((1, True), (-1, False)):
        forgetting.forget_runs(Store(tmp_path / ".climber"), [], days_ago(days))
        assert ("Zanzibar" in all_text(tmp_path)) is remains
