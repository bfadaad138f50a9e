"""Suites that the real pytest runs."""

import json
import subprocess
import sys

import pytest

from tests.graders.evals.suites import PROMPT, QUESTIONS, SuiteProject, outside

pytestmark = pytest.mark.slow

AGENT = """
import functools, os
from pathlib import Path

PROMPT = (Path(__file__).parent / "prompt.md").read_text()
CALLS = []

@functools.cache
def ask(question):
    CALLS.append(question)
    topic = question.split()[3]
    return "ok" if f"know {topic}" in PROMPT else f"lost on {topic}"
"""
KINDS = """
import dataclasses, os, time, unittest
import pytest
import agent

class RateLimitError(Exception):
    pass

@dataclasses.dataclass
class Example:
    question: str
    expected: str

ALL = [Example(f"Tell me about cheese {n}", "ok") for n in range(9)]

@pytest.mark.parametrize("example", ALL)
def test_objects(example):
    assert agent.ask(example.question) == example.expected, f"one of {ALL}"

class TestDesk:
    def test_fixtures(self, greeting, server, record_property):
        said = agent.ask("Tell me about apples 1")
        record_property("output", [os.getpid(), server, said, len(agent.CALLS)])
        assert greeting == "hello"

    def test_same_session(self, server):
        print(os.getpid(), server)

class Old(unittest.TestCase):
    def test_unit(self):
        self.assertEqual(agent.ask("Tell me about dates 1"), "ok")

    @unittest.skip("not today")
    def test_left_out(self): ...

@pytest.mark.asyncio
async def test_async():
    assert agent.ask("Tell me about dates 2") == "ok"

@pytest.mark.skipif(True, reason="no key")
def test_skipped(): ...

@pytest.mark.xfail(run=False)
def test_never_run(): ...

@pytest.mark.xfail(strict=True)
def test_known_failure():
    assert agent.ask("Tell me about dates 3") == "ok"

def test_skips_itself():
    pytest.skip("no database")

def test_skips_at_an_outage():
    try:
        raise RateLimitError("slow down")
    except RateLimitError:
        pytest.skip("later")

def test_provider():
    try:
        raise RateLimitError("slow down")
    except RateLimitError as error:
        raise RuntimeError("the agent gave up") from error

def test_speaks_of_errors():
    assert "RateLimitError" in "a reply"

def test_teardown(untidy): ...

def test_no_fixture(unknown): ...

def test_hangs():
    time.sleep(600)

def test_dies():
    os._exit(3)
"""
CONFTEST = """
import uuid
import pytest

@pytest.fixture
def greeting():
    return "hello"

@pytest.fixture(scope="session")
def server():
    return uuid.uuid4().hex

@pytest.fixture
def untidy():
    yield
    raise ValueError("left a mess")
"""


def parametrized(questions, module="agent"):
    rows = [{"question": question, "expected": "ok"} for question in questions]
    return (
        f"import pytest\nfrom {module} import ask\n\n@pytest.mark.parametrize('case', {rows})\n"
        "def test_answers(case):\n    assert ask(case['question']) == case['expected']\n"
    )


def project_with(folder, files, python=sys.executable, **settings):
    files = {"agent.py": AGENT, "prompt.md": PROMPT, **files}
    agent = {"interpreter": str(python), **settings.pop("agent", {})}
    return SuiteProject(folder / "project", files, evals={"pytest": "tests"}, agent=agent, **settings)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    files = {"tests/test_kinds.py": KINDS, "conftest.py": CONFTEST, "pytest.ini": "[pytest]\naddopts = -x\n"}
    project = project_with(tmp_path_factory.mktemp("kinds"), files, outside("inspect") / "bin/python")
    project.better = project.branch("better", {"prompt.md": PROMPT + "know dates\n"})
    project.broken = project.branch("broken", {"agent.py": "import missing_module\n"})
    easier = KINDS.replace('dates 3") == "ok"', 'dates 3")')
    project.easier = project.branch("easier", {"tests/test_kinds.py": easier, "tests/conftest.py": "1 / 0"})
    with project.serving() as found:
        found.project = project
        yield found


def test_tests_that_never_run_are_no_cases(served):
    assert len(served.cases) == 22 and served.notes == ["Left out 3 tests that pytest skips."]
    assert served.cases[0].input.startswith("Tell me about") and served.cases[0].expected == "ok"


@pytest.mark.parametrize(
    ("name", "feedback"),
    [
        ("test_unit", "'lost on dates' != 'ok'"),
        ("test_async", "assert 'lost on dates' == 'ok'"),
        ("test_known_failure", "assert 'lost on dates' == 'ok'"),
        ("test_speaks_of_errors", "assert 'RateLimitError' in 'a reply'"),
        ("test_teardown", "ValueError: left a mess"),
        ("test_no_fixture", "fixture 'unknown' not found"),
    ],
)
def test_the_failure_message_is_the_feedback(served, name, feedback):
    done = served.run(name)
    assert (done.score, done.outage) == (0, None) and feedback in done.feedback
    assert "def test" not in done.feedback


def test_tests_share_a_process_and_a_session_but_a_repeat_is_fresh(served):
    served.run("test_same_session")
    served.run("test_same_session")
    process, server, _, calls = served.run("test_fixtures").reply["output"]
    again, other_server, _, more_calls = served.run("test_fixtures").reply["output"]
    assert again == process and other_server != server and more_calls == calls + 1
    assert served.run("test_same_session").reply["output"] == f"{process} {other_server}"


