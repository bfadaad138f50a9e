"""Tells a true gain from one that a cache of model replies would give to any change.

With such a cache, the base replays old replies while a changed prompt gets fresh ones. A deterministic
agent also repeats itself, but it goes on doing so after a change that means nothing.
"""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from climber.domain.candidate import REGULAR, Control, File
from climber.domain.case import Case
from climber.domain.rollout import Rollout
from climber.evaluation.statistics import LEVEL, chance_of_at_most
from climber.repo import HarnessRepo, Snapshot
from climber.util.encoding import decode

_FEWEST_REPEATS = 4  # of the base's replies, to say whether it repeats itself
_REPEATING_SHARE = 0.9  # of those. A cache may have lost a few entries
_FIRST_CASES, MOST_CONTROLS = 6, 24  # for the harmless change, which needs more only if it fixes any
_PROSE = (".md", ".mdx", ".txt", ".prompt", ".j2", ".jinja", ".jinja2")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_]) (?=[^\W\d_])")
_WIDTHS = range(1, 12)  # of the added space. It differs between nights, or the cache would hold it too

# Runs one version once on each case, and gives the rollouts that the budget allowed.
RunOn = Callable[[Sequence[Case]], list[Rollout]]


def repeats_itself(rollouts: Iterable[Rollout]) -> bool | None:
    """Whether each case's later outputs are the same as the one before. None where too few are known."""
    outputs = defaultdict(list)
    for rollout in rollouts:
        if rollout.output_key:
            outputs[rollout.case_key].append(rollout.output_key)
    same = [own[-1] == own[-2] for own in outputs.values() if own[1:]]
    return sum(same) >= _REPEATING_SHARE * len(same) if len(same) >= _FEWEST_REPEATS else None


def repeats_when_asked(run_base: RunOn, answered: Sequence[tuple[Case, Rollout]]) -> bool:
    """One at a time, since a noisy model gives itself away at the first."""
    return len(answered) >= _FEWEST_REPEATS and all(
        [again.output_key for again in run_base([case])] == [before.output_key]
        for case, before in answered[:_FEWEST_REPEATS]
    )


def try_control(
    run_control: RunOn, fixed: Sequence[tuple[Case, Rollout]], fixed_share: float
) -> Control | None:
    """Runs the harmless change on cases that the candidate fixed, each given with the base's rollout.

    The candidate fixed `fixed_share` of the cases that had room to improve. If it were no better than the
    harmless change, that would fix at least the same share of these, which are known to be fixable.
    """
    before, cases = {case.id: base.score or 0 for case, base in fixed}, [case for case, _ in fixed]
    done = run_control(cases[:_FIRST_CASES])
    if any((rollout.score or 0) > before[rollout.case_id] for rollout in done):
        done += run_control(cases[_FIRST_CASES:MOST_CONTROLS])
    gains = [rollout.score > before[rollout.case_id] for rollout in done if rollout.score is not None]
    tried, too = len(gains), sum(gains)
    # Any change moves a few close calls of a real model, so a few do not count against the candidate.
    is_less = 2 * too < fixed_share * tried or chance_of_at_most(too, tried, fixed_share) <= LEVEL
    return Control(tried, too, explains_gain=not is_less) if tried else None


def harmless_change(harness: HarnessRepo, candidate: Snapshot, rng: random.Random) -> Snapshot | None:
    """The base, with more white space near each place where the candidate first differs from it."""
    base, replaced = harness.base, {}
    changed = [path for path in harness.differing(candidate) if harness.read(base, path)]
    for path in changed or harness.editable_paths(base):
        file, other = harness.read(base, path), harness.read(candidate, path)
        if file and file.mode == REGULAR and (own := decode(file.data)):
            theirs = decode(other.data) if other else None
            pairs = enumerate(zip_longest(own.text, theirs.text if theirs else ""))
            at = next((n for n, (one, two) in pairs if one != two), 0)
            spaced = _with_space(own.text, at, " " * rng.choice(_WIDTHS), path.endswith(_PROSE))
            replaced[path] = File(own.encode(spaced), file.mode)
    return Snapshot(base.commit, replaced) if replaced else None


def _with_space(text: str, near: int, space: str, is_prose: bool) -> str:
    """Inside the text where possible, since its ends are often stripped. Prose gets an empty line, and other
    files a wider gap between two words, which means the same in a string and in code."""
    inside = len(text.rstrip())
    lines = [found.end() for found in re.finditer("\n", text[:inside])] if is_prose else []
    places = lines or [found.start() for found in _BETWEEN_WORDS.finditer(text)] or [len(text)]
    at = min(places, key=lambda place: abs(place - near))
    return text[:at] + space + "\n" * bool(lines) + text[at:]
