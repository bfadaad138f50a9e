"""A person labels a run, or renames or merges clusters. Each shows at once, and feeds the next analysis."""

import getpass
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypedDict, Unpack

from climber.analysis.by_label import keeps_main, update_label_findings
from climber.analysis.clustering import OTHER_TITLE
from climber.config import Config
from climber.domain.finding import OTHER
from climber.domain.label import Agreement, Label, LabelOutcome
from climber.errors import SetupError
from climber.store import Connection, curation, holdout, labels
from climber.store.clusters import load_findings
from climber.store.curation import NamedCluster
from climber.store.label_queue import queue_group_of
from climber.store.sealing import note_shown
from climber.store.symptoms import save_titles
from climber.util.masking import Masker
from climber.util.text import counted, one_line, storable

LONGEST_NOTE, LONGEST_NAME = 10_000, 200  # characters
_SHOWN = 5  # ids, in an error


class LabelChanges(TypedDict, total=False):
    """What is absent stays as it is, and what is None is taken back."""

    outcome: LabelOutcome | None
    note: str | None
    position: int | None
    cluster_id: str | None


TAKEN_BACK: LabelChanges = {"outcome": None, "note": None, "position": None, "cluster_id": None}


def label_run(
    connection: Connection, config: Config, name: str, by: str | None = None, **changes: Unpack[LabelChanges]
) -> Label:
    """To mark a step, or to move the run, is to fail it. To pass it takes both back."""
    run_id = find_run(connection, name)
    before = labels.load_labels(connection, [run_id]).get(run_id, Label(run_id))
    is_analyzed, agent, home = curation.placement(connection, run_id)
    if changes.get("position") is not None or changes.get("cluster_id"):
        if changes.get("outcome") == "pass":
            raise SetupError(
                "A run that passed has no step that went wrong, and no cluster. Leave those out."
            )
        changes["outcome"] = "fail"
    if (position := changes.get("position")) is not None:
        _check_step(connection, run_id, position)
    if wanted := changes.get("cluster_id"):
        if not is_analyzed:
            raise SetupError("This run has not been analyzed, so it cannot be moved. Run `climber analyze`.")
        changes["cluster_id"] = _of_agent(find_cluster(connection, wanted), agent, "this run").id
    if "note" in changes:
        changes["note"] = _kept(config, changes["note"], "note", LONGEST_NOTE)
    label = replace(before, **changes)
    if label.outcome != "fail":
        label = replace(label, position=None, cluster_id=None)
    if label == before:
        return before
    label = replace(label, labelled_by=one_line(by or _user()), labelled_at=datetime.now(UTC))
    labels.save_label(connection, label, queue_group_of(connection, run_id))
    note_shown(connection, [run_id])  # so that a backtest never takes it for unseen
    if is_analyzed:
        _show_at_once(connection, label, before, home)
    return label


def rename_cluster(connection: Connection, config: Config, name: str, title: str) -> str:
    """An empty title gives the cluster its own again. Returns its id."""
    cluster = _named(connection, name)
    curation.rename(connection, cluster.id, _kept(config, " ".join(title.split()), "title", LONGEST_NAME))
    return cluster.id


def merge_clusters(connection: Connection, name: str, into: str) -> str:
    """Returns the id of the cluster that stays. Merging them a second time changes nothing."""
    source, target = _named(connection, name), _named(connection, into)
    if source != target:
        curation.merge(connection, source.id, _of_agent(target, source.agent, source.id).id)
    elif source.id.startswith(name.lower()) and target.id.startswith(into.lower()):
        raise SetupError(f"{source.id} cannot be merged into itself. Name another cluster.")
    return target.id


def unmerge_cluster(connection: Connection, name: str) -> str:
    found = [key for key in curation.load_merges(connection) if key.startswith(name.lower())]
    if len(found) != 1:
        raise SetupError(
            f'"{one_line(name)}" is not the id of one merged cluster. The cluster that it was merged into '
            "lists those."
        )
    curation.unmerge(connection, found[0])
    return found[0]


def find_run(connection: Connection, name: str) -> str:
    found = labels.find_run_ids(connection, name) if name else []
    if not found:
        raise SetupError(
            f'No run has the id "{one_line(name)}". Give a run_id or source_id from the runs view.'
        )
    if not (shown := holdout.outside_holdout(connection, found)):
        raise SetupError(f'The run "{one_line(name)}" is of the holdout, which stays unseen and unlabelled.')
    if shown[1:]:
        raise SetupError(
            f'{len(shown):,} runs have the id "{one_line(name)}". Name one by its run_id: '
            + " ".join(shown[:_SHOWN])
        )
    return shown[0]


