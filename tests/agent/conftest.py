import json
import os
import sys
import textwrap

import pytest
from click.testing import CliRunner

from climber.agent import Harness, Result
from climber.cli import main
from tests.model_server import ModelServer

TOOLS = '''
from pathlib import Path

def _log(line):
    with open("calls.log", "a") as log:
        print(line, file=log)

def look_up(order: str) -> str:
    """Finds an order."""
    print("looking")
    _log(f"look_up {order}")
    return {"A1": "shipped", "A2": "packing"}[order]

def refund(order: str) -> str:
    """Pays an order back."""
    _log(f"refund {order}")
    return "refunded"
'''


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def server(monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    # Each run makes a new client, and reading the machine's certificates would take most of its time.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", os.devnull)
    with ModelServer() as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server


class Desk:
    """A harness in desk/, in a current folder that has no climber.toml."""

    tools = TOOLS

    def __init__(self, root):
        self.root, self.folder = root, root / "desk"
        self.folder.mkdir()
        self.write({"prompt.md": "Help the customer.", "tools.py": TOOLS})
        self.configure("")

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(textwrap.dedent(text))

    def configure(self, toml):
        self.write({"harness.toml": f'model = "openai:m"\n{toml}\n'})

    def steps(self, task="Where is A1?", **options):
        """Those of a run from Python."""
        return list(Harness(self.folder).loop(**options).run(task))

    def results(self, task="Where is A1?", **options):
        *steps, stop = self.steps(task, **options)
        assert stop.reason == "done", stop.error
        return [step.text for step in steps if isinstance(step, Result)]

    def calls(self):
        log = self.root / "calls.log"
        return log.read_text().splitlines() if log.exists() else []

    def cli(self, *args, code=0, **options):
        """In this process, which imports the SDK only once."""
        done = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False, **options)
        assert done.exit_code == code, done.output
        return json.loads(done.stdout) if "--json" in args and done.stdout else done.output

    def run(self, *args, code=0):
        return self.cli("run", "desk", "Where is A1?", "--json", *args, code=code)

    def resume(self, summary, *args, code=0):
        return self.cli("run", "--resume", summary["id"], "--json", *args, code=code)

    def sql(self, query):
        self.cli("ingest")
        return [tuple(row.values()) for row in self.cli("sql", query, "--json")]


@pytest.fixture
def desk(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    return Desk(tmp_path)
