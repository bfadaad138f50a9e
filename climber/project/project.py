"""A project's store as Polars frames. Each call opens the store, reads what is there now, and closes it."""

import os
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from climber.config import FILE_NAME, load_config
from climber.domain.messages import to_messages
from climber.errors import SetupError
from climber.project.charts import Charts
from climber.project.displays import Cluster, Packet, Run
from climber.project.reading import reading
from climber.review.blocks import as_markdown
from climber.store import Connection, Store, holdout
from climber.store.agent_names import require_agent
from climber.store.clusters import load_clusters
from climber.store.database import AMONG, listed, records
from climber.store.growth import list_growth
from climber.store.labels import find_run_ids
from climber.store.queries import Parameters, query_frame
from climber.store.rules import RULES_IN_SCOPE
from climber.store.run_search import OUTCOMES, RunFilter, find_runs
from climber.store.runs import load_runs
from climber.store.scope import ALL_RUNS, Moment, Scope, parse_scope
from climber.util.text import counted, one_line

if TYPE_CHECKING:
    import optuna

_MOST_DAYS = 3660
_PERIOD = {"runs": int, "total": int, "share": float, "first_day": date, "last_day": date}
_GROWTH = {
    **dict.fromkeys(("id", "title", "agent", "tool"), str),
    **{"change": float, "trend": str},
    **{f"{name}{ending}": kind for ending in ("", "_before") for name, kind in _PERIOD.items()},
}


