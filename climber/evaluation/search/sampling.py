"""Runs the stack on dev cases that it has not met, to find failures and to check its edits for harm."""

from climber.domain.rollout import BASE
from climber.evaluation.search import policy
from climber.evaluation.search.results import RolloutJob
from climber.evaluation.search.search import Search


def sample_first(search: Search) -> None:
    """In two parts, since the first shows how many rollouts the night's dollars and time will buy."""
    state = search.state
    for most in (max(policy.SAMPLE_CASES, search.runner.width), len(state.cases)):
        budget = search.dispatcher.ceiling
        wanted = max(policy.SAMPLE_CASES, int(budget * policy.FIRST_SAMPLE_SHARE))
        _sample(search, min(most, wanted, budget // 2) - state.results.cases)


def sample_more(search: Search) -> bool:
    """Says whether there was anything to run."""
    dispatcher = search.dispatcher
    if dispatcher.is_wide:
        search.trimmer.weigh()
        if any(dispatcher.run(dispatcher.probes())):
            return True
    # A small part of the budget at a time, so that each new edit is soon checked on fresh cases.
    count = max(policy.SAMPLE_CASES, int(dispatcher.ceiling * policy.FIRST_SAMPLE_SHARE / 3))
    return _sample(search, min(count, max(dispatcher.width, dispatcher.left // 3 + 1))) or bool(
        search.runner.collect(last=True)
    )


def check_determinism(search: Search) -> None:
    """Repeats cases of an agent that has shown no noise. The gate can then leave out its own
    repeats, which cost far more."""
    state, results, enough = search.state, search.state.results, policy.RECURRENCES_FOR_DETERMINISM
    if state.stack and len(state.cases) > enough and not results.noisy:
        failed = [result.case for result in results.firsts(BASE) if result.failed] * enough
        wanted = max(0, enough - results.recurrences)
        # An agent that always fails some cases may still pass the others only most of the time.
        passed = [result.case for result in results.firsts(BASE) if result.passed]
        once = [case for case in passed[:enough] if len(results.on(BASE, case)) == 1]
        search.dispatcher.run([RolloutJob(BASE, case, "repeat") for case in (*failed[:wanted], *once)])


def _sample(search: Search, count: int) -> bool:
    dispatcher = search.dispatcher
    idle = -count % dispatcher.width if dispatcher.left > 4 * dispatcher.width else 0
    cases = dispatcher.unchecked()[: max(0, count + idle)]
    return any(dispatcher.run([RolloutJob(search.state.stack, case, "sample") for case in cases]))
