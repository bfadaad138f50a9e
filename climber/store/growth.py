"""Which failures grew from one period to the next, and the tool at which each one happens."""

from typing import Any

from climber.store.agent_names import names_by_cluster
from climber.store.database import Connection
from climber.store.holdout import IS_HOLDOUT_RUN, without_text
from climber.store.scope import IN_SCOPE, Scope
from climber.store.trends import compare_periods


def tools_behind(connection: Connection, scope: Scope) -> dict[str, str]:
    """By cluster, the tool that most of its runs' main findings name, or else have at their step."""
    query = f"""
        SELECT cluster_id, mode(blamed ORDER BY blamed) FROM (
            SELECT cluster_id, coalesce(f.tool, s.name) AS blamed
            FROM internal.members JOIN {IN_SCOPE} USING (run_id)
            JOIN internal.findings f USING (run_id, signature)
            LEFT JOIN (SELECT run_id, position, name FROM internal.steps WHERE kind = 'tool') s
                USING (run_id, position)
            WHERE cluster_id != 'other' AND NOT {IS_HOLDOUT_RUN}
        ) GROUP BY cluster_id HAVING 2 * count(blamed) >= count(*)
    """
    return dict(connection.execute(query, scope).fetchall())


def list_growth(connection: Connection, scope: Scope, days: int) -> list[dict[str, Any]]:
    """A row for each cluster that has runs in either period. The share that grew most is first."""
    titles = dict(connection.execute(f"SELECT id, title FROM ({without_text('clusters')})").fetchall())
    tools, agents = tools_behind(connection, scope), names_by_cluster(connection, scope)
    rows: list[dict[str, Any]] = [
        {
            "id": id,
            "title": titles[id],
            "agent": ", ".join(agents[id]),
            "tool": tools.get(id),
            "change": compared.change,
            "trend": compared.trend,
            **{
                f"{name}{ending}": getattr(period, name)
                for ending, period in (("", compared.last), ("_before", compared.before))
                for name in ("runs", "total", "share", "first_day", "last_day")
            },
        }
        for id, compared in compare_periods(connection, scope, days).items()
        if id in titles and (compared.last.runs or compared.before.runs)
    ]
    return sorted(rows, key=lambda row: (-row["change"], row["id"]))
