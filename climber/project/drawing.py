"""How each chart looks."""

from datetime import timedelta
from typing import Any

import altair as alt
import polars as pl

from climber.util.text import one_line

_WIDTH, _HEIGHT, _ROW = 560, 240, 24  # pixels
_LABEL = 60  # characters
_BLUE, _ORANGE, _GREY, _RED = "#3b7dbf", "#e8833a", "#a0a4ab", "#c9413a"
_CLUSTERS = [_BLUE, _ORANGE, "#4f9d69", _RED, "#8f6bb8", "#d9b632", "#56b4c4"]
_OUTCOMES = {"fail": _ORANGE, "pass": _BLUE, "unknown": _GREY}
_VERDICTS = {"confirmed": _BLUE, "inconclusive": _GREY, "worse": _RED}
_TRENDS = {"rising": _RED, "steady": _GREY, "falling": _BLUE}
_ORIGINS = {"ingest": _BLUE, "rollout": _ORANGE}
_PERIODS = {"hour": "1h", "day": "1d", "week": "1w", "month": "1mo"}


def shares(frame: pl.DataFrame, title: str, axis: str, empty: str) -> alt.LayerChart:
    """A bar for each `name`, whose `part` is some of a `whole`."""
    if frame.is_empty():
        return _saying(title, empty)
    frame = frame.with_columns(
        name=_labels(frame["name"], frame["id"]),
        share=pl.Series([f"{p:,} of {w:,} ({p / w:.1%})" for p, w in frame.select("part", "whole").rows()]),
    )
    base = alt.Chart(frame).encode(
        x=alt.X("part:Q", title=axis, axis=alt.Axis(tickMinStep=1, tickCount=6, format=",d", grid=False)),
        y=alt.Y("name:N", title=None, sort=None, axis=alt.Axis(labelLimit=400, ticks=False, labelPadding=6)),
        tooltip=["id:N", "name:N", "share:N"],
    )
    labels = base.mark_text(align="left", dx=4).encode(text="share:N")
    return _layers(title, base.mark_bar(color=_ORANGE), labels, width=360, height=_ROW * frame.height)


def failure_trend(frame: pl.DataFrame, period: str) -> alt.LayerChart:
    title = f"Failures by cluster, each {period}"
    if frame.is_empty():
        return _saying(title, "No clusters to show. `climber analyze` finds them.")
    frame = frame.with_columns(cluster=_labels(frame["title"], frame["id"]), share=pl.col("runs") / "total")
    colours = dict(zip(frame["cluster"].unique(maintain_order=True), [*_CLUSTERS, _GREY], strict=False))
    bars = _over_time(frame, period, "share", alt.Axis(format="%", title="Share of runs", tickCount=5))
    tips: list[str | alt.Tooltip] = [
        "period:N",
        "cluster:N",
        "id:N",
        "runs:Q",
        alt.Tooltip("total:Q", title="of"),
    ]
    return _layers(title, bars.encode(color=_colour("cluster", colours, frame), tooltip=tips))


def growth(frame: pl.DataFrame, most: int) -> alt.LayerChart:
    """A line for each cluster, from its share before to its share now, for the `most` that moved most."""
    title = "Failures by cluster: the period before ○, the last ●"
    if frame.is_empty():
        return _saying(title, "There are no clusters with dated runs from two days.")
    shown = frame.top_k(most, by=pl.col("change").abs()).sort("change", "id", descending=[True, False])
    rows = list(shown.iter_rows(named=True))
    has_several = shown["agent"].n_unique() > 1
    shown = shown.with_columns(
        pl.selectors.date().cast(pl.String),
        name=_labels(shown["title"], shown["id"]),
        end=pl.max_horizontal("share", "share_before"),
        note=pl.Series([_growth_note(row, has_several) for row in rows]),
    )
    base = alt.Chart(shown).encode(
        y=alt.Y("name:N", title=None, sort=None, axis=alt.Axis(labelLimit=400, ticks=False, labelPadding=6)),
        tooltip=[f"{name}:N" for name in ("id", "title", "agent", "tool", "first_day", "last_day")],
    )
    colour, axis = _colour("trend", _TRENDS, shown), alt.Axis(format="%", tickCount=5, grid=False)
    colour["legend"].orient = "bottom"
    layers = [
        base.mark_rule(size=2).encode(
            x=alt.X("share_before:Q", title="Share of the agent's runs", axis=axis),
            x2="share:Q",
            color=colour,
        ),
        base.mark_point(color="#555", fill="white", size=60, opacity=1).encode(x="share_before:Q"),
        base.mark_circle(size=90, opacity=1).encode(x="share:Q", color=colour),
        base.mark_text(align="left", dx=10).encode(x="end:Q", text="note:N"),
    ]
    cut = f" (the {most} of {frame.height:,} that moved most)" * (frame.height > most)
    return _layers(title + cut, *layers, width=360, height=_ROW * shown.height)


