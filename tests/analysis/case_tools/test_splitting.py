import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from climber.analysis.case_tools.splitting import balance
from climber.config import load_config
from climber.domain.case import Case
from tests.analysis.runs import Project
from tests.analysis.runs import run as made_run

ASKED = [f"where is parcel {n}" for n in range(24)]


def lines(form, between="\n"):
    return between.join(form.replace("ASK", asked) for asked in ASKED)


# Each file as it was, and as it should be once each side has been replaced by SIDE.
FILES = {
    "lines.jsonl": (
        lines('{"input": "ASK", "n": 1.10, "note": "caf\\u00e9 }", "metadata": {"split": 1}}', "\r\n"),
        lines(
            '{"input": "ASK", "n": 1.10, "note": "caf\\u00e9 }", "metadata": {"split": 1}, "split": "SIDE"}',
            "\r\n",
        ),
    ),
    "blank.jsonl": (lines('{"Split": null, "input": "ASK"}'), lines('{"Split": "SIDE", "input": "ASK"}')),
    "tight.json": (
        "[" + lines('{"input":"ASK"}', ",") + "]",
        "[" + lines('{"input":"ASK","split":"SIDE"}', ",") + "]",
    ),
    "wide.json": (
        "[\n" + lines('\t{\n\t\t"input": "ASK"\n\t}', ",\n") + "\n]\n",
        "[\n" + lines('\t{\n\t\t"input": "ASK",\n\t\t"split": "SIDE"\n\t}', ",\n") + "\n]\n",
    ),
    "sheet.csv": (
        "My café's cases\n\nInput;Expected;Note;;\n" + lines('"ASK;\n""now""";yes'),
        "My café's cases\n\nInput;Expected;Note;split;\n" + lines('"ASK;\n""now""";yes;;SIDE'),
    ),
    "blank.csv": (
        "split,input\r\n" + lines(' "",ASK', "\r\n"),
        "split,input\r\n" + lines("SIDE,ASK", "\r\n"),
    ),
}
FOREIGN = {
    "tests.yaml": lines("- input: ASK"),
    "promptfoo.csv": "question,__expected\n" + lines("ASK,yes"),
    "inspect.jsonl": lines('{"input": "ASK", "target": "yes"}'),
    "wrapped.json": '{"tests": [' + lines('{"input": "ASK"}', ",") + "]}",
}


def with_cases(folder, name, text, encoding="utf-8"):
    (folder / "climber.toml").write_text(f'[cases]\npath = "{name}"\n')
    (folder / name).write_bytes(text.encode(encoding))


def sides(folder):
    return {case.id: case.split for case in load_config(folder).load_cases()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", FILES)
def test_it_adds_the_sides_and_changes_nothing_else(tmp_path, run, name, encoding):
    with_cases(tmp_path, name, FILES[name][0], encoding)
    assert run(tmp_path, "cases", "split", "--json").json["holdout"] == 8
    written = (tmp_path / name).read_bytes()
    assert written.decode(encoding).replace("holdout", "SIDE").replace("dev", "SIDE") == FILES[name][1]
    assert Counter(sides(tmp_path).values()) == {"dev": 16, "holdout": 8}
    assert "Nothing was written" in run(tmp_path, "cases", "split").stdout
    assert (tmp_path / name).read_bytes() == written


@pytest.mark.parametrize("name", FOREIGN)
def test_another_tools_file_is_left_alone_and_the_sides_are_kept_beside_it(tmp_path, run, name):
    with_cases(tmp_path, name, FOREIGN[name])
    assert "climber.split.json" in run(tmp_path, "cases", "split", "--share", 0.5).stdout
    assert (tmp_path / name).read_text() == FOREIGN[name]
    assert "parcel" not in (tmp_path / "climber.split.json").read_text()
    for command in (["cases"], ["cases", "check"]):
        assert run(tmp_path, *command, "--json").json["holdout"] == 12
    (tmp_path / "climber.split.json").write_text('{"dev": ["a case, and not its hash"]}')
    assert "climber.split.json cannot be read" in run(tmp_path, "cases", code=2).stderr


def test_check_and_init_offer_it_only_while_the_split_is_uneven(tmp_path, run):
    with_cases(tmp_path, "cases.jsonl", "\n".join(json.dumps({"input": f"ask {n}"}) for n in range(90)))
    dev = [case for case in load_config(tmp_path).load_cases() if case.split == "dev"][:12]
    (tmp_path / "cases.jsonl").write_text(
        "\n".join(json.dumps({"input": case.input, "expected": "ok"}) for case in dev)
    )
    (tmp_path / "climber.toml").unlink()
    offer = "The holdout has 0 of the 12 cases. `climber cases split` would give it 4."
    assert offer in " ".join(run(tmp_path, "init").stdout.split())
    assert offer in run(tmp_path, "cases", "check", "--json", code=2).json["warnings"]
    assert run(tmp_path, "cases", "split", "--dry-run", "--json").json["path"] is None
    assert set(sides(tmp_path).values()) == {"dev"}
    run(tmp_path, "cases", "split")
    assert "cases split" not in run(tmp_path, "cases", "check").stdout


def test_a_case_that_a_night_has_run_keeps_its_side_under_any_id(finished, run):
    ran = {row["case_id"] for row in finished.sql("FROM rollouts")}
    before, path = sides(finished.root), finished.root / "cases.jsonl"
    added = "".join(json.dumps({"input": f"figs {n}", "expected": "ok"}) + "\n" for n in range(30))
    path.write_text(path.read_text().replace('"id": "c1', '"id": "renamed1') + added)
    assert run(finished, "cases", "split", "--share", 0.45, "--json").json["holdout"] == 54
    after = {key.replace("renamed", "c"): side for key, side in sides(finished.root).items()}
    assert {key: after[key] for key in ran} == {key: before[key] for key in ran}


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.sampled_from([None] * 6 + ["g", "h"])), min_size=1, max_size=40
    )
)
def test_groups_stay_together_and_each_answer_is_on_both_sides_in_proportion(rows):
    cases = [Case(f"c{n}", f"order {n}", answer, group=group) for n, (answer, group) in enumerate(rows)]
    found = balance(cases, (), wanted := round(len(cases) / 3))
    assert found == balance(cases[::-1], (), wanted)
    groups = Counter(case.group for case in cases if case.group)
    assert len({(case.group, found[case.id]) for case in cases if case.group}) == len(groups)
    assert abs(list(found.values()).count("holdout") - wanted) <= max(groups.values(), default=0) / 2
    for answer, count in Counter(case.expected for case in cases if not groups).items():
        held = sum(found[case.id] == "holdout" for case in cases if case.expected == answer)
        assert count < 3 or abs(held - count * wanted / len(cases)) <= 1


def test_a_case_whose_run_a_person_has_labelled_stays_dev(tmp_path, run):
    with_cases(tmp_path, "cases.jsonl", lines('{"input": "ASK"}'))
    dev = [case for case in load_config(tmp_path).load_cases() if case.split == "dev"][:4]
    Project(tmp_path).add(seen := [made_run(input=case.input) for case in dev])
    for each in seen:
        run(tmp_path, "label", each.run_id, "--fail")
    run(tmp_path, "cases", "split", "--share", 0.8)
    assert {sides(tmp_path)[case.id] for case in dev} == {"dev"}
