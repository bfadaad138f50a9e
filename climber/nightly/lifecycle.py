"""How a night starts or resumes, and how it ends."""

import secrets
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta

import msgspec

from climber.domain.candidate import DECIDED, IN_SEARCH, LIVE, SET_ASIDE
from climber.domain.night import Night, NightEnding, NightKind
from climber.errors import ClimberError, DiskError, OutageError
from climber.evaluation import preflight
from climber.evaluation.executors import backtest_executor, choose_executor
from climber.evaluation.executors.commands import check_reach
from climber.evaluation.rollouts.budget import Budget
from climber.models import Models, Spend
from climber.nightly.context import NightContext, Options
from climber.nightly.phases import Phase, phases_of, run_phases
from climber.nightly.project import LockedProject
from climber.nightly.report import NightReport
from climber.processes.imports import import_settings
from climber.repo import Snapshot
from climber.review.layout import write_packet
from climber.review.packets import build_packet
from climber.review.queue import inputs
from climber.review.state import ReviewState
from climber.store.nights import count_charges, load_nights
from climber.store.sealing import sides_key
from climber.store.usage import month_left
from climber.sync import clones
from climber.util.text import digest

_RESUMABLE = timedelta(days=2)  # Models drift, so an older night's rollouts would not pair with new ones.


def plan_night(
    project: LockedProject, kind: NightKind, options: Options, commit: str | None = None
) -> NightContext:
    """An unfinished night if it can go on, or else a new one. Nothing is started or written yet."""
    harness, settings = project.harness, project.harness.config.settings
    is_backtest = harness.config.is_backtest
    choose = backtest_executor if is_backtest else choose_executor
    executor = choose(harness, options.workers, options.scheduler, project.progress)
    if is_backtest and kind != "nightly":  # Traces are its cases, and a fresh clone has yet to read them.
        project.fetch_traces()
        project.ingest_traces()
    with project.journal.store.read() as connection:
        nights = load_nights(connection)
        cases = [(case.key, case.expected, case.split, case.group) for case in project.cases]
        new = Night(
            number=nights[-1].number + 1 if nights else 1,
            kind=kind,
            commit=commit,
            method=executor.method,
            seed=secrets.randbelow(2**31) if options.seed is None else options.seed,
            budget=settings.night.budget,
            base_commit=harness.base.commit,
            base_files=harness.base_files,
            agent=executor.agent_key(),
            grader=executor.grader_key(),
            cases=digest(sides_key(connection) if is_backtest else cases),
            started_at=datetime.now(UTC),
        )
        new.setup = digest(new.method, new.agent, new.grader, import_settings())
        record = next((night for night in nights if _can_resume(project, night, new, options)), new)
        month = month_left(connection, settings.month, apart_from=record.number)
        spent = count_charges(connection, record.number)
    record.budget = int(min(options.budget or record.budget, month.rollouts))
    preflight.check_budget(record, month)
    changing = harness.differing(Snapshot(commit)) if commit else harness.editable_paths(harness.base)
    if not is_backtest:
        check_reach(harness, changing)
    if record is not new:
        project.progress.note(f"Resuming night {record.number}.")
    models = Models(settings, msgspec.convert(record.model_spend, Spend))
    budget = Budget(record, settings.night, month, models, spent)
    earlier = [night for night in nights if night is not record]
    if is_backtest:
        from climber.nightly.backtest.context import BacktestNight

        return BacktestNight(project, options, record, earlier, executor, models, budget)
    return NightContext(project, options, record, earlier, executor, models, budget)