class Project:
    """Only `sql` returns the text of holdout cases and their runs. Elsewhere it is null."""

    def __init__(self, path: str | os.PathLike[str] = ".") -> None:
        self._config = load_config(_folder(Path(path).expanduser().absolute()))
        self._store = Store(self._config.state)
        self.root: Path = self._config.root
        self.charts = Charts(self._guarded_sql, self.growth)

    def __repr__(self) -> str:
        if not self._store.path.exists():
            return f"<Climber project in {self.root}: no store yet; `climber ingest PATH` reads traces>"
        nouns = ("run", "cluster", "candidate", "night")
        counts = self.sql("SELECT " + ", ".join(f"(SELECT count(*) FROM {noun}s)" for noun in nouns)).row(0)
        return f"<Climber project in {self.root}: {', '.join(map(counted, counts, nouns))}>"

    def sql(self, query: str, parameters: Parameters = None) -> pl.DataFrame:
        """One read-only query. `parameters` is a list for `?`, or a dict for `$name`."""
        with reading(self._store) as connection:
            return query_frame(connection, query, parameters)

    def runs(
        self,
        text: str | None = None,
        *,
        agent: str | None = None,
        since: Moment = None,
        until: Moment = None,
        outcome: str | None = None,
        tool: str | None = None,
        error: str | None = None,
        cluster: str | None = None,
    ) -> pl.DataFrame:
        """One row for each execution of an agent, the oldest first.

        The arguments are the filters of `climber runs`. With any of them, holdout runs are left out.
        """
        scope, order = parse_scope(agent, since, until), "coalesce(started_at, stored_at), run_id"
        if outcome not in (None, *OUTCOMES):
            raise SetupError(f'"{one_line(outcome)}" is no outcome. Give "pass", "fail" or "unknown".')
        cluster = None if cluster is None else self.cluster(cluster).id
        wanted = RunFilter(scope, text, outcome, tool=tool, error=error, cluster=cluster)
        if wanted == RunFilter():
            return self._view("runs", order)
        with self._scoped(scope) as connection:
            query = f"FROM runs WHERE run_id {AMONG} ORDER BY {order}"
            return query_frame(connection, query, [listed(find_runs(connection, wanted)[1])])

    def steps(self) -> pl.DataFrame:
        """Every run's messages, model calls, tool calls and grades."""
        return self._view("steps", "run_id, position")

    def findings(self) -> pl.DataFrame:
        """What went wrong in each run, as of the last analysis."""
        return self._view("findings", "run_id, position, signature")

    def clusters(
        self, *, agent: str | None = None, since: Moment = None, until: Moment = None
    ) -> pl.DataFrame:
        """Failed runs that share a cause, the largest first, and the catch-all last.

        With an agent or a period, `runs` and `trend` are of those runs alone.
        """
        frame = self._view("clusters", "id = 'other', runs DESC, id")
        if (scope := parse_scope(agent, since, until)) == ALL_RUNS:
            return frame
        with self._scoped(scope) as connection:
            counts = [(c.id, c.runs, c.trend) for c in load_clusters(connection, scope)]
        chosen = pl.DataFrame(counts, frame.select("id", "runs", "trend").schema, orient="row")
        frame = frame.update(chosen, on="id", how="inner", include_nulls=True)
        return frame.sort(pl.col("id") == "other", -pl.col("runs"), "id")

    def growth(self, days: int = 7, *, agent: str | None = None, until: Moment = None) -> pl.DataFrame:
        """Each cluster's share of its agent's runs in the last `days` and in those before, with its tool.

        The share that grew most is first. `charts.growth` draws it.
        """
        if not (isinstance(days, int) and 0 < days <= _MOST_DAYS):
            raise SetupError(f"days should be a whole number from 1 to {_MOST_DAYS}, such as 7 for a week.")
        scope = parse_scope(agent, None, until)
        with self._scoped(scope) as connection:
            return pl.DataFrame(list_growth(connection, scope, days), _GROWTH)

    def cluster_runs(self) -> pl.DataFrame:
        """Each failed run's main cluster."""
        return self._view("cluster_runs", "cluster_id, run_id")

    def rules(self, *, agent: str | None = None, since: Moment = None, until: Moment = None) -> pl.DataFrame:
        """What each agent's passing runs keep to, in words. The rule that most failures break is first."""
        with self._scoped(scope := parse_scope(agent, since, until)) as connection:
            return query_frame(connection, RULES_IN_SCOPE, scope)

    def labels(self) -> pl.DataFrame:
        """What people have said of runs, beside what the trace and the judge said. The oldest is first."""
        return self._view("labels", "labelled_at, run_id")

    def cases(self) -> pl.DataFrame:
        """The cases, as a command last read them."""
        return self._view("cases", "case_id")

    def candidates(self) -> pl.DataFrame:
        """Edits, winners and evaluated branches, the oldest first."""
        return self._view("candidates", "id[2:]::BIGINT")

    def rollouts(self) -> pl.DataFrame:
        """Each case that was run on a commit, the oldest first."""
        return self._view("rollouts", "ended_at, run_id")

    def decisions(self) -> pl.DataFrame:
        """Approvals, rejections and rollbacks, the oldest first."""
        return self._view("decisions", "decided_at")

    def nights(self) -> pl.DataFrame:
        """The nights, the oldest first."""
        return self._view("nights", "night")

    def run(self, id: str) -> Run:
        """One run, by its `run_id`, its `source_id`, or the start of its `run_id`."""
        with self._guarded() as connection:
            id = _only(find_run_ids(connection, str(id)), "run", id)
            own = {
                view: query_frame(connection, f"{holdout.without_text(view)} WHERE run_id = ?", [id])
                for view in ("runs", "steps", "findings")
            }
            withheld = not holdout.outside_holdout(connection, [id])
            messages = [] if withheld else to_messages(load_runs(connection, [id])[0].steps)
        steps, findings = own["steps"].sort("position"), own["findings"].sort("is_main", descending=True)
        return Run(id, own["runs"].row(0, named=True), steps, findings, messages, withheld)

    def cluster(self, id: str | None = None) -> Cluster:
        """One cluster, by its id or the start of it. With none, the one that matters most."""
        query = f"""
            SELECT run_id, position, detail, r.* EXCLUDE (run_id)
            FROM cluster_runs JOIN runs r USING (run_id) WHERE cluster_id = ? AND NOT {holdout.IS_HOLDOUT_RUN}
            ORDER BY coalesce(started_at, stored_at) DESC, run_id
        """
        with self._guarded() as connection:
            if not (found := load_clusters(connection)):
                raise SetupError("There are no clusters here yet. `climber analyze` finds them.")
            id = (
                found[0].id
                if id is None
                else _only([c.id for c in found if c.is_named_by(id)], "cluster", id)
            )
            (fields,) = records(connection, f"{holdout.without_text('clusters')} WHERE id = ?", [id])
            return Cluster(id, fields, query_frame(connection, query, [id]))

    def packet(self, id: str | None = None) -> Packet:
        """A candidate's packet, by its id or branch. With none, that of the latest to meet the gate."""
        from climber.repo import HarnessRepo
        from climber.review.layout import describe_packet, lay_out
        from climber.review.packets import build_packet
        from climber.review.state import ReviewState

        with self._guarded():  # stores what a killed night left, and warns of a broken case file
            pass
        with closing(HarnessRepo(self._config)) as harness:
            review = ReviewState.load(harness, self._store)
            gated = [candidate for candidate in review.candidates.values() if candidate.evidence]
            if id is None and not gated:
                raise SetupError("No candidate has met the gate yet. Give the id of one of `.candidates()`.")
            packet = build_packet(review, gated[-1] if id is None else review.find(id))
        blocks = list(lay_out(packet))
        return Packet(packet.candidate.id, describe_packet(packet), as_markdown(blocks), blocks)

    def study(self, night: int | None = None, name: str | None = None) -> "optuna.Study":
        """A copy in memory of a night's Optuna study. With no night, the latest."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "IProgress not found")  # from Optuna's progress bar, in Jupyter
            from climber.project.studies import load_study

        return load_study(self._config.state, night, name)

    def _view(self, name: str, order: str) -> pl.DataFrame:
        return self._guarded_sql(f"{holdout.without_text(name)} ORDER BY {order}", None)

    def _guarded_sql(self, query: str, parameters: Parameters) -> pl.DataFrame:
        with self._guarded() as connection:
            return query_frame(connection, query, parameters)

    @contextmanager
    def _scoped(self, scope: Scope) -> Iterator[Connection]:
        with self._guarded() as connection:
            require_agent(connection, scope.agent)
            yield connection

    @contextmanager
    def _guarded(self) -> Iterator[Connection]:
        with reading(self._store) as connection:
            if problem := holdout.follow(connection, self._config):
                warnings.warn(f"The holdout is taken to be as it was last read. {problem}", stacklevel=1)
            yield connection


def _folder(path: Path) -> Path:
    """The project's folder may also be named by its climber.toml, its .climber or its store."""
    if not path.exists():
        raise SetupError(f"There is no folder {path}. Give the one that has {FILE_NAME} or .climber in it.")
    if path.name in (FILE_NAME, "climber.duckdb"):
        path = path.parent
    if not path.is_dir():
        raise SetupError(
            f"{path} is not a folder. Read traces with `climber ingest PATH`, and open the folder "
            "in which you ran that."
        )
    return path.parent if path.name == ".climber" else path


def _only(found: list[str], noun: str, id: str) -> str:
    if len(found) != 1:
        problem = f"{len(found):,} {noun}s have" if found else f"No {noun} has"
        raise SetupError(f'{problem} an id that is or starts with "{one_line(id)}". See `.{noun}s()`.')
    return found[0]
