"""The example in which a night chooses the shape."""

import json
import re
import runpy
import sys
import threading
from http.server import ThreadingHTTPServer

import pytest

from climber.agent import Harness
from tests.examples.conftest import EXAMPLES, Example


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    handler = runpy.run_path(str(EXAMPLES / "shapes/model.py"))["Handler"]
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        yield Example("shapes", tmp_path / "shapes")
        server.shutdown()


def test_only_a_criticism_that_reaches_the_model_mends_its_answer(project):
    case = json.loads((project.root / "cases.jsonl").read_text().splitlines()[0])
    right = []
    for shape in ("react", "plan", "reflect", "debate"):
        *_, stop = Harness(project.root / "harness", shape=shape).loop().run(case["input"])
        assert stop.reason == "done" and shape not in (project.root / "model.py").read_text()
        right += [shape] * (stop.output == case["expected"])
    assert right == ["reflect"]


@pytest.mark.slow
def test_a_night_picks_the_better_shape_and_its_packet_shows_the_tokens(project):
    winner, changed = project.night(budget=150)
    assert (winner["verdict"], changed) == ("confirmed", ["harness/harness.toml"])
    assert 'shape = "reflect"' in project.git("show", f"{winner['commit']}:harness/harness.toml")
    packet = (project.root / f"candidates/{winner['id']}/packet.md").read_text()
    before, after = re.search(r"Tokens \| ([\d,]+) \| ([\d,]+) \|", packet).groups()
    assert int(after.replace(",", "")) > 2 * int(before.replace(",", "")) > 0