def find_cluster(connection: Connection, name: str) -> NamedCluster:
    """By the start of its id, or of the id of a cluster that was merged into it."""
    clusters = {cluster.id: cluster for cluster in curation.load_named(connection)}
    clusters.setdefault(OTHER, NamedCluster(OTHER, OTHER_TITLE, None, 0))
    ids = {key: key for key in clusters} | curation.load_merges(connection)
    found = {clusters[to] for key, to in ids.items() if key.startswith(name.lower()) and to in clusters}
    if len(found) != 1:
        problem = f"{len(found)} clusters have" if found else "No cluster has"
        raise SetupError(f'{problem} an id that starts with "{one_line(name)}". See `climber clusters`.')
    return found.pop()


def parse_step(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise SetupError(f'"{one_line(text)}" is not a step. Give its position, a whole number from 0.')
    return int(text)


def describe_agreement(found: Agreement) -> str:
    source = {"trace": "The traces' own outcomes agree", "grader": "The grader agrees"}.get(
        found.source, f"The judge, {found.model}, agrees"
    )
    errors = f" Of the rest, people failed {found.missed_failures:,} and passed {found.false_failures:,}."
    return (
        f"{source} with people on {found.agreed:,} of {counted(found.runs, 'run')} "
        f"({found.agreed / found.runs:.0%}).{errors if found.agreed < found.runs else ''}"
    )


def _show_at_once(connection: Connection, label: Label, before: Label, home: str | None) -> None:
    """An analysis of a large store takes too long to wait for, so this one run is placed without one."""
    run_id = label.run_id
    labels.drop_label_findings(connection, [run_id])
    outcome = labels.describe_runs(connection, [run_id])[run_id][0]
    findings = load_findings(connection, [run_id])
    main = next((found for found in findings if found.main), None)
    was_placed_by_label = before.cluster_id or (before.outcome == "fail" and outcome != "fail" and not main)
    if outcome != "pass" and (home is None or was_placed_by_label):
        homes = curation.homes_of_symptoms(connection, run_id)
        shared = (found for found in findings if found.signature in homes)
        main = max(shared, key=lambda found: (found.position == label.position, found.weight), default=None)
        home = homes[main.signature] if main else OTHER if outcome == "fail" else None
    own = next(iter(update_label_findings(connection, [run_id])), None)
    main = main if main and keeps_main(label, home, main.position == label.position) else own
    cluster_id = None if outcome == "pass" else label.cluster_id or home
    if cluster_id == OTHER:  # It may be the first run there.
        save_titles(connection, [(OTHER, OTHER, OTHER_TITLE, None)])
    curation.place(connection, run_id, cluster_id, main.signature if main else None)


def _check_step(connection: Connection, run_id: str, position: int) -> None:
    if position not in range(steps := labels.describe_runs(connection, [run_id])[run_id][1]):
        known = f"Its steps are 0 to {steps - 1:,}." if steps else "It has no steps."
        raise SetupError(f"This run has no step {position}. {known}")


def _named(connection: Connection, name: str) -> NamedCluster:
    if (cluster := find_cluster(connection, name)).id == OTHER:
        raise SetupError(
            f'"{OTHER}" holds the failures that are in no cluster. Move or label its runs instead.'
        )
    return cluster


def _of_agent(cluster: NamedCluster, agent: str | None, whose: str) -> NamedCluster:
    if cluster.id != OTHER and cluster.agent != agent:
        theirs, own = (f'"{one_line(name)}"' if name else "no name" for name in (cluster.agent, agent))
        raise SetupError(
            f"A cluster holds one agent's runs. The agent of {cluster.id} is {theirs}, and that of {whose} "
            f"is {own}. Choose a cluster of the same agent."
        )
    return cluster


def _kept(config: Config, text: str | None, noun: str, longest: int) -> str | None:
    """A person's text as it is stored: masked, as a trace's is."""
    text, settings = storable(text or "").replace("\0", "").strip(), config.settings.ingest
    if len(text) > longest:
        raise SetupError(f"The {noun} has {len(text):,} characters. Shorten it to {longest:,}.")
    return Masker(settings.mask, settings.mask_emails).text(text) or None


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"
