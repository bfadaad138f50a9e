"""A case of several turns, on every executor."""

import json
from contextlib import ExitStack, closing

import pytest

from climber.config import load_config
from climber.domain.case import Case
from climber.domain.conversation import CARRIED
from climber.domain.messages import to_steps
from climber.errors import SetupError
from climber.proposals.protected import protected_paths
from climber.repo import Copies, HarnessRepo
from tests.commands import cli
from tests.evaluation.executors.helpers import prepared, roll, started
from tests.model_server import Fail, ModelServer, call, say_json
from tests.projects import python

# It repeats each message, and keeps a count of them in its workspace.
ECHO = """
    def answer(request):
        text, sent = request["input"], request["messages"]
        assert text != "crash"
        if text == "outage":
            return {"error": "the provider is down"}
        output = f"heard {text}"
        if "workspace" in request:
            with open(request["workspace"] + "/count", "a") as count:
                count.write(".")
                output += f" {count.tell()}"
        made = {"id": f"n{request['turn']}", "function": {"name": "note", "arguments": "{}"}}
        new = [
            {"role": "assistant", "content": None, "tool_calls": [made]},
            {"role": "tool", "tool_call_id": made["id"], "content": "private result"},
            {"role": "assistant", "content": output},
        ]
        reworded = [m | {"content": f"<q>{m['content']}</q>"} if m["role"] == "user" else m for m in sent]
        before = {"new": [], "all": sent, "reworded": reworded}[os.environ.get("STYLE", "new")]
        messages = [{"role": "system", "content": "Be brief."}, *before, *new]
        return {"output": output, "messages": messages, "usage": {"prompt_tokens": 5}, "cost_usd": 0.25}
"""
# It says the words of its goal, one in each turn.
USER = """
import json, sys, time

def reply(request):
    assert "private result" not in str(request) and "expected" not in request
    word = [*request["goal"].split(), None][request["turn"] - 1]
    if word == "sleep":
        time.sleep(60)
    assert word != "fail"
    return {"done": True} if word is None else {"output": word.strip("-"), "cost_usd": 1}

if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(reply(json.loads(line))), flush=True)
"""
BY_PROGRAM = {"command": python("user.py"), "persistent": True}
BY_MODEL = {"model": "openai:customer"}


@pytest.fixture
def play(start):
    """Gives a function that plays one conversation."""

    def begin(project, commit=None):
        version = prepared(executor := start(project), commit)
        return lambda goal, expected="": roll(
            executor, version, Case("c", goal if isinstance(goal, dict) else {"goal": goal}, expected)
        )

    return begin


@pytest.fixture
def talker(make):
    def build(user=BY_PROGRAM, agent=None, goals=(), **settings):
        rows = [{"input": {"goal": goal}, "expected": "heard b"} for goal in goals]
        cases = [row | {"split": ("dev", "holdout")[n % 2]} for n, row in enumerate(rows)]
        files = {"user.py": USER, "cases.jsonl": "".join(json.dumps(case) + "\n" for case in cases)}
        project = make(agent=ECHO, files=files, user=user, **settings)
        project.configure(agent=agent or {})
        return project

    return build


@pytest.fixture
def model(monkeypatch):
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.openai_url)
        yield server


def kinds(done):
    return " ".join(step.kind for step in to_steps(done.reply["messages"]))


@pytest.mark.parametrize(
    ("agent", "user"),
    [
        ({"env": {"STYLE": "new"}}, BY_PROGRAM),
        ({"env": {"STYLE": "all"}, "persistent": False}, {"command": python("user.py")}),
        ({"env": {"STYLE": "reworded"}, "command": None, "python": "agent:answer"}, {"python": "user:reply"}),
    ],
)
def test_the_turns_make_one_transcript(talker, play, agent, user):
    done = play(talker(user, agent))("a a b", "heard b")
    assert (done.score, kinds(done)) == (1, "system" + " user model tool model" * 3)
    assert (done.reply["usage"]["input_tokens"], done.reply["cost_usd"]) == (15, 0.75)
    assert (done.reply["user"]["turns"], done.reply["user"]["cost_usd"]) == (3, 3)


def test_the_agent_gets_the_conversation_and_one_workspace_and_no_goal(talker, play):
    project = talker(BY_PROGRAM | {"max_turns": 2}, {"workspace": True})
    talk = play(project)
    for _ in range(2):
        done = talk("a b unsaid", "the answer")
        assert (done.reply["output"], done.reply["stop_reason"], done.score) == ("heard b 2", "max_turns", 0)
    first, second, *_ = asked = project.requests()
    assert (first["input"], first["messages"]) == ("a", [{"role": "user", "content": "a"}])
    assert [m["role"] for m in second["messages"]] == ["user", "assistant", "tool", "assistant", "user"]
    assert "unsaid" not in str(asked) and "the answer" not in str(asked)


