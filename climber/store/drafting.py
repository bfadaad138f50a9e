"""Which runs cases can be drafted from, and how a holdout case withholds the runs that it came from.

A drafted case's `group` names its run's session or task, by a hash. So any clone can find those runs from
the case file alone, even ones that arrive later, or whose text was masked.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from climber.domain.case import Case
from climber.store.database import AMONG, Connection, listed
from climber.util.text import input_key, storable

_GROUP_NAMES = ("session-", "task-", "run-")
_NAMED = """named AS (
    SELECT
        run_id, 'session-' || left(md5(nullif(session_id, '')), 12) AS session,
        'task-' || left(md5(nullif(case_id, '')), 12) AS task, 'run-' || left(md5(run_id), 12) AS own
    FROM internal.runs WHERE origin = 'ingest'
)"""
_SOURCES = f"""
    WITH {_NAMED}, marked AS (
        SELECT
            n.*, outcome != 'unknown' OR expected IS NOT NULL AS rated,
            run_id IN (FROM internal.holdout_runs) AS withheld,
            run_id IN (SELECT run_id FROM internal.run_sides WHERE sealed) AS sealed,
            run_id IN (SELECT run_id FROM internal.analyzed)
                OR run_id IN (SELECT run_id FROM internal.run_sides WHERE NOT sealed)
                OR coalesce(case_id IN (SELECT case_id FROM internal.cases), false) AS seen,
            coalesce(if(count(*) OVER (PARTITION BY session) > 1, session, NULL), task, session, own) AS name
        FROM named n JOIN internal.runs USING (run_id)
    ), joined AS (
        SELECT * REPLACE (
            bool_or(seen) OVER (PARTITION BY coalesce(session, own))
                OR bool_or(seen) OVER (PARTITION BY coalesce(task, own)) AS seen
        ), row_number() OVER (PARTITION BY name ORDER BY rated DESC, own) AS turn
        FROM marked
    )
    SELECT run_id, name, seen, sealed, session, task, own
    FROM joined WHERE (sealed OR NOT withheld OR $1)
"""


class SourceRun(NamedTuple):
    run_id: str
    group: str
    seen: bool  # analysis or an analyst has read it, or another run of its session or task
    sealed: bool
    session: str | None
    task: str | None
    own: str

    @property
    def groups(self) -> list[str]:
        """Every group that it could be in."""
        return [name for name in (self.session, self.task, self.own) if name]


def sample_sources(connection: Connection, agent: str | None) -> list[SourceRun]:
    """In a fixed random order. Rated runs come first, and each session or task before any one's second."""
    named = "SELECT run_id FROM internal.run_agents a WHERE $2 IN (a.name, coalesce(own_name, ''))"
    query = f"{_SOURCES} AND ($2 IS NULL OR run_id IN ({named})) ORDER BY rated DESC, turn, md5(name)"
    return [SourceRun(*row) for row in connection.execute(query, [False, agent]).fetchall()]


def find_sources(
    connection: Connection, run_ids: Collection[str], *, withheld: bool = False
) -> dict[str, SourceRun]:
    """A rollout is not among them. Nor is a run that a holdout case withholds, unless that is asked for."""
    query = f"{_SOURCES} AND run_id IN (SELECT unnest($2::JSON::VARCHAR[]))"
    rows = connection.execute(query, [withheld, listed(run_ids)]).fetchall()
    return {row[0]: SourceRun(*row) for row in rows}


def runs_starting(connection: Connection, prefix: str) -> list[str]:
    query = "SELECT run_id FROM internal.runs WHERE starts_with(run_id, ?) ORDER BY 1 LIMIT 2"
    return [run_id for (run_id,) in connection.execute(query, [storable(prefix)]).fetchall()]


def analyzed_keys(connection: Connection, keys: Collection[str]) -> set[str]:
    """Those of these input keys that an analyzed run has."""
    query = f"""
        SELECT DISTINCT key FROM (
            SELECT unnest(input_keys) AS key FROM internal.runs SEMI JOIN internal.analyzed USING (run_id)
        ) WHERE key {AMONG}
    """
    return {key for (key,) in connection.execute(query, [listed(keys)]).fetchall()} if keys else set()


def passing_twin(connection: Connection, run_id: str) -> str | None:
    """An ingested run of the same agent and task that passed."""
    query = """
        SELECT min(other.run_id) FROM internal.runs own JOIN internal.runs other USING (case_id, origin)
        WHERE own.run_id = ? AND other.outcome = 'pass' AND other.agent IS NOT DISTINCT FROM own.agent
            AND (own.run_id IN (FROM internal.holdout_runs)
                OR other.run_id NOT IN (FROM internal.holdout_runs))
    """
    twin: str | None = connection.execute(query, [run_id]).fetchall()[0][0]
    return twin


def called_tools(connection: Connection) -> list[str]:
    query = """
        SELECT DISTINCT name FROM internal.steps
        WHERE 'tool' IN (kind, original_kind) AND name IS NOT NULL ORDER BY 1
    """
    return [name for (name,) in connection.execute(query).fetchall()]


def cluster_question(connection: Connection, run_id: str) -> tuple[str, str] | None:
    """The kept check of the run's cluster, and the model that it was tried with."""
    query = """
        SELECT question, model FROM checks JOIN internal.members USING (cluster_id)
        WHERE kept AND run_id = ? ORDER BY 1
    """
    return connection.execute(query, [run_id]).fetchone()


def link_sources(connection: Connection, cases: Sequence[Case]) -> None:
    """Gives the runs behind each drafted holdout case its input key, by which they are withheld with it."""
    drafted = [c for c in cases if c.split == "holdout" and (c.group or "").startswith(_GROUP_NAMES)]
    if not drafted:
        return
    query = f"""
        WITH {_NAMED}, names AS (SELECT run_id, unnest([session, task, own]) AS name FROM named),
        given AS (SELECT unnest(?::JSON::VARCHAR[]) AS name, unnest(?::JSON::VARCHAR[]) AS key),
        reached AS (
            SELECT DISTINCT key, other.name
            FROM given JOIN names source USING (name) JOIN names other USING (run_id)
        ), linked AS (
            SELECT run_id, list(DISTINCT key) AS keys FROM reached JOIN names USING (name) GROUP BY 1
        )
        UPDATE internal.runs r SET input_keys = list_sort(list_distinct(r.input_keys || linked.keys))
        FROM linked WHERE r.run_id = linked.run_id AND NOT list_has_all(r.input_keys, linked.keys)
    """
    groups, keys = [case.group or "" for case in drafted], [input_key(case.input) for case in drafted]
    connection.execute(query, [listed(groups), listed(keys)])