def _growth_note(row: dict[str, Any], with_agent: bool) -> str:
    parts = [f"{row['runs_before']:,} → {row['runs']:,} runs", row["tool"], with_agent and row["agent"]]
    return " · ".join(one_line(part, 40) for part in parts if part)


def cost_trend(frame: pl.DataFrame, period: str, unit: str) -> alt.LayerChart:
    bars = _over_time(frame, period, "amount", _amounts(unit, unit.capitalize()))
    tips: list[str | alt.Tooltip] = [
        "period:N",
        "origin:N",
        "runs:Q",
        alt.Tooltip("amount:Q", title=unit, format=",.4~r"),
    ]
    bars = bars.encode(color=_colour("origin", _ORIGINS, frame), tooltip=tips)
    return _layers(f"Cost in {unit}, each {period}", bars)


def cost_spread(frame: pl.DataFrame, unit: str) -> alt.LayerChart:
    title = f"Cost of one run, in {unit}"
    if frame.is_empty():
        return _saying("Cost", "There are no runs to show.")
    axis = _amounts(unit, f"{unit.capitalize()} (the last bar has all that cost more)")
    bars = _stacked(frame, "low", "runs", alt.Axis(title="Runs", tickMinStep=1, tickCount=5)).encode(
        x=alt.X("low:Q", axis=axis),
        x2="high:Q",
        color=_colour("outcome", _OUTCOMES, frame),
        tooltip=["outcome:N", "runs:Q", alt.Tooltip("low:Q", title="from", format=",.3~r")],
    )
    return _layers(title, bars)


def climb(frame: pl.DataFrame) -> alt.HConcatChart:
    if frame.is_empty():
        return alt.HConcatChart(hconcat=[_saying("The climb", "No candidate has met the gate yet.")])
    frame = frame.with_columns(
        row=pl.format("Night {}: {} ({})", pl.col("night").fill_null(0), "id", "state").str.replace("_", " "),
        title=pl.Series([one_line(title) for title in frame["title"]]),
    )
    tips: list[str | alt.Tooltip] = [
        "id:N",
        "title:N",
        *(alt.Tooltip(f"{n}:Q", format="+.1%") for n in ("gain", "low", "high")),
    ]
    named = alt.Y("row:N", title=None, sort=None, axis=alt.Axis(labelLimit=300, ticks=False, labelPadding=6))
    scale, percent = alt.Scale(domain=[0, 1]), alt.Axis(format="%", tickCount=5, title="Mean score")
    left = alt.Chart(frame).encode(y=named, tooltip=tips)
    verdict = _colour("verdict", _VERDICTS, frame)
    scores = [
        left.mark_rule(color=_GREY).encode(x=alt.X("base_score:Q", scale=scale, axis=percent), x2="score:Q"),
        left.mark_point(color="#555", fill="white", size=70, opacity=1).encode(x="base_score:Q"),
        left.mark_circle(size=90, opacity=1).encode(x="score:Q", color=verdict),
    ]
    right = alt.Chart(frame).encode(y=alt.Y("row:N", sort=None, axis=None), color=verdict, tooltip=tips)
    points = alt.Axis(
        labelExpr="datum.value ? format(100 * datum.value, '+~r') : 0", tickCount=5, title="Points"
    )
    gains = [
        right.mark_rule(size=3).encode(
            x=alt.X("low:Q", axis=points, scale=alt.Scale(padding=10)), x2="high:Q"
        ),
        right.mark_circle(size=90, opacity=1).encode(x="gain:Q"),
        alt.Chart(pl.DataFrame({"zero": [0]})).mark_rule(strokeDash=[4, 3]).encode(x="zero:Q"),
    ]
    size = {"width": 260, "height": _ROW * (frame.height + 1)}
    panels = [
        _layers("The holdout: base ○, candidate ●", *scores, **size),
        _layers("Gain, with its interval", *gains, **size),
    ]
    return alt.HConcatChart(hconcat=panels)


