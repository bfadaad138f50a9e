"""What `nightly`, `evaluate` and `propose` do, apart from their flags and their printing."""

from dataclasses import replace

from climber.analysis import analyze
from climber.config import Config
from climber.domain.candidate import IN_SEARCH, Candidate
from climber.domain.night import Progress
from climber.errors import SetupError
from climber.evaluation import preflight
from climber.evaluation.gate.candidates import gated_twin
from climber.models import Models
from climber.nightly.context import Options
from climber.nightly.lifecycle import plan_night, run_night
from climber.nightly.phases import GATHERING_PHASES
from climber.nightly.project import LockedProject, open_project
from climber.nightly.report import NightReport
from climber.repo import Snapshot
from climber.review import prose
from climber.review.queue import readiness
from climber.review.state import ReviewState
from climber.sync import clones
from climber.util.text import one_line


def nightly(config: Config, options: Options, progress: Progress) -> NightReport:
    with open_project(config, progress) as project:
        fetch_error, rejected, store = project.fetch_traces(), project.ingest_traces(), project.journal.store
        ready = readiness(ReviewState.load(project.harness, store))
        if ready.stop_reason and (ready.stop_reason == "monthly_budget" or not options.force):
            report = NightReport(ready.stop_reason, clusters=analyze(config, store), why=ready.reason)
        else:
            phases = GATHERING_PHASES if ready.only_gathers and not options.force else []
            report = run_night(plan_night(project, "nightly", options), phases)
        return replace(report, rejected=rejected, fetch_error=fetch_error)


def evaluate_edits(config: Config, options: Options, progress: Progress) -> NightReport:
    """A night with no analyst: the open edits are all that there is to try."""
    with open_project(config, progress) as project:
        if not (project.candidates.edits(*IN_SEARCH) or config.settings.search):
            return NightReport("nothing_to_try", why="No candidate is open. `climber propose` writes them.")
        return run_night(plan_night(project, "evaluate", options))


def evaluate_branch(config: Config, name: str, options: Options, progress: Progress) -> NightReport:
    """Takes anyone's branch straight to the gate, unless another has taken the same files there."""
    with open_project(config, progress, editing=False) as project:
        harness, known = project.harness, project.candidates.by_id.get(name)
        branch, commit = preflight.check_branch(harness, known.branch if known and known.branch else name)
        _note_suite_changes(project, commit)
        night = plan_night(project, "branch", replace(options, branch=branch), commit)
        others = [c for c in project.candidates.by_id.values() if c.branch != branch or branch is None]
        twin = gated_twin(harness, others, night.record, night.earlier, harness.files_key(Snapshot(commit)))
        if twin and not (options.force or night.record.winner):
            return already_gated(twin)
        return run_night(night)


def already_gated(twin: Candidate) -> NightReport:
    why = (
        f"{twin.id} took the same files to the gate, and is {prose.state(twin)}. "
        f"{prose.summary(twin)} To gather more evidence for it, add --force."
    )
    return NightReport("evaluated", winner=twin, why=why)


def check_branch(config: Config, name: str, options: Options, progress: Progress) -> NightReport:
    """Compares anyone's change with where it left the base, on dev cases."""
    with open_project(clones.without_remote(config), progress, editing=False, checking=name) as project:
        _, commit = preflight.find_fork(project.harness, name)
        if project.harness.files_key(Snapshot(commit)) == project.harness.base_files:
            return NightReport("evaluated", why=f"{name} changes none of the agent's files.")
        _note_suite_changes(project, commit)
        return run_night(plan_night(project, "check", options, commit))


def _note_suite_changes(project: LockedProject, commit: str) -> None:
    if changed := project.harness.suite_changes(Snapshot(commit)):
        project.progress.note(
            f"Both sides run the base's suite, so changes to {one_line(', '.join(changed))} are not tried."
        )


def propose(
    config: Config, cluster_ids: list[str], most: int, seed: int, progress: Progress
) -> tuple[list[Candidate], dict[str, str]]:
    """One edit for each of the clusters that matter most, and why each of the others gets none."""
    with open_project(config, progress, running=False) as project:
        before = set(project.candidates.by_id)
        project.ingest_traces()
        clusters = analyze(config, project.journal.store)
        if unknown := [key for key in cluster_ids if not any(c.is_named_by(key) for c in clusters)]:
            raise SetupError(
                f'There is no cluster "{one_line(unknown[0])}". List them with `climber clusters`.'
            )
        clusters = [cluster for cluster in clusters if any(map(cluster.is_named_by, cluster_ids or [""]))]
        with project.proposing(Models(config.settings), seed=seed) as proposer:
            proposer.propose(proposer.unanswered(clusters, None, most), project.harness.base)
            proposer.finish()
            edits = [edit for edit in project.candidates.edits() if edit.id not in before]
            answered = {edit.cluster_id for edit in edits}
            later = f"--limit is {most}, and other clusters come first."
            return edits, {c.id: proposer.why_no_edit(c) or later for c in clusters if c.id not in answered}
