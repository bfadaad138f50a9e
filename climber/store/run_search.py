"""Finds runs by what happened in them. No match, count or snippet comes from a run of the holdout."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from climber.domain.run import Outcome
from climber.errors import SetupError
from climber.store.database import AMONG, Connection, listed, records
from climber.store.holdout import IS_HOLDOUT_RUN
from climber.store.runs import rows_of
from climber.store.scope import ALL_RUNS, Scope
from climber.util.phrases import LONGEST, Snippet, phrase_pattern, quick_pattern, snippet
from climber.util.text import listed as in_words
from climber.util.text import one_line, storable
from climber.util.tracebacks import TRACEBACK, last_line

OUTCOMES = get_args(Outcome)
ANY_ERROR, NO_ERROR = "any", "none"
# Each sorts the highest value first.
SORTS = {
    "newest": "epoch_us(coalesce(started_at, stored_at))",
    "oldest": "-epoch_us(coalesce(started_at, stored_at))",
    "steps": "(SELECT count(*) FROM internal.steps s WHERE s.run_id = r.run_id)",
    "errors": "(SELECT count(*) FROM internal.steps s WHERE s.run_id = r.run_id AND is_error)",
    "duration": "epoch(ended_at) - epoch(started_at)",
    "tokens": "coalesce(input_tokens + output_tokens, input_tokens, output_tokens)",
    "cost": "cost_usd",
    "score": "-score",
}
_IDS = ("run_id", "source_id", "case_id", "session_id")
_MATCHES = "regexp_matches({0}, $text)"
_OPENING = 6000  # characters of an input. A template may fill the first thousands.


@dataclass(frozen=True)
class RunFilter:
    scope: Scope = ALL_RUNS
    text: str | None = None  # a phrase anywhere in the transcript, or the whole of an id
    outcome: str | None = None
    origin: str | None = None
    tool: str | None = None
    error: str | None = None  # ANY_ERROR, NO_ERROR or a phrase in an error. With `tool`, in that tool's calls
    cluster: str | None = None
    sort: str = "newest"

    def __post_init__(self) -> None:
        if self.sort not in SORTS:
            choices = in_words(list(SORTS), "or")
            raise SetupError(f'Runs cannot be sorted by "{one_line(self.sort)}". Choose {choices}.')
        if max(len(self.text or ""), len(self.error or "")) > LONGEST:
            raise SetupError(f"Search for at most {LONGEST} characters. A part of the text will find it too.")


class Match(NamedTuple):
    """Why a run was found."""

    place: str  # a field of the run, or the kind or tool of a step
    position: int | None
    snippet: Snippet
    steps: int  # that match


def find_runs(
    connection: Connection, wanted: RunFilter, limit: int | None = None, offset: int = 0
) -> tuple[int, list[str]]:
    """How many runs match, and the ids of some of them, in order."""
    where, values = _conditions(wanted)
    query = f"""
        WITH found AS MATERIALIZED (
            SELECT run_id, {SORTS[wanted.sort]} AS rank, coalesce(started_at, stored_at) AS happened
            FROM internal.runs r WHERE {where}
        )
        SELECT (SELECT count(*) FROM found), list(run_id ORDER BY rank DESC, happened DESC, run_id)
        FROM (FROM found ORDER BY rank DESC, happened DESC, run_id LIMIT $limit OFFSET $offset)
    """
    [(total, run_ids)] = connection.execute(query, values | {"limit": limit, "offset": offset}).fetchall()
    return total, run_ids or []


def matching_runs(wanted: RunFilter) -> tuple[str, dict[str, object]]:
    """A query for their ids, and its parameters."""
    where, values = _conditions(wanted)
    return f"SELECT run_id FROM internal.runs WHERE {where}", values


def count_runs(connection: Connection, wanted: RunFilter) -> dict[str, int]:
    """How many match: all of them, the failed, and the undated."""
    where, values = _conditions(wanted)
    query = f"""
        SELECT count(*), count(*) FILTER (outcome = 'fail'), count(*) FILTER (started_at IS NULL)
        FROM internal.runs r WHERE {where}
    """
    [counts] = connection.execute(query, values).fetchall()
    return dict(zip(("runs", "failed", "undated"), counts, strict=True))


def count_undated(connection: Connection, scope: Scope) -> int:
    """How many of the agent's runs the period leaves out because they have no time."""
    has_period = scope.since or scope.until
    return count_runs(connection, RunFilter(Scope(scope.agent)))["undated"] if has_period else 0