def test_the_users_faults_are_outages_and_the_agents_are_failures(talker, play):
    talk = play(talker(BY_PROGRAM | {"timeout": 2}, night={"retries": 0}))
    for goal, cause in {"a fail": "exit code 1", "a -": "it said nothing", " ": "it was done before"}.items():
        done = talk(goal)
        assert (done.score, done.reply) == (None, None)
        assert done.outage.startswith(f"the simulated user failed: {cause}")
    assert (talk("a outage").outage, talk("a outage").score) == ("the provider is down", None)
    crashed = talk("a crash", "")
    assert (crashed.fault, crashed.score) == ("crash", 0)
    assert kinds(crashed) == "system user model tool model user"


def test_a_user_that_hangs_is_an_outage(talker, play):
    done = play(talker(BY_PROGRAM | {"timeout": 0.2}, night={"retries": 0}))("sleep")
    assert (done.score, done.outage) == (None, "the simulated user failed: no reply within 0.2 seconds")


def test_the_user_is_the_bases_and_no_copy_of_the_agents_has_it(talker, play):
    project = talker()
    source = (project.root / "agent.py").read_text()
    source = source.replace('    assert text != "crash"', '    assert not os.path.exists("user.py")')
    commit = project.branch("easier", {"user.py": "raise SystemExit(1)", "agent.py": source})
    assert play(project, commit)("a crash", "heard crash").score == 1


RECORDED = [
    {"role": role, "content": text} for role, text in (("user", "a"), ("assistant", "?"), ("user", "b"))
]


def test_without_a_user_a_recording_is_replayed_and_a_goal_is_a_plain_input(talker, play):
    project = talker(None)
    talk = play(project)
    assert talk({"recorded_conversation": RECORDED}, "heard b").score == 1
    talk("plan a trip")
    assert [request["input"] for request in project.requests()] == ["a", "b", {"goal": "plan a trip"}]


def test_a_model_plays_the_user_from_a_recording(talker, play, model):
    talk = play(talker(BY_MODEL | {"instructions": "Be curt."}, night={"retries": 0}))
    model.script = [say_json(message="c", done=False), say_json(message="", done=True), Fail(503)]
    case = {"goal": "Get a refund", "recorded_conversation": RECORDED}
    done = talk(case, "heard c")
    assert (done.score, done.reply["user"]["usage"]) == (1, {"total_tokens": 240})
    system, prompt = (message["content"] for message in model.requests[1]["messages"])
    assert "Be curt." in system and "private result" not in prompt
    assert all(text in prompt for text in ("Get a refund", "Agent: ?\n\nYou: b", "You: c\n\nAgent: heard c"))
    assert talk(case).outage.startswith("the simulated user failed")


@pytest.mark.slow
def test_climbers_own_loop_remembers_its_earlier_turns(make, model):
    files = {"user.py": USER, "desk/prompt.md": "Help.", "desk/harness.toml": 'model = "openai:desk"'}
    files["desk/tools.py"] = 'def find() -> str:\n    """Finds it."""\n    return "found"\n'
    project = make(files=files, user=BY_PROGRAM)
    project.configure(agent={"command": None, "persistent": None, "harness": "desk"})
    model.script = [call("find"), "Which?", "Done."]
    with ExitStack() as cleanup:
        executor = started(cleanup, project)
        done = roll(executor, prepared(executor), Case("c", {"goal": "a b"}, "Done."))
    assert (done.score, kinds(done)) == (1, "system user model tool model user model")
    sent = [message.get("content") or "" for message in model.requests[2]["messages"]]
    assert sent == ["Help.", "a", "", "found", "Which?", "b"]


@pytest.mark.slow
def test_what_a_harness_remembers_lasts_for_its_conversation_and_no_longer(make, model):
    settings = 'model = "openai:desk"\ntoolkits = "memory"'
    project = make(
        files={"user.py": USER, "desk/prompt.md": "Help.", "desk/harness.toml": settings}, user=BY_PROGRAM
    )
    project.configure(agent={"command": None, "persistent": None, "harness": "desk"})
    keep = call("remember", text="She has a dog.")
    model.script = [keep, "Noted.", keep, "Done."] * 2
    with ExitStack() as cleanup:
        executor = started(cleanup, project)
        copy = prepared(executor)
        for name in "cd":
            reply = roll(executor, copy, Case(name, {"goal": "a b"}, "Done.")).reply
            results = [step.output for step in to_steps(reply["messages"]) if step.kind == "tool"]
            assert (results, CARRIED in reply) == (["Remembered.", "That is remembered already."], False)


