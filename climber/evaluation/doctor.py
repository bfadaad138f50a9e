"""Tries the whole set-up with one rollout, and proves that the agent loads the copy's files."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from climber.domain.case import Case
from climber.domain.messages import to_steps
from climber.domain.near_duplicates import find_near_duplicates
from climber.domain.rollout import SKIPPED, USER_FAILED
from climber.errors import OutageError, SetupError
from climber.evaluation import preflight
from climber.evaluation.executors import reads
from climber.evaluation.executors.commands import check_reach
from climber.evaluation.executors.local import LocalExecutor
from climber.evaluation.executors.protocol import Execution
from climber.evaluation.parameters import SearchParameters
from climber.evaluation.rollouts.outages import nothing_ran
from climber.evaluation.statistics import detectable
from climber.models import Models
from climber.processes.variables import rollout_masker
from climber.repo import HarnessRepo
from climber.repo.harness import SCRIPTS
from climber.util.text import Json, counted, one_line

_SEED = 1
_CACHE_NAME = re.compile(r"(?<!__py)(?<!mypy_)(?<!ruff_)(?<!pytest_)cache|\.langchain\.db", re.IGNORECASE)
# DSPy caches by default, and the others are how LangChain, LiteLLM, AutoGen and GPTCache are told to.
_CACHING_CODE = re.compile(
    rb"\b(?:dspy\.LM|set_llm_cache|litellm\.cache|cache_seed|ChatCompletionCache|gptcache)\b"
)


@dataclass(frozen=True)
class Check:
    name: str
    detail: str
    warning: bool = False


def check_repository(harness: HarnessRepo) -> Iterator[Check]:
    yield Check(
        "git", f"{harness.base_branch} at {harness.base.commit[:10]}, as {harness.repository.identity()}"
    )
    yield from (Check("checkout", warning, True) for warning in preflight.warnings(harness))
    yield Check("editable", _listed(_changing(harness)))


def _changing(harness: HarnessRepo) -> list[str]:
    searched = {parameter.file for parameter in SearchParameters(harness).declared.values()}
    return sorted({*harness.editable_paths(harness.base), *searched})


def examine(harness: HarnessRepo, cases: list[Case]) -> Iterator[Check]:
    """Each check as it passes. The first that fails raises, with its fix."""
    yield from check_repository(harness)
    editable = _changing(harness)
    check_reach(harness, editable)
    preflight.check_cases(harness, cases)
    yield _check_cases(cases)
    with closing(LocalExecutor(harness, 1)) as executor:
        dev = [case for case in cases if case.split == "dev"]
        executor.start(Models(harness.config.settings))
        preflight.check_analyst(harness, executor.copies)
        folder = executor.copies.make(harness.base, suite=bool(harness.config.settings.evals))
        records_reads = reads.records_reads(folder)
        reads.mark_unread(folder, editable)
        built = executor.build(folder)
        for case in [*filter(executor.scenario, dev), *dev]:
            done = _masked(executor.run_in(built, case, _SEED), harness)
            if not (done.outage or "").startswith(SKIPPED):
                break
        if done.reply is None or done.fault:
            raise _failure(done, case)
        if executor.scenario(case):
            yield _check_user(harness, done.reply)
        output = one_line(done.reply["output"], 80)
        yield Check("agent", f"answered {case.id} in {done.seconds:.2f} s: {output}")
        if done.outage:
            raise OutageError(done.outage)
        feedback = f": {one_line(done.feedback)}" if done.feedback else ""
        yield Check("grader", f"scored it {done.score:g}{feedback}")
        yield _check_caches(harness, folder)
        if records_reads:
            unread = reads.unread(folder, editable)
        else:
            unread = editable if _answers_alike_without(executor, editable, case, done) else []
    yield _check_loading(harness, editable, unread)


def _check_cases(cases: list[Case]) -> Check:
    holdout = [case for case in cases if case.split == "holdout"]
    sizes = f"{len(cases) - len(holdout):,} dev and {len(holdout):,} holdout"
    duplicates = find_near_duplicates(cases)
    if duplicates.sets:
        sizes += f" ({duplicates.independent:,} without near-duplicates; see `climber cases check`)"
    if gain := detectable(duplicates.independent):
        return Check("cases", f"{sizes}, enough to confirm a gain of about {gain * 100:.0f} points")
    return Check("cases", f"{sizes}: too few to confirm any gain. Packets will be marked unconfirmed.", True)


def _masked(done: Execution, harness: HarnessRepo) -> Execution:
    mask = rollout_masker(harness.config.settings).value
    return replace(done, reply=mask(done.reply), feedback=mask(done.feedback), outage=mask(done.outage))


def _check_user(harness: HarnessRepo, reply: dict[str, Json]) -> Check:
    turns, user = counted(reply["user"]["turns"], "turn"), harness.config.settings.user
    if user is None:
        advice = "Add [user] with a model, and it answers what the agent really asks."
        return Check("user", f"replayed {turns} word for word. {advice}", True)
    if reply["user"]["turns"] == user.max_turns and reply.get("stop_reason") == "max_turns":
        return Check("user", f"was not done after {turns}. If that is usual, raise [user] max_turns.", True)
    first = next(step.output for step in to_steps(reply["messages"]) if step.kind == "user")
    return Check("user", f"was done after {turns}, which began: {one_line(first, 80)}")


def _check_caches(harness: HarnessRepo, folder: Path) -> Check:
    """By the names of what the agent is given or has written, and by the libraries that its code uses."""
    names = [*harness.settings.untracked, *sorted(entry.name for entry in folder.iterdir())]
    committed = {Path(path).parts[0] for path in harness.paths(harness.base) if path.endswith(SCRIPTS)}
    signs = [name for name in names if _CACHE_NAME.search(name) and name not in committed]
    for path in (path for path in harness.paths(harness.base) if path.endswith(SCRIPTS)):
        if (file := harness.read(harness.base, path)) and (found := _CACHING_CODE.search(file.data)):
            signs.append(f"{found[0].decode()} in {path}")
    advice = (
        "With one, the base replays old replies while an edit gets fresh ones. Turn it off when "
        "CLIMBER_ROLLOUT is set."
    )
    if signs:
        return Check("cache", f"{signs[0]} may be a cache of the model's replies. {advice}", True)
    return Check("cache", "no sign of a cache of the model's replies, which would flatter any edit")


def _answers_alike_without(executor: LocalExecutor, editable: list[str], case: Case, done: Execution) -> bool:
    """A second rollout, in a copy that lacks every editable file."""
    folder = executor.make_copy(executor.harness.base)
    if executor.harness.settings.build:  # What was built from them would still be there.
        return False
    for path in editable:
        (folder / path).unlink()
    return _masked(executor.run_in(folder, case, _SEED), executor.harness).reply == done.reply


def _check_loading(harness: HarnessRepo, editable: list[str], unread: list[str]) -> Check:
    causes = (
        "An absolute path, or an installed package with `python -I`, may lead it to "
        f"{harness.config.root} instead. Have it load them relative to its working directory or its own "
        "script."
    )
    if unread and unread == editable:
        raise SetupError(
            f"The agent read none of the editable files in its copy ({_listed(unread)}), so every candidate "
            f"would behave like the base. {causes}"
        )
    if unread:
        return Check(
            "loading", f"The agent did not read {_listed(unread)} in its copy for this case. {causes}", True
        )
    return Check("loading", "the agent reads the candidate's files, not those of your checkout")


def _failure(done: Execution, case: Case) -> Exception:
    if done.outage and done.outage.startswith(SKIPPED):
        return nothing_ran(done.outage)
    if done.outage and done.outage.startswith(USER_FAILED):
        return OutageError(f"On {case.id}, {done.outage}. Check [user]; see docs/conversations.md.")
    if done.outage:
        return OutageError(
            f"The agent reported an outage on {case.id}: {done.outage}. Try again when it is over."
        )
    if done.fault == "timeout":
        return SetupError(
            f"The agent gave {done.feedback} on {case.id}. It must print its reply and flush; see "
            "docs/protocols.md. If it is only slow, raise [agent] timeout."
        )
    return SetupError(
        f"The agent crashed on {case.id} ({done.feedback}). It runs in a copy of the committed files: list "
        "anything else that it needs, such as .env, under [harness] untracked."
    )


def _listed(paths: list[str]) -> str:
    return ", ".join(paths[:5]) + (f" and {counted(len(paths) - 5, 'more file')}" if paths[5:] else "")
