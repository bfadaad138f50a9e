"""Learnt rules, and the runs that they are mined from and checked on. Those are analyzed runs, so none is
of the holdout."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec

from climber.domain.finding import PARTING, TOPIC, Finding
from climber.domain.rule import RULE, Rule
from climber.domain.run import Step
from climber.store.database import AMONG, Connection, insert, listed, records
from climber.store.scope import ALL_RUNS, IN_SCOPE, Scope
from climber.util.text import Json

_OF_AGENT = "agent IS NOT DISTINCT FROM $agent"
_RATED = """
    SELECT agent, count(*) AS rated, max(stored_at) AS newest, max(detectors) AS detectors
    FROM internal.analyzed WHERE outcome != 'unknown' GROUP BY agent
"""
# An agent's rated runs, and the failures among them whose cause is known: those with a decisive finding, and
# rollouts whose grader named a fault, which is feedback that not every failure gets.
_EXPLAINED = f"""
    own AS (FROM internal.analyzed WHERE {_OF_AGENT} AND outcome != 'unknown'),
    found AS (FROM internal.findings JOIN own USING (run_id) WHERE outcome = 'fail'),
    explained AS (
        SELECT run_id FROM found WHERE weight >= $decisive
        UNION ALL
        SELECT run_id FROM found WHERE kind = 'feedback' AND origin = 'rollout'
        QUALIFY count(*) OVER (PARTITION BY signature)
            < 0.8 * (SELECT count_if(outcome = 'fail' AND origin = 'rollout') FROM own)
    )"""
_RUNS_PER_CASE = 8  # of each outcome
_COMPARED_PASSES = 4


class RatedRun(NamedTuple):
    run_id: str
    failed: bool
    case_id: str | None


class Sibling(NamedTuple):
    """A failed run whose case has also passed."""

    run_id: str
    passes: list[str]
    is_rollout: bool
    has_case_id: bool  # or else its case is the runs that have its input


def load_rules(connection: Connection) -> dict[str | None, list[Rule]]:
    """By agent, the best supported first."""
    rules = defaultdict(list)
    query = "SELECT agent, definition FROM internal.rules WHERE definition IS NOT NULL ORDER BY rank"
    for agent, definition in connection.execute(query).fetchall():
        rules[agent].append(msgspec.json.decode(definition, type=Rule))
    return dict(rules)


# The rules of the agents that have runs in a Scope, which is its parameters, with the counts of those runs.
RULES_IN_SCOPE = f"""
    WITH chosen AS (SELECT run_id, agent, outcome FROM {IN_SCOPE}), broken AS (
        SELECT
            split_part(signature, '#', -1) AS id, count(*) FILTER (outcome = 'fail') AS f,
            count(*) FILTER (outcome = 'pass') AS p, count(*) FILTER (outcome = 'unknown') AS u
        FROM internal.findings JOIN chosen USING (run_id) WHERE kind = 'rule' GROUP BY 1
    )
    SELECT * FROM (
        SELECT r.* REPLACE (coalesce(f, 0) AS failed, coalesce(p, 0) AS passed, coalesce(u, 0) AS unknown)
        FROM rules r LEFT JOIN broken USING (id)
        WHERE coalesce(r.agent, '') IN (SELECT coalesce(agent, '') FROM chosen)
    ) ORDER BY agent NULLS FIRST, failed DESC, id