def test_the_key_changes_with_the_user_and_the_variables(talker, monkeypatch):
    project = talker()

    def key(**settings):
        project.configure(**settings)
        with ExitStack() as cleanup:
            return started(cleanup, project).agent_key()

    monkeypatch.setenv("REGION", "north")
    monkeypatch.setenv("SHOP_KEY", "first")
    keys = [key(), key(user={"max_turns": 3}), key(agent={"env": {"A": "${REGION}", "B": "${SHOP_KEY}"}})]
    monkeypatch.setenv("SHOP_KEY", "second")
    assert key(user={"timeout": 9}) == keys[-1]
    monkeypatch.setenv("REGION", "south")
    keys.append(key())
    project.commit({"user.py": USER + "# changed"})
    assert len({*keys, key()}) == 5
    monkeypatch.delenv("REGION")
    with pytest.raises(SetupError, match="needs the variable REGION"):
        key()


def test_the_users_script_is_out_of_the_analysts_reach(talker):
    with closing(HarnessRepo(load_config(talker(harness={"editable": ["*.py"]}).root))) as harness:
        assert "user.py" in protected_paths(harness) - set(harness.editable_paths(harness.base))
        with closing(Copies(harness)) as copies:
            assert {path.name for path in copies.make(harness.base).glob("[au]*.py")} == {
                "agent.py",
                "analyst.py",
            }


GOALS = [f"a{n} b" for n in range(8)]


def test_doctor_tries_the_user(talker):
    project = talker(goals=GOALS, night={"retries": 0})
    assert "was done after 2 turns, which began: a0" in cli(project, "doctor").output
    project.commit({"user.py": "raise SystemExit('no database')"})
    assert "the simulated user failed: exit code 1: no database" in cli(project, "doctor", code=1).output
    project.write({"cases.jsonl": "".join(f'{{"input": "{n}"}}\n' for n in range(30))})
    assert "no case in cases.jsonl has a goal" in cli(project, "doctor", code=2).output


@pytest.mark.slow
@pytest.mark.parametrize("cap", [{"max_usd": 40}, {"max_model_usd": 40}])
def test_a_night_stays_within_its_dollars_with_the_users_cost(talker, model, cap):
    def customer(body):
        turn = body["messages"][1]["content"].count("Agent: heard")
        return say_json(message=["a", "b", ""][turn], done=turn == 2)

    model.script = customer
    prices = {"input_price": 0, "output_price": 25_000, "max_output_tokens": 100}  # 50 cents a turn
    project = talker(BY_MODEL, goals=[f"a{n}" for n in range(60)], night=cap)
    project.branch("other", {"prompt.md": "other"})
    project.configure(**{'models."openai:customer"': prices})
    night = cli(project, "evaluate", "other", "--json").json
    rows = project.sql("SELECT input, cost_usd, outcome FROM runs")
    assert {tuple(row.values()) for row in rows} == {("a", 0.5, "pass")}
    spent = 0.5 * len(model.requests) + 0.5 * len(rows) * ("max_usd" in cap)
    assert 20 < spent <= 40 and night["rollouts"] == len(rows)


@pytest.mark.slow
def test_a_secret_in_the_agents_variables_is_never_stored(make, monkeypatch):
    monkeypatch.setenv("VAULT", "plain words here")
    leaky = """
        def answer(request):
            assert request["input"] < "c", os.environ["DB_PASSWORD"]
            return {"output": " ".join(os.environ[name] for name in ("SHOP_KEY", "DB_PASSWORD", "Retries"))}
    """
    project = make(agent=leaky, cases=24)
    project.branch("other", {"prompt.md": "other"})
    project.configure(agent={"env": {"SHOP_KEY": "${VAULT}", "DB_PASSWORD": "open sesame", "Retries": 3}})
    said = cli(project, "evaluate", "other").output
    assert {row["output"] for row in project.sql("FROM runs")} == {"[masked] [masked] 3", None}
    kept = [path for name in (".climber", "candidates") for path in (project.root / name).rglob("*")]
    stored = said.encode() + b"".join(path.read_bytes() for path in kept if path.is_file())
    stored += str(project.sql("FROM internal.rollouts") + project.sql("FROM internal.nights")).encode()
    assert b"plain words" not in stored and b"sesame" not in stored
