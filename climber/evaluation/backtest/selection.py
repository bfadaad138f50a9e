"""Which runs are asked again, and at which steps. It is all fixed before any reply is seen.

A case is one run, and its metadata names the steps. It passes if all of them do.
"""

import random
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, zip_longest

from climber.domain.case import Case, Split
from climber.evaluation.backtest.habits import Habits
from climber.evaluation.backtest.recordings import Recording
from climber.evaluation.backtest.turns import Turn
from climber.util.text import as_text, input_key

_MOST_FAULTS = 3  # steps of one run. Later ones mostly follow from those
_OTHER_STEPS = 2  # of one run at the gate, beside those that the edits aim at
# How much each kind of step is favoured. A read is seldom why a run fails, and prose cannot be compared.
_CHANGE, _TEXT, _READ = 4.0, 1.0, 0.5
# An edit tips an agent where it already wavers. Giving up in 2% of runs at some point doubles its weight.
_PER_GIVING_UP = 50
_MOST_REPEATS = 3
PLANNED_SHARE = 0.92  # of a comparison's calls. The rest is for retries, and for replies that go on
_GREETING = 20  # characters, below which two runs with the same input are not the same request


def steps_of(case: Case) -> list[int]:
    return list(case.metadata["steps"])


def step_case(recording: Recording, position: int) -> Case:
    return _case(f"{recording.run.run_id}:{position}", recording, [position], "dev")


def sound_steps(recordings: Sequence[Recording], habits: Habits) -> list[Case]:
    """One step that went well of each run that has any."""
    return [step_case(each, at) for each in recordings for at in _sample(each, each.sound, habits, 1)]


def search_cases(recordings: Sequence[Recording], habits: Habits) -> list[Case]:
    """Each run with the steps that went wrong, and one that went well. So harm can show in any case: were
    the failed steps cases of their own, the edits for the steps at which it shows would take the blame."""
    cases = []
    for each in recordings:
        if steps := [*sorted(each.faults)[:_MOST_FAULTS], *_sample(each, each.sound, habits, 1)]:
            cases.append(_case(each.run.run_id, each, sorted(steps), "dev"))
    return cases


def run_case(recording: Recording, habits: Habits, aimed: Collection[str] | None, split: Split) -> Case:
    """With the steps that show a signature that the edits aim at, or any fault if that is not known, and a
    sample of the rest. A run that failed for no known reason has none, and fails on both sides."""
    faults = recording.faults
    own = [at for at in sorted(faults) if aimed is None or any(f.signature in aimed for f in faults[at])]
    rest = [*recording.sound, *(t for t in recording.turns if t.position in faults.keys() - own)]
    others = _sample(recording, rest, habits, _OTHER_STEPS)
    return _case(recording.run.run_id, recording, sorted([*own[:_MOST_FAULTS], *others]), split)


def draw_runs(
    cases: Sequence[Case], calls: int, seed: int, used: Collection[str] = ()
) -> tuple[list[str], int]:
    """As many runs as the calls allow on both sides, and the repeats of each. They are drawn at random,
    whatever their rating. Those that no gate has `used` go first, and one of each group before a second."""
    groups: dict[str, list[Case]] = {}
    for case in random.Random(seed).sample(sorted(cases, key=lambda case: case.id), len(cases)):
        groups.setdefault(case.group or case.id, []).append(case)
    ordered = sorted(groups.values(), key=lambda group: any(case.id in used for case in group))
    chosen: list[str] = []
    cost, most = 0, int(calls * PLANNED_SHARE)
    for case in filter(None, chain.from_iterable(zip_longest(*ordered))):
        if chosen and cost + 2 * len(steps_of(case)) > most:
            return chosen, 1
        chosen.append(case.id)
        cost += 2 * len(steps_of(case))
    return chosen, max(1, min(_MOST_REPEATS, most // (cost or 1)))


def _sample(recording: Recording, turns: Iterable[Turn], habits: Habits, count: int) -> list[int]:
    """By weight, without replacement: each turn draws an exponential time, and the earliest are taken."""
    rng = random.Random(recording.run.run_id)

    def weight(turn: Turn) -> float:
        is_decisive = turn.changes or turn.position in recording.faults
        kind = _CHANGE if is_decisive else _READ if turn.calls else _TEXT
        return kind * (1 + _PER_GIVING_UP * habits.giving_up(turn.after))

    return [at for _, at in sorted((rng.expovariate(weight(t)), t.position) for t in turns)[:count]]


def _case(case_id: str, recording: Recording, steps: list[int], split: Split) -> Case:
    run = recording.run
    asked = run.input or next((step.output for step in run.steps if step.kind == "user"), None)
    same = input_key(asked) if len(as_text(asked)) >= _GREETING else None
    group = run.session_id or run.case_id or same
    return Case(case_id, asked, run.expected, split, group, {"run": run.run_id, "steps": steps})
