"""The phases of a night, in order. Nothing else knows that order.

A phase takes the night, does its work, and returns the limit that cut it short, if one did.
"""

from collections.abc import Callable, Sequence
from contextlib import closing

from climber.domain.candidate import Candidate
from climber.domain.finding import Cluster
from climber.domain.night import NightEnding, NightKind
from climber.evaluation.search import policy
from climber.evaluation.search.sampling import check_determinism, sample_first, sample_more
from climber.evaluation.search.shrinking import review, shrink
from climber.evaluation.search.targeting import choose_clusters, classify, confirm
from climber.evaluation.search.trimming import trim, trim_last
from climber.evaluation.search.trying import try_again, try_clusters, try_edits
from climber.evaluation.search.tuning import tune
from climber.nightly.context import NightContext
from climber.nightly.gating import enter_branch, enter_undecided, enter_winner, forecast, run_check, run_gate
from climber.nightly.rewriting import prepare_search, rewrite_stack

Phase = Callable[[NightContext], NightEnding | None]


def judge_runs(night: NightContext) -> None:
    if night.settings.analysis.judge:
        night.analyze(with_judge=True)


def find_failures(night: NightContext) -> None:
    sample_first(night.search)
    night.pool.check_for_outage()
    night.check_loading()
    night.failures.update()


def fix_untested(night: NightContext) -> None:
    night.propose_untested_fixes()


def screen_by_backtest(night: NightContext) -> None:
    """With cases and a backtest, edits are first found and tested on recorded steps, which cost far less."""
    if not (night.settings.backtest and night.search.can_try_more):
        return
    from climber.nightly.backtest.context import screening_night

    with closing(screening_night(night)) as screening:
        screening.connect()
        if screening.checkable:
            night.progress.note("Screening by backtest.")
            with screening.guarded():
                screening.calibrate()
                run_phases(screening, [prepare_search, find_failures, improve, finish_search])
            night.search.state.stack = screening.search.state.stack
            night.progress.note("The search goes on by rollouts.")
        else:
            night.progress.note("No failure has a recorded step that a backtest can check.")
    prepare_search(night)


def improve(night: NightContext) -> NightEnding | None:
    """Rounds of: drop harmful edits, visit each cluster that is worth an edit, and sample more cases."""
    search = night.search
    waiting = [edit for edit in search.state.edits.values() if (edit.kind, edit.state) == ("edit", "open")]
    if waiting and search.can_try_more:
        classify(search)
        try_clusters(search, try_edits(search, waiting), "help")
    reached = set()  # Without this, an edit could be kept and dropped on the same results for ever.
    while (point := (search.state.results.size, len(search.state.edits), search.state.stack)) not in reached:
        reached.add(point)
        night.failures.update()
        classify(search)
        review(search)
        trim(search)
        before, visited = (search.state.stack, len(search.state.edits)), set[str]()
        while clusters := _next_clusters(night, visited):
            visited |= {cluster.id for cluster in clusters}
            _visit(night, clusters)
        is_idle = not sample_more(search) and before == (search.state.stack, len(search.state.edits))
        if is_idle and not try_again(search):
            break
    search.runner.collect(last=True)
    return (night.proposer and night.proposer.finish()) or search.limit_reached


def tune_settings(night: NightContext) -> None:
    if night.settings.search:
        tune(night.search.after_rounds(), night.setting_trials(), night.edit_for_values)


def finish_search(night: NightContext) -> NightEnding | None:
    search = night.search.after_rounds()
    trim_last(search)
    shrink(search, night.without_hunks)
    check_determinism(search)
    night.pool.check_for_outage()
    return search.limit_reached


EDIT_PHASES: list[Phase] = [prepare_search, find_failures, screen_by_backtest, fix_untested, improve]
GATE_PHASES: list[Phase] = [rewrite_stack, enter_winner, run_gate]
GATHERING_PHASES: list[Phase] = [enter_undecided, run_gate]  # for a night with nothing to search for
PHASES: dict[NightKind, list[Phase]] = {
    "nightly": [forecast, judge_runs, *EDIT_PHASES, tune_settings, finish_search, *GATE_PHASES],
    "evaluate": [forecast, *EDIT_PHASES, tune_settings, finish_search, *GATE_PHASES],
    "branch": [enter_branch, forecast, run_gate],
    "check": [run_check],
}
# Its judge has worked before the night began, since the checks come of that. A setting changes no request.
_NOT_IN_A_BACKTEST: list[Phase] = [judge_runs, screen_by_backtest, tune_settings]


def phases_of(night: NightContext) -> list[Phase]:
    if night.record.winner:  # It was stopped at the gate.
        return [run_gate]
    left_out = _NOT_IN_A_BACKTEST if night.record.method == "backtest" else []
    can_edit = night.harness.editable_paths(night.harness.base)  # or else only settings are searched
    phases = (phase for phase in PHASES[night.record.kind] if phase not in left_out)
    return [phase for phase in phases if can_edit or phase not in EDIT_PHASES]


def run_phases(night: NightContext, phases: Sequence[Phase]) -> NightEnding | None:
    """Runs them all, and returns the first limit that was reached."""
    return next(filter(None, [phase(night) for phase in phases]), None)


def _next_clusters(night: NightContext, visited: set[str]) -> list[Cluster]:
    if night.proposer is None or not night.search.can_try_more:
        return []
    night.pool.check_for_outage()
    night.failures.update()
    classify(night.search)
    return choose_clusters(night.search, night.proposer.is_worth_trying, visited)


def _visit(night: NightContext, clusters: list[Cluster]) -> None:
    """Asks for edits until each cluster is cured. Failing that, it takes what helps."""
    assert night.proposer
    search, uncured, edits = night.search, dict[str, Cluster](), list[Candidate]()
    for _ in range(1 if search.state.results.deterministic else policy.ATTEMPTS_PER_VISIT):
        if not (targets := confirm(search, clusters, night.proposer.is_worth_trying)):
            break
        night.pool.check_for_outage()
        edits = night.propose(targets)
        answered = {edit.cluster_id for edit in edits} - {cluster.id for cluster in try_edits(search, edits)}
        clusters = [target.cluster for target in targets if target.cluster.id not in answered]
        uncured = {each.id: each for each in (*uncured.values(), *clusters) if each.id not in answered}
    # Where the analyst has no more to offer, these edits are the cluster's last chance.
    try_clusters(search, list(uncured.values()), "help", is_patient=not edits)