def list_tools(connection: Connection, scope: Scope) -> list[str]:
    """The most called first."""
    chosen, values = matching_runs(RunFilter(scope))
    query = f"""
        SELECT name FROM internal.steps SEMI JOIN ({chosen}) USING (run_id)
        WHERE kind = 'tool' AND name != '' GROUP BY name ORDER BY count(*) DESC, name
    """
    return [name for (name,) in connection.execute(query, values).fetchall()]


def common_errors(connection: Connection, scope: Scope, most: int) -> list[str]:
    """How the commonest tool errors begin, up to the first word with a digit, since that is often an id."""
    chosen, values = matching_runs(RunFilter(scope))
    query = rf"""
        SELECT trim(regexp_extract(detail[:200], '^(?:[^\s\d…\\]+(?:\s|$)){{2,8}}')) AS opening
        FROM internal.findings SEMI JOIN ({chosen}) USING (run_id)
        WHERE kind = 'tool_error' AND opening != '' GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {most}
    """
    return [opening for (opening,) in connection.execute(query, values).fetchall()]


def describe_runs(connection: Connection, run_ids: Sequence[str], wanted: RunFilter) -> list[dict[str, Any]]:
    """A row for each of these runs, which `find_runs` gave. `position` is a clustered run's decisive step."""
    if not run_ids:
        return []
    ids = [listed(run_ids)]
    query = f"""
        SELECT
            run_id, source_id, case_id, session_id, origin, model, started_at, outcome, score, cost_usd,
            {SORTS["duration"]} AS seconds, {SORTS["tokens"]} AS tokens,
            left(input, {_OPENING}) AS input, left(output, 400) AS output
        FROM {rows_of("runs")}
    """
    blank = {"steps": 0, "errors": 0} | dict.fromkeys(("cluster_id", "position", "detail", "answer", "match"))
    rows = {row["run_id"]: blank | row for row in records(connection, query, ids)}
    for query in (
        f"SELECT run_id, name AS agent FROM internal.run_agents WHERE run_id {AMONG}",
        f"""SELECT run_id, count(*) AS steps, count_if(is_error) AS errors,
                max(position) FILTER (kind = 'model') AS answer
            FROM internal.steps WHERE run_id {AMONG} GROUP BY run_id""",
        f"SELECT run_id, cluster_id, position, detail[:400] AS detail FROM cluster_runs WHERE run_id {AMONG}",
    ):
        for row in records(connection, query, ids):
            rows[row["run_id"]] |= row
    for row in rows.values():
        answer = row.pop("answer")
        if row["cluster_id"] and row["position"] is None:  # It is then the answer that failed.
            row["position"] = answer
    put_raised_first(connection, list(rows.values()))
    for run_id, match in _explain(connection, rows, wanted).items():
        rows[run_id]["match"] = match
    return [rows[run_id] for run_id in run_ids]


