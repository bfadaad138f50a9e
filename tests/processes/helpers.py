import shutil
import subprocess
import time

import psutil
import pytest


def _bubblewrap_obstacle():
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    done = subprocess.run(trial, capture_output=True, text=True)
    return f"bubblewrap may not make namespaces here: {done.stderr.strip()}" if done.returncode else ""


_OBSTACLE = _bubblewrap_obstacle()
needs_bubblewrap = pytest.mark.skipif(bool(_OBSTACLE), reason=_OBSTACLE)


def until(condition, seconds=200):
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause := min(0.5, pause * 1.5))
    return found


def is_dead(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
