"""What other clones' news changes here: the store, the candidates' branches, and ids that clash."""

import logging
import re
from contextlib import suppress

from climber.domain.candidate import IN_SEARCH, LIVE, Candidate
from climber.repo import HarnessRepo, Repository
from climber.repo.remote import KEPT, local_refs
from climber.repo.repository import GitError
from climber.repo.titles import title_of
from climber.store import transitions
from climber.store.candidates import BRANCH_PREFIX, branch_name
from climber.store.journal import Journal
from climber.store.sharing import History, add_history, load_history, renumber
from climber.util.text import counted

_DIFF_KEPT = 6000  # characters
_MESSAGE = re.compile(r"\n\nCluster: \S+, (.*)\nHypothesis: ((?s:.*))")

_log = logging.getLogger(__name__)


def local_history(journal: Journal) -> History:
    journal.fold()
    with journal.store.read() as connection:
        return load_history(connection)


def store_news(repository: Repository, journal: Journal, news: History) -> None:
    known = {candidate.id: candidate for candidate in local_history(journal).candidates}
    here = {ref.removeprefix(KEPT) for ref in local_refs(repository, KEPT)}
    for position, candidate in enumerate(news.candidates):
        if own := known.get(candidate.id):  # It keeps the text that never left this clone.
            try:
                transitions.follow(own, candidate)
            except transitions.IllegalMoveError as error:
                _log.warning("Warning: the logbook is not followed in this. %s", error)
            theirs = candidate.evidence
            if theirs and (not own.evidence or theirs.nights[-1:] > own.evidence.nights[-1:]):
                own.evidence = theirs
            news.candidates[position] = own
        elif candidate.commit in here:
            _restore(repository, candidate)
        elif candidate.state in IN_SEARCH:
            transitions.move(candidate, "superseded", "its commit is gone")
    every = known | {candidate.id: candidate for candidate in news.candidates}
    for whole in (c for c in news.candidates if c.kind != "edit" and c.id not in known):
        if len(edits := [every[key] for key in whole.edits if key in every]) > 1:
            whole.title = _title(edits)
    with journal.store.write() as connection:
        add_history(connection, news)


def _title(edits: list[Candidate]) -> str:
    """As the clone that made the winner has it. Format 1, which recorded no set-up, counted the edits."""
    if any(edit.setup for edit in edits):
        return title_of(edits)
    return f"{len(edits)} edits for {counted(len({edit.cluster_id for edit in edits}), 'cluster')}"


def _restore(repository: Repository, candidate: Candidate) -> None:
    """Reads from a candidate's commit what the logbook leaves out, and gives it a branch."""
    assert candidate.commit
    message = repository.message(candidate.commit).strip()
    candidate.title = message.partition("\n")[0]
    if candidate.kind == "edit":
        candidate.branch = branch_name(candidate.id, candidate.title)
        candidate.diff = repository.diff(f"{candidate.commit}^", candidate.commit, context=1)[:_DIFF_KEPT]
        if told := _MESSAGE.search(message):
            candidate.cluster_title, candidate.rationale = told.groups()
    if candidate.state in LIVE and candidate.branch and candidate.branch.startswith(BRANCH_PREFIX):
        with suppress(GitError):  # It is here already.
            repository.create_branch(candidate.branch, candidate.commit)


def rename_clashing(
    harness: HarnessRepo, journal: Journal, numbers: dict[int, int], ids: dict[str, str]
) -> None:
    """What was shared first keeps its name, since a pull request may tell someone to approve it."""
    repository, config, branches = harness.repository, harness.config, {}
    for candidate in local_history(journal).candidates:
        own, branch = f"{BRANCH_PREFIX}{candidate.id}", candidate.branch or ""
        if candidate.id in ids and f"{branch}-".startswith(f"{own}-"):
            branches[branch] = BRANCH_PREFIX + ids[candidate.id] + branch.removeprefix(own)
    with journal.store.write() as connection:
        renumber(connection, numbers, ids, branches)
    for old, new in branches.items():
        with suppress(GitError):  # It was deleted.
            repository.git("branch", "--move", "--", old, new)
    for before, after in numbers.items():
        with suppress(FileNotFoundError):
            study = config.state / "optuna" / f"night-{before}.log"
            study.rename(study.with_name(f"night-{after}.log"))
    for old, new in ids.items():
        for name in ("packet.md", "packet.json", "changes.diff"):  # They tell the reader to approve `old`.
            (config.root / "candidates" / old / name).unlink(missing_ok=True)
        _log.warning("Another clone has used the id %s, so this clone's %s is now %s.", old, old, new)