def put_raised_first(connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
    """Where a row's `detail` only quotes the start of a traceback, replaces it with the last line."""
    long = (row for row in rows if any(end in (row["detail"] or "") for end in ("\n", "\\n")))
    quoting = {(row["run_id"], row["position"]): row for row in long}
    query = f"SELECT run_id, position, output FROM {rows_of('steps')} AND is_error AND contains(output, ?)"
    values = [listed(run_id for run_id, _ in quoting), TRACEBACK]
    for run_id, position, output in connection.execute(query, values).fetchall() if quoting else ():
        if (row := quoting.get((run_id, position))) and output.startswith(row["detail"]):
            row["detail"] = last_line(output) or row["detail"]


def _conditions(wanted: RunFilter) -> tuple[str, dict[str, object]]:
    """A condition on `internal.runs`, and its parameters."""
    scope, text = wanted.scope, (wanted.text or "").strip()
    named = "SELECT run_id FROM internal.run_agents WHERE $agent IN (name, coalesce(own_name, ''))"
    filters = {
        "agent": (f"run_id IN ({named})", scope.agent),
        "since": ("coalesce(started_at, ended_at) >= $since", scope.since),
        "until": ("coalesce(started_at, ended_at) < $until", scope.until),
        "outcome": ("outcome = $outcome", wanted.outcome),
        "origin": ("origin = $origin", wanted.origin),
        "cluster": (
            "run_id IN (SELECT run_id FROM internal.members WHERE cluster_id = $cluster)",
            wanted.cluster,
        ),
    }
    values: dict[str, object] = {name: value for name, (_, value) in filters.items() if value is not None}
    conditions = [f"NOT {IS_HOLDOUT_RUN}", *(filters[name][0] for name in values)]
    call, error, of_steps = _step_conditions(wanted)
    values |= of_steps
    if wanted.error == NO_ERROR:
        conditions += [f"NOT {_has_step(f'{call} AND is_error')}", _has_step(call) if wanted.tool else "true"]
    elif wanted.tool or wanted.error:
        conditions.append(_has_step(f"{call} AND {error}"))
    if text:
        values |= {"id": text, "text": phrase_pattern(text)}
        test = _MATCHES
        if quick := quick_pattern(text):
            values["quick"], test = quick, f"if(regexp_matches({{0}}, $quick), {_MATCHES}, false)"
        in_step = _says(test, "name", "input", "output")
        if conditions[1:]:  # Finding the rows first spares DuckDB the text of the runs that are filtered out.
            kept = f"run_id IN (SELECT run_id FROM internal.runs WHERE {' AND '.join(conditions[1:])})"
            in_step += f" AND rowid IN (SELECT rowid FROM internal.steps WHERE {kept})"
        conditions.append(f"""(
            lower($id) IN ({", ".join(f"lower({name})" for name in (*_IDS, "agent"))})
            OR {_says(test, "input", "output", "feedback")}
            OR {_has_step(in_step)}
        )""")
    return " AND ".join(conditions), {k: storable(v) if isinstance(v, str) else v for k, v in values.items()}


def _step_conditions(wanted: RunFilter) -> tuple[str, str, dict[str, object]]:
    """On a step: that it calls the wanted tool, and that it has the wanted error. Then their parameters."""
    call, error, values = "true", "true", dict[str, object]()
    if wanted.tool:
        call, values["tool"] = "kind = 'tool' AND name = $tool", storable(wanted.tool)
    if wanted.error and wanted.error != NO_ERROR:
        error = "is_error"
        if wanted.error != ANY_ERROR:
            error, values["error"] = (
                "is_error AND regexp_matches(output, $error)",
                phrase_pattern(wanted.error),
            )
    return call, error, values


def _has_step(condition: str) -> str:
    return f"run_id IN (SELECT run_id FROM internal.steps WHERE {condition})"


def _says(test: str, *columns: str) -> str:
    return f"({' OR '.join(map(test.format, columns))})"


def _explain(connection: Connection, rows: dict[str, dict[str, Any]], wanted: RunFilter) -> dict[str, Match]:
    """The text decides, where there is one. Otherwise it is the first call or error that was asked for."""
    text = (wanted.text or "").strip()
    call, error, values = _step_conditions(wanted)
    condition, pattern = f"{call} AND {error}", str(values.get("error", "^"))
    if text:
        pattern = phrase_pattern(text)
        condition, values = _says(_MATCHES, "name", "input", "output"), {"text": pattern}
    elif call == error:
        return {}
    values["ids"] = listed(rows)
    # Every run has the system prompt, so a match elsewhere says more.
    query = f"""
        SELECT *, count(*) OVER (PARTITION BY run_id) AS steps
        FROM (FROM {rows_of("steps").replace("?", "$ids")}) WHERE {condition}
        QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY kind = 'system', position) = 1
    """
    matches = {}
    for step in records(connection, query, values):
        said = snippet(step["output"] or "", pattern)
        called = snippet(f"{step['name'] or ''} {step['input'] or ''}", pattern)
        if said and (not called or (step["is_error"] and not text)):
            place = step["name"] if step["kind"] == "tool" and step["name"] else step["kind"]
        else:
            place, said = "call" if step["kind"] == "tool" else step["kind"], called or Snippet("", "", "")
        matches[step["run_id"]] = Match(place, step["position"], said, step["steps"])
    return matches | (_in_fields(connection, rows.keys(), matches, text, pattern) if text else {})


def _in_fields(
    connection: Connection, run_ids: Iterable[str], in_steps: dict[str, Match], text: str, pattern: str
) -> dict[str, Match]:
    """An id or the input says more than a step that repeats it. The other fields say less."""
    names = (*_IDS, "agent", "input", "output", "feedback")
    matches = {}
    for row in records(connection, f"SELECT {', '.join(names)} FROM {rows_of('runs')}", [listed(run_ids)]):
        in_step = in_steps.get(row["run_id"])
        for name in names[: -2 if in_step else None]:
            value, is_id = row[name] or "", name in (*_IDS, "agent")
            if (found := snippet(value, pattern)) and (not is_id or value.lower() == text.lower()):
                matches[row["run_id"]] = Match(name, None, found, in_step.steps if in_step else 0)
                break
    return matches
