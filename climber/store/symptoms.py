"""What clustering reads, and what it decides."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from climber.domain.finding import DIAGNOSIS
from climber.domain.label import LABEL
from climber.store.database import AMONG, Connection, insert, listed


class Signature(NamedTuple):
    signature: str
    kind: str
    tool: str | None
    title: str
    wording: str | None
    runs: int
    cluster_id: str | None  # None until it is given a symptom
    passed: int = 0  # how many of its runs passed
    rollout_cases: int | None = None  # how many cases show it; None if an ingested run does


class Sighting(NamedTuple):
    """A finding in a run that did not pass."""

    run_id: str
    failed: bool  # false where the outcome is unknown
    case: int
    signature: str
    symptom: str
    kind: str
    weight: float
    position: int | None
    in_pass: bool  # whether a passing run of the same case has the symptom too
    pool: str | None = None  # the cluster that its symptom shares with others


class Passes(NamedTuple):
    total: int
    with_symptom: Mapping[str, int]


class AgentEvidence(NamedTuple):
    failed: list[str]
    sightings: list[Sighting]  # the findings of all runs that did not pass
    passes: Passes


class Member(NamedTuple):
    cluster_id: str
    signature: str | None


# A judge's verdict stands in for an outcome that is unknown.
_OUTCOMES = """
    SELECT
        run_id, case_key, agent,
        CASE WHEN outcome != 'unknown' OR failed IS NULL THEN outcome WHEN failed THEN 'fail' ELSE 'pass' END
            AS outcome
    FROM internal.analyzed LEFT JOIN internal.verdicts v USING (run_id)
