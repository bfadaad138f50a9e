"""Awkward but ordinary input gives the same runs as clean input, in every log format."""

import copy
import json
import re
from datetime import UTC, datetime, timedelta, timezone

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from climber.domain.run import Run, Step
from climber.ingest.files import TraceFile
from climber.ingest.formats.logs import FORMATS
from climber.ingest.formats.logs.transcript import Transcript
from climber.ingest.reading import BinaryFormat, ChatRun, FileFormat, Record
from tests.ingest.logs.helpers import LOGS, SAMPLES, calls, content, place, run_of, runs_in, sample

each_format = pytest.mark.parametrize("name", LOGS)
ARGUMENTS = ("arguments", "args", "input")


def read(name, value):
    """What the reader alone makes of a log with nothing beside it."""
    source = TraceFile(SAMPLES / name / LOGS[name], name, lasting=False)
    format = next(f for f in FORMATS if f.name == name and not isinstance(f, BinaryFormat))
    if isinstance(format, FileFormat):
        items = format.read((Record(line, row) for line, row in enumerate(value, 1)), source)
    else:
        items = format.read(value[0] if isinstance(value, list) else value, source)
    return [
        item.run if isinstance(item, ChatRun) else item for item in items if isinstance(item, Run | ChatRun)
    ]


def changed(value, change, key=None):
    if isinstance(value, dict):
        value = {name: changed(item, change, name) for name, item in value.items()}
    elif isinstance(value, list):
        value = [changed(item, change) for item in value]
    return change(key, value)


