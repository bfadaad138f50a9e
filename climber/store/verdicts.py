"""A judge's verdicts on runs whose outcome is unknown."""

from climber.domain.finding import Finding
from climber.store.database import Connection
from climber.store.findings import add_findings


def unjudged(connection: Connection, limit: int) -> list[tuple[str, int]]:
    """The newest runs that need a verdict, each with a number that changes when the run does.

    A label does not take a run off this list, since the judge's agreement with people is measured on those.
    """
    query = """
        SELECT run_id, epoch_us(stored_at) FROM internal.analyzed a ANTI JOIN internal.verdicts USING (run_id)
        LEFT JOIN internal.labels USING (run_id)
        WHERE coalesce(trace_outcome, a.outcome) = 'unknown' ORDER BY happened_at DESC, run_id LIMIT ?
    """
    return connection.execute(query, [limit]).fetchall()


def save_verdict(
    connection: Connection, run: tuple[str, int], model: str, failed: bool | None, finding: Finding | None
) -> None:
    """Does nothing if the run changed, left or was judged while the judge was reading it."""
    query = """
        INSERT INTO internal.verdicts
        SELECT run_id, stored_at, ?, ? FROM internal.analyzed ANTI JOIN internal.verdicts USING (run_id)
        WHERE run_id = ? AND epoch_us(stored_at) = ? RETURNING run_id
    """
    if not connection.execute(query, [model, failed, *run]).fetchall() or failed is None:
        return
    query = """
        UPDATE internal.labels SET judge_outcome = ?, judge_model = ?
        WHERE run_id = ? AND judge_outcome IS NULL
    """
    connection.execute(query, ["fail" if failed else "pass", model, run[0]])
    if finding:
        add_findings(connection, [finding])
