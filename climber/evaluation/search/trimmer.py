"""Finds the edit to blame when a case that used to pass starts to fail.

It reruns the case with some edits left out, choosing each time the rerun that best separates the suspects.
"""

import math
import random
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from climber.domain.rollout import BASE, EditSet
from climber.domain.rule import RULE
from climber.evaluation.search import policy
from climber.evaluation.search.blame import Tally, latest, with_run
from climber.evaluation.search.harm import Harm
from climber.evaluation.search.noise import NoiseFit
from climber.evaluation.search.results import RolloutJob, RolloutResult
from climber.evaluation.search.state import SearchState

TOO_RISKY = "it gains less than it may break, and too few rollouts were left to find out"
_OVERLAP = 0.2  # of a question that one rerun answers, so that reruns side by side ask different ones


class _Basis(NamedTuple):
    """What the tallies depend on, apart from the results."""

    excused: frozenset[str] = frozenset()  # clusters whose failures are the base's own, and no harm
    chance_rules: frozenset[str] = (
        frozenset()
    )  # the signatures of rules that runs break by chance, or by harm
    untracked: EditSet = BASE
    symptoms: int = 0
    best_score: float = 0


class Trimmer:
    def __init__(self, state: SearchState, workable: Callable[[EditSet], EditSet]) -> None:
        self._state, self._workable = state, workable
        self._harm, self._noise = Harm(), NoiseFit(state)
        self._untracked: EditSet = frozenset()
        self._basis = _Basis()
        self._tallied: dict[str, tuple[int, Tally]] = {}
        self._lasting: set[str] = set()  # the clusters that are the base's own
        self._asked: Counter[str] = Counter()

    def weigh(self) -> None:
        """Brings the account of harm up to date with the results."""
        state = self._state
        # A batch's edits to tool descriptions have been blamed already, for free.
        self._untracked = frozenset(
            e.id for e in state.edits.values() if (e.tool and e.quoted) or state.redirects(e)
        )
        lasting = {cluster: state.lasting(cluster) for cluster in state.clusters.values()}
        self._lasting = {cluster.id for cluster in lasting if lasting[cluster]}
        rules = (c.signatures for c in lasting if c.kind == RULE and lasting[c] is False)
        basis = _Basis(
            self._excused_clusters(),
            frozenset[str]().union(*rules),
            self._untracked,
            len(state.cluster_of),
            max((result.score or 0 for result in state.results.samples), default=0),
        )
        if basis != self._basis:
            self._basis, self._tallied = basis, {}
        for case in state.cases:
            if (results := state.results.of(case)) and self._tallied.get(case, (0,))[0] != len(results):
                self._tallied[case] = len(results), self._tally(results)
        tallies = {case: tally for case, (_, tally) in self._tallied.items() if tally}
        self._noise.update(self._harm, tallies, state.stack - self._untracked, self._lasting)

    def probes(self, most: int, can_sample: bool) -> list[RolloutJob]:
        """The runs that would tell most, one for a case. None where a fresh case would tell more."""
        state, harm = self._state, self._harm
        stack = state.stack - self._untracked
        unsure = {edit: harm.chance(edit) * (1 - harm.chance(edit)) + 0.02 for edit in stack}
        blames = {
            case: harm.blame(case)
            for case in self._troubled(stack)
            if self._asked[case] < policy.MAX_PROBES_PER_CASE and not self._is_blocked(case)
        }
        cases = sorted(
            blames, key=lambda case: -sum(unsure[edit] * c * (1 - c) for edit, c in blames[case].items())
        )
        fresh = harm.lesson(None, stack)
        least = max(policy.MIN_PROBE_INFORMATION, float(fresh @ fresh) if can_sample else 0)
        options = {}
        for case in cases[: most + most // 2]:
            needs, told = self._needs(case), sum(bad + good for _, bad, good in harm.tallies[case])
            unhidden = min(1, (told + 1) / len(state.results.of(case)))  # by the base's own faults
            for version in self._versions(case, {e: c for e, c in blames[case].items() if needs[e] < 1}):
                # Without an edit that it needs, the case fails in its old way, which tells nothing of harm.
                telling = unhidden * math.prod(1 - needs[edit] for edit in stack - version)
                lesson = harm.lesson(case, version - self._untracked)
                options[RolloutJob(version, case, "trim")] = lesson * math.sqrt(telling)
        jobs = _most_telling(options, most, least)
        if not (jobs or can_sample):
            jobs = [job for case in cases if (job := self._last_look(case))][:most]
        self._asked.update(job.case for job in jobs)
        return jobs

    def culprit(self, *, final: bool) -> tuple[str, str] | None:
        """A stacked edit that does too much harm for its good, and the reason. While another attempt can
        still be made, little harm is too much."""
        harm, state = self._harm, self._state
        for edit in sorted(state.stack - self._untracked, key=lambda edit: (-harm.chance(edit), edit)):
            good = sum(map(state.gain, [edit, *state.edits[edit].needs]))
            good *= not final or self.has_raised_a_score(edit)
            is_slight = harm.share(edit) < policy.TOLERATED_BROKEN_PER_MENDED * good
            if self.loss(edit) <= good if final else is_slight or harm.chance(edit) < policy.SURE:
                continue
            blamed = sum(harm.blame(case)[edit] for case in self._troubled(frozenset([edit])))
            if (
                final
                and blamed < policy.MIN_BLAMED_CASES / 2
                and state.results.noisy
                and state.edits[edit].dev_gain
            ):
                return edit, TOO_RISKY
            if blamed >= policy.MIN_BLAMED_CASES / (1 + final):
                exposed = sum(any(edit in row[0] for row in tally) for tally in harm.tallies.values())
                return edit, f"it broke about {max(1, round(blamed))} of the {exposed} dev cases that it ran"
        return None

    def loss(self, edit: str) -> float:
        """The score that an edit is expected to cost, by the cases that it breaks."""
        latest = [results[0] for case in self._state.cases if (results := self._state.current(case))]
        # The stack's own score is low if the harm is great, so the base's counts too.
        sides = latest, self._state.results.firsts(BASE)
        return self._harm.share(edit) * max(
            (sum(r.score or 0 for r in side) + 1) / (len(side) + 2) for side in sides
        )

    def has_raised_a_score(self, edit: str) -> bool:
        """A failure that changes is progress, but is worth nothing if no later edit built on it."""
        own = [self._state.results.of(case) for case in self._state.edits[edit].cases]
        return not any(own) or any(
            (result.score or 0) > min(other.score or 0 for other in results)
            for results in own
            for result in results
            if edit in result.version
        )

    def risk(self, rollouts: int) -> float:
        """The score that a new edit is expected to cost, by harm that this many rollouts will not show."""
        samples = rollouts // 3  # The rest go to screens and reruns.
        return self._state.results.passing_share * self._harm.unnoticed(samples)

    def unresolved(self) -> float:
        """The share of cases that the stack is expected to break."""
        return sum(map(self._harm.share, self._state.stack - self._untracked))

    def _is_blocked(self, case: str) -> bool:
        """Whether the case has one of the base's faults, and the stack has no edit for it."""
        answered = {self._state.edits[edit].cluster_id for edit in self._state.stack}
        return bool((self._state.faults(case) & self._basis.excused) - answered)

    def _last_look(self, case: str) -> RolloutJob | None:
        """Harm can pass for a high rate of chance failures, and then no one run seems worth much. So a case
        that has only failed on the stack runs again, and then with no edit but those that it needs."""
        stack = self._state.stack
        runs = {version: (bad, good) for version, bad, good in self._harm.tallies[case]}
        bad, good = runs.get(stack - self._untracked, (0, 0))
        if good or not bad:
            return None
        needs = self._needs(case)
        bare = self._workable(frozenset(edit for edit in stack if needs[edit] == 1))
        if bad == 1 and not self._state.results.deterministic:
            return RolloutJob(stack, case, "trim")
        return None if self._state.results.on(bare, case) else RolloutJob(bare, case, "trim")

    def _troubled(self, edits: EditSet) -> list[str]:
        """The cases that have gone badly with any of these edits."""
        tallies = self._harm.tallies.items()
        return [case for case, tally in tallies if any(bad and edits & version for version, bad, _ in tally)]

    def _needs(self, case: str) -> dict[str, float]:
        """For each stacked edit, the chance that the case fails without it."""
        state, needs = self._state, {}
        results, faults = state.results.of(case), state.faults(case) & self._basis.excused
        for edit in state.stack:
            cluster_id = state.edits[edit].cluster_id
            fixes = state.fixes(cluster_id) if cluster_id else {edit}
            did_without = any(
                r.version.isdisjoint(fixes) and (r.passed or not self._is_excused(r)) for r in results
            )
            needs[edit] = 1.0 if cluster_id in faults else 0.0 if did_without else min(0.9, state.gain(edit))
        return needs

    def _is_excused(self, result: RolloutResult) -> bool:
        cluster = self._state.cluster_of.get(result.symptoms)
        return bool(cluster and cluster.id in self._basis.excused)

    def _versions(self, case: str, blame: dict[str, float]) -> list[EditSet]:
        """The stack, and the stack less some of these edits: the likeliest, a half, or all."""
        stack, ranked = self._state.stack, sorted(blame, key=lambda edit: (-blame[edit], edit))
        half, held = sum(blame.values()) / 2, 0.0
        upper: list[str] = []
        for edit in ranked:
            if not upper or held + blame[edit] / 2 <= half:
                held += blame[edit]
                upper.append(edit)
        mixed = random.Random(f"{case} {self._asked[case]}").sample(ranked, len(ranked) // 2)
        lower = [edit for edit in ranked if edit not in upper]
        left_out: list[list[str]] = [[], ranked[:1], upper, lower, mixed, ranked]
        return list(dict.fromkeys(self._workable(stack.difference(out)) for out in left_out))

    def _tally(self, results: list[RolloutResult]) -> Tally:
        """A failure that the base is known for is no news. It may hide an edit's harm, so it is left out,
        unless the run is seen to keep the rules that harm would break."""
        state, scores = self._state, [result.score or 0.0 for result in results]
        tally: Tally = ()
        for result, score in zip(results, scores, strict=True):
            # With partial scores, a run went well if it is near the best of its case, and beats a worse one
            # or is near the best of any case.
            bar = min(
                min(scores) + policy.MIN_SCORE_DROP, max(self._basis.best_score - policy.MIN_SCORE_DROP, 0)
            )
            well = result.passed or (score > bar and score >= max(scores) - policy.MIN_SCORE_DROP)
            cluster = state.cluster_of.get(result.symptoms)
            rules = self._basis.chance_rules
            keeps_rules = bool(rules) and rules <= result.kept_rules
            if not well and cluster and cluster.id in self._basis.excused:
                fixes = state.fixes(cluster.id)
                best = max((r.score or 0 for r in results if r.version.isdisjoint(fixes)), default=0)
                # Where the agent is noisy, a case with the fault may have passed by luck.
                is_known = best <= score + policy.MIN_SCORE_DROP or (state.results.noisy and best == 1)
                well = is_known and keeps_rules
                if is_known and not well:
                    continue
            elif keeps_rules and not (well or any(scores)):
                continue  # Most likely a fault of the base that has yet to be named.
            tally = with_run(tally, result.version - self._untracked, well)
        return latest(tally)

    def _excused_clusters(self) -> frozenset[str]:
        """Where one cluster holds most failures, its symptom says little, and harm would look the same."""
        state = self._state
        on_base = (state.cluster_of.get(r.symptoms) for r in state.results.firsts(BASE) if r.failed)
        sizes = Counter(cluster and cluster.id for cluster in on_base)
        return frozenset(
            key
            for key in self._lasting - state.grown()
            if sizes[key] <= policy.DOMINANT_FAILURE_SHARE * sizes.total()
        )


def _most_telling(
    options: dict[RolloutJob, NDArray[np.float64]], most: int, least: float
) -> list[RolloutJob]:
    """One job for a case. Each takes from the worth of those that would teach the same."""
    jobs, lessons = list(options), np.array(list(options.values()))
    chosen: list[RolloutJob] = []
    while jobs and len(chosen) < most:
        worths = (lessons**2).sum(1)
        best = int(worths.argmax())
        if worths[best] <= least:
            break
        chosen.append(jobs[best])
        lessons = lessons - _OVERLAP * np.outer(lessons @ lessons[best], lessons[best]) / worths[best]
        lessons[[job.case == jobs[best].case for job in jobs]] = 0
    return chosen
