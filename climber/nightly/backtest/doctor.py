"""Tries a backtest's whole set-up: the traces, their requests, and a few calls to the model."""

import random
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from statistics import fmean
from urllib.parse import urlsplit

from climber.analysis import analyze
from climber.config import ModelSettings
from climber.domain.case import Case
from climber.domain.run import Run
from climber.errors import ClimberError, OutageError
from climber.evaluation import preflight
from climber.evaluation.backtest import selection
from climber.evaluation.backtest.library import Library
from climber.evaluation.backtest.requests import Rebuilder
from climber.evaluation.backtest.requests.survey import RebuildSurvey, survey_runs
from climber.evaluation.doctor import Check, check_repository
from climber.evaluation.executors.backtest import BacktestExecutor, LocalCaller, OutOfCallsError
from climber.evaluation.executors.commands import check_command
from climber.evaluation.executors.protocol import BuiltVersion
from climber.models import Models
from climber.models.catalog import base_url_of
from climber.models.protocol import Usage
from climber.models.sizes import tokens
from climber.models.spending import priced
from climber.nightly.backtest.checks import load_checks
from climber.nightly.backtest.context import MOST_DEV_RUNS, MOST_SEALED_RUNS, check_enough_runs
from climber.nightly.project import ingest_inboxes
from climber.repo import Copies, HarnessRepo
from climber.store import Store
from climber.store.runs import load_runs
from climber.store.sealing import newest_runs
from climber.util.masking import MASK
from climber.util.text import counted, listed

_SEED = 1
_MIN_REPEATED = 0.6  # below this share, the model or the request is probably not the agent's own
_SIZED_STEPS = 50  # whose requests are measured for the cost
_USUAL_REPLY = 100  # tokens, where no call was made to find out


@dataclass
class BacktestReport:
    """The figures behind the checks, for --json."""

    runs: int = 0
    rebuilt: int = 0
    reasons: list[dict[str, str | int]] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)  # the runs that hold each editable file's text
    dev: int = 0
    sealed: int = 0
    masked: int = 0
    calls: int = 0
    steps: int = 0
    repeated: int = 0
    night_calls: int = 0
    night_tokens: int = 0
    night_usd: float | None = None


