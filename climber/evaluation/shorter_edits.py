"""Makes edits that are another edit less one hunk, for the search to find out whether the hunk is needed."""

from collections.abc import Callable, Iterator
from difflib import SequenceMatcher

from msgspec.structs import replace

from climber.domain.candidate import Candidate, Change, File
from climber.repo import HarnessRepo
from climber.repo.titles import own_title
from climber.store.candidates import CandidateStore, branch_name
from climber.util.encoding import decode

_MOST_HUNKS = 6  # of one edit that are tried, the longest first

# Says why an edit's changes are refused, if they are.
Refusal = Callable[[list[Change]], str | None]


def without_hunks(
    harness: HarnessRepo, candidates: CandidateStore, guard: Refusal, night: int, edit: Candidate
) -> Iterator[Candidate]:
    """Each is a branch with one commit, and is made only when it is asked for."""
    repository, parent = harness.repository, f"{edit.commit}^"
    changes = repository.changes(parent, str(edit.commit))
    hunks = [(size, change, file) for change in changes for size, file in less_each_hunk(change)]
    tried = {other.fingerprint for other in candidates.edits()}
    for size, change, file in sorted(hunks, key=lambda hunk: -hunk[0])[:_MOST_HUNKS] if hunks[1:] else []:
        fewer = [replace(each, after=file) if each is change else each for each in changes]
        fewer = [each for each in fewer if each.before != each.after]
        mark = f"{edit.fingerprint} less {change.path} {size}"
        if size > 0 and mark not in tried and not guard(fewer):
            yield _save(harness, candidates, replace(edit, night=night, fingerprint=mark), fewer)


def _save(
    harness: HarnessRepo, candidates: CandidateStore, like: Candidate, changes: list[Change]
) -> Candidate:
    repository, files = harness.repository, {change.path: change.after for change in changes}
    parent, body = (
        str(repository.resolve(f"{like.commit}^")),
        repository.message(str(like.commit)).partition("\n")[2],
    )
    edit = replace(like, id=candidates.next_id("edit"), state="open")
    edit.diff = repository.diff(parent, repository.commit([parent], files, like.title), context=1)
    if like.title == own_title(like.id, None, like.diff, ()):  # It quotes the lines, and so is out of date.
        edit.title = own_title(edit.id, None, edit.diff, ())
    edit.commit = repository.commit([parent], files, f"{edit.title}\n{body}")
    edit.branch = branch_name(edit.id, edit.title)
    repository.create_branch(edit.branch, edit.commit)
    candidates.save(edit)
    return edit


def less_each_hunk(change: Change, *, by_line: bool = False) -> Iterator[tuple[int, File | None]]:
    """The characters that each run of changed lines adds, and the file without that run. With `by_line`,
    lines that were replaced one for one are each a run."""
    before, after = (file and decode(file.data) for file in (change.before, change.after))
    if not (before and after and change.after):
        yield len(change.after.data) if change.after else 0, change.before
        return
    old, new = before.text.splitlines(keepends=True), after.text.splitlines(keepends=True)
    for tag, old_start, old_end, start, end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        runs = [(old[old_start:old_end], start, end)]
        if by_line and old_end - old_start == end - start:
            runs = [([line], at, at + 1) for at, line in enumerate(old[old_start:old_end], start)]
        for lines, first, last in runs if tag != "equal" else ():
            text = "".join([*new[:first], *lines, *new[last:]])
            yield len(after.text) - len(text), File(after.encode(text), change.after.mode)