"""


def list_rules(connection: Connection, scope: Scope = ALL_RUNS) -> list[dict[str, Json]]:
    rows = records(connection, RULES_IN_SCOPE, scope)
    return [row | {"definition": json.loads(row["definition"])} for row in rows]


def known_ids(connection: Connection) -> set[str]:
    """Of the rules that hold, and of those that once did."""
    return {key for (key,) in connection.execute("SELECT id FROM internal.rules").fetchall()}


def agents_to_mine(connection: Connection, share: float, enough: int) -> list[str | None]:
    """Those of whose rated runs this share, or this many, are new or changed since they were last mined."""
    query = """
        SELECT a.agent FROM internal.analyzed a
        LEFT JOIN internal.minings m ON a.agent IS NOT DISTINCT FROM m.agent
        WHERE outcome != 'unknown' GROUP BY a.agent, rated
        HAVING rated IS NULL OR bool_or(a.detectors != m.detectors)
            OR greatest(count_if(stored_at > newest), abs(count(*) - rated)) >= least($share * rated, $enough)
        UNION
        SELECT agent FROM (
            SELECT agent FROM internal.minings
            EXCEPT SELECT agent FROM internal.analyzed WHERE outcome != 'unknown'
        )
    """
    return [agent for (agent,) in connection.execute(query, {"share": share, "enough": enough}).fetchall()]


def sample_rated(connection: Connection, agent: str | None, most: int, decisive: float) -> list[RatedRun]:
    """Up to `most` runs of each outcome that have no known cause: the newest, and others at random."""
    query = f"""
        WITH {_EXPLAINED}, open AS (
            SELECT run_id, outcome, case_id, happened_at, md5(run_id) AS lot
            FROM own ANTI JOIN explained USING (run_id)
            JOIN (SELECT run_id, case_id FROM internal.runs) USING (run_id)
            QUALIFY row_number() OVER (
                PARTITION BY coalesce(case_id, run_id), outcome ORDER BY happened_at DESC, lot
            ) <= {_RUNS_PER_CASE}
        ), ranked AS (
            SELECT *, least(
                row_number() OVER (PARTITION BY outcome ORDER BY happened_at DESC, lot),
                row_number() OVER (PARTITION BY outcome ORDER BY lot)
            ) AS turn FROM open
        )
        SELECT run_id, outcome = 'fail', case_id FROM ranked
        QUALIFY row_number() OVER (PARTITION BY outcome ORDER BY turn, lot) <= $most ORDER BY lot
    """
    rows = connection.execute(query, {"agent": agent, "most": most, "decisive": decisive}).fetchall()
    return [RatedRun(*row) for row in rows]


def take_siblings(
    connection: Connection, agent: str | None, fresh: Sequence[str], decisive: float
) -> list[Sibling]:
    """The failures with no known cause and no broken rule, where they or their passes are `fresh`. It
    removes their partings, which are to be found anew."""
    query = f"""
        WITH {_EXPLAINED}, passes AS (
            SELECT case_key, min_by(run_id, (NOT baseline, stored_at, run_id), {_COMPARED_PASSES}) AS passes
            FROM own WHERE outcome = 'pass' GROUP BY case_key
        )
        SELECT run_id, passes, origin = 'rollout', case_id IS NOT NULL
        FROM own JOIN passes USING (case_key) JOIN (SELECT run_id, case_id FROM internal.runs) USING (run_id)
        ANTI JOIN explained USING (run_id) ANTI JOIN (FROM found WHERE kind = '{RULE}') USING (run_id)
        WHERE outcome = 'fail' ORDER BY case_key
    """
    rows, wanted = connection.execute(query, {"agent": agent, "decisive": decisive}).fetchall(), set(fresh)
    siblings = [Sibling(*row) for row in rows if not wanted.isdisjoint([row[0], *row[1]])]
    if siblings:
        query = f"DELETE FROM internal.findings WHERE kind = '{PARTING}' AND run_id {AMONG}"
        connection.execute(query, [listed(sibling.run_id for sibling in siblings)])
    return siblings


def load_calibration(connection: Connection, agent: str | None) -> str:
    """What `save_rules` was given for comparing the agent's runs."""
    rows = connection.execute(f"SELECT partings FROM internal.minings WHERE {_OF_AGENT}", {"agent": agent})
    return next((str(calibration) for (calibration,) in rows.fetchall()), "{}")


def runs_by_agent(
    connection: Connection, run_ids: Sequence[str] | None = None
) -> dict[str | None, list[str]]:
    """These analyzed runs, or all of them."""
    where, ids = ("", []) if run_ids is None else (f"WHERE run_id {AMONG}", [listed(run_ids)])
    query = f"SELECT agent, list(run_id ORDER BY rowid) FROM internal.analyzed {where} GROUP BY agent"
    return dict(connection.execute(query, ids).fetchall())


def load_steps(
    connection: Connection, run_ids: Sequence[str], sources: Collection[str | None] | None = None
) -> dict[str, list[Step]]:
    """With only what rules read. Given `sources`, only those tools have results. None is the user."""
    wanted = "true" if sources is None else f"coalesce(if(kind = 'tool', name, NULL), '') {AMONG}"
    query = f"""
        SELECT
            run_id, kind, name, CASE WHEN kind IN ('tool', 'history') THEN input END,
            CASE WHEN kind = 'system' THEN NULL WHEN kind NOT IN ('tool', 'user') THEN output
                WHEN {wanted} THEN output END,
            is_error, original_kind, CASE WHEN kind = 'history' THEN stop_reason END
        FROM internal.steps WHERE run_id {AMONG} ORDER BY position
    """
    names = [] if sources is None else [listed(source or "" for source in sources)]
    steps: dict[str, list[Step]] = {run_id: [] for run_id in run_ids}
    rows = connection.execute(query, [*names, listed(run_ids)]).fetchall()
    for run_id, kind, name, given, output, is_error, original_kind, stop_reason in rows:
        steps[run_id].append(step := Step(kind, name, given, output, is_error))
        if original_kind:
            step.original_kind, step.stop_reason = original_kind, stop_reason
    return steps


