"""Small real repositories to run nights on.

The agent answers a request such as "apples 7" with "ok" only if prompt.md has a line "know apples".
A line "forget apples" undoes that. The analyst appends the line for the topic that is failing.
"""

import copy
import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

TOPICS = ("apples", "bread", "cheese", "dates")

AGENT = """
import json, os, sys

def answer(request):
    lines = open("prompt.md").read().splitlines()
    topic = request["input"].split()[0]
    known = f"know {topic}" in lines and f"forget {topic}" not in lines
    return {"output": "ok" if known else f"lost on {topic}", "usage": {"input_tokens": 10 * len(lines)}}

# extra

if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        with open(TALLY, "a") as tally:
            print(json.dumps({**request, "prompt": open("prompt.md").read()}), file=tally)
        print(json.dumps(answer(request)), flush=True)
"""

GRADER = """
import json, sys

for line in sys.stdin:
    request = json.loads(line)
    passed = request["output"] == request["expected"]
    print(json.dumps({"score": int(passed), "feedback": "" if passed else request["output"]}), flush=True)
"""

ANALYST = """
import json, sys

brief = json.load(sys.stdin)
with open(BRIEFS, "a") as kept:
    print(json.dumps(brief), file=kept)
topic = brief["failures"][0]["input"].split()[0]
with open("prompt.md", "a") as prompt:
    prompt.write(f"know {topic}\\n")
print(json.dumps({"title": f"Teach {topic}", "rationale": f"It does not know {topic}."}))
"""


def python(script):
    """A command that starts quickly."""
    return [sys.executable, "-S", script]


class Project:
    """`settings` are merged into the default climber.toml by section. A value of None removes one."""

    def __init__(self, folder, *, cases=60, files=None, agent="", within=".", **settings):
        self.top, self.root = Path(folder), Path(folder) / within
        self.root.mkdir(parents=True)
        self._tally, self._briefs = (Path(f"{self.top}.{name}") for name in ("tally", "briefs"))
        self.settings = {
            "harness": {"editable": ["prompt.md"]},
            "agent": {"command": python("agent.py"), "persistent": True},
            "grader": {"command": python("grader.py"), "persistent": True},
            "analyst": {"command": python("analyst.py")},
            "night": {"budget": 300, "retry_wait": 0},
        }
        self.configure(**settings)
        rows = [{"id": f"c{n}", "input": f"{TOPICS[n % 4]} {n}", "expected": "ok"} for n in range(cases)]
        defaults = {
            "prompt.md": "know apples\nknow bread\n",
            "agent.py": f"TALLY = {str(self._tally)!r}" + AGENT.replace("# extra", textwrap.dedent(agent)),
            "grader.py": GRADER,
            "analyst.py": f"BRIEFS = {str(self._briefs)!r}" + ANALYST,
            "cases.jsonl": "".join(json.dumps(row) + "\n" for row in rows),
        }
        self.git("init", "-q", "-b", "main", str(self.top))
        self.git("config", "user.name", "Reviewer")
        self.git("config", "user.email", "reviewer@example.com")
        self.commit(defaults | (files or {}))

    def copied_to(self, folder):
        project = copy.copy(self)
        project.top = project.root = shutil.copytree(self.top, folder)
        project.settings = copy.deepcopy(self.settings)
        return project

    def configure(self, **settings):
        for name, section in settings.items():
            merged = None if section is None else {**(self.settings.get(name) or {}), **section}
            self.settings[name] = merged and {key: v for key, v in merged.items() if v is not None}
        lines = []
        for name, section in self.settings.items():
            if section:
                lines += [f"[{name}]", *(f"{key} = {_toml(value)}" for key, value in section.items())]
        (self.root / "climber.toml").write_text("\n".join(lines) + "\n")

    def git(self, *args):
        done = subprocess.run(["git", *args], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, files, message="Change the agent"):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "-m", message)
        return self.git("rev-parse", "HEAD")

    def branch(self, name, files):
        """Commits on a new branch, and goes back to main."""
        self.git("switch", "-q", "-c", name)
        commit = self.commit(files)
        self.git("switch", "-q", "main")
        return commit

    def requests(self):
        """What the agent has been asked, each with the prompt that it had."""
        return _lines(self._tally)

    def briefs(self):
        return _lines(self._briefs)

    def sql(self, query):
        from climber.store import Store
        from climber.store.database import records

        with Store(self.root / ".climber").read() as connection:
            return records(connection, query)


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def _lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
