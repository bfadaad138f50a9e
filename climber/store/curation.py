"""What a person does to clusters: renames them, merges them, and moves runs between them."""

from typing import NamedTuple

from climber.domain.finding import OTHER
from climber.store.database import Connection


class NamedCluster(NamedTuple):
    id: str
    title: str
    agent: str | None
    runs: int


def rename(connection: Connection, cluster_id: str, name: str | None) -> None:
    """With no name, it has the title that analysis gives it."""
    connection.execute("UPDATE internal.clusters SET name = ? WHERE id = ?", [name, cluster_id])


def merge(connection: Connection, source: str, target: str) -> None:
    for statement in (
        "UPDATE internal.clusters SET merged_into = $2 WHERE $1 IN (id, merged_into)",
        "UPDATE internal.members SET cluster_id = $2 WHERE cluster_id = $1",
    ):
        connection.execute(statement, [source, target])


def unmerge(connection: Connection, cluster_id: str) -> None:
    """Its runs return to it with the next analysis."""
    connection.execute("UPDATE internal.clusters SET merged_into = NULL WHERE id = ?", [cluster_id])


def load_merges(connection: Connection) -> dict[str, str]:
    """For each cluster that was merged, the one that has its runs now."""
    query = "SELECT id, merged_into FROM internal.clusters WHERE merged_into IS NOT NULL"
    return dict(connection.execute(query).fetchall())


def merged_into(connection: Connection, cluster_id: str) -> dict[str, str]:
    """The titles, by id, of the clusters that were merged into this one."""
    query = "SELECT id, coalesce(name, title, id) FROM internal.clusters WHERE merged_into = ? ORDER BY 2"
    return dict(connection.execute(query, [cluster_id]).fetchall())


def load_named(connection: Connection) -> list[NamedCluster]:
    """The clusters that have runs, the largest first. It is much quicker than the view `clusters`."""
    query = """
        SELECT id, coalesce(name, title, kind, id), agent, count(*) AS runs
        FROM internal.clusters JOIN internal.members ON cluster_id = id GROUP BY ALL ORDER BY runs DESC, 2, 1
    """
    return [NamedCluster(*row) for row in connection.execute(query).fetchall()]


def placement(connection: Connection, run_id: str) -> tuple[bool, str | None, str | None]:
    """Whether the run has been analyzed and, if so, the agent that it is counted with, and its cluster."""
    query = """
        SELECT true, agent, cluster_id FROM internal.analyzed LEFT JOIN internal.members USING (run_id)
        WHERE run_id = ?
    """
    return next(iter(connection.execute(query, [run_id]).fetchall()), (False, None, None))


def homes_of_symptoms(connection: Connection, run_id: str) -> dict[str, str]:
    """By the signature of the run's findings, the cluster that its agent's other runs are in for that."""
    query = f"""
        WITH own AS (
            SELECT signature, cluster_id AS symptom, agent FROM internal.findings
            JOIN internal.symptoms USING (signature) JOIN internal.analyzed USING (run_id) WHERE run_id = $1
        )
        SELECT own.signature, mode(m.cluster_id ORDER BY m.cluster_id)
        FROM internal.members m JOIN internal.symptoms s USING (signature)
        JOIN internal.analyzed a USING (run_id)
        JOIN own ON symptom = s.cluster_id AND own.agent IS NOT DISTINCT FROM a.agent
        WHERE run_id != $1 AND m.cluster_id != '{OTHER}' GROUP BY 1
    """
    return dict(connection.execute(query, [run_id]).fetchall())


def place(connection: Connection, run_id: str, cluster_id: str | None, signature: str | None) -> None:
    """Until the next analysis, this is the run's cluster. With no cluster, it is in none."""
    connection.execute("DELETE FROM internal.members WHERE run_id = ?", [run_id])
    if cluster_id:
        connection.execute("INSERT INTO internal.members VALUES (?, ?, ?)", [run_id, cluster_id, signature])
