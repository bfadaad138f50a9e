"""The ways in which a version of the harness can be tried on a case."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from climber.domain.night import Progress
from climber.errors import SetupError
from climber.evaluation.executors.local import LocalExecutor
from climber.evaluation.executors.protocol import BuiltVersion, Executor
from climber.repo import HarnessRepo

if TYPE_CHECKING:
    from climber.evaluation.executors.backtest import BacktestExecutor

__all__ = ["BuiltVersion", "Executor", "backtest_executor", "choose_executor"]


def choose_executor(
    harness: HarnessRepo, workers: int | None, scheduler: str | None, progress: Progress
) -> Executor:
    """An executor that has yet to be started."""
    if scheduler is None:
        return LocalExecutor(harness, workers or harness.config.settings.night.workers)
    _require_dask()
    from climber.evaluation.executors.dask.executor import DaskExecutor

    return DaskExecutor(harness, scheduler, workers, progress)


def backtest_executor(
    harness: HarnessRepo, workers: int | None, scheduler: str | None, progress: Progress
) -> "BacktestExecutor":
    from climber.evaluation.executors.backtest import BacktestExecutor, LocalCaller

    if scheduler is None:
        return BacktestExecutor(
            harness, LocalCaller(harness, workers or harness.config.settings.night.workers)
        )
    _require_dask()
    from climber.evaluation.executors.dask.caller import DaskCaller

    return BacktestExecutor(harness, DaskCaller(harness.config.settings, scheduler, workers, progress))


def _require_dask() -> None:
    if find_spec("distributed") is None:
        raise SetupError("--scheduler needs Dask. Install it: `pip install 'harness-climber[dask]'`.")