def places(value):
    """Each container in a value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@each_format
def test_numbers_and_flags_written_as_strings(name):
    quoted = changed(sample(name), lambda _, v: json.dumps(v) if isinstance(v, int | float) else v)
    (run,), (clean,) = read(name, quoted), read(name, sample(name))
    assert msgspec.structs.replace(run, metadata={}) == msgspec.structs.replace(clean, metadata={})


TIME_FORMS = {
    "no zone": lambda time: time.replace(tzinfo=None).isoformat(),
    "offset": lambda time: time.astimezone(timezone(timedelta(hours=-5))).isoformat(timespec="milliseconds"),
    "seconds": lambda time: time.timestamp(),
    "milliseconds": lambda time: int(time.timestamp()) * 1000,
    "nanoseconds": lambda time: str(int(time.timestamp()) * 10**9),
}


@pytest.mark.parametrize("form", TIME_FORMS)
@pytest.mark.parametrize("name", sorted(set(LOGS) - {"anthropic-messages", "swe-agent"}))
def test_times_in_any_form(name, form):
    def respell(key, value):
        if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\dT", value):
            return TIME_FORMS[form](datetime.fromisoformat(value.removesuffix("Z") + "Z"))
        if key in ("timestamp", "started_at", "ended_at") and value:
            return TIME_FORMS[form](datetime.fromtimestamp(value, UTC))
        return value

    clean = read(name, sample(name))
    assert any(step.ended_at for step in clean[0].steps)
    assert read(name, changed(sample(name), respell)) == clean


@pytest.mark.parametrize("name", sorted(set(LOGS) - {"swe-agent"}))  # its actions are plain text
@pytest.mark.parametrize("form", ["string", "object", "cut off", "null"])
def test_arguments_in_any_form(name, form):
    def respell(key, value):
        if key not in ARGUMENTS or not value or not str(value).startswith("{"):
            return value
        text = value if isinstance(value, str) else json.dumps(value)
        return {"string": text, "object": json.loads(text), "cut off": text[:-3], "null": None}[form]

    (clean,), (run,) = read(name, sample(name)), read(name, changed(sample(name), respell))
    expected = [{"cut off": text[:-3], "null": None}.get(form, text) for _, text, _, _ in calls(clean)]
    assert [text for _, text, _, _ in calls(run)] == expected != []


@each_format
def test_null_messages_and_results_lose_no_call(name):
    def blank(key, value):
        is_text = key in ("content", "text", "output", "observation", "thought", "data") and isinstance(
            value, str
        )
        return None if is_text else value

    (clean,), (run,) = read(name, sample(name)), read(name, changed(sample(name), blank))
    assert [call[:2] for call in calls(run)] == [call[:2] for call in calls(clean)]


@each_format
@given(data=st.data())
def test_an_odd_field_gives_a_sound_run_or_a_stated_cause(name, data):
    log = sample(name)
    container, key = data.draw(
        st.sampled_from([(c, k) for c, k in places(log) if c is not log or isinstance(k, str)])
    )
    container[key] = data.draw(st.sampled_from([None, "", "x", 7, True, [], [None], {}, {"a": 1}]))
    try:
        runs = read(name, log)
    except ValueError:
        return
    for run in runs:
        msgspec.convert(msgspec.to_builtins(run), Run)  # every field has its declared type
        assert all(step.parent is None or step.parent < position for position, step in enumerate(run.steps))


@each_format
@pytest.mark.slow
def test_odd_characters_and_windows_encodings(tmp_path, name):
    log = place(name, tmp_path)
    odd = (
        log.read_text()
        .replace(" the date", " \\ud83d\u2028 the date")
        .replace(" my loan", " \\ud83d\u2028 my loan")
    )
    log.write_bytes(("\n" + odd).replace("\n", "\r\n").encode("utf-16"))
    (run,) = runs_in(tmp_path)
    assert "\ufffd\u2028" in str(run.input).replace("\\u2028", "\u2028")
    assert calls(run) == calls(run_of(name, tmp_path / "clean"))


@each_format
def test_the_same_run_in_two_files_of_a_folder(tmp_path, name):
    log = place(name, tmp_path)
    log.with_name(f"{log.name}.copy{log.suffix}").write_text(log.read_text() + "\n")
    assert len(runs_in(tmp_path)) == 1


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("claude-code", ()),
        ("codex", ()),
        ("atif", ("steps",)),
        ("mini-swe-agent", ("messages",)),
        ("swe-agent", ("trajectory",)),
        ("looplet", ("steps",)),
    ],
)
@pytest.mark.slow
def test_a_log_that_grew_since_last_night(tmp_path, name, path):
    whole = sample(name)
    for share in (0.4, 0.6, 0.8):
        part = rows = copy.deepcopy(whole)
        for key in path:
            rows = rows[key]
        del rows[round(len(rows) * share) :]
        run_of(name, tmp_path, part)
    assert content(run_of(name, tmp_path, whole)) == content(run_of(name, tmp_path / "once"))


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_a_last_line_that_is_still_being_written(tmp_path, name):
    text = (SAMPLES / name / LOGS[name]).read_text()
    assert (
        run_of(name, tmp_path, text[: text.rindex("time zone")]).output != run_of(name, tmp_path, text).output
    )


@given(st.data())
def test_claude_code_rows_repeated_in_any_way(data):
    rows = sample("claude-code")
    cut = data.draw(st.integers(1, len(rows)))
    again = data.draw(st.lists(st.sampled_from(rows[:cut])))
    assert read("claude-code", rows[:cut] + again + rows[cut:]) == read("claude-code", rows)


@given(st.lists(st.permutations(range(3)), min_size=1, max_size=4))
def test_results_find_their_calls_when_ids_repeat_and_order_varies(orders):
    transcript = Transcript()
    for turn, order in enumerate(orders):
        reply = transcript.add(Step("model"))
        for number in range(3):
            transcript.call("tool", f"{turn}.{number}", number, reply)
        for number in order:
            transcript.result(str(number), f"{turn}.{number}", failed=False)
    run = transcript.complete(Run(format="test"))
    assert len(calls(run)) == 3 * len(orders)
    assert all(arguments == result for _, arguments, result, _ in calls(run))


@given(st.permutations("aaabbb"))
def test_parallel_sub_agents_are_each_told_whole(order):
    transcript = Transcript()
    reply = transcript.add(Step("model"))
    owners = {name: transcript.call(name, None, name, reply) for name in "ab"}
    for name in order:
        transcript.call(name, None, None, transcript.add(Step("model", name, parent=owners[name])))
    steps = transcript.complete(Run(format="test")).steps
    assert "".join(step.name for step in steps[1:]) == "ab" + "a" * 6 + "b" * 6
    assert all(steps[step.parent].name == step.name for step in steps[3:])
