"""From stored findings to stored clusters."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from climber.analysis.by_label import PeoplesWord
from climber.analysis.cluster_ids import file_by_agent
from climber.analysis.detectors.grades import ANY_OUTPUT, ANY_OUTPUT_TITLE, WRONG_OUTPUT
from climber.analysis.diagnosis.regrouping import by_cause
from climber.analysis.grouping import group, symptom_id
from climber.analysis.ranking import assign
from climber.analysis.reads import without_idle_reads
from climber.analysis.topics import find_topics
from climber.domain.finding import DIAGNOSIS, INFRASTRUCTURE, OTHER, PARTING, TOPIC, Cluster, Finding
from climber.domain.rule import with_rules
from climber.store import Connection, symptoms
from climber.store.diagnoses import load_diagnosed
from climber.store.symptoms import Member, Passes, Sighting, Signature
from climber.store.topics import load_requests
from climber.store.trends import update_trends

OTHER_TITLE = "Other failures, with no symptom in common"
_ANY_OUTPUT_ID = symptom_id(ANY_OUTPUT)
_FIXED_TITLES = {
    OTHER: (OTHER, OTHER_TITLE),
    _ANY_OUTPUT_ID: (WRONG_OUTPUT, ANY_OUTPUT_TITLE),
}
# Habits of the agent, whatever the tool. Each tool is still weighed apart: polling one may be harmless.
_POOLS = {kind: symptom_id(f"{kind}::") for kind in ("repeated_call", "no_result", "unknown_tool")}


def update_clusters(connection: Connection) -> None:
    """Clusters keep their id and title, but a run may move as evidence grows."""
    if unsettled := symptoms.load_unsettled(connection):
        _settle(connection, unsettled)
    word = PeoplesWord(connection)
    assigned = {
        agent: _assign(failed, word.at_marked_steps(sightings), passes)
        for agent, (failed, sightings, passes) in symptoms.load_evidence(connection).items()
    }
    for agent, diagnosed in load_diagnosed(connection).items():
        assigned[agent] = by_cause(assigned[agent], diagnosed)
    assigned = {agent: word.by_note(own) for agent, own in assigned.items()}
    titles = dict(_FIXED_TITLES)
    for agent, own in assigned.items():
        titles |= _file_by_topic(connection, agent, own)
    members, symptom_of = file_by_agent(connection, assigned)
    symptoms.save_members(connection, word.placed(members))
    _name_clusters(connection, members, {key: titles[s] for key, s in symptom_of.items() if s in titles})
    symptoms.retitle_missing_calls(connection)
    update_trends(connection)


def lone_cluster(findings: Sequence[Finding]) -> Cluster | None:
    """The cluster that one failed run's main finding would found. It is not stored."""
    if not (findings := [finding for finding in findings if finding.kind not in (DIAGNOSIS, PARTING)]):
        return None
    main = max(findings, key=lambda finding: (finding.main, finding.weight))
    return Cluster(
        id=_POOLS.get(main.kind) or symptom_id(main.signature),
        title=main.title,
        kind=main.kind,
        tool=main.tool,
        signatures=with_rules([main.signature]),
        runs=1,
        examples=(main.run_id,),
        actionable=main.kind != INFRASTRUCTURE,
    )


def _assign(failed: Sequence[str], sightings: Sequence[Sighting], passes: Passes) -> dict[str, Member]:
    """A run with no likely cause keeps its parting, which shows the step to look at."""
    members = assign(failed, _pooled(without_idle_reads(sightings, len(failed), passes)), passes)
    marked = (seen for seen in sightings if seen.kind == PARTING and not members[seen.run_id].signature)
    return members | {seen.run_id: Member(OTHER, seen.signature) for seen in marked}


def _file_by_topic(
    connection: Connection, agent: str | None, members: dict[str, Member]
) -> dict[str, tuple[str, str]]:
    """Moves runs with no symptom from the catch-all to topics, and gives each topic's kind and title."""
    bare = [
        run_id
        for run_id, (cluster_id, signature) in members.items()
        if cluster_id == OTHER and (signature is None or signature.startswith(f"{PARTING}:"))
    ]
    titles = {}
    for run_id, (key, title) in find_topics(*load_requests(connection, agent, bare)).items() if bare else ():
        members[run_id] = members[run_id]._replace(cluster_id=symptom_id(f"{TOPIC}::{key}"))
        titles[members[run_id].cluster_id] = TOPIC, title
    return titles


def _settle(connection: Connection, rows: Sequence[Signature]) -> None:
    if recurred := [row.signature for row in rows if row.cluster_id]:
        symptoms.drop_symptoms(connection, recurred)
    fresh = [row._replace(cluster_id=None) for row in rows]
    found = group(fresh, symptoms.load_wordings(connection) if any(row.wording for row in fresh) else [])
    guessed = {
        row.signature
        for row in fresh
        if (row.kind, row.rollout_cases) == ("feedback", 1)
        and found[row.signature] != symptom_id(row.signature)
    }
    symptoms.save_symptoms(connection, found, guessed)


def _pooled(sightings: list[Sighting]) -> list[Sighting]:
    """An expected value is a label if two cases have it. Other wrong answers go together."""
    cases = defaultdict(set)
    for seen in sightings:
        if seen.kind == WRONG_OUTPUT:
            cases[seen.symptom].add(seen.case)
    rare = {symptom for symptom, found in cases.items() if len(found) < 2}
    sightings = [
        seen._replace(symptom=_ANY_OUTPUT_ID) if seen.symptom in rare else seen for seen in sightings
    ]
    return [seen._replace(pool=_POOLS[seen.kind]) if seen.kind in _POOLS else seen for seen in sightings]


def _name_clusters(
    connection: Connection, members: Mapping[str, Member], fixed: Mapping[str, tuple[str, str]]
) -> None:
    """Gives each cluster that has no title its `fixed` kind and title, or those of its commonest finding."""
    titled = symptoms.titled_clusters(connection)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for cluster_id, signature in members.values():
        if cluster_id not in titled:
            counts[cluster_id][signature or ""] += 1
    if not counts:
        return
    wanted = [signature for signatures in counts.values() for signature in signatures]
    rows = {row.signature: row for row in symptoms.load_signatures(connection, wanted)}
    titles = [
        (cluster_id, *fixed[cluster_id], None)
        if cluster_id in fixed
        else (cluster_id, *_title([rows[signature]._replace(runs=runs) for signature, runs in found.items()]))
        for cluster_id, found in counts.items()
    ]
    symptoms.save_titles(connection, titles)


def _title(rows: Sequence[Signature]) -> tuple[str, str, str]:
    """The kind, title and signature of the commonest, and of those the shortest."""
    best = min(rows, key=lambda row: (-row.runs, len(row.signature), row.signature))
    title = best.title
    if best.wording and any(row.tool != best.tool for row in rows):
        title = title.replace(f"{best.tool} fails:", "Several tools fail:", 1)
    return best.kind, title, best.signature
