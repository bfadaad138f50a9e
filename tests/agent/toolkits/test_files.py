import os
import re

import pytest

from climber.agent import Harness
from tests.model_server import Say


@pytest.fixture
def work(desk, monkeypatch):
    """A workspace, beside a folder that must stay out of reach."""
    desk.configure('toolkits = "files"')
    for folder in ("work/notes", "work/.git", "work-other"):
        (desk.root / folder).mkdir(parents=True)
    (desk.root / "work-other/secret.txt").write_text("A secret.")
    (desk.root / "work/.git/config").write_text("A secret.")
    monkeypatch.chdir(work := desk.root / "work")
    for name, target in {
        "door": "../work-other",
        "leak.txt": "../work-other/secret.txt",
        "dangling": "../work-other/new.txt",
        "loop": "loop",
        "inner": "notes",
    }.items():
        (work / name).symlink_to(target)
    return work


def test_toolkits_are_off_unless_named(desk):
    assert [tool.name for tool in Harness(desk.folder).loop().tools] == ["look_up", "refund"]


def test_it_writes_reads_lists_and_searches(work, use):
    assert use("write_file", path="inner/a/b.txt", text="One\nCafé two") == "Wrote notes/a/b.txt."
    assert use("read_file", path=str(work / "notes/a/b.txt")) == "One\nCafé two"
    assert use("list_files") == "inner/\nnotes/"
    (work / "old.txt").write_bytes("Un café".encode("utf-16"))
    (work / "binary").write_bytes(b"caf\xc3\xa9\0\x01\xff" * 9)
    os.mkfifo(work / "pipe")
    assert use("search_files", text="CAFÉ") == "old.txt:1: Un café\nnotes/a/b.txt:2: Café two"
    assert use("search_files", text="secret") == "No line holds that text."
    for path, problem in {
        "pipe": "not a file",
        "binary": "not text",
        "absent": "No such file",
        "a\0": "null",
    }.items():
        assert problem in use("read_file", path=path)
    for folder in ("notes", "new/"):
        assert "not a file" in use("write_file", path=folder, text="")


@pytest.mark.parametrize(
    "path",
    [
        "../work-other/secret.txt",
        "notes/../../work-other/new.txt",
        "{root}/work-other/secret.txt",
        "door/secret.txt",
        "door",
        "leak.txt",
        "dangling",
        "loop/../door/secret.txt",
        ".git/config",
        "notes/.Climber/x",
    ],
)
def test_no_path_leads_out(desk, work, server, path):
    path = path.format(root=desk.root)
    others = {
        "read_file": {},
        "list_files": {},
        "search_files": {"text": "secret"},
        "write_file": {"text": "Mine."},
    }
    server.script = [Say(calls=[(name, {"path": path, **rest}) for name, rest in others.items()]), "Done."]
    assert ["is out of reach" in result for result in desk.results()] == [True] * 4
    assert [file.read_text() for file in (desk.root / "work-other").iterdir()] == ["A secret."]


def test_a_write_does_not_pass_through_a_hard_link(desk, work, use):
    (work / "twin.txt").hardlink_to(secret := desk.root / "work-other/secret.txt")
    use("write_file", path="twin.txt", text="Mine.")
    assert secret.read_text() == "A secret."


def test_the_agent_cannot_rewrite_its_own_harness(desk, use):
    desk.configure('toolkits = "files"')
    for path in ("desk/harness.toml", "desk/agents/new/tools.py", "climber.toml"):
        assert "may not change" in use("write_file", path=path, text="")


def test_nor_where_the_harness_is_the_workspace(desk, use, monkeypatch):
    desk.configure('toolkits = "files"')
    monkeypatch.chdir(desk.folder)
    for path in ("hooks.py", "prompt.md", "agents/new/tools.py"):
        assert "may not change" in use("write_file", path=path, text="")
    assert use("write_file", path="out/tools.py", text="") == "Wrote out/tools.py."


def test_a_long_file_comes_whole_in_parts(work, use):
    (work / "long.txt").write_text(whole := "".join(f"é{n} " for n in range(6000)))
    read, offset = "", 0
    while more := re.search(
        r"\n\[.*offset=(\d+)\.\]$", part := use("read_file", path="long.txt", offset=offset)
    ):
        read, offset = read + part[: more.start()], int(more[1])
    assert (read + part, offset > 0) == (whole, True)