def load_detected(connection: Connection, run_ids: Sequence[str]) -> dict[str, list[Finding]]:
    """The findings of these runs that no rule gave, without their text."""
    query = f"""
        SELECT run_id, kind, signature, position, tool, weight FROM internal.findings
        WHERE run_id {AMONG} AND kind != '{RULE}'
    """
    found = defaultdict(list)
    for run_id, kind, signature, at, tool, weight in connection.execute(query, [listed(run_ids)]).fetchall():
        found[run_id].append(Finding(run_id, kind, signature, "", at, tool, weight=weight))
    return found


def save_rules(
    connection: Connection, agent: str | None, p_values: Mapping[Rule, float], calibration: str
) -> None:
    """Makes these the agent's rules, and notes that it has been mined."""
    own = {"agent": agent}
    connection.execute(f"DELETE FROM internal.minings WHERE {_OF_AGENT}", own)
    query = f"INSERT INTO internal.minings SELECT *, $calibration FROM ({_RATED}) WHERE {_OF_AGENT}"
    connection.execute(query, own | {"calibration": calibration})
    learnt_at = dict(connection.execute("SELECT id, learnt_at FROM internal.rules").fetchall())
    if learnt_at:
        _withdraw(connection, _OF_AGENT, own)
        connection.execute(f"DELETE FROM internal.rules WHERE id {AMONG}", [listed(r.id for r in p_values)])
    for rank, (rule, p_value) in enumerate(p_values.items()):
        row = {"id": rule.id, "agent": agent, "learnt_at": learnt_at.get(rule.id), "rank": rank}
        row |= {"definition": msgspec.json.encode(rule).decode(), "words": rule.words}
        row |= {"signature": rule.signature, "p_value": p_value}
        insert(connection, "internal.rules", {name: [value] for name, value in row.items()})


def drop_learnt_findings(connection: Connection, run_ids: Sequence[str]) -> None:
    """The broken rules and partings of these runs, and the findings of rules that no longer hold."""
    query = f"""
        DELETE FROM internal.findings WHERE (kind IN ('{RULE}', '{PARTING}') AND run_id {AMONG})
            OR (kind = '{RULE}'
                AND split_part(signature, '#', -1) NOT IN (SELECT id FROM internal.rules WHERE rank >= 0))
    """
    connection.execute(query, [listed(run_ids)])


def retitle_rules(connection: Connection) -> None:
    """A cluster's title follows its rule, which more runs may refine."""
    connection.execute(f"""
        UPDATE internal.clusters c SET title = f.title
        FROM (SELECT DISTINCT signature, title FROM internal.findings WHERE kind = '{RULE}') f
        WHERE title_signature = signature AND c.title != f.title
    """)


def unlearn_from(connection: Connection, run_ids: Sequence[str]) -> None:
    """Call it before these runs leave the analysis. What may quote them goes until it is learnt again."""
    agents = (
        f"SELECT coalesce(agent, '') FROM internal.analyzed WHERE outcome != 'unknown' AND run_id {AMONG}"
    )
    theirs, ids = f"coalesce(agent, '') IN ({agents})", [listed(run_ids)]
    connection.execute(f"DELETE FROM internal.minings WHERE {theirs}", ids)
    _withdraw(connection, theirs, ids)
    runs = connection.execute(f"SELECT run_id FROM internal.analyzed WHERE {theirs}", ids).fetchall()
    drop_learnt_findings(connection, [run_id for (run_id,) in runs])
    connection.execute(f"UPDATE internal.clusters SET title = NULL WHERE kind = '{TOPIC}'")


def _withdraw(connection: Connection, where: str, parameters: object) -> None:
    blank = ", ".join(f"{name} = NULL" for name in ("rank", "definition", "words", "signature", "p_value"))
    connection.execute(f"UPDATE internal.rules SET {blank} WHERE {where}", parameters)
