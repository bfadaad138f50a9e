"""Cases drafted from runs, which a person looks over before they join the case file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from climber.analysis.case_tools.appending import Fields, append_rows
from climber.analysis.case_tools.from_runs import Expect, Expectations, input_of, require_grader_for
from climber.config import Config
from climber.domain.case import Case, Split, telling_parts
from climber.domain.case_file import case_rows, parse_case
from climber.domain.finding import Finding
from climber.domain.run import Run
from climber.errors import SetupError
from climber.store import Connection, Store, drafting
from climber.store.cases import sync_cases
from climber.store.clusters import load_findings, runs_of
from climber.store.drafting import SourceRun
from climber.store.forgetting import runs_named
from climber.store.runs import load_runs
from climber.util.text import Json, as_text, input_key, one_line

_PAGE = 200  # runs read at once
_SHOWN = 1000  # characters of a run's output that its draft shows
_HOLDOUT_ONE_IN = 3
_TEXT = ("input", "expected", "problem", "output")


@dataclass(frozen=True)
class DraftOptions:
    path: Path | None = None
    split: Split | None = None  # only drafts for this side
    expect: Expect | None = None
    first_message: bool = False  # in the place of the conversation


_DEFAULTS = DraftOptions()


@dataclass
class Drafted:
    path: Path
    drafts: list[Fields] = field(default_factory=list)  # safe to show: a holdout draft has no text here
    known: int = 0  # runs whose input is a case or a draft already
    no_input: int = 0
    other_side: int = 0  # runs that cannot be on the side that was asked for, or that their session is on
    incomplete: int = 0  # drafts with no `expected`
    sides: dict[Split, int] = field(default_factory=dict)  # of the case file, once all drafts are accepted
    read_only: list[str] | None = None  # the tools that were left out of expected calls, if there are any
    state_changing: list[str] = field(default_factory=list)


def default_path(config: Config) -> Path:
    """Drafts hold private text, so they wait where git and agents do not look."""
    suffix = config.cases_path.suffix.lower()
    return config.state / f"drafts{suffix if suffix in ('.csv', '.tsv') else '.json'}"


def draft_run(config: Config, run_id: str, options: DraftOptions = _DEFAULTS) -> Drafted:
    """Adds one run's draft to the drafts file, unless it is a case or a draft already.

    `run_id` may also be the start of one, or the producer's id. Whoever chose the run has likely read it, so
    its case is dev, unless the run is sealed or the options say otherwise.
    """
    store, cases = _open(config)
    with store.read() as connection:
        run_ids = runs_named(connection, run_id) or drafting.runs_starting(connection, run_id)
        if len(run_ids) != 1 or not run_id:
            problem = "Several runs have" if run_ids else "No run has"
            raise SetupError(
                f'{problem} the id "{one_line(run_id)}". Give a run_id from `climber clusters ID`, or from '
                '`climber sql "SELECT run_id, source_id FROM runs"`.'
            )
        return _Drafter(config, connection, cases, options, balances=False).draft_named(run_ids, 1)


def draft_cluster(config: Config, cluster_id: str, most: int, options: DraftOptions = _DEFAULTS) -> Drafted:
    """From the cluster's newest runs."""
    store, cases = _open(config)
    with store.read() as connection:
        run_ids = runs_of(connection, cluster_id, limit=2**31)
        return _Drafter(config, connection, cases, options, balances=False).draft_named(run_ids, most)


def draft_sample(config: Config, agent: str | None, most: int, options: DraftOptions = _DEFAULTS) -> Drafted:
    """From all ingested runs. It analyzes none, so that they can still become holdout cases."""
    store, cases = _open(config)
    with store.read() as connection:
        if not (sources := drafting.sample_sources(connection, agent)) and agent is not None:
            raise SetupError(f'No run to draft from has the agent "{one_line(agent)}".')
        return _Drafter(config, connection, cases, options, balances=True).draft(sources, most)


def was_seen(connection: Connection, inputs: dict[SourceRun, Json]) -> set[str]:
    """The runs whose case could not be a fair test, since analysis has read them or the same request."""
    keys = {source: set(map(input_key, telling_parts(value))) for source, value in inputs.items()}
    read = drafting.analyzed_keys(
        connection, {key for source, own in keys.items() if not source.seen for key in own}
    )
    return {source.run_id for source, own in keys.items() if source.seen or own & read}


def _open(config: Config) -> tuple[Store, list[Case]]:
    store = Store(config.state)
    if not store.path.exists():
        raise SetupError("There are no runs to draft from. Store some with `climber ingest PATH`.")
    cases = sync_cases(config, store)
    return store, cases or (config.load_cases() if config.cases_path.is_file() else [])