def run_night(night: NightContext, phases: Sequence[Phase] = ()) -> NightReport:
    """A night that fails is ended. One that is interrupted, killed or out of disk is left to be resumed."""
    record = night.record
    # Where the search was over before this start, how it ended is not known.
    usual: NightEnding = (
        "evaluated" if not record.searches else "budget" if record.winner else "nothing_to_try"
    )
    with closing(night):
        night.connect()
        if why := night.obstacle():
            ending: NightEnding = "nothing_to_try" if record.searches else "untestable"
            return NightReport(
                ending,
                clusters=night.final_clusters(),
                spend=night.models.spent,
                why=why,
                method=record.method,
            )
        _begin(night)
        try:
            clones.announce(night.harness, night.journal, record.number)
            night.calibrate()
            return _conclude(night, run_phases(night, phases or phases_of(night)) or usual)
        except KeyboardInterrupt:
            night.pool.stop()
            raise
        except DiskError:
            raise
        except ClimberError as error:
            if isinstance(error, OutageError) or night.pool.outages.began:
                _undo_outage(night)
            record.error = str(error)
            _end(night, "failed")
            raise
        finally:
            night.save()


def _can_resume(project: LockedProject, old: Night, new: Night, options: Options) -> bool:
    if old.ended_at or new.started_at - old.started_at >= _RESUMABLE or options.seed not in (None, old.seed):
        return False
    winner = project.candidates.by_id.get(old.winner or "")
    if winner:
        is_back = winner.state in SET_ASIDE and winner.evidence and not winner.was_gated_on(old.started_at)
        is_decided = any(project.candidates[edit].state in DECIDED for edit in winner.edits)
        if is_decided or not (winner.state in LIVE or is_back):
            return False
    if new.method == "backtest":  # Traces keep arriving, and that is no reason to start again.
        new = msgspec.structs.replace(new, cases=old.cases)
    return old.is_like(new) and (old.kind, old.commit) == (new.kind, new.commit)


def _begin(night: NightContext) -> None:
    """Closes what this night takes the place of. A check takes the place only of other checks."""
    record, is_check = night.record, night.record.kind == "check"
    for other in night.earlier:
        if not other.ended_at and (other.kind == "check" or not is_check):
            other.stop_reason, other.ended_at = "abandoned", datetime.now(UTC)
            night.journal.add(other)
            night.progress.note(
                f"Night {other.number} was unfinished, and will not resume. Its rollouts are kept."
            )
    for candidate in [] if is_check else night.candidates.by_id.values():
        if candidate.state in IN_SEARCH and candidate.base_files != record.base_files:
            night.candidates.move(candidate, "superseded", "the base has changed")
        elif candidate.state == "open" and candidate.kind != "edit" and candidate.id != record.winner:
            night.candidates.move(candidate, "superseded", "its gate was never finished")
    night.save()


def _undo_outage(night: NightContext) -> None:
    """No score or judgement of an edit remains from it. Nobody saw a verdict, so its look is unspent."""
    record, outages = night.record, night.pool.outages
    night.pool.close()  # which waits for the rollouts that are under way
    outages.withdraw_scores()
    if outages.began:
        night.candidates.undo_moves(outages.began)
    if (gated := night.candidates.by_id.get(record.winner or "")) and not gated.was_gated_on(
        record.started_at
    ):
        if not gated.evidence:
            night.candidates.move(gated, "superseded", "an outage stopped its gate")
        record.winner = record.look = None


def _conclude(night: NightContext, reason: NightEnding) -> NightReport:
    record = night.record
    if record.kind == "check":
        _end(night, reason)
        return NightReport(reason, record.number, night.budget.spent, check=night.check, method=record.method)
    night.journal.fold()
    clusters = night.final_clusters()
    review = ReviewState.load(night.harness, night.journal.store)
    if winner := night.candidates.by_id.get(record.winner or ""):
        write_packet(build_packet(review, winner), night.harness.config.root)
    record.inputs = inputs(review)
    _end(night, reason)
    edits = [edit for edit in night.candidates.edits() if edit.night == record.number]
    spend = night.models.spent + night.budget.backtest_spend
    return NightReport(
        reason, record.number, night.budget.spent, winner, clusters, edits, spend, method=record.method
    )


def _end(night: NightContext, reason: NightEnding) -> None:
    night.record.stop_reason, night.record.ended_at = reason, datetime.now(UTC)
    if night.budget.is_blind:
        night.progress.note('The agent reports no "cost_usd", so max_usd held only Climber\'s own calls.')
