"""Brings the list of another tool's tests up to date, for the commands that read the cases."""

from contextlib import closing

from climber.cli.output import note
from climber.config import Config


def with_tests_listed(config: Config) -> Config:
    if config.settings.evals:
        from climber.nightly.eval_cases import list_eval_cases  # slow to import
        from climber.repo import HarnessRepo

        with closing(HarnessRepo(config)) as harness:
            for line in list_eval_cases(harness):
                note(line)
    return config
