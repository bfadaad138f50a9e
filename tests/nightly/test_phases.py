"""The night's own phases, with no disk: on simulated agents whose every edit has a known effect."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from climber.config import GoalSettings
from climber.domain.candidate import Candidate
from climber.domain.finding import Cluster
from climber.evaluation.search.results import RolloutResult
from climber.evaluation.search.search import Search
from climber.evaluation.search.state import SearchState
from climber.evaluation.search.trials import Trials
from climber.nightly.phases import find_failures, finish_search, improve, run_phases

BREAKS = {"harmful": range(3, 150, 4), "one flip": [5], "few flips": range(5, 150, 40)}


class World:
    """It stands for the agent, the analyst and all else that a night has, apart from the search.

    Of each ten cases, one has fault 0 and one has fault 1. `effects` lists each fault's attempts. A "left"
    and a "right" edit cure a fault only together, and a "half" one lets it show half the time.
    """

    width, is_slow, under_way, tightest_limit = 2, False, frozenset(), "budget"

    def __init__(self, seed, effects, flaky, allowance=400, cases=150):
        self.rng, self.effects, self.flaky, self.allowance = random.Random(seed), effects, flaky, allowance
        self.state, self.spent = (
            SearchState([str(case) for case in self.rng.sample(range(cases), cases)], {}),
            0,
        )
        self.attempts, self.batches, self.waves = Counter(), 0, 0

    def left(self, ceiling):
        return ceiling - self.spent

    def collect(self, last=False):
        return 0

    def run(self, jobs, ceiling, spare=()):
        self.batches += bool(jobs)
        self.waves += -(-len(jobs) // self.width)
        idle = -len(jobs) % self.width
        return [self.roll(job) if self.left(ceiling) else None for job in [*jobs, *spare[:idle]]][: len(jobs)]

    def roll(self, job):
        self.spent += 1
        case, edits = int(job.case), [self.state.edits[edit] for edit in job.version]
        fault = f"fault {case % 10}"
        symptom = None
        if case % 10 < 2 and not self.is_mended({e.title for e in edits if e.cluster_id == fault}):
            symptom = fault
        elif self.rng.random() < self.flaky or any(case in BREAKS.get(e.title, ()) for e in edits):
            symptom = "wrong"
        symptoms = frozenset([symptom] if symptom else [])
        result = RolloutResult(
            str(self.spent), job.version, job.case, float(not symptom), not symptom, symptoms
        )
        result.is_sample = job.purpose == "sample"
        self.state.results.add(result)
        if symptom:
            self.state.cluster_of[symptoms] = Cluster(symptom, symptom, "feedback", None, symptoms, 1)
        return result

    def is_mended(self, titles):
        is_cured = titles - {"useless", "left", "right", "half"} or {"left", "right"} <= titles
        return is_cured or ("half" in titles and self.rng.random() < 0.5)

    def write_edit(self, target):
        key, edit_id = target.cluster.id, f"e{len(self.state.edits) + 1}"
        effect = [*self.effects.get(key, []), *["useless"] * 5][self.attempts[key]]
        self.attempts[key] += 1
        unused = dict.fromkeys(["base_branch", "base_commit", "base_files"], "")
        self.state.edits[edit_id] = Candidate(
            id=edit_id, kind="edit", state="open", title=effect, cluster_id=key, **unused
        )
        return self.state.edits[edit_id]

    def move(self, edit, state, reason):
        edit.state = state

    obstacle = note = finish = update = propose_untested_fixes = staticmethod(lambda *_: None)
    check_for_outage = check_loading = obstacle
    without_hunks = staticmethod(lambda edit: [])
    workable = staticmethod(lambda version: version)

    def growth(self, version):
        return sum(20_000 if self.state.edits[edit].title == "long" else 40 for edit in version)

    def propose(self, targets):
        return [self.write_edit(target) for target in targets]

    def is_worth_trying(self, cluster, cases):
        return self.attempts[cluster.id] < 5

    def night(self, goal=None):
        self.search, self.proposer = Search(self.state, self, Trials(None, 0), goal or GoalSettings()), self
        self.pool = self.failures = self
        self.ending = run_phases(self, [find_failures, improve, finish_search])
        return sorted(self.state.edits[edit].title for edit in self.state.stack)


@pytest.mark.parametrize("flaky", [0, 0.1])
def test_useless_and_harmful_edits_make_way_for_cures(flaky):
    effects = {"fault 0": ["useless", "harmful", "cure", "cure"], "fault 1": ["cure", "cure"]}
    stacks = [World(seed, effects, flaky).night() for seed in range(6)]
    assert all("harmful" not in stack for stack in stacks)
    assert sum(stack.count("cure") for stack in stacks) == 12


def test_edits_that_fail_alone_are_kept_together_and_the_spare_ones_left_out():
    effects = {"fault 0": ["left", "useless", "useless", "right"], "fault 1": ["half", "cure"]}
    assert {tuple(World(seed, effects, 0.05).night()) for seed in range(4)} == {("cure", "left", "right")}


def test_an_edit_that_halves_a_fault_is_kept_where_none_cures_it():
    stacks = [World(seed, {"fault 0": ["half"]}, 0.05).night() for seed in range(8)]
    assert all("half" in stack for stack in stacks)
    assert stacks.count(["half"]) > len(stacks) / 2  # About one in eight keeps a spare edit beside it.


def test_spare_rollouts_give_a_halving_edit_that_relapsed_at_first_another_look():
    class Unlucky(World):
        relapses = 2

        def is_mended(self, titles):
            if "half" in titles and self.relapses:
                self.relapses -= 1
                return False
            return super().is_mended(titles)

        def is_worth_trying(self, cluster, cases):
            return not self.attempts[cluster.id]

    assert sum(Unlucky(seed, {"fault 0": ["half"]}, 0.05, 900).night() == ["half"] for seed in range(6)) >= 3


def test_the_log_does_not_call_an_edit_dropped_while_it_may_still_be_kept():
    world, notes = World(0, {"fault 0": ["left", "right"]}, 0), []
    world.note = notes.append
    world.night()
    fates = [note.split(":")[0].strip() for note in notes if ": left" in note]
    assert [fate.partition(" ")[2] for fate in fates] == ["not kept yet", "kept"]


def test_a_clusters_only_edit_outlasts_two_relapses_although_no_rollout_is_spare():
    class OneIdea(World):
        relapses = 2

        def is_mended(self, titles):
            if titles and self.relapses:
                self.relapses -= 1
                return False
            return super().is_mended(titles)

        def propose(self, targets):
            return super().propose([target for target in targets if not self.attempts[target.cluster.id]])

    stacks = [
        OneIdea(seed, {"fault 0": ["cure"], "fault 1": ["cure"]}, 0.05, 130).night() for seed in range(4)
    ]
    assert stacks == [["cure", "cure"]] * 4


def test_an_edit_that_does_not_pay_for_its_length_makes_way_for_a_shorter_one():
    world = World(0, {"fault 0": ["long", "cure"]}, 0.05)
    assert world.night() == ["cure"]
    assert [edit.state for edit in world.state.edits.values() if edit.title == "long"] == ["dropped"]


def test_the_analyst_is_shown_the_fault_as_it_is_on_the_stack():
    world = World(0, {"fault 0": ["cure"], "fault 1": ["cure"]}, 0.05)
    shown, propose = [], world.propose

    def noting(targets):
        versions = {result.run_id: result.version for result in world.state.results}
        shown.extend((world.state.stack, versions[target.failures[0]]) for target in targets)
        return propose(targets)

    world.propose = noting
    world.night()
    assert any(stack for stack, _ in shown)
    assert all(version >= stack for stack, version in shown)


def test_a_trials_parameters_are_the_edits_that_ran_and_the_pruner_ends_useless_ones():
    world = World(0, {"fault 0": ["left", "useless", "right"]}, 0.05)
    world.night()
    trials = [t for t in world.search.trials.study.trials if t.user_attrs["about"]["purpose"] == "screen"]
    ran = {result.version for result in world.state.results}
    assert all(frozenset(edit for edit, is_in in trial.params.items() if is_in) in ran for trial in trials)
    assert {trial.state.name for trial in trials} == {"PRUNED", "COMPLETE"}
    assert any(0 in trial.params.values() for trial in trials)


def test_one_flipped_case_is_no_veto():
    assert World(0, {"fault 0": ["one flip"], "fault 1": ["cure"]}, 0).night() == ["cure", "one flip"]


def test_an_edit_that_breaks_a_few_cases_comes_back_only_if_nothing_does_better():
    assert World(0, {"fault 0": ["few flips"]}, 0).night() == ["few flips"]
    assert World(0, {"fault 0": ["few flips", "cure"]}, 0).night() == ["cure"]


def test_failures_that_pass_by_chance_rarely_pass_off_an_edit_as_a_fix():
    assert sum(len(World(seed, {}, 0.3).night()) for seed in range(6)) <= 2


def test_it_stops_when_nothing_is_left_to_gain():
    world = World(0, {"fault 0": ["cure"], "fault 1": ["cure"]}, 0, allowance=5000)
    assert world.night() == ["cure", "cure"]
    assert (world.spent < 400, world.ending) == (True, None)


def test_it_names_the_limit_that_cut_it_short():
    world = World(0, {"fault 0": ["cure"]}, 0.1, allowance=40)
    world.night()
    assert (world.spent, world.ending) == (40, "budget")


def test_many_slow_workers_find_the_same_cures_in_fuller_batches():
    effects = {"fault 0": ["useless", "harmful", "cure", "cure"], "fault 1": ["cure", "cure"]}
    per_batch = {}
    for is_slow in (False, True):
        worlds = [World(seed, effects, 0.1, allowance=900) for seed in range(4)]
        for world in worlds:
            world.width, world.is_slow = 32, is_slow
            assert [title for title in world.night() if title != "useless"] == ["cure", "cure"]
        per_batch[is_slow] = sum(world.spent for world in worlds) / sum(world.batches for world in worlds)
    assert per_batch[True] > 32 / 2 > per_batch[False]


def test_many_slow_workers_stay_busy_while_there_are_cases_and_budget_to_sample():
    effects = {"fault 0": ["useless", "cure"], "fault 1": ["cure"]}
    world = World(0, effects, 0.1, allowance=2200, cases=1000)
    world.width, world.is_slow = 32, True
    assert world.night().count("cure") == 2
    assert world.spent / world.waves > 0.8 * 32


def test_a_case_that_is_looked_into_keeps_the_edit_that_it_needs():
    world = World(0, {"fault 0": ["cure"], "fault 1": ["harmful", "cure"]}, 0.1)
    asked, run = [], world.run
    world.run = lambda jobs, ceiling, spare=(): (
        asked.extend((job, world.state.faults(job.case)) for job in jobs) or run(jobs, ceiling)
    )
    assert world.night() == ["cure", "cure"]
    looks = [
        (job, faults - {"wrong"}) for job, faults in asked if job.purpose == "trim" and faults - {"wrong"}
    ]
    assert looks
    for job, faults in looks:
        assert faults <= {world.state.edits[edit].cluster_id for edit in job.version}


def test_two_workers_spend_no_more_on_screens_than_one_even_with_a_slow_agent():
    def screened(width):
        world = World(0, {"fault 0": ["useless", "useless", "cure"]}, 0.05)
        world.width, world.is_slow = width, True
        world.night()
        return sum(not result.is_sample for result in world.state.results)

    assert screened(1) == screened(2) < screened(4)


def test_the_rounds_end_when_an_edit_is_kept_and_dropped_on_the_same_results(monkeypatch):
    turns = []

    def waver(search):
        turns.append(search.state.stack)
        assert len(turns) < 20
        search.state.stack ^= {"e1"}
        return True

    monkeypatch.setattr("climber.nightly.phases.try_again", waver)
    World(0, {"fault 0": ["cure"]}, 0.05).night()
    assert len(set(turns)) == 2


@pytest.mark.parametrize(("characters_per_point", "kept"), [(500, "whole"), (70, "shorter")])
def test_a_hunk_that_mends_some_cases_stays_only_if_that_pays_for_its_length(characters_per_point, kept):
    class Padded(World):
        """The hunk has 300 characters, and mends half of the fault's cases, which is about three points."""

        def roll(self, job):
            self.needs_hunk = int(job.case) % 20 == 0
            return super().roll(job)

        def is_mended(self, titles):
            return "whole" in titles or ("shorter" in titles and not self.needs_hunk)

        def growth(self, version):
            return sum(320 if self.state.edits[edit].title == "whole" else 20 for edit in version)

        def without_hunks(self, edit):
            if edit.title == "whole":
                self.state.edits["e99"] = replace(edit, id="e99", title="shorter")
                yield self.state.edits["e99"]

    goal = GoalSettings(characters_per_point=characters_per_point)
    worlds = [Padded(seed, {"fault 0": ["whole"]}, 0, allowance=900) for seed in range(10)]
    assert [world.night(goal) for world in worlds] == [[kept]] * 10
    for edits in (world.state.edits for world in worlds if kept == "shorter"):
        assert edits["e99"].dev_gain != edits["e1"].dev_gain


def test_an_edit_no_longer_needs_a_partner_that_was_spare():
    world, notes = World(0, {"fault 0": ["left", "right"]}, 0), []
    world.night()
    left, right = sorted(world.state.stack)
    assert world.state.edits[right].needs == [left]
    world.note, world.state.edits[left].may_combine = notes.append, True

    world.search.drop(left, "it is spare", alone=True)

    assert world.state.edits[right].needs == [] and f"{left} dropped" in notes[0]
