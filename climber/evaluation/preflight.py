"""Everything that can be found wrong before a rollout is paid for."""

from itertools import islice
from pathlib import Path

from climber.config import FILE_NAME
from climber.domain.case import Case, is_check
from climber.domain.conversation import scenario_of
from climber.domain.night import SMALLEST_NIGHT, Night
from climber.errors import SetupError
from climber.evaluation.executors.commands import check_command
from climber.evaluation.gate.plan import SMALLEST_GATE
from climber.graders.cluster_check import ClusterCheck
from climber.graders.fitness import unfit
from climber.models import Models
from climber.repo import Copies, HarnessRepo, Snapshot, problems
from climber.store.usage import Allowance
from climber.util.globs import matches
from climber.util.text import counted, one_line

FEWEST_CASES = 3  # on each side


def check_settings(harness: HarnessRepo, *, editing: bool = True, running: bool = True) -> None:
    settings = harness.config.settings
    if running and settings.agent is None:
        raise SetupError(
            f'{FILE_NAME} names no agent. Add [agent] with command = ["python", "agent.py"]. Or, to test '
            'edits on traces alone, add [backtest] with model = "openai:NAME".'
        )
    if running and settings.grader is None:
        raise SetupError(f'{FILE_NAME} names no grader. Add [grader] with kind = "exact", or a command.')
    if editing:
        harness.repository.identity()
    if editing and "climber" in harness.repository.branches():
        raise SetupError(
            'A branch is named "climber", so git cannot make branches under climber/. '
            "Rename it: `git branch -m climber NAME`."
        )
    if (
        editing
        and not settings.evals
        and not (harness.editable_paths(harness.base) or (running and settings.search))
    ):
        raise SetupError(
            next(problems.not_editable(harness), None)
            or f"[harness] editable matches no file that is committed on {harness.base_branch}. "
            "List the prompts and tool descriptions that may change, and commit them."
        )
    for pattern in settings.harness.untracked:
        _check_untracked(harness, pattern)
    problems.check_files(harness, harness.base)


def check_cases(harness: HarnessRepo, cases: list[Case]) -> None:
    grader, name = harness.config.settings.grader, harness.config.cases_path.name
    for case in cases:
        if problem := unfit(case, grader):
            raise SetupError(f"{name}:{case.line}: {problem}")
    for model in {ClusterCheck.read(case.expected).model for case in cases if is_check(case.expected)} - {""}:
        Models(harness.config.settings).get(model)  # It raises for a missing key or price.
    if harness.config.settings.user and not any(scenario_of(case.input, has_user=True) for case in cases):
        raise SetupError(
            f"[user] is set, and no case in {name} has a goal or a recorded conversation for it to play. "
            'Write one as {"input": {"goal": "Cancel order A1"}}; see docs/conversations.md.'
        )
    ids = {case.id for case in cases}
    if missing := [key for key in harness.config.settings.cases.required if key not in ids]:
        raise SetupError(f'[cases] required names "{one_line(missing[0])}", and {name} has no such id.')
    holdout = sum(case.split == "holdout" for case in cases)
    if min(holdout, len(cases) - holdout) < FEWEST_CASES:
        raise SetupError(
            f"Too few cases: {name} has {counted(len(cases), 'case')}, {len(cases) - holdout} dev and "
            f"{holdout} holdout, and each side needs at least {FEWEST_CASES}. Add cases (a third are held "
            "out, and it "
            'takes about 100 to confirm a large gain), or choose sides with "split" or `climber cases split`.'
        )


def check_budget(night: Night, month: Allowance) -> None:
    least = SMALLEST_NIGHT if night.searches else SMALLEST_GATE
    if month.exhausted or month.rollouts < least:
        raise SetupError(
            f"This month's {month.exhausted or 'rollouts are all but'} spent. Wait, or raise [month]."
        )
    if night.budget < least:
        raise SetupError(
            f"A budget of {counted(night.budget, 'rollout')} is too small to learn anything. Give at least "
            f"{least}."
        )


def check_analyst(harness: HarnessRepo, copies: Copies) -> None:
    if command := harness.config.settings.analyst.command:
        check_command(harness, "[analyst] command", command, folder := copies.make(harness.base))
        copies.remove(folder)


def check_branch(harness: HarnessRepo, name: str) -> tuple[str | None, str]:
    """The local branch that a name stands for, if it does, and the commit."""
    repository, base = harness.repository, harness.base_branch
    commit = repository.tip(name) or repository.resolve(name)
    if commit is None:
        raise SetupError(f'There is no branch or commit "{name}". See `git branch` or `climber candidates`.')
    if harness.files_key(Snapshot(commit)) == harness.base_files:
        raise SetupError(f"{name} gives the agent the same files as {base}, so there is nothing to compare.")
    fork = repository.merge_base(harness.base.commit, commit)
    if fork is None or harness.files_key(Snapshot(fork)) != harness.base_files:
        raise SetupError(
            f"{name} lacks later changes to the agent's files on {base}, so its results would not be those "
            f"of what lands. Merge {base} into it, or rebase it, and evaluate again."
        )
    problems.check_files(harness, Snapshot(commit))
    return name if repository.tip(name) else None, commit


def find_fork(harness: HarnessRepo, name: str) -> tuple[str, str]:
    """Where the change left the base, and its own commit. Later work on the base is not held against it."""
    repository = harness.repository
    commit = repository.tip(name) or repository.resolve(name) or repository.resolve(f"origin/{name}")
    if commit is None:
        raise SetupError(f'There is no branch or commit "{name}". See `git branch`.')
    if (fork := repository.merge_base(harness.base.commit, commit)) is None:
        raise SetupError(
            f"{name} shares no history with {harness.base_branch} in this clone. If the clone is shallow, "
            "run `git fetch --unshallow`."
        )
    return fork, commit


def warnings(harness: HarnessRepo) -> list[str]:
    paths = [path for path in harness.paths(harness.base) if harness.is_for_agent(path)]
    differing = harness.repository.uncommitted(harness.base.commit, paths[:5000])
    found = [*islice(problems.not_editable(harness), 3), *islice(problems.missing_from_copies(harness), 3)]
    if not differing:
        return found
    return [
        *found,
        f"Climber runs what is committed on {harness.base_branch}, and your checkout differs from that in "
        f"{', '.join(differing[:3])}{' and more' if differing[3:] else ''}.",
    ]


def _check_untracked(harness: HarnessRepo, pattern: str) -> None:
    place = f'[harness] untracked names "{pattern}"'
    if Path(pattern).is_absolute() or not Path(pattern).parts:
        raise SetupError(f"{place}. Give a file or folder, relative to {FILE_NAME}.")
    found = [harness.relative(path) for path in harness.config.root.glob(pattern)]
    if not found:
        raise SetupError(
            f"{place}, which is not in {harness.config.root}. Create it, or take it off the list."
        )
    kept = [
        *harness.private,
        ".climber",
        harness.repository.relative(".git"),
        *harness.editable_paths(harness.base),
    ]
    kept += [path for path in harness.paths(harness.base) if harness.is_withheld(path)]
    if shared := [path for path in kept if matches(path, found)]:
        raise SetupError(
            f"{place}, which would give the agent your own {shared[0]}. Name only what it needs."
        )
    if any(harness.repository.from_top(path).startswith("..") for path in found):
        raise SetupError(f"{place}, which is outside the repository. Have the agent use its absolute path.")
