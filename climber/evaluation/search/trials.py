"""Each evaluation as an Optuna trial."""

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from climber.config import SearchParameter
from climber.domain.rollout import BASE, EditSet
from climber.evaluation.search import policy
from climber.evaluation.search.effects import Aim, EditEffects
from climber.util.text import Json

_ALL_TRIED = 12  # a space with no more points than this is tried in full


class Trial:
    def __init__(self, study: optuna.Study, trial: optuna.Trial) -> None:
        self._study, self._trial = study, trial
        self.pruned = False

    def goes_on(self, chance: float, rollouts: int) -> bool:
        """Reports the chance so far, and asks the pruner."""
        self._trial.report(chance, rollouts)
        self.pruned = self._trial.should_prune()
        return not self.pruned

    def finish(self, chance: float) -> None:
        if self.pruned:
            self._study.tell(self._trial, state=TrialState.PRUNED)
        else:
            self._study.tell(self._trial, chance)


class InformationSampler(optuna.samplers.BaseSampler):
    """Chooses the edits whose next run would tell most of which set reaches the aim."""

    def __init__(self, effects: EditEffects, aim: Aim) -> None:
        self._chosen = effects.next_to_run(aim)

    def infer_relative_search_space(self, *_: object) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(self, *_: object) -> dict[str, int]:
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> int:
        return int(param_name in self._chosen)


class Trials:
    """A study of edits. A trial has a parameter for each edit: 1 if it is in the version that runs, or else
    0. Its value is the chance that the version does what the trial asks of it."""

    def __init__(self, storage: BaseStorage | None, seed: int) -> None:
        self._storage, self._batches = storage, optuna.samplers.TPESampler(seed=seed, n_startup_trials=2)
        self.study = _study("night", storage, self._batches, policy.UNLIKELY)

    def ask(self, purpose: str, version: EditSet) -> Trial:
        """A trial of exactly this version."""
        return self._ask(purpose, version, BASE, self._batches)[0]

    def ask_screen(
        self, stack: EditSet, effects: EditEffects, aim: Aim, least: float
    ) -> tuple[Trial, EditSet]:
        """The trial is pruned when its chance falls below `least`."""
        return self._ask("screen", stack, effects.edits, InformationSampler(effects, aim), least)

    def ask_among(self, stack: EditSet, edits: EditSet, *, everything: bool) -> tuple[Trial, EditSet]:
        """A trial of the combination of these edits that TPE thinks best, or of them all."""
        if everything:
            self.study.enqueue_trial(dict.fromkeys(edits, 1))
        return self._ask("batch", stack, edits, self._batches)

    def record_trade(self, points: Sequence[tuple[EditSet, float, int]]) -> None:
        """A study with two objectives: the gain on dev of each version, and the bytes that it adds."""
        if points and self._storage:
            directions = [StudyDirection.MAXIMIZE, StudyDirection.MINIMIZE]
            study = optuna.create_study(
                study_name="length", storage=self._storage, directions=directions, load_if_exists=True
            )
            edits = sorted(BASE.union(*(version for version, _, _ in points)))
            for version, gain, length in points:
                study.enqueue_trial({edit: int(edit in version) for edit in edits})
                trial = study.ask({edit: IntDistribution(0, 1) for edit in edits})
                trial.set_user_attr("about", {"purpose": "length", "edits": sorted(version)})
                study.tell(trial, [gain, length])

    def _ask(
        self,
        purpose: str,
        fixed: EditSet,
        free: EditSet,
        sampler: optuna.samplers.BaseSampler,
        least: float = policy.UNLIKELY,
    ) -> tuple[Trial, EditSet]:
        self.study.sampler, self.study.pruner = sampler, optuna.pruners.ThresholdPruner(lower=least)
        with _quiet():
            trial = self.study.ask(
                {edit: IntDistribution(int(edit in fixed), 1) for edit in sorted(fixed | free)}
            )
        chosen = frozenset(edit for edit in free if trial.params[edit])
        trial.set_user_attr("about", {"purpose": purpose, "edits": sorted(chosen if free else fixed)})
        return Trial(self.study, trial), chosen


class SettingTrials:
    """A study of the user's settings. Each trial's value is its gain in score over the stack."""

    def __init__(
        self,
        storage: BaseStorage | None,
        seed: int,
        parameters: Mapping[str, SearchParameter],
        current: Mapping[str, Json],
    ) -> None:
        with _quiet():
            self._space = {name: _distribution(parameter) for name, parameter in parameters.items()}
        self.current = current
        self.points = math.prod(map(_points, self._space.values()))
        self.study = _study(
            "settings", storage, optuna.samplers.TPESampler(seed=seed, n_startup_trials=5), 0.1
        )
        if self.points <= _ALL_TRIED and not self.study.trials:
            for values in itertools.product(*map(_values, self._space.values())):
                self.study.enqueue_trial(dict(zip(self._space, values, strict=True)))

    def ask(self) -> tuple[Trial, dict[str, Json]]:
        """Fractions are cut to three significant digits, as a person would write them."""
        trial = self.study.ask(self._space)
        values = {
            name: float(f"{value:.{10 if shape.step else 3}g}")
            if isinstance(shape := self._space[name], FloatDistribution)
            else value
            for name, value in trial.params.items()
        }
        return Trial(self.study, trial), values


def _distribution(parameter: SearchParameter) -> BaseDistribution:
    if parameter.range is None:
        return CategoricalDistribution(parameter.choices or [])
    low, high = parameter.range
    if isinstance(low, int) and isinstance(high, int) and not isinstance(parameter.step, float):
        return IntDistribution(low, high, parameter.log, parameter.step or 1)
    return FloatDistribution(low, high, parameter.log, parameter.step)


def _points(shape: BaseDistribution) -> int:
    """How many values it has, or a large number for a continuous range."""
    if isinstance(shape, CategoricalDistribution):
        return len(shape.choices)
    assert isinstance(shape, IntDistribution | FloatDistribution)
    return round((shape.high - shape.low) / shape.step) + 1 if shape.step else 1000


def _values(shape: BaseDistribution) -> Sequence[Json]:
    if isinstance(shape, CategoricalDistribution):
        return shape.choices
    assert isinstance(shape, IntDistribution | FloatDistribution) and shape.step
    return [min(shape.high, shape.low + n * shape.step) for n in range(_points(shape))]


def _study(
    name: str, storage: BaseStorage | None, sampler: optuna.samplers.BaseSampler, give_up_below: float
) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    pruner = optuna.pruners.ThresholdPruner(lower=give_up_below)
    with _quiet():
        study = optuna.create_study(
            study_name=name,
            storage=storage,
            direction="maximize",
            sampler=sampler,
            pruner=pruner,
            load_if_exists=True,
        )
    # The store is the truth: a trial that a kill left running is made again from its rollouts.
    for left in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(left.number, state=TrialState.FAIL)
    return study


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        warnings.filterwarnings("ignore", ".*not divisible by")
        yield
