"""Names the agent of runs whose traces name none. A run's id never depends on such a name."""

import json
from collections.abc import Collection, Mapping

from climber.errors import SetupError
from climber.store.database import AMONG, Connection, listed
from climber.store.holdout import IS_HOLDOUT_RUN
from climber.store.scope import IN_SCOPE, Scope
from climber.util.text import one_line

_LISTED = 20  # agents that an error names


def give_name(connection: Connection, run_ids: Collection[str], name: str) -> tuple[list[str], int]:
    """Also replaces a name given before. Returns the runs that changed, and how many keep their own name."""
    query = f"""
        CREATE OR REPLACE TEMP TABLE naming AS
        SELECT run_id, nullif(agent, '') IS NULL OR coalesce(given AND name = agent, false) AS may_change
        FROM internal.runs LEFT JOIN internal.agent_names USING (run_id)
        WHERE run_id {AMONG} AND agent IS DISTINCT FROM ?
    """
    connection.execute(query, [listed(run_ids), name])
    chosen = "(SELECT run_id FROM naming WHERE may_change)"
    connection.execute(f"DELETE FROM internal.agent_names WHERE run_id IN {chosen}")
    connection.execute(f"INSERT INTO internal.agent_names SELECT run_id, ?, true FROM {chosen}", [name])
    connection.execute(f"UPDATE internal.runs SET agent = ? WHERE run_id IN {chosen}", [name])
    # The next analysis reads them again. They are not marked as changed, which would drop a judge's work.
    connection.execute(f"UPDATE internal.analyzed SET detectors = '' WHERE run_id IN {chosen}")
    rows = connection.execute("FROM naming").fetchall()
    changed = [run_id for run_id, may_change in rows if may_change]
    return changed, len(rows) - len(changed)


def restore_names(connection: Connection) -> None:
    """Gives a run that a later version has replaced the name that it was given."""
    connection.execute("""
        UPDATE internal.runs r SET agent = name FROM internal.agent_names n
        WHERE n.run_id = r.run_id AND given AND nullif(r.agent, '') IS NULL
    """)


def save_fallbacks(connection: Connection, names: Mapping[str, str]) -> dict[str, int]:
    """`names` is by run id. Returns how many runs took each, because they had no other."""
    query = """
        CREATE OR REPLACE TEMP TABLE naming AS
        SELECT run_id, name FROM (SELECT t[1] AS run_id, t[2] AS name
            FROM (SELECT unnest(from_json(?, '[["VARCHAR"]]')) AS t))
        SEMI JOIN (SELECT run_id FROM internal.runs WHERE nullif(agent, '') IS NULL) USING (run_id)
    """
    connection.execute(query, [json.dumps(list(names.items()))])
    connection.execute("""
        DELETE FROM internal.agent_names WHERE run_id IN (SELECT run_id FROM naming);
        INSERT INTO internal.agent_names SELECT run_id, name, false FROM naming
    """)
    return dict(
        connection.execute("SELECT name, count(*) FROM naming GROUP BY 1 ORDER BY 2 DESC, 1").fetchall()
    )


def count_by_agent(connection: Connection) -> dict[str, int]:
    """How many runs outside the holdout each agent has, the busiest first."""
    query = f"""
        SELECT name, count(*) FROM internal.run_agents WHERE NOT {IS_HOLDOUT_RUN}
        GROUP BY 1 ORDER BY 2 DESC, 1
    """
    return dict(connection.execute(query).fetchall())


def require_agent(connection: Connection, agent: str | None) -> None:
    """Says which agents there are, if no run has this one. The empty name is that of runs that name none."""
    query = f"""
        SELECT name FROM (
            SELECT unnest([coalesce(own_name, ''), if(own_name IS NULL, name, NULL)]) AS name
            FROM internal.run_agents WHERE NOT {IS_HOLDOUT_RUN}
        ) WHERE name IS NOT NULL GROUP BY name ORDER BY count(*) DESC, name
    """
    if agent is not None and agent not in (
        known := [name for (name,) in connection.execute(query).fetchall()]
    ):
        names = ", ".join(f'"{one_line(name)}"' for name in known[:_LISTED]) or "none yet"
        more = f" and {len(known) - _LISTED:,} more" if known[_LISTED:] else ""
        raise SetupError(f'No run has the agent "{one_line(agent)}". The agents are: {names}{more}.')


def names_by_cluster(connection: Connection, scope: Scope) -> dict[str, list[str]]:
    """The agents of each cluster's runs, the commonest first."""
    query = f"""
        SELECT cluster_id, list(name ORDER BY runs DESC, name) FROM (
            SELECT cluster_id, name, count(*) AS runs FROM internal.members
            JOIN {IN_SCOPE} USING (run_id) JOIN internal.run_agents USING (run_id) GROUP BY ALL
        ) GROUP BY cluster_id
    """
    return dict(connection.execute(query, scope).fetchall())
