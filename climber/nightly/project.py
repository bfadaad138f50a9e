"""The user's project, checked and locked for one command that changes its nights or candidates."""

import glob
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from climber.config import Config
from climber.domain.case import Case
from climber.domain.night import Night, Progress
from climber.evaluation import preflight
from climber.models import Models
from climber.nightly.eval_cases import list_eval_cases
from climber.processes import Children
from climber.proposals import choose_analyst
from climber.proposals.carried import guard_again
from climber.proposals.proposer import Proposer
from climber.repo import Copies, HarnessRepo, Snapshot
from climber.review.promotions import take_in_merges
from climber.store import Store
from climber.store.candidates import CandidateStore
from climber.store.cases import sync_cases
from climber.store.journal import Journal, open_journal
from climber.sync import clones
from climber.util.text import counted


@dataclass(frozen=True)
class LockedProject:
    harness: HarnessRepo
    journal: Journal
    candidates: CandidateStore
    cases: list[Case]
    progress: Progress

    def fetch_traces(self) -> str | None:
        """Runs [ingest] command, and says why it failed if it did."""
        if not self.harness.config.settings.ingest.command:
            return None
        from climber.ingest.fetching import fetch

        if problem := fetch(self.harness.config):
            self.progress.note(problem)
        return problem

    def ingest_traces(self) -> int:
        return ingest_inboxes(self.harness.config, self.journal.store, self.progress.note)

    @contextmanager
    def proposing(self, models: Models, night: Night | None = None, seed: int = 0) -> Iterator[Proposer]:
        harness, journal = self.harness, self.journal
        with closing(Children()) as children:
            children.adopt((copies := Copies(harness)).root)
            preflight.check_analyst(harness, copies)
            analyst = choose_analyst(harness.config, journal.store, models, children)
            yield Proposer(
                harness, journal, self.candidates, self.cases, analyst, copies, self.progress, night, seed
            )


def ingest_inboxes(config: Config, store: Store, note: Callable[[str], None]) -> int:
    """Reads [ingest] paths, and counts the records that could not be read."""
    paths = [str(Path(glob.escape(str(config.root)), path)) for path in config.settings.ingest.paths]
    inboxes = [found for path in paths for found in glob.glob(path, recursive=True)]  # noqa: PTH207
    if not inboxes:
        return 0
    from climber.ingest import ingest  # with every reader, which a night with no traces can do without

    report = ingest(inboxes, config, store)
    note(f"Ingested {counted(report.new_runs, 'new run')}.")
    if report.rejected:
        unread = counted(report.rejected, "record")
        note(f"{unread} could not be read; `climber ingest` says why.")
    return report.rejected


@contextmanager
def open_project(
    config: Config,
    progress: Progress,
    *,
    editing: bool = True,
    running: bool = True,
    checking: str | None = None,
) -> Iterator[LockedProject]:
    """While `checking` a branch, the base is the commit that it forked from."""
    running = running and not config.is_backtest
    with closing(HarnessRepo(config, detached=bool(checking))) as harness:
        if checking:
            harness.base = Snapshot(preflight.find_fork(harness, checking)[0])
        preflight.check_settings(harness, editing=editing, running=running)
        with open_journal(Store(config.state)) as journal, clones.synced(harness, journal) as candidates:
            for note in list_eval_cases(harness, editing=editing):
                progress.note(note)
            cases = sync_cases(config, journal.store, required=running)
            if running:
                preflight.check_cases(harness, cases)
            if not checking:
                for warning in preflight.warnings(harness):
                    progress.note(warning)
                take_in_merges(harness, candidates)
            if editing:
                candidates.follow_merges()
                guard_again(harness, candidates, cases)
            yield LockedProject(harness, journal, candidates, cases, progress)
