"""What came of asking the analyst: the rollouts of its edits, and its reasons for writing none."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from climber.domain.rollout import EditSet
from climber.store.database import AMONG, Connection, insert, listed


class StoredTrial(NamedTuple):
    run_id: str
    version: EditSet
    case: str
    score: float | None
    passed: bool
    symptoms: frozenset[str]


class CaseOutcome(NamedTuple):
    case: str
    version: EditSet
    passed: bool
    cluster_id: str | None = None  # of a failure


def load_trials(connection: Connection, edit_ids: Iterable[str]) -> list[StoredTrial]:
    """The analyzed dev rollouts that had any of these edits, the oldest first."""
    query = """
        SELECT
            run_id, (body -> 'edits')::VARCHAR[] AS edits, o.case_id, score, own_outcome = 'pass',
            (SELECT coalesce(list(signature), []) FROM internal.findings f WHERE f.run_id = o.run_id)
        FROM internal.rollouts o JOIN internal.visible_runs USING (run_id)
        SEMI JOIN internal.analyzed USING (run_id)
        WHERE list_has_any(edits, from_json(?, '["VARCHAR"]')) ORDER BY o.ended_at, run_id
    """
    rows = connection.execute(query, [listed(edit_ids)]).fetchall()
    return [
        StoredTrial(run_id, frozenset(edits), case, score, passed, frozenset(signatures))
        for run_id, edits, case, score, passed, signatures in rows
    ]


def load_outcomes(connection: Connection, edit_ids: Iterable[str]) -> list[CaseOutcome]:
    """The search's rollouts, with any edits or none, of the dev cases that ran with one of these edits.
    They are on the same base, and with the same agent and grader, as the last that had one."""
    query = """
        WITH searched AS (
            SELECT
                run_id, (body -> 'edits')::VARCHAR[] AS edits, o.case_id, own_outcome, o.ended_at,
                [body ->> 'base_files', o.agent, o.grader] AS setting
            FROM internal.rollouts o JOIN internal.runs USING (run_id)
            WHERE purpose NOT IN ('gate', 'check', 'control', 'try', 'rewrite') AND own_outcome != 'unknown'
                AND if(
                    method = 'backtest', run_id NOT IN (FROM internal.holdout_runs),
                    run_id IN (SELECT run_id FROM internal.visible_runs)
                )
        ), own AS (FROM searched WHERE list_has_any(edits, from_json(?, '["VARCHAR"]')))
        SELECT case_id, edits, own_outcome = 'pass', cluster_id
        FROM searched LEFT JOIN internal.members USING (run_id)
        WHERE setting = (SELECT arg_max(setting, ended_at) FROM own) AND case_id IN (SELECT case_id FROM own)
        ORDER BY ended_at, run_id
    """
    rows = connection.execute(query, [listed(edit_ids)]).fetchall()
    return [CaseOutcome(case, frozenset(edits), passed, cluster) for case, edits, passed, cluster in rows]


def load_give_ups(connection: Connection) -> dict[str, str]:
    """By cluster id."""
    return dict(connection.execute("FROM internal.give_ups").fetchall())


def save_give_ups(connection: Connection, reasons: Mapping[str, str | None]) -> None:
    """None removes a cluster's."""
    connection.execute(f"DELETE FROM internal.give_ups WHERE cluster_id {AMONG}", [listed(reasons)])
    given = {cluster_id: reason for cluster_id, reason in reasons.items() if reason}
    insert(connection, "internal.give_ups", {"cluster_id": [*given], "reason": [*given.values()]})
