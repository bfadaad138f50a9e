"""One ingest, from paths to a report.

Files are cut into pieces, workers turn pieces into batches, and this process merges groups of batches into
the store. Each group is one transaction, and a file is noted as read in the one that holds its last piece.
So a kill loses no more than a group's work, and the next ingest goes on from there.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from climber.domain.messages.unknown import describe_unknown
from climber.errors import SetupError
from climber.ingest import detection, files, inbox, naming, workers
from climber.ingest.batches import Batch, Rules
from climber.ingest.inbox import InboxFile
from climber.ingest.merging import Changes, merge
from climber.ingest.reading import Rejected, Score
from climber.ingest.report import IngestReport, Remark
from climber.ingest.score_files import read_scores
from climber.store import Connection, Store, agent_names, identities, scores
from climber.store.runs import put_off_compaction
from climber.store.sealing import seal_runs
from climber.store.summaries import count_by_format
from climber.util.interrupts import kept_interrupts
from climber.util.text import counted

if TYPE_CHECKING:  # each worker imports this module, and pydantic would be a third of its start
    from climber.config import Config

_GROUP_BYTES = 160 * 2**20
# Two of DuckDB's row groups, which it writes straight to the file. With a remainder, it would compress again.
GROUP_STEPS = 2 * 122_880

_ScoreRows = list[tuple[str, int, Score | Rejected]]  # file, line and what it says


@kept_interrupts()
def ingest(
    paths: Sequence[str],
    config: "Config",
    store: Store,
    *,
    score_files: Sequence[str] = (),
    base: Path | None = None,
    required: bool = False,
    again: bool = False,
    agent: str | None = None,
    progress: Callable[[int], None] = lambda runs: None,
) -> IngestReport:
    """Reads files, folders, globs and "-", relative to `base` or else to the configuration's folder.

    A path that names nothing is passed over, unless `required`. `progress` gets the runs read so far.
    With `again`, files are read even if unchanged, and replace what an earlier release made of them.
    `agent` names the agent of the runs whose traces name none, also of those that were read before.
    """
    base, settings = base or config.root, config.settings.ingest
    rules = Rules(settings.pass_score, tuple(settings.mask), settings.mask_emails)
    rows = [(name, *row) for name in score_files for row in read_scores(base / name)]
    report, changes = IngestReport(), Changes()
    with ExitStack() as stack:
        found, missing = files.find(paths, base, stack)
        if missing and required:
            raise SetupError(f"{missing[0]}: no file or folder matches this. Check the path.")
        report.passed_over += [Remark(path, None, "no file or folder matches this") for path in missing]
        given_as_scores = {(base / name).resolve() for name in score_files}
        # To read a store that does not exist yet, an empty one would be built and thrown away.
        with store.write() if found and not store.path.exists() else store.read() as connection:
            entries = inbox.entries(
                connection, [f for f in found if f.path not in given_as_scores], rules.key, again
            )
            nothing_new = not (rows or agent) and all(entry.unchanged for entry in entries)
            if nothing_new and scores.is_settled(connection, rules.pass_score):
                forgotten = identities.forgotten_or_not(connection, inbox.run_ids(entries))
                return _finish(report, entries, changes, forgotten)
            if identities.has_released_runs(connection):
                # New masks must reach every run, so a change of settings replaces those too.
                again = again or identities.has_other_settings(connection, rules.key)
                rules = replace(rules, has_released_runs=True, replaces_released=again)
        batches = stack.enter_context(closing(workers.batches(inbox.tasks(entries), rules)))
        for group in _groups(batches, progress):
            with store.write() as connection:
                put_off_compaction(connection)
                merged = merge(connection, group, rules)
                if merged.updated:
                    agent_names.restore_names(connection)
                identities.save_files(connection, inbox.record(entries, group, merged.failures))
            changes.new |= merged.new
            changes.updated |= merged.updated
            group.clear()
    run_ids = inbox.run_ids(entries)
    with store.write() as connection:
        changes.updated.update(_rate(connection, rows, rules, run_ids, report))
        forgotten = identities.forgotten_or_not(connection, run_ids - changes.new)
        forgotten |= dict.fromkeys(changes.new, False)
        _count_outcomes(connection, report, changes, rules)
        seal_runs(connection, config)
        _name_agents(connection, report, entries, changes, agent)
    return _finish(report, entries, changes, forgotten)


def _groups(batches: Iterable[Batch], progress: Callable[[int], None]) -> Iterator[list[Batch]]:
    group: list[Batch] = []
    size, steps, runs = 0.0, 0, 0
    for batch in batches:
        if group and (size >= _GROUP_BYTES or steps + batch.frames.steps.height > GROUP_STEPS):
            yield group
            group, size, steps = [], 0, 0
        group.append(batch)
        size, steps = size + batch.size, steps + batch.frames.steps.height
        progress(runs := runs + len(batch.identities))
    if group:
        yield group


def _rate(
    connection: Connection, rows: _ScoreRows, rules: Rules, run_ids: set[str], report: IngestReport
) -> list[str]:
    """Gives every rating that has found its run to that run, and returns the runs that changed."""
    masker = rules.masker
    scores.add_ratings(connection, [rules.rating(row, masker) for *_, row in rows if isinstance(row, Score)])
    ambiguous = scores.bind_ratings(connection, preferred=run_ids)
    refused = set()
    for name, line, row in rows:
        if isinstance(row, Rejected):
            report.rejections.append(Remark(name, line, row.cause))
        elif fits := ambiguous.get(alias := scores.alias_of(row.id)):
            cause = f'{len(fits)} runs have the id "{row.id}". Give a run_id ({", ".join(fits[:3])})'
            report.rejections.append(Remark(name, line, f"{cause}, or name the run's trace file as well"))
            refused.add(alias)
        else:
            report.scores += 1
    report.rejected = len(report.rejections)
    scores.drop_waiting(connection, refused)
    report.waiting_scores = scores.waiting_ratings(connection)
    scores.set_threshold(connection, rules.pass_score)
    return scores.apply_ratings(connection)


def _finish(
    report: IngestReport, entries: Sequence[InboxFile], changes: Changes, forgotten: dict[str, bool]
) -> IngestReport:
    updated = changes.updated - changes.new
    report.new_runs, report.updated_runs = len(changes.new), len(updated)
    report.known_runs = len(({id for id, gone in forgotten.items() if not gone} | updated) - changes.new)
    report.forgotten_runs = sum(forgotten.values())
    _describe_files(report, entries, forgotten)
    return report


def _count_outcomes(connection: Connection, report: IngestReport, changes: Changes, rules: Rules) -> None:
    new, updated = (count_by_format(connection, ids) for ids in (changes.new, changes.updated))
    if rules.pass_score == 1 and (best := max((score for *_, score in new + updated), default=0)) > 1:
        report.warnings.append(
            f"Scores go up to {best:g}, and any from 1 up counts as a pass. "
            "If that is too low, set pass_score under [ingest] in climber.toml."
        )
    formats, outcomes = Counter[str](), Counter[str]()
    for format, outcome, runs, _ in new:
        formats[format] += runs
        outcomes[outcome] += runs
    report.formats, report.outcomes = dict(formats.most_common()), dict(outcomes.most_common())


def _name_agents(
    connection: Connection,
    report: IngestReport,
    entries: Sequence[InboxFile],
    changes: Changes,
    agent: str | None,
) -> None:
    if not agent:
        if changes.new:
            report.unnamed = agent_names.save_fallbacks(
                connection, naming.fallback_names(entries, changes.new)
            )
        return
    named, kept = agent_names.give_name(connection, inbox.run_ids(entries), agent)
    changes.updated.update(named)
    if kept:
        report.warnings.append(
            f"--agent was not used for {counted(kept, 'run')} whose trace names its own agent."
        )


def _describe_files(report: IngestReport, entries: Sequence[InboxFile], stored: dict[str, bool]) -> None:
    idle_files = any(entry.held.passed_over for entry in entries)
    companions = {path for entry in entries for path in entry.file.companions()} if idle_files else set()
    for entry in entries:
        name, held = entry.file.shown, entry.held
        report.scores += held.scores
        report.rejected += held.rejected
        report.rejections += [Remark(name, fault.line, fault.cause) for fault in held.rejections]
        if held.unknown:
            report.warnings.append(str(Remark(name, None, f"its {describe_unknown(list(held.unknown))}")))
        if held.unfinished:
            report.unfinished.append(Remark(name, held.unfinished, "this last line is not complete yet"))
        reason = held.passed_over
        if entry.run_ids and stored.keys().isdisjoint(entry.run_ids) and not held.rejected:
            reason = "none of its spans is about a model or a tool"
        if reason is None:
            report.files_unchanged += entry.unchanged
            report.files_read += not entry.unchanged
        elif reason == detection.NOT_A_TRACE and entry.file.named and entry.file.path not in companions:
            report.rejected += 1
            report.rejections.append(Remark(name, None, detection.unknown_format()))
        elif entry.file.path not in companions:
            report.passed_over.append(Remark(name, None, reason))
