"""What `init` finds in a project that has another tool's suite, and the settings that name one."""

import pytest

from climber.config import load_config
from climber.errors import SetupError

TASK = "from inspect_ai import task\n\n@task\ndef desk(): ...\n"
TEST = "def test_it(): ...\n"
TRACE = '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}\n'


@pytest.fixture
def init(tmp_path, run):
    def write_and_run(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return run(tmp_path, "init").output, load_config(tmp_path).settings

    return write_and_run


@pytest.mark.parametrize(
    ("files", "tool", "paths", "editable"),
    [
        (
            {"e/promptfooconfig.yaml": "prompts: [file://../a.txt, {id: 'file://p/*.json'}]", "a.txt": ""},
            "promptfoo",
            ["e/promptfooconfig.yaml"],
            ["a.txt", "e/p/*.json"],
        ),
        (
            {"promptfooconfig.yml": "defaultTest: {vars: {role: file://system.md}}", "system.md": ""},
            "promptfoo",
            ["promptfooconfig.yml"],
            ["system.md"],
        ),
        (
            {"promptfooconfig.json": '{"prompts": "{{q}}"}', "bot.py": 'SYSTEM_PROMPT = "Be kind."\n'},
            "promptfoo",
            ["promptfooconfig.json"],
            ["bot.py:SYSTEM_PROMPT"],
        ),
        (
            {"e/a.py": TASK + 'system_message("role.txt")', "e/role.txt": "", "logs/a.jsonl": TRACE},
            "inspect",
            ["e/a.py"],
            ["e/role.txt"],
        ),
        (
            {"tests/test_a.py": TEST, "tests/evals/test_b.py": TEST, "app/prompts/a.md": ""},
            "pytest",
            ["tests/evals"],
            ["app/prompts/a.md"],
        ),
        (
            {"test_a.py": TEST + "# cases.jsonl", "cases.jsonl": "", "agent.py": "", "prompt.md": ""},
            "pytest",
            ["test_a.py"],
            ["prompt.md"],
        ),
        (
            {
                "tests/test_a.py": TEST,
                "agent.py": 'open("role_prompt.md")',
                "role_prompt.md": "",
                "docs/prompt.md": "",
            },
            "pytest",
            ["tests"],
            ["role_prompt.md"],
        ),
    ],
)
def test_init_finds_the_suite_and_its_prompt(init, files, tool, paths, editable):
    _, settings = init(files)
    assert (settings.evals.tool, settings.evals.paths, settings.harness.editable) == (tool, paths, editable)


@pytest.mark.parametrize("files", [{"cases.jsonl": "", "agent.py": ""}, {"traces/a.jsonl": TRACE}])
def test_cases_and_traces_come_before_unit_tests(init, files):
    assert init({"tests/test_a.py": TEST, **files})[1].evals is None


def test_init_says_how_to_free_a_prompt_inside_the_task(init):
    said, settings = init({"a.py": TASK + 'SYSTEM_PROMPT = "Be kind."\n'})
    assert settings.harness.editable == [] and 'system_message("prompt.md")' in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "give exactly one of pytest, promptfoo, inspect"),
        ('pytest = "a"\ninspect = "b.py"', "give exactly one"),
        ('pytest = "a"\nmodel = "m"', "model is not for pytest"),
        ('pytest = "/a"', "must be relative"),
        ('pytest = "a"\n[grader]\nkind = "exact"', "[evals] takes the place of [grader] kind"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, text, message):
    (tmp_path / "climber.toml").write_text(f"[evals]\n{text}\n")
    with pytest.raises(SetupError) as caught:
        load_config(tmp_path)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("name", "row", "kind"),
    [
        ("qa.jsonl", '{"question": "Q%d", "answer": "A"}', "exact"),
        ("data/set.jsonl", '{"inputs": {"q": "Q%d"}, "outputs": {"a": "A"}}', "exact"),
        ("cases.jsonl", '{"input": {"goal": "Cancel %d"}, "expected": [{"name": "cancel"}]}', "tool_calls"),
    ],
)
def test_a_dataset_beside_an_agent_is_found_with_its_grader(init, name, row, kind):
    files = {name: "\n".join(row % n for n in range(3)), "agent.py": "", "test_unit.py": TEST}
    said, settings = init(files | {"package.json": '{"name": "a"}', "a.csv": "x,y\n1,2"})
    assert (settings.cases.path, settings.grader.kind, settings.evals) == (name, kind, None)
    assert ("[user]" in said) == ("goal" in row)
