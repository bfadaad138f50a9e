"""Counts how often the gate's runs fail in the ways that a winner's edits were written to mend."""

from collections.abc import Mapping, Sequence

from climber.domain.candidate import Candidate, FaultCount
from climber.domain.finding import OTHER, TOPIC, UNEXPLAINED
from climber.domain.rollout import Rollout
from climber.nightly.context import NightContext
from climber.store.agents import agent_of_rollouts
from climber.store.clusters import load_clusters
from climber.store.rules import load_rules


def count_faults(
    night: NightContext,
    winner: Candidate,
    pairs: Sequence[tuple[Rollout, Rollout]],
    earlier: Mapping[str, FaultCount],
) -> dict[str, FaultCount]:
    """By cluster, with the `earlier` looks' counts. Only counts leave the holdout, and only for a packet."""
    edits = filter(None, map(night.candidates.by_id.get, winner.edits))
    wanted = {edit.cluster_id for edit in edits if edit.cluster_id}
    counts, signatures = dict(earlier), _signatures(night, wanted) if wanted else {}
    cache, cases = night.pool.cache, {case.id: case for case in night.cases}

    def symptoms(rollout: Rollout) -> set[str]:
        if cache.has_passed(rollout):
            return set()
        if rollout.method == "backtest":  # Its checks have already said what is wrong.
            return {finding["signature"] for finding in (rollout.reply or {}).get("findings", ())}
        return {f.signature for f in night.reader.findings(cache.transcript(rollout, cases[rollout.case_id]))}

    scored = (pair for pair in pairs if signatures and None not in (pair[0].score, pair[1].score))
    shown = [(symptoms(base), symptoms(other)) for base, other in scored]
    for key, own in signatures.items():
        base, other = (sum(not own.isdisjoint(pair[side]) for pair in shown) for side in (0, 1))
        old = counts.get(key, FaultCount(0, 0, 0))
        # A night with no search lacks the rules that one had only suspected, and so may see nothing.
        if base or other or key not in counts:
            counts[key] = FaultCount(old.runs + len(shown), old.base + base, old.candidate + other)
    return counts


def _signatures(night: NightContext, wanted: set[str]) -> dict[str, frozenset[str]]:
    """Of the clusters whose symptom another case could show."""
    known = dict(night.known_clusters)
    if not wanted <= known.keys():
        with night.journal.store.read() as connection:
            known = {cluster.id: cluster for cluster in load_clusters(connection, of_edits=True)} | known
            if not night.known_clusters:
                agent = agent_of_rollouts(connection)
                night.reader.learn(agent, load_rules(connection).get(agent, []), [], [], [])
    found = (known[key] for key in sorted(wanted & known.keys()))
    return {c.id: c.signatures for c in found if c.kind not in (OTHER, TOPIC, UNEXPLAINED)}