class BacktestDoctor:
    """It asks about dev runs only, so the sealed ones stay unseen."""

    def __init__(self, harness: HarnessRepo, calls: int, note: Callable[[str], None]) -> None:
        self._harness, self._config, self._most_calls = harness, harness.config, calls
        self._settings, self._note, self.report = harness.config.settings, note, BacktestReport()
        assert self._settings.backtest
        self._backtest = self._settings.backtest
        self._prices = self._settings.models.get(self._backtest.model, ModelSettings())
        self._usage: list[Usage] = []

    def examine(self) -> Iterator[Check]:
        """Each check as it passes. The first that fails raises, with its fix."""
        harness, config, store = self._harness, self._config, Store(self._config.state)
        if config.is_backtest:
            yield from check_repository(harness)
        self._check_commands()
        ingest_inboxes(config, store, self._note)
        clusters, agent = analyze(config, store), self._settings.analysis.agent
        with store.read() as connection:
            dev = load_runs(connection, newest_runs(connection, agent, MOST_DEV_RUNS, sealed=False))
            sealed = load_runs(connection, newest_runs(connection, agent, MOST_SEALED_RUNS, sealed=True))
            checks = load_checks(connection, config, clusters, dev)
        if not (dev or sealed or config.is_backtest):
            yield Check("backtest", "there are no traces yet, so it will screen on rollouts' steps alone")
            return
        with closing(Rebuilder(harness, dev)) as rebuilder:
            library = Library(dev, sealed, checks, rebuilder.positions)
            if dev or sealed:
                yield from self._check_requests(survey_runs(rebuilder, harness, [*dev, *sealed]))
            if config.is_backtest:
                check_enough_runs(self._settings, library, rebuilder, needs_sealed=True)
            yield self._check_runs(library)
            yield from self._check_privacy([*dev, *sealed])
            if cases := selection.search_cases(library.dev, library.habits):
                sound = selection.sound_steps(library.dev, library.habits)
                for each in (cases, sound):
                    random.Random(_SEED).shuffle(each)
                try:
                    yield self._check_model(library, rebuilder, sound)
                except ClimberError:  # Someone who has no key yet still wants to know the cost.
                    yield self._check_cost(library, rebuilder, cases[:_SIZED_STEPS])
                    raise
                yield self._check_cost(library, rebuilder, cases[:_SIZED_STEPS])

    def _check_commands(self) -> None:
        with closing(Copies(self._harness)) as copies:
            preflight.check_analyst(self._harness, copies)
            if (command := self._backtest.render) and not self._harness.settings.build:
                check_command(self._harness, "[backtest] render", command, copies.make(self._harness.base))

    def _check_requests(self, survey: RebuildSurvey) -> Iterator[Check]:
        report = self.report
        report.runs, report.rebuilt, report.files = survey.runs, survey.rebuilt, dict(survey.files)
        report.reasons = [{"reason": why, "runs": runs} for why, runs in survey.reasons.most_common()]
        rebuilt = f"{survey.rebuilt:,} of {counted(survey.runs, 'run')} can be rebuilt"
        yield Check("rebuild", rebuilt, not survey.rebuilt)
        if survey.rebuilt:
            yield from (Check("rebuild", line, is_warning) for line, is_warning in survey.remarks())

    def _check_runs(self, library: Library) -> Check:
        self.report.dev, self.report.sealed = len(library.dev), len(library.sealed)
        sides = f"{len(library.dev):,} dev and {len(library.sealed):,} sealed"
        if faulty := sum(bool(recording.faults) for recording in library.dev):
            return Check("runs", f"{sides}. A check finds a fault in {counted(faulty, 'dev run')}.")
        advice = "Rate more runs, write a detector, or set [analysis] judge; see docs/backtest.md."
        return Check("runs", f"{sides}. No check finds a fault in them, so no edit can win. {advice}", True)

    def _check_privacy(self, runs: list[Run]) -> Iterator[Check]:
        settings, model = self._settings, self._backtest.model
        host = urlsplit(base_url_of(model, self._prices)).netloc.rpartition("@")[2]
        others = [
            f"the {role} ({name})"
            for role, name in (
                ("analyst", settings.analyst.model or (settings.analyst.command and "your own command")),
                ("analyst's fallback", listed(settings.analyst.fallback)),
                ("judge", settings.analysis.judge),
            )
            if name
        ]
        rest = f". Beside it, only {listed(others)} can read them" if others else ", and nowhere else"
        yield Check("privacy", f"traces go to {model} at {host}{rest}. No tool runs.")
        masked = self.report.masked = sum(
            any(MASK in (step.input or "") or MASK in (step.output or "") for step in run.steps)
            for run in runs
        )
        kinds = ["secrets", *["e-mail addresses"] * settings.ingest.mask_emails]
        kinds += ["matches of [ingest] mask"] * bool(settings.ingest.mask)
        detail = (
            f"the model sees {MASK} in the place of {listed(kinds)}, which changes {counted(masked, 'run')}. "
            "Everything else in a trace is sent as it is, names and addresses too."
        )
        is_common = 10 * masked > len(runs)
        yield Check(
            "masking", detail + " A step that needs a masked value may go wrong." * is_common, is_common
        )

    def _check_model(self, library: Library, rebuilder: Rebuilder, cases: list[Case]) -> Check:
        name, report = self._backtest.model, self.report
        if not (self._most_calls and cases):
            why = "no recorded step is known to have gone well" if self._most_calls else "--calls is 0"
            return Check("model", f"{name} was not asked, because {why}", True)
        self._ask(library, rebuilder, cases)
        detail = (
            f"{name} repeated the recorded action at {report.repeated} of {counted(report.steps, 'step')} "
            f"that went well, in {counted(report.calls, 'call')}"
        )
        if report.repeated >= _MIN_REPEATED * report.steps:
            return Check("model", detail)
        advice = (
            "Check that it is the agent's own model, and that it gets the agent's whole prompt and tools."
        )
        return Check("model", f"{detail}. So a backtest will hardly see harm. {advice}", True)

    def _ask(self, library: Library, rebuilder: Rebuilder, cases: list[Case]) -> None:
        harness, report, spent = self._harness, self.report, 0.0
        base = BuiltVersion(harness.base, harness.base.commit, harness.base_files)
        caps = (self._settings.night.max_usd, self._settings.night.max_model_usd)

        def charge() -> bool:
            allowed = report.calls < self._most_calls and all(cap is None or spent <= cap for cap in caps)
            report.calls += allowed
            return allowed

        executor = BacktestExecutor(harness, caller := LocalCaller(harness, 1))
        executor.start(Models(self._settings))
        executor.load(library, rebuilder, lambda question, run: None)
        executor.charge = charge
        with closing(caller):
            for case in (case for case in cases[: self._most_calls] if charge()):
                try:
                    done = executor.run(base, case, _SEED, lambda _: None)
                except OutOfCallsError:
                    return
                if done.outage or done.reply is None:
                    unnamed = " Put the model's name in the place of NAME." * executor.model_name.endswith(
                        ":NAME"
                    )
                    raise OutageError(f"{done.outage or done.feedback}{unnamed}")
                report.steps, report.repeated = report.steps + 1, report.repeated + (done.score == 1)
                spent, calls = spent + done.reply.get("cost_usd", 0), done.reply["calls"]
                self._usage.append(Usage(*(count // calls for count in done.reply["usage"].values())))

    def _check_cost(self, library: Library, rebuilder: Rebuilder, cases: list[Case]) -> Check:
        """By the provider's own counts where it gave any, and else by the requests' sizes."""
        usage = [one for one in self._usage if one.input_tokens]
        for case in () if usage else cases:
            request = rebuilder.request(
                self._harness.base, library.recording(case).run, selection.steps_of(case)[-1]
            )
            usage.append(Usage(tokens(request), _USUAL_REPLY))
        calls, report = self._settings.night.budget, self.report
        night = Usage(
            round(calls * fmean(one.input_tokens for one in usage)),
            round(calls * fmean(one.output_tokens for one in usage)),
        )
        report.night_calls, report.night_tokens = calls, night.input_tokens + night.output_tokens
        rounded = round(report.night_tokens, 2 - len(str(report.night_tokens)))
        detail = f"a night makes at most {counted(calls, 'call')}: about {rounded:,} tokens"
        if self._prices.input_price is None or self._prices.output_price is None:
            section = f'[models."{self._backtest.model}"]'
            return Check("cost", f"{detail}. For dollars, set input_price and output_price under {section}.")
        report.night_usd, cap = round(priced(night, self._prices).usd, 2), self._settings.night.max_usd
        detail += f", or ${report.night_usd:,.2f} before any saving from the provider's cache"
        return Check("cost", detail + (f". It stops at ${cap:,.2f}." if cap is not None else ""))
