"""Edits that are too small to screen are tested together, by cases fixed less cases broken."""

from collections import Counter
from dataclasses import dataclass, field

from climber.domain.candidate import Candidate
from climber.domain.rollout import EditSet
from climber.evaluation.search import policy
from climber.evaluation.search.results import Experiment, RolloutJob, RolloutResult
from climber.evaluation.search.search import Search
from climber.evaluation.search.state import SearchState
from climber.evaluation.search.trials import Trial
from climber.evaluation.statistics import chance_positive
from climber.util.text import counted


@dataclass
class Comparison:
    """Each case's result before and after the batch. Cases that an edit quotes are left out."""

    weight: float  # of a failing case, which stands in for the quoted ones too
    pairs: list[tuple[RolloutResult, RolloutResult]] = field(default_factory=list)
    pruned: bool = False

    @property
    def fixed(self) -> list[tuple[RolloutResult, RolloutResult]]:
        return [(before, after) for before, after in self.pairs if _change(before, after) > 0]

    @property
    def broken(self) -> list[tuple[RolloutResult, RolloutResult]]:
        return [(before, after) for before, after in self.pairs if _change(before, after) < 0]

    @property
    def chance(self) -> float:
        return chance_positive([_change(b, a) * (self.weight if b.failed else 1) for b, a in self.pairs])

    @property
    def is_untested(self) -> bool:
        return not any(before.failed for before, _ in self.pairs)

    @property
    def survives(self) -> bool:
        harmless = self.is_untested and not self.broken
        return (
            bool(self.pairs)
            and not self.pruned
            and (harmless or self.chance >= policy.MIN_BATCH_GAIN_PROBABILITY)
        )

    def __str__(self) -> str:
        return f"fixed {len(self.fixed)} and broke {len(self.broken)} of {len(self.pairs):,} dev cases"


def try_batch(search: Search, edits: list[Candidate]) -> None:
    """Tries them all, and then a few combinations."""
    state, runner = search.state, search.runner
    everything = search.fitting(sorted(edits, key=lambda edit: -len(edit.cases)))
    if everything and runner.obstacle(state.stack | everything):
        for edit in (edit for edit in edits if edit.id in everything):
            if obstacle := runner.obstacle(state.stack | {edit.id}):
                runner.move(edit, "refused", obstacle)
                everything -= {edit.id}
    tried: dict[EditSet, Comparison] = {}
    combinable = 1 < len(everything) <= policy.MAX_POOL
    for attempt in range(1 + policy.MAX_COMBINATIONS if combinable else bool(everything)):
        trial, chosen = search.trials.ask_among(state.stack, everything, everything=not attempt)
        if chosen in tried or not chosen or runner.obstacle(state.stack | chosen):
            trial.finish(tried[chosen].chance if chosen in tried else 0.0)
            continue
        found = tried[chosen] = search.dispatcher.drive([_compare(state, chosen, trial)])[0]
        fate = "kept" if found.survives else "dropped"
        runner.note(f"  A batch of {counted(len(chosen), 'edit')} {found}: {fate}")
        if found.survives:
            _keep_batch(search, chosen, found)
        if found.survives or not found.fixed or not search.can_try_more:
            break
    for edit in (edit for edit in edits if edit.state == "open"):
        if everything in tried and tried[everything].pairs:
            runner.move(edit, "dropped", f"its batch {tried[everything]}")


def _keep_batch(search: Search, chosen: EditSet, found: Comparison) -> None:
    state, tested = search.state, search.state.stack | chosen
    harmful = _harmful(state, chosen, found)
    for edit, reason in harmful.items():
        search.runner.move(state.edits[edit], "dropped", reason)
    kept = [state.edits[edit] for edit in sorted(chosen - set(harmful))]
    for candidate in kept:
        candidate.untested = found.is_untested
    search.keep(kept, f"its batch {found}")
    state.near.add(tested)


def _compare(state: SearchState, edits: EditSet, trial: Trial) -> Experiment[Comparison]:
    """Runs the stack with these edits on the dev cases that have a result, in stages, for the pruner."""
    version, quoted = state.stack | edits, {case for edit in edits for case in state.edits[edit].quoted}
    skipped = state.quoted()
    # The first result on a version: later ones were only run because it failed.
    before = {
        case: results[0] for case in state.cases if case not in skipped and (results := state.current(case))
    }
    failing = {case for case, result in before.items() if result.failed}
    found = Comparison(
        min(policy.MAX_FAILING_CASE_WEIGHT, len(failing) / max(1, len(failing - quoted))) or 1.0
    )
    cases = _evenly_mixed([case for case in before if case not in quoted], failing)
    step = max(policy.MIN_BATCH_STAGE_CASES, -(-len(cases) // policy.BATCH_STAGES))
    for start in range(0, len(cases), step):
        stage = cases[start : start + step]
        yield [RolloutJob(version, case, "batch") for case in stage if not state.results.on(version, case)]
        after = (next((r for r in state.results.tried(case) if r.version == version), None) for case in stage)
        found.pairs += [(before[result.case], result) for result in after if result]
        if not trial.goes_on(found.chance, start + len(stage)):
            found.pruned = start + step < len(cases)
            break
    trial.finish(found.chance)
    return found


def _evenly_mixed(cases: list[str], failing: set[str]) -> list[str]:
    """So that every stage has its share of the cases that can be fixed. Edits quote the first that they are
    shown, so a first stage would otherwise hold little but cases that can break."""
    sides = [[case for case in cases if (case in failing) == side] for side in (True, False)]
    return [
        case for _, case in sorted((n / len(side), case) for side in sides for n, case in enumerate(side))
    ]


def _harmful(state: SearchState, edits: EditSet, found: Comparison) -> dict[str, str]:
    """Edits to a tool's description that drew more cases away than they mended, each with the reason.
    This blame costs no rollout: the broken run shows which tool it called instead."""
    drawn = Counter(tool for before, after in found.broken for tool in after.tools - before.tools)
    mended = Counter(tool for before, after in found.fixed for tool in after.tools - before.tools)
    return {
        edit.id: f"it drew {drawn[edit.tool]} cases to {edit.tool} wrongly, and {mended[edit.tool]} rightly"
        for edit in (state.edits[edit] for edit in edits)
        if edit.tool and drawn[edit.tool] > max(1, mended[edit.tool] + len(edit.quoted) / 2)
    }


def _change(before: RolloutResult, after: RolloutResult) -> float:
    """An edit that leaves a case unscored has not helped it."""
    return (after.score or 0.0) - (before.score or 0.0)