class _Drafter:
    """With `balances`, runs that nothing has seen fill the holdout until it has its share."""

    def __init__(
        self, config: Config, connection: Connection, cases: list[Case], options: DraftOptions, balances: bool
    ) -> None:
        self._connection, self._options, self._balances = connection, options, balances
        self._result = Drafted(path := options.path or default_path(config))
        self._grader = config.settings.grader
        self._expectations = Expectations(connection, self._grader, options.expect)
        earlier = [parse_case(row, path.name) for row in case_rows(path)] if path.exists() else []
        known = {case.id: (case, split or "dev") for case, split in earlier}
        known |= {case.id: (case, case.split) for case in cases}
        # A person may have reworded an input, and then its id still tells where it came from.
        self._taken = {key for case, _ in known.values() for key in (input_key(case.input), case.id)}
        self._groups = {case.group: split for case, split in known.values() if case.group}
        self._sizes = Counter(split for _, split in known.values())

    def draft_named(self, run_ids: list[str], most: int) -> Drafted:
        sources = drafting.find_sources(self._connection, run_ids)
        self._result.known += len(run_ids) - len(sources)  # rollouts, and the runs of holdout cases
        return self.draft([sources[run_id] for run_id in run_ids if run_id in sources], most)

    def draft(self, sources: Sequence[SourceRun], most: int) -> Drafted:
        result, rows = self._result, list[Fields]()
        usable = [source for source in sources if self._side(source, source.seen)]  # The rest are not read.
        result.other_side = len(sources) - len(usable)
        usable = _with_unseen_early(usable) if self._balances else usable
        for start in range(0, len(usable), _PAGE):
            rows += self._rows(usable[start : start + _PAGE], most - len(rows))
            if len(rows) == most:
                break
        if self._options.expect != "calls":
            require_grader_for((row["expected"] for row in rows), self._expectations.tools, self._grader)
        if rows:
            append_rows(result.path, rows, case_rows)
        result.drafts = [row if row["split"] == "dev" else row | dict.fromkeys(_TEXT) for row in rows]
        result.incomplete = sum(row["expected"] is None for row in rows)
        result.sides = {"dev": self._sizes["dev"], "holdout": self._sizes["holdout"]}
        if any(self._expectations.are_calls(row["expected"]) for row in rows):
            result.read_only, result.state_changing = self._expectations.sorted_tools()
        return result

    def _rows(self, page: Sequence[SourceRun], most: int) -> Iterator[Fields]:
        connection, result, run_ids = self._connection, self._result, [source.run_id for source in page]
        runs = dict(zip(page, load_runs(connection, run_ids), strict=True))
        inputs = {s: run.input if self._options.first_message else input_of(run) for s, run in runs.items()}
        seen = was_seen(connection, inputs)
        problems = {found.run_id: found for found in load_findings(connection, run_ids) if found.main}
        for source, run in runs.items():
            value, main = inputs[source], problems.get(run.run_id)
            key = input_key(value)
            if value is None or not as_text(value).strip():
                result.no_input += 1
            elif not self._taken.isdisjoint([key, f"run-{key[:10]}"]):
                result.known += 1
            elif not (split := self._side(source, run.run_id in seen)):
                result.other_side += 1
            elif most > 0:
                most -= 1
                self._taken.add(key)
                self._sizes[split] += 1
                self._groups |= dict.fromkeys(source.groups, split)
                expected = self._expectations.of(run, value, main.signature if main else None)
                row = {"id": f"run-{key[:10]}", "input": value, "expected": expected, "split": split}
                is_alone = len(source.groups) == 1 and split == "dev"
                yield row | {"group": None if is_alone else source.group} | _notes(run, main)

    def _side(self, source: SourceRun, is_seen: bool) -> Split | None:
        """None where the run, its session and the options leave no side."""
        needed = {self._groups[group] for group in source.groups if group in self._groups}
        needed |= {self._options.split} if self._options.split else set()
        needed |= {"dev"} if is_seen else set()
        needed |= {"holdout"} if source.sealed else set()
        if needed:
            return None if len(needed) > 1 else needed.pop()
        is_short = _HOLDOUT_ONE_IN * self._sizes["holdout"] <= self._sizes.total()
        return "holdout" if self._balances and is_short else "dev"


def _with_unseen_early(sources: list[SourceRun]) -> list[SourceRun]:
    """Makes at least every third run an unseen one, so that a few new among many can fill the holdout."""
    placed: list[float] = []  # for each run, how many seen ones come before it
    seen = unseen = 0
    for source in sources:
        placed.append(seen + 0.5 if source.seen else min(seen, (_HOLDOUT_ONE_IN - 1) * unseen))
        seen, unseen = seen + source.seen, unseen + (not source.seen)
    return [sources[at] for at in sorted(range(len(sources)), key=placed.__getitem__)]


def _notes(run: Run, problem: Finding | None) -> Fields:
    output = None if run.output is None else one_line(run.output, _SHOWN)
    return {"problem": problem and problem.detail, "output": output, "run_id": run.run_id}