def _over_time(frame: pl.DataFrame, period: str, value: str, axis: alt.Axis) -> alt.Chart:
    start, end = pl.col("period"), pl.col("period").dt.offset_by(_PERIODS[period])
    # Times go in as numbers, which a browser cannot take for local time.
    frame = frame.with_columns(
        start=start.dt.epoch("ms"),
        end=end.dt.epoch("ms"),
        period=start.dt.strftime("%Y-%m-%d %H:00" if period == "hour" else "%Y-%m-%d"),
    )
    shape = {"hour": "%b %d %H:%M", "month": "%b %Y"}.get(period, "%b %d")
    step = timedelta(hours=1 if period == "hour" else 24) / timedelta(milliseconds=1)
    ticks = alt.Axis(title="UTC", format=shape, tickCount=6, tickMinStep=step, grid=False)
    return _stacked(frame, "start", value, axis).encode(
        x=alt.X("start:T", scale=alt.Scale(type="utc"), axis=ticks), x2="end:T"
    )


def _stacked(frame: pl.DataFrame, by: str, value: str, axis: alt.Axis) -> alt.Chart:
    """Vega-Lite does not stack bars that have a width of their own."""
    top = pl.col(value).cum_sum().over(by)
    chart = alt.Chart(frame.with_columns(top=top, bottom=top - pl.col(value)))
    bars: alt.Chart = chart.mark_rect(stroke="white", strokeWidth=0.5).encode(
        y=alt.Y("top:Q", axis=axis), y2="bottom:Q"
    )
    return bars


def _amounts(unit: str, title: str) -> alt.Axis:
    return alt.Axis(title=title, format={"dollars": "$,f", "tokens": "~s"}.get(unit, ",.3~r"), tickCount=6)


def _colour(field: str, colours: dict[str, str], frame: pl.DataFrame) -> alt.Color:
    used = {name: colour for name, colour in colours.items() if name in frame[field]}
    scale = alt.Scale(domain=list(used), range=list(used.values()))
    return alt.Color(f"{field}:N", scale=scale, legend=alt.Legend(title=None, labelLimit=400))


def _labels(names: pl.Series, ids: pl.Series) -> pl.Series:
    """Short, and different for different ids: equal labels would share a bar."""
    labels: dict[str, str] = {}
    for name, id in zip(names, ids, strict=True):
        if id not in labels:
            label = one_line(name, _LABEL)
            labels[id] = f"{label} ({len(labels) + 1})" if label in labels.values() else label
    return pl.Series([labels[id] for id in ids])


def _saying(title: str, message: str) -> alt.LayerChart:
    words = alt.Chart(pl.DataFrame({"message": [message]})).mark_text(size=13, color="#666")
    return _layers(title, words.encode(text="message:N"), width=360, height=2 * _ROW)


def _layers(title: str, *charts: Any, width: int = _WIDTH, height: int = _HEIGHT) -> alt.LayerChart:
    heading = alt.Title(title, anchor="start", frame="group")
    unframed = alt.ViewBackground(stroke=None)
    return alt.LayerChart(layer=list(charts), title=heading, width=width, height=height, view=unframed)
