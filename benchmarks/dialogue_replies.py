"""Asks a model about dialogues, and keeps each reply on disk, so that no request is paid for twice."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

from dialogue_agent import Files, Json, request_for, send, transcript

from climber.domain.case import Case
from climber.graders import tool_calls
from climber.util.text import digest

_WAITS = (1, 4, 15, 60)  # seconds, before each retry of a request that a busy server turned away


class Replies:
    def __init__(self, path: Path, workers: int) -> None:
        self._path, self._workers, self._lock = path, workers, threading.Lock()
        with path.open("a+b") as file:
            file.seek(0)
            whole, newline, _ = file.read().rpartition(b"\n")
            file.truncate(len(whole + newline))  # A kill may have cut the last line short.
        self._known = {row["request"]: row for row in map(json.loads, whole.splitlines())}

    def graded(self, files: Files, cases: list[Case], seeds: list[int] | None = None) -> list[Json]:
        """Each case's transcript, with its `score` and `feedback`."""
        requests = [
            request_for(files, case.input, seed)
            for case, seed in zip(cases, seeds or [0] * len(cases), strict=True)
        ]
        keys = [digest(json.dumps(request)) for request in requests]
        pairs = zip(keys, cases, requests, strict=True)
        new = {key: (key, case, request) for key, case, request in pairs if key not in self._known}
        with ThreadPoolExecutor(self._workers) as pool:
            list(pool.map(lambda job: self._ask(*job), new.values()))
        replies = [transcript(request, self._known[key]) for request, key in zip(requests, keys, strict=True)]
        for reply, case in zip(replies, cases, strict=True):
            reply["score"], reply["feedback"] = tool_calls.grade(reply | {"expected": case.expected})
        return replies

    def _ask(self, key: str, case: Case, request: Json) -> None:
        started = time.monotonic()
        row = {"request": key, "case": case.id, **_patiently(request)}
        row["seconds"] = round(time.monotonic() - started, 2)
        with self._lock, self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")
            self._known[key] = row


def _patiently(request: Json) -> Json:
    waits = list(_WAITS)
    while True:
        try:
            return send(request)
        except HTTPError as error:
            if not (waits and (error.code == 429 or error.code >= 500)):
                raise _stopped(f"{error} {error.read(500).decode(errors='replace')}") from error
            time.sleep(waits.pop(0))
        except (OSError, HTTPException, ValueError, LookupError) as error:
            raise _stopped(repr(error)) from error


def _stopped(cause: str) -> SystemExit:
    return SystemExit(
        f"The model gave no reply: {cause}\nCheck --base-url, --model and OPENAI_API_KEY, then run the same "
        "command again. The replies so far are kept."
    )
