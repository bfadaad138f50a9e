"""Other tools' datasets as case files, and `[cases] columns`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from climber.domain.case_file import load_cases
from climber.errors import SetupError
from climber.graders import KINDS

OWN_FILES = {
    "own.jsonl": (
        '{"input": "Where is A1?", "expected": "late", "question": "other", "answer": "said"}\n'
        '{"input": {"q": "Refund"}, "metadata": {"lang": "de"}, "vars": {"q": 1}, "topic": "money"}\n'
        '{"id": 7, "input": "Cancel it", "group": "g", "inputs": {"q": "x"}, "outputs": {"a": "y"}}\n'
        '{"input": "Capital of Peru?", "target": ["Lima", "lima"], "topic": "maps"}\n'
        '{"input": "Pick one", "choices": ["a", "b"], "target": "A", "metadata": {"level": 1}}\n'
        '{"input": "Pick another", "choices": ["a", "b"], "target": "B", "split": "holdout"}\n'
    ),
    "own.csv": (
        "Question;answer\n\nInput;answer;answer;topic;input_tokens;__expected\n"
        'Where is A2?;x;y;late;3;\n"[1, 2]";x;y;sums;4;3\nHello;;;;;\nGoodbye;;;talk;;\n'
    ),
}
# As the last release, which read no other columns, computed them.
RELEASED = {
    "own.jsonl": "44f0126b92 holdout, 254f64e347 holdout, 7 dev, b2e342f672 dev, 54c968734e holdout, "
    "a482de7511 holdout",
    "own.csv": "260dbe9526 dev, b9a2410277 dev, d73908b1d9 dev, 3b921c3869 dev",
}


@pytest.fixture
def read(tmp_path):
    def load(name, text, **columns):
        (tmp_path / name).write_text(text if isinstance(text, str) else json.dumps(text))
        return load_cases(tmp_path / name, columns=columns)

    return load


@pytest.mark.parametrize("name", OWN_FILES)
@pytest.mark.parametrize("columns", [{}, {"metadata": ["topic"]}, {"expected": "answer"}])
def test_a_file_that_was_read_before_keeps_its_ids_and_sides(read, name, columns):
    cases = read(name, OWN_FILES[name], **columns)
    assert ", ".join(f"{case.id} {case.split}" for case in cases) == RELEASED[name]


def test_beside_input_a_column_named_answer_stays_ignored(read):
    [case] = read("a.json", [{"input": "Hi", "answer": "what it said", "outputs": {"a": 1}, "topic": "x"}])
    assert (case.expected, case.metadata) == (None, None)


@pytest.mark.parametrize(
    ("name", "text", "asked", "expected"),
    [
        ("a.jsonl", {"question": "Why?", "answer": "So", "split": "train"}, "Why?", "So"),
        ("a.csv", "Quiz\n\nQuestion;Answer\nWhich word?;group\n", "Which word?", "group"),
        ("a.json", [{"question": "Sum?", "answer": 0}], "Sum?", 0),
        ("a.csv", "input,target\nWhy?,So\n", "Why?", "So"),
        ("a.json", [{"input": "Why?", "target": ["So"]}], "Why?", "So"),
        ("a.json", [{"input": "Why?", "target": ["So", "As"]}], "Why?", {"any_of": ["So", "As"]}),
        ("a.csv", 'input,target\nWhy?,"[""So"", ""As""]"\n', "Why?", {"any_of": ["So", "As"]}),
        ("a.json", [{"inputs": {"q": "Why?"}, "outputs": {"a": "So"}}], {"q": "Why?"}, "So"),
        (
            "a.json",
            {"examples": [{"inputs": {"q": 1}, "outputs": {"a": 1, "b": 2}}]},
            {"q": 1},
            {"a": 1, "b": 2},
        ),
        ("a.csv", 'inputs,outputs\n"{""q"": ""Why?""}","{""a"": ""So""}"\n', {"q": "Why?"}, "So"),
        ("a.csv", "id,input_q,input_lang,output_a\n1,Why?,en,So\n", {"q": "Why?", "lang": "en"}, "So"),
        ("a.csv", "text,__expected,__description\nWhy?,is: so,x\n", {"text": "Why?"}, "is: so"),
        (
            "a.csv",
            "question,lang,__expected\nWhy?,en,icontains: so\n",
            {"question": "Why?", "lang": "en"},
            "so",
        ),
        ("a.csv", "q,__expected1,__expected2\nWhy?,contains:a,contains-all: b\n", {"q": "Why?"}, ["a", "b"]),
        ("a.csv", 'q,__expected\nWhy?,"contains-any: a, b"\n', {"q": "Why?"}, {"any_of": ["a", "b"]}),
        ("a.csv", "q,__expected\nWhy?,not-contains: sorry\n", {"q": "Why?"}, None),
        ("a.csv", "q,__expected\nWhy?,is-json\n", {"q": "Why?"}, None),
        ("a.csv", "q,__expected\nWhy?,similar(0.8):so\n", {"q": "Why?"}, None),
        ("a.csv", "q,__expected\nWhich?,python\n", {"q": "Which?"}, "python"),
        ("a.yaml", "- vars: {at: 10:30}\n  assert:\n  - {type: equals, value: no}\n", {"at": "10:30"}, "no"),
        (
            "a.yml",
            "prompts: [x]\ntests:\n- vars: {day: 2026-01-02, n: 3}\n",
            {"day": "2026-01-02", "n": 3},
            None,
        ),
        (
            "a.json",
            [{"vars": {"q": 1}, "assert": [{"type": "cost"}, {"type": "regex", "value": "a+"}]}],
            {"q": 1},
            "a+",
        ),
    ],
)
def test_other_tools_datasets_are_read_as_they_are(read, name, text, asked, expected):
    assert [(case.input, case.expected) for case in read(name, text)] == [(asked, expected)]


def test_choices_reach_the_agent_and_tell_one_question_from_another(read):
    rows = [
        {"input": "Which is odd?", "choices": choices, "target": "A"} for choices in ([1, 2], [3, 4], [3, 4])
    ]
    first, second = read("a.json", rows)
    assert (first.metadata, second.metadata) == ({"choices": [1, 2]}, {"choices": [3, 4]})
    assert first.id == read("b.json", [{"input": "Which is odd?"}])[0].id != second.id
    assert first.split == second.split


def test_columns_map_anything_else(read):
    text = 'Ticket,Body,Context,Gold,Lang,Note\nT1,Why?,"{""plan"": ""pro""}",So,en,private\n'
    columns = {"id": "ticket", "expected": "GOLD", "metadata": ["Lang", "context.plan"]}
    [case] = read("a.csv", text, input="Body", **columns)
    assert (case.id, case.input, case.expected) == ("T1", "Why?", "So")
    assert case.metadata == {"Lang": "en", "context.plan": "pro"}
    assert read("a.csv", text, input=["Body", "Lang"])[0].input == {"Body": "Why?", "Lang": "en"}
    assert read("a.json", [{"inputs": {"q": {"text": "Why?"}}}], input="inputs.q.text")[0].input == "Why?"


@pytest.mark.parametrize(
    ("name", "text", "columns", "message"),
    [
        ("a.csv", "Our quiz\nBody;Gold\nWhy?;So\n", {}, "The file has: body, gold. Say which"),
        ("a.csv", "id,Body\n1,Why?\n", {}, "The file has: id, body. "),
        ("a.json", [{"body": {"text": "Why?"}}], {}, "The file has: body, body.text. "),
        ("a.csv", "Body,Gold\nWhy?,So\n", {"input": "Bdy"}, 'names "Bdy", and a.csv has only: body, gold'),
        ("a.csv", "Body,Gold\nWhy?,So\n,As\n", {"input": "Body"}, 'a.csv:3: "input" is missing'),
        ("a.yaml", "- vars: {q: 1}\n- vars: {q: [\n", {}, "a.yaml:3: not valid YAML"),
        ("a.yaml", "- vars: {q: 1}\n- file://more.csv\n", {}, "a.yaml:2: this is not a JSON object"),
        ("a.csv", "```csv\nquestion,answer\nWhy?,So\n```\n", {}, "a.csv:4: this is not a case"),
        ("a.yaml", "- vars: {q: 1}\n- vars: more.yaml\n", {}, 'a.yaml:2: "input" is missing'),
        ("a.json", [{"inputs": {}}], {}, 'a.json:1: "input" is missing'),
        ("a.yaml", "- vars: &a [*a]\n", {}, "not valid YAML"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(read, name, text, columns, message):
    with pytest.raises(SetupError) as caught:
        read(name, text, **columns)
    assert message in str(caught.value)


@pytest.mark.parametrize("kind", ["exact", "contains", "regex", "json"])
def test_any_one_of_several_targets_passes(kind):
    grade, check = KINDS[kind]
    expected = {"any_of": ["Lima", "Cusco"]}
    scores = [grade({"expected": expected, "output": output})[0] for output in ("Lima", "Cusco", "Quito")]
    assert (scores, check(expected), check({"any_of": ["Lima", None]})) == ([1, 1, 0], None, "is missing")


VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "a", "contains-any:", "type", "equals", "[1]"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "value"]), inner),
    max_leaves=5,
)
NAMES = [
    "input",
    "question",
    "vars",
    "assert",
    "__expected",
    "target",
    "outputs",
    "choices",
    "tests",
    "metadata",
]


@given(st.lists(st.dictionaries(st.sampled_from(NAMES), VALUES), max_size=3))
def test_any_rows_give_cases_with_distinct_ids_or_a_clear_error(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(rows))
    try:
        cases = load_cases(path)
    except SetupError as error:
        assert str(error).startswith("any.json:")
    else:
        assert len({case.id for case in cases}) == len(cases) <= len(rows) + 1


def test_the_commands_follow_the_columns(make, run):
    rows = "".join(f"{topic} {n},ok,not-contains: x\n" for topic in ("apples", "cheese") for n in range(15))
    project = make(files={"old.csv": "Body,Gold,__expected\n" + rows})
    columns = {"input": "Body", "expected": "Gold"}
    exact = {"kind": "exact", "command": None, "persistent": None}
    project.configure(cases={"path": "old.csv", "columns": columns}, grader=exact)
    checked = run(project, "cases", "check", "--json").json
    assert checked["dev"] + checked["holdout"] == 30
    assert any("exact grader cannot check promptfoo's not-contains" in line for line in checked["warnings"])
    assert "scored it 1" in run(project, "doctor").output
    project.configure(cases={"columns": {"Body": "input"}})
    assert '"body" is not one of id, input' in run(project, "cases", code=2).output