"""


def load_unsettled(connection: Connection) -> list[Signature]:
    """Signatures with no symptom yet, and those whose symptom was a guess and which have now recurred."""
    query = """
        SELECT signature FROM internal.findings LEFT JOIN internal.symptoms USING (signature)
        WHERE guessed IS NOT false GROUP BY signature HAVING count(guessed) != 1
    """
    wanted = [signature for (signature,) in connection.execute(query).fetchall()]
    rows = load_signatures(connection, wanted) if wanted else []
    return [row for row in rows if row.cluster_id is None or (row.rollout_cases or 0) > 1]


def load_signatures(connection: Connection, only: Sequence[str]) -> list[Signature]:
    """These signatures, commonest first."""
    return _signatures(connection, f"signature {AMONG}", [listed(only)])


def load_wordings(connection: Connection) -> list[Signature]:
    """The free-text signatures that have a symptom, commonest first."""
    return _signatures(connection, "cluster_id IS NOT NULL AND wording IS NOT NULL", [])


def _signatures(connection: Connection, where: str, parameters: list[str]) -> list[Signature]:
    query = f"""
        SELECT
            signature, min(kind), min(tool), min(title), min(wording), count(*) AS runs, min(cluster_id),
            count(*) FILTER (outcome = 'pass'),
            CASE WHEN bool_and(origin = 'rollout') THEN count(DISTINCT case_key) END
        FROM internal.findings JOIN internal.analyzed USING (run_id)
        LEFT JOIN internal.symptoms USING (signature)
        WHERE {where} GROUP BY signature ORDER BY runs DESC, signature
    """
    return [Signature(*row) for row in connection.execute(query, parameters).fetchall()]


def save_symptoms(connection: Connection, symptoms: Mapping[str, str], guessed: Collection[str]) -> None:
    columns: dict[str, list[object]] = {
        "signature": [*symptoms],
        "cluster_id": [*symptoms.values()],
        "guessed": [signature in guessed for signature in symptoms],
    }
    insert(connection, "internal.symptoms", columns)


def drop_symptoms(connection: Connection, signatures: Sequence[str]) -> None:
    """Takes signatures out of their symptoms, with any title that quotes them."""
    ids = [listed(signatures)]
    connection.execute(f"DELETE FROM internal.symptoms WHERE signature {AMONG}", ids)
    connection.execute(f"UPDATE internal.clusters SET title = NULL WHERE title_signature {AMONG}", ids)


def load_evidence(connection: Connection) -> dict[str | None, AgentEvidence]:
    """By agent: one agent's passes say nothing of another's failures."""
    query = f"""
        SELECT run_id, outcome, case_key, signature, cluster_id, kind, weight, position, agent
        FROM ({_OUTCOMES}) JOIN internal.findings USING (run_id) JOIN internal.symptoms USING (signature)
        WHERE kind NOT IN ('{DIAGNOSIS}', '{LABEL}') AND NOT (kind = 'judge' AND outcome = 'pass')
    """
    rows = defaultdict(list)
    for row in connection.execute(query).fetchall():
        rows[row[-1]].append(row)
    query = f"""
        SELECT agent, list(run_id) FILTER (outcome = 'fail'), count(*) FILTER (outcome = 'pass')
        FROM ({_OUTCOMES}) GROUP BY agent
    """
    counts = connection.execute(query).fetchall()
    return {agent: _evidence(rows[agent], failed or [], passed) for agent, failed, passed in counts}


def _evidence(rows: list[tuple[Any, ...]], failed: list[str], passed: int) -> AgentEvidence:
    passing = {(row[0], row[2], row[4]) for row in rows if row[1] == "pass"}
    in_pass = {(case, symptom) for _, case, symptom in passing}
    sightings = [
        Sighting(
            run_id, outcome == "fail", case, signature, symptom, kind, weight, at, (case, symptom) in in_pass
        )
        for run_id, outcome, case, signature, symptom, kind, weight, at, _ in rows
        if outcome != "pass"
    ]
    return AgentEvidence(failed, sightings, Passes(passed, Counter(symptom for _, _, symptom in passing)))


def save_members(connection: Connection, members: Mapping[str, Member]) -> None:
    """Makes these the members of all clusters, writing only what changed."""
    stored = {row[0]: row[1:] for row in connection.execute("SELECT * FROM internal.members").fetchall()}
    if stale := [run_id for run_id, member in stored.items() if members.get(run_id) != member]:
        connection.execute(f"DELETE FROM internal.members WHERE run_id {AMONG}", [listed(stale)])
    if fresh := [(run_id, *member) for run_id, member in members.items() if stored.get(run_id) != member]:
        columns = zip(("run_id", *Member._fields), zip(*fresh, strict=True), strict=True)
        insert(connection, "internal.members", {name: list(column) for name, column in columns})


def titled_clusters(connection: Connection) -> set[str]:
    rows = connection.execute("SELECT id FROM internal.clusters WHERE title IS NOT NULL").fetchall()
    return {cluster_id for (cluster_id,) in rows}


def retitle_missing_calls(connection: Connection) -> None:
    """The title "Does not call" stays only while that is true of every run. The milder one sorts after it."""
    connection.execute("""
        UPDATE internal.clusters c SET title = truest.title FROM (
            SELECT cluster_id, max(title) AS title
            FROM internal.members JOIN internal.findings USING (run_id, signature)
            WHERE kind = 'missing_call' GROUP BY cluster_id
        ) truest WHERE c.id = cluster_id AND c.kind = 'missing_call' AND c.title != truest.title
    """)


def save_titles(connection: Connection, titles: Sequence[tuple[str, str, str, str | None]]) -> None:
    """Names clusters, each given as its id, kind, title, and the signature that the title quotes."""
    query = """
        MERGE INTO internal.clusters c
        USING (SELECT t[1] AS id, t[2] AS kind, t[3] AS title, t[4] AS title_signature
               FROM (SELECT unnest(from_json(?, '[["VARCHAR"]]')) AS t)) named USING (id)
        WHEN MATCHED THEN UPDATE
            SET kind = named.kind, title = named.title, title_signature = named.title_signature
        WHEN NOT MATCHED THEN INSERT BY NAME
    """
    connection.execute(query, [json.dumps(titles)])
