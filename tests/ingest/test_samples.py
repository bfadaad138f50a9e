"""What holds for every folder in traces/. A folder is named after its format."""

import gzip
import shutil

import msgspec
import pytest

from climber.domain.run import Run
from climber.ingest.formats import FORMATS
from tests.ingest.helpers import SAMPLES, read_runs

FOLDERS = sorted(path.name for path in SAMPLES.iterdir() if path.is_dir())
# A report holds no run. The samples of both SWE agents have one, and their outcomes come from it.
SCORES_ONLY = {"swe-bench"}


def test_every_format_has_a_sample():
    assert {format.name for format in FORMATS} - SCORES_ONLY - set(FOLDERS) == set()


@pytest.mark.parametrize("name", FOLDERS)
@pytest.mark.slow
def test_a_sample_gives_sound_runs_once_however_it_is_saved(tmp_path, name):
    folder = shutil.copytree(SAMPLES / name, tmp_path / "in")
    report, runs = read_runs(folder, tmp_path)
    assert (report.rejections, report.unfinished) == ([], [])
    assert report.new_runs == len(runs) > 0
    formats = {format.name for format in FORMATS}
    assert {run.format for run in runs} <= formats
    if name in formats - {"parquet"}:  # Parquet holds the rows of another format
        assert name in {run.format for run in runs}
    assert any(run.input for run in runs)
    assert any(step.kind == "tool" and step.name and step.output for run in runs for step in run.steps)
    for run in runs:
        check(run)

    again, same = read_runs(folder, tmp_path)
    assert (again.new_runs, again.known_runs, again.files_read, same) == (0, len(runs), 0, runs)

    for path in folder.rglob("*"):
        if path.is_file():
            data = path.read_bytes()
            if path.suffix in (".json", ".jsonl", ".traj"):
                data = ("\n" + data.decode()).replace("\n", "\r\n").encode("utf-16")
            path.write_bytes(gzip.compress(data))
    again, same = read_runs(folder, tmp_path)
    assert (again.new_runs, again.updated_runs, again.rejected, same) == (0, 0, 0, runs)
    assert again.files_read == report.files_read


def check(run):
    msgspec.convert(msgspec.to_builtins(run), Run)  # every field has its declared type
    assert run.steps
    assert run.outcome != "unknown" or run.score is None
    assert all(tool["function"]["name"] for tool in run.tools)
    for position, step in enumerate(run.steps):
        assert step.parent is None or 0 <= step.parent < position
    for item in (run, *run.steps):
        assert not (item.started_at and item.ended_at) or item.started_at <= item.ended_at
        assert (item.cached_tokens or 0) <= (item.input_tokens or 0)
