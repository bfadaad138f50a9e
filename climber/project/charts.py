"""What each chart shows. The store counts, so a chart holds few rows however many runs there are."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

import polars as pl

from climber.errors import SetupError
from climber.review.prose import BACKTEST_MEASURES
from climber.store.holdout import without_text
from climber.store.queries import Parameters
from climber.store.run_search import RunFilter, matching_runs
from climber.store.scope import Moment, parse_scope
from climber.store.summaries import BASELINE_RUNS, GATE_SCORES

if TYPE_CHECKING:
    import altair

_TRENDS, _BARS, _BINS = 7, 15, 30
_MEASURES = {
    "dollars": "cost_usd",
    "tokens": "coalesce(input_tokens + output_tokens, input_tokens, output_tokens)",
    "seconds": "epoch(ended_at - started_at)",
    "steps": "(SELECT count(*) FROM steps s WHERE s.run_id = runs.run_id)",
}


class Charts:
    """Altair charts. They need the `notebooks` extra."""

    def __init__(
        self,
        sql: Callable[[str, Parameters], pl.DataFrame],
        growth: Callable[..., pl.DataFrame] | None = None,
    ) -> None:
        self._sql, self._growth = sql, growth

    def growth(self, days: int = 7, *, agent: str | None = None, until: Moment = None) -> "altair.LayerChart":
        """Which failures grew in the last `days`, against those before, and the tool behind each."""
        _require_altair()
        from climber.project import drawing

        if self._growth is None:
            raise SetupError("This chart needs a project. Use `climber.open().charts.growth()`.")
        return drawing.growth(self._growth(days, agent=agent, until=until), _BARS)

    def failures(
        self,
        cluster: str | None = None,
        *,
        agent: str | None = None,
        since: Moment = None,
        until: Moment = None,
    ) -> "altair.LayerChart":
        """The share of runs in each cluster over time, or each cluster's size where all ran at once.

        Rollouts of candidates are left out: they say nothing of the agent as it is. So are agents that have
        none of the clusters shown and, over time, runs with no time of their own.
        """
        _require_altair()
        from climber.project import drawing

        runs, scope = "chosen", parse_scope(agent, since, until)
        source = f"{runs} AS MATERIALIZED {BASELINE_RUNS}"
        members = f"""(
            SELECT happened_at, dated, r.agent, id, title FROM {runs} r JOIN cluster_runs USING (run_id)
            JOIN ({without_text("clusters")}) ON id = cluster_id WHERE starts_with(id, ?)
        )"""
        chosen = [*scope, (cluster or "").lower()]
        if period := self._period("happened_at", f"(FROM {BASELINE_RUNS} WHERE dated)", scope):
            query = f"""
                WITH {source}, members AS MATERIALIZED (FROM {members} WHERE dated), counts AS (
                    SELECT date_trunc('{period}', happened_at) AS period, id, title, count(*) AS runs
                    FROM members GROUP BY ALL
                ), ranked AS (
                    SELECT id, row_number() OVER (ORDER BY id = 'other', sum(runs) DESC, id) AS place
                    FROM counts GROUP BY id
                ), totals AS (
                    SELECT date_trunc('{period}', happened_at) AS period, count(*) AS total
                    FROM {runs} r SEMI JOIN members m ON m.agent IS NOT DISTINCT FROM r.agent
                    WHERE dated GROUP BY ALL
                )
                SELECT
                    period, least(place, {_TRENDS + 1}) AS place,
                    if(place > {_TRENDS}, 'Smaller clusters', title) AS title,
                    if(place > {_TRENDS}, '', id) AS id, total, sum(runs) AS runs
                FROM counts JOIN ranked USING (id) JOIN totals USING (period)
                GROUP BY ALL ORDER BY place, period
            """
            return drawing.failure_trend(self._sql(query, chosen), period)
        query = f"""
            WITH {source}
            SELECT id, title AS name, sum(part)::BIGINT AS part, sum(whole)::BIGINT AS whole
            FROM (SELECT id, title, agent, count(*) AS part FROM {members} GROUP BY ALL) m
            JOIN (SELECT agent, count(*) AS whole FROM {runs} GROUP BY ALL) r
                ON m.agent IS NOT DISTINCT FROM r.agent
            GROUP BY id, title ORDER BY id = 'other', part DESC, id LIMIT {_BARS}
        """
        empty = "No clusters to show. `climber analyze` finds them."
        return drawing.shares(self._sql(query, chosen), "Failures by cluster", "Runs", empty)

    def tool_errors(
        self, *, agent: str | None = None, since: Moment = None, until: Moment = None
    ) -> "altair.LayerChart":
        """The tools with the most calls that ended in an error."""
        _require_altair()
        from climber.project import drawing

        chosen, values = matching_runs(RunFilter(parse_scope(agent, since, until)))
        query = f"""
            SELECT coalesce(name, '(no name)') AS id, id AS name,
                count_if(is_error) AS part, count(*) AS whole
            FROM steps WHERE kind = 'tool' AND run_id IN ({chosen})
            GROUP BY 1 HAVING part > 0 ORDER BY part DESC, 1 LIMIT {_BARS}
        """
        empty = "No tool call ended in an error."
        return drawing.shares(self._sql(query, values or None), "Tool errors", "Calls that failed", empty)

    def cost(self) -> "altair.LayerChart":
        """What runs cost over time, or how the cost of one varies where all ran at once.

        It is in the first of dollars, tokens, seconds and steps that any run records.
        """
        _require_altair()
        from climber.project import drawing

        for unit, amount in _MEASURES.items():  # noqa: B007
            runs = f"""(
                SELECT coalesce(started_at, stored_at) AS moment, origin, outcome,
                    ({amount})::DOUBLE AS amount
                FROM runs WHERE amount >= 0 AND isfinite(amount)
            )"""
            if self._sql(f"FROM {runs} WHERE amount > 0 LIMIT 1", None).height:
                break
        if period := self._period("moment", runs):
            query = f"""
                SELECT date_trunc('{period}', moment) AS period, origin,
                    sum(amount) AS amount, count(*) AS runs
                FROM {runs} GROUP BY ALL ORDER BY ALL
            """
            return drawing.cost_trend(self._sql(query, None), period, unit)
        # A few runaways would squeeze all other runs into one bar, so the last bar takes those.
        query = f"""
            WITH scale AS (
                SELECT least(max(amount), 2 * quantile_disc(amount, 0.9)) AS top, top / {_BINS} AS exact,
                    if({unit in ("steps", "tokens")}, ceil(exact), exact) AS width
                FROM {runs} WHERE amount > 0
            )
            SELECT floor(least(amount, top) / width) * width AS low, low + width AS high,
                outcome, count(*) AS runs
            FROM {runs}, scale WHERE width > 0 GROUP BY ALL ORDER BY ALL
        """
        return drawing.cost_spread(self._sql(query, None), unit)

    def climb(self) -> "altair.HConcatChart":
        """Each candidate that met the gate: the holdout score before and after, and the gain's interval."""
        _require_altair()
        from climber.project import drawing

        query = f"""
            SELECT id, night, title, state, verdict, gain, low, high, base_score, score
            FROM candidates JOIN {GATE_SCORES} USING (id) WHERE verdict IS NOT NULL ORDER BY number
        """
        chart = drawing.climb(self._sql(query, None))
        query = f"SELECT id FROM {GATE_SCORES} WHERE gate_method = 'backtest' ORDER BY number"
        if backtested := self._sql(query, None)["id"].to_list():
            chart.title = f"{', '.join(backtested)}: {BACKTEST_MEASURES}"
        return chart

    def _period(self, column: str, source: str, values: Parameters = None) -> str | None:
        """The unit of time that gives a readable number of bars, if any gives three."""
        counts = (f"count(DISTINCT date_trunc('{unit}', {column}))" for unit in ("hour", "day"))
        span = f"coalesce(date_diff('day', min({column}), max({column})), 0)"
        hours, days, length = self._sql(f"SELECT {', '.join(counts)}, {span} FROM {source}", values).row(0)
        if length > 2 and days > 1:
            return "day" if length <= 90 else "week" if length <= 630 else "month"
        return "hour" if hours > 2 else None


def _require_altair() -> None:
    if find_spec("altair") is None:
        raise SetupError("Charts need Altair. Install it with: pip install 'harness-climber[notebooks]'")
