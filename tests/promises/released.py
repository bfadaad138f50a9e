"""Unpacks what the released versions stored. `record_release.py` made it."""

import json
import os
import sys
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from tests.commands import cli, git

VERSIONS = [1, 2, 3]  # of the format
# The agent's command is a bare `python3`, so that the stored settings name no machine's interpreter.
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def archive_of(version):
    return Path(__file__).with_name(f"version_{version}.tar.xz")


def unpack(name, folder, version=1):
    """A project whose night was killed in its `search` or at its `gate`, in `folder`/agent."""
    with tarfile.open(archive_of(version)) as archive:
        archive.extractall(folder, [m for m in archive if m.name.startswith(f"{name}/")], filter="data")
    kept, root = folder / name, folder / "agent"
    git(folder, "clone", "-q", "--mirror", kept / "repository.bundle", root / ".git")
    git(root, "config", "core.bare", "false")
    git(root, "config", "--remove-section", "remote.origin")
    git(root, "checkout", "-q", "-f", "main")
    sign_in(root)
    (kept / "state").rename(root / ".climber")
    return root, kept


def sign_in(root):
    git(root, "config", "user.name", "Reviewer")
    git(root, "config", "user.email", "reviewer@example.com")


def clone_remote(kept, folder):
    """A new clone of the remote that holds the logbook."""
    git(folder, "clone", "-q", "--mirror", kept / "remote.bundle", "remote.git")
    git(folder, "clone", "-q", "-b", "main", "remote.git", "clone")
    sign_in(folder / "clone")
    return folder / "clone"


def make_recent(root):
    """Dates the killed night from now, since only a recent one resumes. The store keeps its version."""
    now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
    with duckdb.connect(root / ".climber/climber.duckdb") as connection:
        query = "SELECT body ->> 'started_at' FROM internal.nights WHERE ended_at IS NULL"
        [(then,)] = connection.execute(query).fetchall()
        query = "UPDATE internal.nights SET started_at = ?, body = replace(body, ?, ?) WHERE ended_at IS NULL"
        connection.execute(query, [now, then, now])
    journal = root / ".climber/journal.jsonl"
    journal.write_text(journal.read_text().replace(then, now))


def read_views(root, columns):
    """The rows of each view, given the names of its columns."""
    views = {}
    for view, names in columns.items():
        listed = ", ".join(f'"{name}"' for name in names) or "*"
        views[view] = cli(root, "sql", f"SELECT {listed} FROM {view} ORDER BY ALL", "--json").json
    for cluster in views["clusters"]:  # A cluster is new for a day.
        cluster["state"] = cluster["state"].replace("new", "open")
    return views


def view_columns(root):
    names = [row["name"] for row in cli(root, "sql", "SHOW TABLES", "--json").json]
    described = {view: cli(root, "sql", f"DESCRIBE {view}", "--json").json for view in names}
    return {view: {c["column_name"]: c["column_type"] for c in rows} for view, rows in described.items()}


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
