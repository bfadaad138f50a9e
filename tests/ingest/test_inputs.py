"""Small traces that are easy to misread. Beside each folder in inputs/ is a query, with its right rows."""

import json
from pathlib import Path

import pytest

from tests.commands import cli

FOLDERS = sorted(path for path in (Path(__file__).parent / "inputs").iterdir() if path.is_dir())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.slow
def test_the_store_has_the_right_rows(tmp_path, folder):
    wanted = json.loads(folder.with_suffix(".json").read_text())
    assert cli(tmp_path, "ingest", folder, "--json").json["warnings"] == []
    if "findings" in wanted["sql"]:
        cli(tmp_path, "analyze")
    assert cli(tmp_path, "sql", wanted["sql"], "--json").json == wanted["rows"]
