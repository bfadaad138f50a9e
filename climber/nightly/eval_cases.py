"""Has the tool of [evals] list its tests, and writes them down as the case file that all else reads."""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import PurePosixPath

from climber.config import EvalSettings
from climber.domain.case import strings_in
from climber.errors import SetupError
from climber.evaluation.executors.local import LocalExecutor
from climber.graders.evals import HOW_TO_MOVE, PACKAGES
from climber.models import Models
from climber.proposals.guards.quotes import phrase, unescaped
from climber.repo import HarnessRepo
from climber.repo.suite_files import SuiteFiles
from climber.store.database import make_private_folder
from climber.util.atomic import replacing
from climber.util.globs import matches
from climber.util.text import Json, counted, one_line

_TEST_FOLDER = re.compile(r"(?:.+[_-])?(?:tests?|testing|evals?|evaluations?)", re.IGNORECASE)
_FEWEST_WORDS = 3  # for a text to give its case away


def list_eval_cases(harness: HarnessRepo, *, editing: bool = False) -> list[str]:
    """Lists the tests of the base's suite, if there is one. Returns what the user should be told."""
    config, evals = harness.config, harness.config.settings.evals
    if evals is None:
        return []
    listing = _ask(harness, evals)
    if not listing["cases"]:
        raise SetupError(
            f"{evals.tool} found no test to run in {', '.join(evals.paths)}, and skipped "
            f"{listing.get('skipped', 0)}. Check [evals], and set any key that the tests ask for."
        )
    make_private_folder(config.state)
    _suite_files(harness, evals, listing).save(config)
    harness.suite = SuiteFiles.load(config)
    text = "".join(json.dumps(row) + "\n" for row in listing["cases"])
    if not config.cases_path.is_file() or config.cases_path.read_text("utf-8") != text:
        with replacing(config.cases_path) as draft:
            draft.write_text(text, "utf-8")
    if editing and not (harness.editable_paths(harness.base) or config.settings.search):
        raise SetupError(_nothing_editable(harness, evals))
    skipped = listing.get("skipped")
    return [f"Left out {counted(skipped, 'test')} that {evals.tool} skips."] if skipped else []


def _nothing_editable(harness: HarnessRepo, evals: EvalSettings) -> str:
    """The usual cause is a prompt that is part of the suite."""
    named = (path for path in harness.paths(harness.base) if matches(path, harness.settings.editable_globs))
    inside = next(filter(harness.suite.owns, named), None)
    cause = (
        f"matches only {inside}" if inside else f"matches no file that is committed on {harness.base_branch}"
    )
    return (
        f"[harness] editable {cause}. A prompt inside {inside or evals.files[0]} cannot be edited: "
        f"that is part of the suite, which no analyst may see or change. {HOW_TO_MOVE[evals.tool]}. "
        "Then commit the file, and name it under editable; see docs/evals.md."
    )


def _ask(harness: HarnessRepo, evals: EvalSettings) -> dict[str, Json]:
    committed = harness.paths(harness.base)
    for path in evals.files:
        is_package = evals.inspect and not (path.endswith(".py") or (harness.config.root / path).exists())
        if not (is_package or any(matches(each, [path]) for each in committed)):
            raise SetupError(
                f'[evals] {evals.tool} names "{path}", which is not committed on {harness.base_branch}. '
                "Commit it, or correct the path."
            )
    with closing(LocalExecutor(harness, 1)) as executor:
        executor.start(Models(harness.config.settings))
        answer = executor.ask_agent(executor.make_copy(harness.base), {"list": True})
        program = (executor.agent.command or [""])[0]
    if answer.reply:
        return dict(answer.reply["output"])
    if re.search(r"No module named '(pytest|inspect_ai)'", answer.detail):
        raise SetupError(
            f"{program} does not have {PACKAGES[evals.tool]}. Install it there, or set [agent] interpreter "
            "to the Python that runs your suite."
        )
    raise SetupError(
        f"{evals.tool} could not list its tests: {one_line(answer.detail, 500).rstrip('.')}. It runs in a "
        f"copy of what is committed on {harness.base_branch}; list anything else under [harness] untracked."
    )


def _suite_files(harness: HarnessRepo, evals: EvalSettings, listing: dict[str, Json]) -> SuiteFiles:
    """What the tool names, the folders of pytest's tests, and any other file that holds cases."""
    editable = {p for p in harness.paths(harness.base) if matches(p, harness.settings.editable_globs)}
    own, quote = set(listing["files"]), set()
    if evals.pytest:
        folders = {folder for path in own for folder in PurePosixPath(path).parents}
        folders = {folder for folder in folders if _TEST_FOLDER.fullmatch(folder.name)}
        # A prompt may be kept beside its tests, if `editable` names that very file.
        beside = set(map(posixpath.normpath, harness.settings.editable_globs))
        for folder in map(str, folders):
            inside = [path for path in harness.paths(harness.base) if path.startswith(f"{folder}/")]
            own |= {folder} if beside.isdisjoint(inside) else set(inside) - beside
    harness.suite = replace(SuiteFiles.load(harness.config), own=frozenset(own), quote=frozenset())
    for path, held in _cases_held(harness, listing["cases"]):
        if held >= max(3, len(listing["cases"]) / 2):
            own.add(path)
        elif path not in editable:
            quote.add(path)
    return SuiteFiles(frozenset(own), frozenset(quote))


def _cases_held(harness: HarnessRepo, cases: list[dict[str, Json]]) -> Iterator[tuple[str, int]]:
    """The other files that have some case's text, such as a dataset or old results, and how many cases."""
    texts = ({phrase(text) for text in strings_in(case["input"])} for case in cases)
    owners: dict[str, int | None] = {}
    for at, own in enumerate(texts):
        owners |= {text: None if text in owners else at for text in own if len(text.split()) >= _FEWEST_WORDS}
    telling = [(text, set(text.split()), at) for text, at in owners.items() if at is not None]
    for path in harness.paths(harness.base) if telling else []:
        if not harness.is_withheld(path) and (file := harness.read(harness.base, path)):
            said = "" if b"\0" in file.data else phrase(unescaped(file.data.decode("utf-8", "replace")))
            words = set(said.split())
            if held := {at for text, needed, at in telling if needed <= words and text in said}:
                yield path, len(held)
