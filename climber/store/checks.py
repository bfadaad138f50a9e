"""The yes-or-no questions that a model has written for diagnosed causes."""

import json
from dataclasses import dataclass, field

from climber.domain.finding import EDITABLE_FAULTS
from climber.domain.rule import RULE
from climber.store.database import AMONG, Connection, listed, records


@dataclass
class CauseCheck:
    agent: str | None
    signature: str  # of the cause
    model: str = ""
    question: str | None = None
    sources: list[str] = field(default_factory=list)
    diagnosed: int = 0
    trials: dict[str, bool] = field(default_factory=dict)
    kept: bool | None = None


def open_checks(connection: Connection) -> list[CauseCheck]:
    """One for each cause that gets edits and has no kept check, the largest first. A rule is a check."""
    query = f"""
        SELECT c.agent, c.signature, k.* EXCLUDE (agent, signature)
        FROM (
            SELECT agent, signature, sum(runs) AS runs FROM clusters JOIN internal.cluster_causes s USING (id)
            WHERE signature IS NOT NULL AND actionable AND kind != '{RULE}' AND s.fault {AMONG} GROUP BY ALL
        ) c LEFT JOIN internal.checks k ON k.signature = c.signature AND k.agent IS NOT DISTINCT FROM c.agent
        WHERE kept IS NOT true ORDER BY runs DESC, 1, 2
    """
    return [
        CauseCheck(**row | {"trials": json.loads(row["trials"])})
        if row["model"]
        else CauseCheck(row["agent"], row["signature"])
        for row in records(connection, query, [listed(EDITABLE_FAULTS)])
    ]


def save_check(connection: Connection, check: CauseCheck) -> None:
    """It is dropped if a run that it was written from has left meanwhile."""
    key = [check.agent, check.signature]
    connection.execute(
        "DELETE FROM internal.checks WHERE agent IS NOT DISTINCT FROM ? AND signature = ?", key
    )
    query = """
        INSERT INTO internal.checks SELECT $1, $2, $3, $4, $5::VARCHAR[], $6, $7, $8
        WHERE len($5) = (SELECT count(*) FROM internal.analyzed WHERE list_contains($5, run_id))
    """
    rest = [check.model, check.question, check.sources, check.diagnosed, json.dumps(check.trials), check.kept]
    connection.execute(query, [*key, *rest])


def kept_question(connection: Connection, cluster_id: str) -> str | None:
    query = "SELECT min(question) FROM checks WHERE kept AND cluster_id = ?"
    question: str | None = connection.execute(query, [cluster_id]).fetchall()[0][0]
    return question


def kept_checks(connection: Connection) -> list[tuple[str, str, dict[str, int]]]:
    """For each cluster that has one: its id, the question, and the decisive step of each run diagnosed."""
    query = """
        SELECT cluster_id, min(question), list(run_id), list(coalesce(d.position, -1))
        FROM checks JOIN internal.members USING (cluster_id) JOIN internal.diagnoses d USING (run_id)
        WHERE kept GROUP BY cluster_id ORDER BY cluster_id
    """
    rows = connection.execute(query).fetchall()
    return [(key, question, dict(zip(runs, steps, strict=True))) for key, question, runs, steps in rows]
