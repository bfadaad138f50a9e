"""What no edit may change, even if it is `editable`: the cases, the settings, the user and the grader."""

from climber.config import split_editable
from climber.domain.case import Case
from climber.errors import SetupError
from climber.proposals.guards import Guards
from climber.proposals.guards.hunks import text_of
from climber.proposals.guards.named_strings import named_strings
from climber.repo import HarnessRepo
from climber.util.globs import matches
from climber.util.text import one_line

_DATA = (".md", ".txt", ".json", ".yaml", ".yml", ".toml")


def protected_paths(harness: HarnessRepo) -> set[str]:
    settings = harness.config.settings
    named = {
        path for program in (settings.grader, settings.user) if program for path in program.named_paths()
    }
    if settings.agent and settings.grader and settings.grader.kind == "reported":
        named |= settings.agent.named_paths()
    suite = {*harness.suite.own, *harness.suite.quote, *harness.suite.patterns}
    # A suite or grader may well be given the prompt as an argument.
    return {path for path in named if not path.endswith(_DATA)} | harness.private | suite


def guards_for(harness: HarnessRepo, cases: list[Case]) -> Guards:
    return Guards(harness.config, cases, protected_paths(harness))


def check_named_strings(harness: HarnessRepo) -> None:
    """A name that is misspelt would have every edit refused."""
    for glob, name in map(split_editable, harness.settings.editable):
        paths = (
            [path for path in harness.editable_paths(harness.base) if matches(path, [glob])] if name else []
        )
        texts = {path: text_of(harness.read(harness.base, path)) for path in paths}
        known = dict.fromkeys(s.name for path, text in texts.items() for s in named_strings(path, text))
        if paths and name not in known:
            raise SetupError(
                f"[harness] editable names {name} in {glob}, which has no string or docstring of that name "
                f"on {harness.base_branch}. It has: {one_line(', '.join(known), 300) or 'none'}."
            )
