"""Tests new edits, and adds to the stack those that help."""

from collections.abc import Sequence

from climber.domain.candidate import Candidate
from climber.domain.finding import Cluster
from climber.evaluation.search import policy
from climber.evaluation.search.batch import try_batch
from climber.evaluation.search.effects import Aim
from climber.evaluation.search.screen import Screening, expected_gain, screen
from climber.evaluation.search.search import Search
from climber.evaluation.search.shrinking import drop_spare
from climber.evaluation.search.symptoms import symptom_of
from climber.evaluation.search.trimmer import TOO_RISKY
from climber.util.text import listed

_UNSCORED = "its rollouts could not be scored, so the next night tries it again"


def try_edits(search: Search, edits: Sequence[Candidate]) -> list[Cluster]:
    """Each edit is screened for a cure, tested in a batch, or kept untested. Returns the clusters that were
    screened, and are not cured."""
    state, clusters = search.state, search.state.clusters
    alone: list[Candidate] = []
    together: list[Candidate] = []
    untested: list[Candidate] = []
    for edit in (edit for edit in edits if not edit.values):
        cluster = clusters.get(edit.cluster_id or "")
        failing = list(symptom_of(state, cluster).first) if cluster else []
        edit.cases, unquoted = failing or edit.cases, set(failing) - set(edit.quoted)
        is_too_small = edit.quoted and len(unquoted) < policy.MIN_CASES_TO_SCREEN
        if failing and (is_too_small or state.redirects(edit)):
            together.append(edit)
        elif obstacle := search.runner.obstacle(state.stack | {edit.id}):
            search.runner.move(edit, "refused", obstacle)
        else:
            (alone if unquoted else untested).append(edit)
    if together:  # The batch's rollouts are paid for already, so others of its kind may as well join.
        together += [edit for edit in alone if edit.quoted]
        alone = [edit for edit in alone if not edit.quoted]
    screened = list({edit.cluster_id: clusters[str(edit.cluster_id)] for edit in alone}.values())
    uncured = try_clusters(search, screened, "cure")
    try_batch(search, together)
    for edit in untested:
        edit.untested = True
        search.keep([edit], "no dev case reproduces its cluster, so it is only checked for harm")
    return uncured


def try_again(search: Search) -> bool:
    """Gives rollouts that nothing else wants to edits that a few relapses ended, since one that only helps
    often has those. Says whether any is kept."""
    state = search.state
    if not (state.results.noisy and search.can_try_more):
        return False
    before, mended = state.stack, state.mended()
    unmended = [c for c in state.clusters.values() if c not in mended and state.lasting(c)]
    try_clusters(search, unmended, "help", is_patient=True)
    return state.stack != before


def try_clusters(
    search: Search, clusters: Sequence[Cluster], aim: Aim, *, is_patient: bool = False
) -> list[Cluster]:
    """Screens each cluster's edits, new and earlier ones together. Returns those that need another."""
    step = min(policy.MAX_SCREEN_ROLLOUTS // 2, max(1, search.dispatcher.width // max(1, len(clusters))))
    screens = [screen(search, cluster, aim, step, is_patient=is_patient) for cluster in clusters]
    screened = search.dispatcher.drive(screens)
    # The better edits go first, so that they are the ones kept where two conflict.
    screened.sort(key=lambda found: -expected_gain(search, found, found.best))
    return [found.symptom.cluster for found in screened if not _conclude(search, found)]


def _conclude(search: Search, found: Screening) -> bool:
    state, runner = search.state, search.runner
    best = sorted((state.edits[edit] for edit in found.best), key=lambda edit: edit.number)
    gain = expected_gain(search, found, found.best)
    for edit in best:
        edit.dev_gain, edit.needs, edit.may_combine = gain / len(best), sorted(found.best - {edit.id}), False
    price, risk = search.price(found.best), len(best) * search.trimmer.risk(search.dispatcher.left)
    is_worth_its_length = bool(best) and gain > price
    if pays := is_worth_its_length and gain > price + risk:
        search.keep(best, found.record(found.best))
    for edit in best:
        if not pays:
            edit.may_combine = is_worth_its_length  # A later night may have the rollouts.
            runner.move(edit, "dropped", TOO_RISKY if edit.may_combine else search.too_long(found.best, gain))
        search.report(edit)
    for edit in (state.edits[edit] for edit in sorted(found.effects.edits - found.best)):
        if edit.state != "open":
            continue
        record = found.record(frozenset([edit.id]))
        if found.was_cut_off and edit.reason != _UNSCORED:  # The second time, it is the edit's own fault.
            runner.move(edit, "open", _UNSCORED)
        elif search.dispatcher.left or found.symptom.counts(found.effects.edits).keys() - {frozenset()}:
            edit.may_combine = True
            spare = f"{listed(sorted(found.best))} {'do' if best[1:] else 'does'} without it"
            runner.move(edit, "dropped", spare if best else record)
        search.report(edit)
    if pays and found.symptom.kept:
        drop_spare(search, found.symptom.kept)
    return is_worth_its_length  # If it was too risky to keep, any other edit would be too.
