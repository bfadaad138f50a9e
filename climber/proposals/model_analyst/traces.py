"""The runs that the model may see. Every visit to the store is short, and goes through `store.visible`."""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from climber.agent.tools import Mistake
from climber.domain.case import strings_in
from climber.domain.run import Run
from climber.models.quoting import quote
from climber.models.sizes import clip, size
from climber.proposals.briefs import Brief
from climber.store import visible
from climber.store.database import Store
from climber.store.sealing import note_shown
from climber.util.text import as_text, counted, one_line

MOST_RUNS, MOST_STEPS = 5000, 150_000  # in the private database
QUERY_SECONDS = 20.0


class Traces:
    def __init__(self, store: Store, brief: Brief) -> None:
        self._store, self._brief = store, brief
        examples = [a.effect.example for a in brief.history if a.effect and a.effect.example]
        runs = (*brief.failures, *brief.passes, *brief.pairs.values(), *examples)
        self._shown = {run.run_id: run for run in runs}
        self._found: set[str] = set()  # the ids and texts of what it has looked up
        self._cleanup = ExitStack()
        self._exported: tuple[str, str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        if self._found:  # A backtest that is set up later must not take these runs for its holdout.
            with self._store.write() as connection:
                note_shown(connection, (), self._found)

    def show(self, runs: list[Run]) -> None:
        """Makes runs readable that the store does not have yet."""
        self._shown.update({run.run_id: run for run in runs})

    def run(self, run_id: str, step: int | None = None) -> Run:
        """A run that is out of sight gets the same answer as one that does not exist."""
        if (run := self._shown.get(run_id)) is None:
            with self._store.read() as connection:
                run = visible.find_run(connection, run_id)
        if run is None:
            examples = ", ".join(list(self._shown)[:5])
            raise Mistake(f'There is no run "{one_line(run_id)}". Find ids with query. Some are: {examples}.')
        if step is not None and step >= len(run.steps):
            raise Mistake(f"Run {run_id} has {counted(len(run.steps), 'step')}, counted from 0.")
        self._found.add(run.run_id)
        return run

    def passed_like(self, failed: Run) -> Run:
        if run := self._brief.pairs.get(failed.run_id):
            return run
        with self._store.read() as connection:
            run = visible.find_pass_like(connection, failed)
        if run is None and not self._brief.passes:
            raise Mistake("No run of that case has passed. Find another with query, and give passed_run_id.")
        self._found.update([run.run_id] if run else [])
        return run or self._brief.passes[0]

    def query(self, sql: str, limit: int) -> str:
        folder, note = self._exported = self._exported or self._export()
        command = [sys.executable, "-P", str(Path(__file__).with_name("sealed_sql.py"))]
        try:
            done = subprocess.run(
                command,
                input=json.dumps(sql).encode(),
                cwd=folder,
                capture_output=True,
                timeout=QUERY_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise Mistake(f"The query was stopped after {QUERY_SECONDS:g} s. Write a simpler one.") from error
        if done.returncode:
            why = clip(done.stderr.decode(errors="replace").strip(), 600) or "It ran out of memory."
            raise Mistake(f"The query failed. Correct it, and try again.\n{quote('error', why)}")
        answer = json.loads(done.stdout)
        lines, left = [], limit - 400
        for row in [answer["columns"], *answer["rows"]]:
            line = clip(as_text(row), limit // 2)
            if (left := left - size(line) - 1) < 0:
                break
            lines.append(line)
            self._found.update(strings_in(row))
        more = answer["more"] or len(lines) <= len(answer["rows"])
        notes = [note, "There are more rows: aggregate them, or use OFFSET." * more]
        return "\n".join([quote("rows", "\n".join(lines)), *filter(None, notes)])

    def _export(self) -> tuple[str, str]:
        """Writes the private database's tables as Parquet files, and says if they are only a sample."""
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="climber-sql-"))
        cluster, shown = self._brief.cluster.id, list(self._shown)
        with self._store.read() as connection:
            chosen, total = visible.write_sample(
                connection, Path(folder), cluster, shown, MOST_RUNS, MOST_STEPS
            )
        if chosen == total:
            return folder, ""
        return folder, (
            f"The tables hold a sample: {chosen:,} of {total:,} runs, with this cluster's over-represented."
        )
