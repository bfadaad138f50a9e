"""How people's labels change findings and clusters."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from climber.analysis.detectors import weights
from climber.analysis.detectors.grades import WRONG_OUTPUT
from climber.analysis.wording import finding, mask
from climber.domain.finding import DIAGNOSIS, OTHER, PARTING, Finding
from climber.domain.label import LABEL, Label
from climber.domain.rule import RULE
from climber.domain.run import Run
from climber.store import Connection, labels
from climber.store.curation import load_merges
from climber.store.findings import add_findings
from climber.store.symptoms import Member, Sighting

_GUESSES = (RULE, "judge", PARTING)  # of the step that went wrong
_VAGUE = ("", "feedback", "judge", DIAGNOSIS, PARTING, WRONG_OUTPUT)  # A note says more than these.


def update_label_findings(connection: Connection, run_ids: Sequence[str]) -> list[Finding]:
    """Gives a finding to each of these analyzed runs that did not pass, and of which a person says more."""
    said = labels.load_labels(connection, run_ids).values() if run_ids else ()
    telling = [label for label in said if label.note or label.cluster_id or label.position is not None]
    runs = labels.describe_runs(connection, [label.run_id for label in telling]) if telling else {}
    found = []
    for label in telling:
        outcome, steps, last_reply = runs[label.run_id]
        if outcome != "pass":  # A run that is read again may have fewer steps.
            found.append(_finding(label, label.position if label.position in range(steps) else last_reply))
    add_findings(connection, found)
    return found


def keeps_main(label: Label, home: str | None, is_at_mark: bool) -> bool:
    """Whether the main finding that analysis chose stands. Otherwise the label's takes its place."""
    return label.cluster_id in (None, home) and (label.position is None or is_at_mark)


def _finding(label: Label, position: int | None) -> Finding:
    run = Run(run_id=label.run_id, format="")
    if label.note:
        wording = mask(label.note)
        return finding(run, LABEL, wording, label.note, position, wording=wording, weight=weights.WEAK)
    said = "A person marked this step." if label.position is not None else "A person moved it here."
    return finding(run, LABEL, "Failed by a person", said, position, key=label.run_id, weight=weights.WEAK)


class PeoplesWord:
    """All the labels and merges, for one clustering."""

    def __init__(self, connection: Connection) -> None:
        self._labels, self._merges = labels.load_labels(connection), load_merges(connection)
        self._findings = labels.load_label_findings(connection) if self._labels else {}
        self._borne_out: set[tuple[str, str]] = set()  # the run and signature of findings at marked steps

    def at_marked_steps(self, sightings: Sequence[Sighting]) -> Sequence[Sighting]:
        """What was found at a marked step is the cause. If nothing was, a guess at another step is not."""
        marked = {key: label.position for key, label in self._labels.items() if label.position is not None}
        there = {(s.run_id, s.signature) for s in sightings if marked.get(s.run_id, -1) == s.position}
        self._borne_out |= there
        met = {run_id for run_id, _ in there}
        return [
            seen
            for seen in sightings
            if marked.get(seen.run_id, seen.position) == seen.position
            or not (seen.run_id in met or seen.kind in _GUESSES)
        ]

    def by_note(self, members: dict[str, Member]) -> dict[str, Member]:
        """Runs whose notes mean the same go together: to the cluster that two thirds of them are in for a
        fault of their own, or else to a new one."""
        alike = defaultdict(list)
        for run_id, (_, symptom) in self._findings.items():
            if run_id in members and run_id in self._labels and not self._labels[run_id].cluster_id:
                alike[symptom].append(run_id)
        moved = dict(members)
        for symptom, run_ids in (pair for pair in alike.items() if pair[1][1:]):
            homes = Counter(members[key].cluster_id for key in run_ids if _has_cause(members[key]))
            host = next((key for key, count in homes.items() if 3 * count >= 2 * len(run_ids)), symptom)
            for key in (key for key in run_ids if members[key].cluster_id != host):
                moved[key] = Member(host, self._findings[key][0])
        return moved

    def placed(self, members: Mapping[str, Member]) -> dict[str, Member]:
        """With runs moved and clusters merged. A marked step is its run's decisive one."""
        moved = dict(members)
        for run_id, (signature, _) in self._findings.items():
            if (label := self._labels.get(run_id)) and run_id in members:
                home, own = members[run_id]
                stays = own and keeps_main(label, home, (run_id, own) in self._borne_out)
                moved[run_id] = Member(label.cluster_id or home, own if stays else signature)
        for run_id, member in moved.items():
            if member.cluster_id in self._merges:
                moved[run_id] = member._replace(cluster_id=self._merges[member.cluster_id])
        return moved


def _has_cause(member: Member) -> bool:
    return member.cluster_id != OTHER and (member.signature or "").partition(":")[0] not in _VAGUE
