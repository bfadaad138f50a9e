"""A cluster is one agent's runs with one symptom. This gives each such pair an id that lasts."""

from collections import Counter
from collections.abc import Iterable, Mapping

from climber.analysis.grouping import symptom_id
from climber.domain.finding import OTHER
from climber.store import Connection
from climber.store.agents import Owner, agent_of_rollouts, load_owners, save_owners
from climber.store.curation import load_merges
from climber.store.symptoms import Member


def file_by_agent(
    connection: Connection, assigned: Mapping[str | None, Mapping[str, Member]]
) -> tuple[dict[str, Member], dict[str, str]]:
    """Turns each agent's members of symptoms into members of clusters. Also gives each cluster's symptom."""
    sizes = Counter(Owner(m.cluster_id, agent) for agent, found in assigned.items() for m in found.values())
    own = agent_of_rollouts(connection)
    wanted = sorted(sizes, key=lambda owner: (owner.agent != own, -sizes[owner], owner.agent or ""))
    ids = _choose_ids(load_owners(connection), (owner for owner in wanted if owner.symptom != OTHER))
    owners = [(cluster_id, owner) for owner, cluster_id in ids.items()]
    if leftovers := [owner.agent for owner in sizes if owner.symptom == OTHER]:  # All agents share this one.
        owners.append((OTHER, Owner(OTHER, None if leftovers[1:] else leftovers[0])))
    save_owners(connection, owners)
    members = {
        run_id: Member(ids.get(Owner(member.cluster_id, agent), OTHER), member.signature)
        for agent, found in assigned.items()
        for run_id, member in found.items()
    }
    return members, {cluster_id: owner.symptom for cluster_id, owner in owners}


def rollout_cluster_ids(connection: Connection, symptoms: Iterable[str]) -> dict[str, str]:
    """The id that a cluster of rollouts has, or would have, for each symptom."""
    agent = agent_of_rollouts(connection)
    ids = _choose_ids(load_owners(connection), {Owner(symptom, agent) for symptom in symptoms})
    merges = load_merges(connection)
    return {owner.symptom: merges.get(cluster_id, cluster_id) for owner, cluster_id in ids.items()}


def _choose_ids(stored: Mapping[str, Owner], wanted: Iterable[Owner]) -> dict[Owner, str]:
    """The first agent with a symptom gets the symptom's own id, so that all clones of a project agree."""
    known = {owner: cluster_id for cluster_id, owner in reversed(list(stored.items()))}
    taken, ids = set(stored), {}
    for owner in wanted:
        cluster_id = known.get(owner, owner.symptom)
        while owner not in known and cluster_id in taken:
            cluster_id = symptom_id(f"{cluster_id} of {owner.agent or ''}")
        ids[owner] = cluster_id
        taken.add(cluster_id)
    return ids