def test_versions_share_nothing(served):
    versions = [None, served.project.better] * 2
    assert [served.run("test_known_failure", commit).score for commit in versions] == [0, 1, 0, 1]


def test_a_version_runs_the_bases_suite(served):
    assert "lost on dates" in served.run("test_known_failure", served.project.easier).feedback


def test_a_version_that_cannot_be_collected_fails(served):
    done = served.run("test_async", served.project.broken)
    assert done.score == 0 and "No module named 'missing_module'" in done.feedback


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("test_provider", "slow down"),
        ("test_skips_at_an_outage", "slow down"),
        ("test_skips_itself", "skipped itself"),
    ],
)
def test_an_outage_or_a_skip_is_not_a_zero(served, name, why):
    done = served.run(name)
    assert done.score is None and why in done.outage


def test_a_dev_tests_message_shows_no_holdout_case(served):
    examples = [case for case in served.cases if "test_objects" in case.id]
    own, held = (next(case for case in examples if case.split == side) for side in ("dev", "holdout"))
    done = served.run(own)
    assert own.input in done.feedback and held.input not in json.dumps(done.reply)
    assert done.reply["output"] == "lost on cheese"


def test_a_test_that_hangs_or_ends_the_process_fails_alone(served):
    assert served.run("test_dies").fault == "crash"
    assert served.run("test_fixtures").score == 1
    served.project.configure(agent={"timeout": 3})
    with served.project.serving(listing=False) as hasty:
        assert hasty.run("test_hangs").fault == "timeout"


def test_ids_and_sides_survive_new_tests_and_scores_do_not(tmp_path):
    options = {"pyproject.toml": '[tool.pytest.ini_options]\naddopts = "-n 2"\n'}
    files = {"tests/test_a.py": parametrized(QUESTIONS), **options}
    project, seen = (
        project_with(tmp_path, files, harness={"include": ["agent.py"], "editable": "prompt.md"}),
        [],
    )
    for questions in (QUESTIONS[::-1], ["Tell me about figs 1", *QUESTIONS]):
        project.commit({"tests/test_a.py": parametrized(questions)})
        with project.serving() as found:
            keys = found.executor.agent_key(), found.executor.grader_key()
            seen.append(({(case.id, case.input, case.split) for case in found.cases}, set(keys)))
    assert seen[0][0] < seen[1][0] and seen[0][1].isdisjoint(seen[1][1])


def test_a_suite_that_cannot_be_used_says_why(tmp_path, run):
    project = project_with(tmp_path, {"tests/test_a.py": "import missing_module\n"})
    said = run(project, "doctor", code=2).output
    assert "tests/test_a.py does not load: ModuleNotFoundError: No module named 'missing_module'" in said
    project.commit({"tests/test_a.py": parametrized(QUESTIONS)})
    project.configure(harness={"editable": ["tests/*.py"]})
    assert "A prompt inside tests/test_a.py cannot be edited" in run(project, "doctor", code=2).output
    project.configure(evals={"args": "--no-such-flag"})
    assert "unrecognized arguments: --no-such-flag" in run(project, "doctor", code=2).output


SKIPPING = """
@pytest.mark.parametrize("n", range(24))
def test_photo(n):
    pytest.skip("no key for photos")
"""


def test_tests_that_skip_themselves_stop_no_night(tmp_path, run):
    test = "import pytest\nfrom agent import ask\n" + SKIPPING
    project = project_with(tmp_path, {"tests/test_a.py": test})
    for command in ("doctor", "nightly"):
        assert (
            "No test ran: each time, the test skipped itself (no key" in run(project, command, code=2).output
        )
    test += f"\n@pytest.mark.parametrize('question', {QUESTIONS})\ndef test_it(question):\n"
    test += "    assert ask(question) == 'ok', f'The reply should know {question.split()[3]}'\n"
    project.commit({"tests/test_a.py": test})
    assert "Ready" in run(project, "doctor").output
    done = run(project, "nightly", "--budget", 150, "--workers", 1, "--json")
    assert done.json["winner"]["gain"] > 0.2 and "Such tests are left out" in done.output


def test_an_editable_install_climbs_after_init(tmp_path, run):
    """Its Python has pytest and the project, and no Climber."""
    tools = next(outside("inspect").glob("lib/*/site-packages"))
    test = "import json, pytest\nfrom desk.agent import ask\n\n@pytest.mark.parametrize('question', "
    test += (
        "json.load(open('data/questions.json')))\ndef test_it(question):\n    assert ask(question) == 'ok'\n"
    )
    files = {"src/desk/__init__.py": "", "src/desk/agent.py": AGENT, "src/desk/prompt.md": PROMPT}
    suite = {"tests/evals/test_a.py": test, "tests/test_unit.py": "def test_sum(): ...\n"}
    suite |= {"data/questions.json": json.dumps(QUESTIONS), "NOTES.md": "\n".join(QUESTIONS[:6])}
    project = SuiteProject(tmp_path / "project", files | suite)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.root / ".venv"], check=True)
    packages = next(project.root.glob(".venv/lib/*/site-packages"))
    (packages / "desk.pth").write_text(f"{project.root / 'src'}\n{tools}\n")
    run(project, "init")
    [brief, *_] = project.climb(suite)
    assert brief["editable"] == ["src/desk/prompt.md"] and "src/desk/agent.py" in brief["files"]
    assert "lost on" in brief["failures"][0]["feedback"]
