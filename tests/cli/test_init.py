import json

import pytest

from climber.config import load_config
from tests.commands import cli, git

POLICY = "You are the support agent of a bicycle shop.\nNever refund an order before it has been returned.\n"
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "refund", "description": "Pay an order back.", "parameters": SCHEMA},
    }
]
SOURCE = '''import os

RULES = "Never refund an order before it has been returned."
SYSTEM = f"""You are the support agent of {os.environ['SHOP']}.
{RULES}
"""
GREETING = "Welcome to the support agent of a bicycle shop."

def refund(order):
    """Pay an order back."""
'''


def traces(system=POLICY, **fields):
    said = [{"role": "user", "content": "My money back, please."}, {"role": "assistant", "content": "No."}]
    messages = [{"role": "system", "content": system}, *said] if system else said
    return json.dumps({"id": "1", "messages": messages, "model": "gpt-x", "tools": TOOLS} | fields) + "\n"


def init(folder, files, *flags, untracked=None):
    git(folder, "init", "-q", "-b", "main")
    for group in (files, untracked or {}):
        git(folder, "add", "-A")
        for name, text in group.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
    done = cli(folder, "init", *flags)
    return load_config(folder).settings, done.output


def test_traces_give_a_backtest_on_the_tracked_files_that_hold_their_prompt_and_tools(tmp_path):
    files = {
        "traces/a.jsonl": traces(),
        "bot/policy.txt": POLICY,
        "bot/functions.json": json.dumps(TOOLS),
        "a_tests/copy.txt": POLICY,
        "README.md": f"# The bot\n\nIt is told:\n\n{POLICY}",
        "prompt.md": "Write a poem about the sea, in the manner of a sailor.",
    }
    settings, said = init(tmp_path, files, untracked={"a.txt": POLICY})
    assert settings.harness.editable == ["bot/functions.json", "bot/policy.txt"]
    assert (settings.backtest.model, settings.agent, settings.grader) == ("openai:gpt-x", None, None)
    assert "bot/policy.txt" in said and "really run" not in said
    assert "agent.py" not in (tmp_path / "climber.toml").read_text()
    assert not (tmp_path / ".climber").exists()


def test_in_source_code_only_the_strings_become_editable(tmp_path):
    settings, _ = init(tmp_path, {"logs/a.jsonl": traces(model="claude-x"), "agent.py": SOURCE})
    assert settings.harness.editable == ["agent.py:RULES", "agent.py:SYSTEM", "agent.py:refund"]
    assert (settings.backtest.model, settings.ingest.paths) == ("anthropic:claude-x", ["logs"])


def test_traces_without_a_prompt_or_a_model_say_what_is_left_to_do(tmp_path):
    files = {"old/x.jsonl": traces(None, model=None, tools=[]), "prompt.md": POLICY}
    settings, said = init(tmp_path, files, "--traces", "old")
    assert settings.backtest.prompt == settings.harness.editable == ["prompt.md"]
    assert "hold no system prompt" in said and "Name the agent's model" in said


@pytest.mark.parametrize("files", [{}, {"traces/a.jsonl": traces()}, {"traces/notes.jsonl": "{}\n"}])
def test_no_file_is_named_that_does_not_exist(tmp_path, files):
    settings, _ = init(tmp_path, files)
    assert (settings.harness.editable, settings.agent) == ([], None)
    text = (tmp_path / "climber.toml").read_text()
    assert "prompt.md" not in text and ".py" not in text


def test_an_agent_with_cases_is_run_even_where_there_are_traces(tmp_path):
    files = {"traces/a.jsonl": traces(), "prompt.md": POLICY, "agent.py": "", "cases.jsonl": ""}
    settings, said = init(tmp_path, files)
    assert settings.agent.command[1:] == ["agent.py"] and "really run" in said


def test_traces_that_are_named_must_be_there(tmp_path):
    assert "no trace was found in lost" in cli(tmp_path, "init", "--traces", "lost", code=2).stderr
    assert not list(tmp_path.iterdir())
