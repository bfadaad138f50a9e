import runpy
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[4] / "benchmarks/rebuilding.py"


@pytest.mark.slow
def test_the_bases_requests_are_those_in_the_raw_files(shared):
    found = dict(runpy.run_path(str(BENCHMARK))["results"](shared / "traces"))
    # The others are not as sent for the reasons that docs/benchmarks.md gives.
    differing = {"OpenTelemetry GenAI": 2, "OpenInference": 3}
    for name, counts in found.items():
        assert counts["rebuilt runs"] == counts["runs"] > 0, name
        assert counts["as sent"] == counts["requests"] - differing.get(name, 0), name
    assert found["tau-bench"]["changed"] == found["tau-bench"]["requests"] == 2454
