"""Each cluster's share of its agent's runs, in the last period and in the one before."""

from collections.abc import Mapping
from datetime import date, timedelta

from climber.domain.finding import Period, PeriodComparison
from climber.store.database import Connection, insert
from climber.store.scope import ALL_RUNS, IN_SCOPE, Scope

_WEEK = 7
_FIRST_DAY = date(1970, 1, 1)


def compare_periods(
    connection: Connection, scope: Scope = ALL_RUNS, length: int | None = None
) -> dict[str, PeriodComparison]:
    """For the clusters that have dated runs, all of one agent that has runs in two periods.

    A night chooses its rollouts for their failures, so they count only where production has no such run.
    """
    query = f"""
        SELECT cluster_id, agent, origin, epoch_us(happened_at) // 86400000000, count(*)
        FROM {IN_SCOPE} LEFT JOIN internal.members USING (run_id) WHERE baseline AND dated GROUP BY ALL
    """
    totals: dict[tuple[str | None, str], dict[int, int]] = {}
    shown: dict[str, dict[tuple[str | None, str], dict[int, int]]] = {}
    for cluster_id, agent, origin, day, runs in connection.execute(query, scope).fetchall():
        days = totals.setdefault((agent, origin), {})
        days[day] = days.get(day, 0) + runs
        if cluster_id:
            shown.setdefault(cluster_id, {}).setdefault((agent, origin), {})[day] = runs
    compared = {}
    for cluster_id, sources in shown.items():
        source = min(sources, key=lambda source: source[1] != "ingest")
        if len({agent for agent, _ in sources}) == 1 and len(totals[source]) > 1:
            compared[cluster_id] = _compare(sources[source], totals[source], length)
    return compared


def _compare(shown: Mapping[int, int], totals: Mapping[int, int], days: int | None) -> PeriodComparison:
    """Periods are weeks once there are two, and days until then. Each ends on a day that has runs.

    A number of `days` that is asked for holds as soon as there are runs from before the last such period.
    """
    span = max(totals) - min(totals) + 1
    length = days if days and span > days else _WEEK if span >= 2 * _WEEK else 1

    def ending(last: int) -> Period:
        days = range(last - length + 1, last + 1)
        first_day, last_day = (_FIRST_DAY + timedelta(days=day) for day in (days[0], last))
        return Period(first_day, last_day, *(sum(n.get(day, 0) for day in days) for n in (shown, totals)))

    last = max(totals)
    return PeriodComparison(ending(max(day for day in totals if day <= last - length)), ending(last))


def update_trends(connection: Connection) -> None:
    trends = {cluster_id: compared.trend for cluster_id, compared in compare_periods(connection).items()}
    if trends != dict(connection.execute("FROM internal.trends").fetchall()):
        connection.execute("DELETE FROM internal.trends")
        insert(connection, "internal.trends", {"id": [*trends], "trend": [*trends.values()]})
