"""The runs whose label would teach most.

Unlabelled runs are grouped by agent, by what is in doubt, and by cluster. One label speaks for the rest of
its group, and each further one there adds less. So the next run comes from the group with the highest
sqrt(size) / (labels + 1). The root keeps one huge group from taking every turn. Within a group the order is
random, so that its labels are a fair sample of it.
"""

from collections.abc import Collection
from typing import NamedTuple

from climber.domain.finding import OTHER, TOPIC
from climber.domain.rule import RULE
from climber.store.database import AMONG, Connection, listed
from climber.store.labels import RUNS_IN_SCOPE
from climber.store.scope import ALL_RUNS, Scope

REASONS = {
    "disputed": "It counts as passed, yet it breaks a learnt rule",
    "judged_fail": "Only the judge says that it failed",
    "judged_pass": "Only the judge says that it passed",
    "suspected": "It has no outcome, and shows the symptom of a cluster",
    "unexplained": "It failed, and nothing says why",
    "unrated": "It has no outcome",
    "scored": "It has a score, which a label would check",
}

# A rollout of an edit says nothing of the agent as it is.
_GROUPED = f"""
    SELECT
        run_id, coalesce(case_key, hash(run_id)) AS case_key,
        CASE
            WHEN (r.outcome = 'pass' OR (r.outcome = 'unknown' AND NOT v.failed))
                AND breaks_rule THEN 'disputed'
            WHEN r.outcome = 'unknown' THEN CASE
                WHEN v.failed THEN 'judged_fail' WHEN NOT v.failed THEN 'judged_pass'
                WHEN cluster_id IS NOT NULL THEN 'suspected' ELSE 'unrated' END
            WHEN r.outcome = 'fail' AND coalesce(c.kind, '{OTHER}') IN ('{OTHER}', '{TOPIC}')
                THEN 'unexplained'
            ELSE 'scored'
        END AS reason,
        concat_ws(' ', reason, cluster_id, md5(coalesce(a.agent, r.agent, ''))) AS queue_group
    FROM internal.visible_runs r LEFT JOIN internal.analyzed a USING (run_id)
    LEFT JOIN internal.verdicts v USING (run_id) LEFT JOIN internal.members USING (run_id)
    LEFT JOIN internal.clusters c ON c.id = cluster_id
    LEFT JOIN (SELECT DISTINCT run_id, true AS breaks_rule FROM internal.findings WHERE kind = '{RULE}')
        USING (run_id)
    WHERE r.baseline
"""


class QueuedRun(NamedTuple):
    run_id: str
    reason: str  # a key of REASONS
    alike: int  # the unlabelled runs of its group, itself included

    @property
    def why(self) -> str:
        others = self.alike - 1
        alike = f" {others:,} other unlabelled {'run is' if others == 1 else 'runs are'} like it."
        return f"{REASONS[self.reason]}.{alike if others else ''}"


def queue_runs(
    connection: Connection,
    limit: int,
    scope: Scope = ALL_RUNS,
    skipped: Collection[str] = (),
    first: str = "",
) -> tuple[int, list[QueuedRun]]:
    """How many runs wait, and the first of them. Runs about which there is no doubt come last.

    The run with the id `first`, if it waits, goes ahead of its turn.
    """
    query = f"""
        WITH waiting AS (
            SELECT *, row_number() OVER (PARTITION BY queue_group, case_key ORDER BY md5(run_id)) AS of_case
            FROM ({_GROUPED}) ANTI JOIN (FROM internal.labels WHERE outcome IS NOT NULL) USING (run_id)
            SEMI JOIN {RUNS_IN_SCOPE} USING (run_id)
        ), turns AS (
            SELECT
                run_id, reason, count(*) OVER (PARTITION BY queue_group) AS size,
                coalesce(done, 0)
                    + row_number() OVER (PARTITION BY queue_group ORDER BY of_case, md5(run_id)) AS turn
            FROM waiting LEFT JOIN (
                SELECT queue_group, count(outcome) AS done FROM internal.labels GROUP BY ALL
            ) USING (queue_group)
        )
        SELECT run_id, reason, size, count(*) OVER () FROM turns WHERE run_id NOT {AMONG}
        ORDER BY run_id != ?, reason = 'scored', sqrt(size) / turn DESC, md5(run_id) LIMIT ?
    """
    rows = connection.execute(query, [*scope, listed(skipped), first, limit]).fetchall()
    return rows[0][-1] if rows else 0, [QueuedRun(*row[:-1]) for row in rows]


def queue_group_of(connection: Connection, run_id: str) -> str | None:
    query = f"SELECT min(queue_group) FROM ({_GROUPED}) WHERE run_id = ?"
    group: str | None = connection.execute(query, [run_id]).fetchall()[0][0]
    return group
