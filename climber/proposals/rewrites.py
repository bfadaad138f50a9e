"""Makes a rewrite: an edit, on top of several others, that words them as one change."""

from collections.abc import Sequence

from climber.domain.candidate import Candidate, Change
from climber.domain.case import Case
from climber.domain.night import Night
from climber.models import Models
from climber.proposals.guards import fingerprint
from climber.proposals.model_analyst.rewriter import RewriteTask, ask_for_rewrite
from climber.proposals.protected import guards_for
from climber.repo import HarnessRepo, Snapshot
from climber.repo.titles import own_title
from climber.store.candidates import CandidateStore, branch_name
from climber.util.masking import Masker
from climber.util.text import one_line

# It is asked to be no longer than the edits. Models count badly, so it may be longer by this share of them.
_SLACK, _LEAST_SLACK = 0.1, 50


def write_rewrite(
    harness: HarnessRepo,
    candidates: CandidateStore,
    cases: list[Case],
    models: Models,
    night: Night,
    edits: Sequence[Candidate],
    stack: Snapshot,
) -> Candidate | None:
    """It is saved as set aside, so that no search takes it for an ordinary edit. `stack` has the edits."""
    config, repository = harness.config, harness.repository
    settings, guards = config.settings.analyst, guards_for(harness, cases)
    editable = harness.editable_paths(stack)
    files = {
        path: file
        for path in harness.differing(stack)
        if path in editable and (file := harness.read(stack, path))
    }
    quoted, worded = {case for edit in edits for case in edit.quoted}, [e for e in edits if not e.values]

    def refusal(changes: list[Change]) -> str | None:
        quotes_more = not quoted.issuperset(guards.quoted(changes))
        return guards.refusal(changes) or (
            "It quotes a case. Keep to general terms." if quotes_more else None
        )

    assert settings.model
    model = models.get(
        settings.model, base_url=settings.base_url, fallback=settings.fallback, seconds=settings.timeout
    )
    slack = max(_LEAST_SLACK, int(_SLACK * harness.growth(stack)))
    written = ask_for_rewrite(
        model, config, RewriteTask(worded, files, slack, night.seed_for("rewrite"), refusal)
    )
    if written is None:
        return None
    masker, ids = (
        Masker(config.settings.ingest.mask, config.settings.ingest.mask_emails),
        [e.id for e in edits],
    )
    key, given = candidates.next_id("edit"), masker.text(written.title).strip()
    title = own_title(key, given or f"Word {len(worded)} edits as one change", "", [e.title for e in edits])
    note = one_line(masker.text(written.note), 2000)
    rationale = f"It words {len(worded)} edits as one change. {note}"
    parent = harness.commit(stack, f"Apply the edits that {key} builds on")
    message = f"{title}\n\n{rationale}"
    commit = repository.commit([parent], {change.path: change.after for change in written.changes}, message)
    rewrite = Candidate(
        id=key,
        kind="edit",
        state="superseded",
        reason="it has not been compared with its edits",
        title=title,
        branch=branch_name(key, title),
        commit=commit,
        base_branch=harness.base_branch,
        base_commit=harness.base.commit,
        base_files=harness.base_files,
        night=night.number,
        rationale=rationale.strip(),
        fingerprint=fingerprint(written.changes),
        edits=ids,
    )
    repository.create_branch(str(rewrite.branch), commit)
    candidates.save(rewrite)
    return rewrite
