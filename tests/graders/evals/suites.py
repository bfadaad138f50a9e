"""Projects that have another tool's suite and nothing of Climber's, and a model to run them with.

The model answers a question such as "Tell me about apples 7" with "ok" only if it is told "know apples".
"""

import json
import re
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from climber.config import load_config
from climber.evaluation.executors import BuiltVersion
from climber.evaluation.executors.local import LocalExecutor
from climber.models import Models
from climber.nightly.eval_cases import list_eval_cases
from climber.repo import HarnessRepo, Snapshot
from tests.commands import cli
from tests.projects import Project

QUESTIONS = [f"Tell me about {topic} {n}" for n in range(8) for topic in ("apples", "cheese", "dates")]
PROMPT = "You answer questions.\nknow apples\n"
ANALYST = """
import json, os, re, sys

brief = json.load(sys.stdin)
files = {os.path.join(at, n)[2:]: open(os.path.join(at, n), errors="ignore").read()
         for at, _, names in os.walk(".") for n in names}
with open(sys.argv[1], "a") as kept:
    print(json.dumps({**brief, "files": files}), file=kept)
with open(brief["editable"][0], "a") as prompt:
    prompt.write("know cheese\\nknow dates\\n")
"""


def outside(tool):
    """The folder in which `make test-outside` has installed a tool."""
    folder = Path(__file__).parents[3] / ".venv/outside" / tool
    if not (folder / ".ready").exists():
        pytest.skip(f"{tool} is not installed; `make test-outside` tries to install it")
    return folder


def answer(body):
    said = json.dumps(body["messages"])
    topic = re.findall(r"about (\w+)", said)[-1]
    return "ok" if f"know {topic}" in said else f"lost on {topic}"


class SuiteProject(Project):
    def __init__(self, folder, files, **settings):
        self.top = self.root = Path(folder)
        self.root.mkdir()
        self.settings, self.shown = {}, Path(f"{folder}.briefs")
        self.git("init", "-q", "-b", "main")
        self.git("config", "user.name", "Reviewer")
        self.git("config", "user.email", "reviewer@example.com")
        self.commit({".gitignore": "climber.toml\n.venv\nnode_modules\n.env\n", **files})
        if settings:
            self.configure(**{"harness": {"editable": ["prompt.md"]}, **settings})

    def climb(self, suite_files):
        """Runs `doctor` and a night after `init`. The analyst is the one setting that it adds."""
        settings, script = self.root / "climber.toml", Path(f"{self.top}.analyst.py")
        script.write_text(ANALYST)
        command = json.dumps([sys.executable, "-S", str(script), str(self.shown)])
        settings.write_text(settings.read_text().replace("[analyst]\n", f"[analyst]\ncommand = {command}\n"))
        assert "the agent reads the candidate's files" in cli(self, "doctor").output
        winner = cli(self, "nightly", "--budget", 70, "--workers", 1, "--json").json["winner"]
        sides = self.sql("SELECT split, input FROM cases")
        held = [re.search(r"about \w+ \d+", row["input"])[0] for row in sides if row["split"] == "holdout"]
        briefs = [json.loads(line) for line in self.shown.read_text().splitlines()]
        assert winner["gain"] > 0.3 and len(sides) == len(QUESTIONS) and len(held) >= 3
        assert not [text for text in held if text in json.dumps(briefs)]
        assert all(brief["files"].keys().isdisjoint(suite_files) for brief in briefs)
        return briefs

    @contextmanager
    def serving(self, listing=True):
        with closing(HarnessRepo(load_config(self.root))) as harness:
            notes = list_eval_cases(harness) if listing else []
            with closing(LocalExecutor(harness, 1)) as executor:
                executor.start(Models(harness.config.settings))
                yield Served(harness, executor, notes)


class Served:
    def __init__(self, harness, executor, notes):
        self.harness, self.executor, self.notes = harness, executor, notes
        self.cases = harness.config.load_cases()

    def case(self, text):
        [case] = [case for case in self.cases if case.id.endswith(text) or case.input == text]
        return case

    def run(self, case, commit=None):
        snapshot = Snapshot(commit) if commit else self.harness.base
        version = BuiltVersion(snapshot, snapshot.commit, self.harness.files_key(snapshot))
        self.executor.prepare(version)
        return self.executor.run(
            version, self.case(case) if isinstance(case, str) else case, 1, lambda _: None
        )
