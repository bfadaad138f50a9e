"""Serves the tests of a pytest suite, from one interpreter.

A session lasts until a test is asked for a second time. A new one then starts, so that no fixture or cache
hands a repeat the reply of the run before.
"""

from __future__ import annotations

import ast
import inspect
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest
from _pytest.runner import runtestprotocol
from _pytest.skipping import evaluate_skip_marks

from climber.graders.evals.hosts.common import HOME, Channel, causes, digest, numbered, plain, relative

# What parameters are for, going by their names.
EXPECTED = re.compile(r"(expect|want|gold|must|should|reference|target|answer|label)\w*", re.IGNORECASE)
VARIANT = re.compile(r"(\w+_)?(model|provider|backend|seed|temperature|repeat|trial|attempt)(_name|_id)?")
# The user's own options, where they would spread, choose, stop or measure the tests.
OVERRIDDEN = {"numprocesses": 0, "dist": "no", "maxfail": 0, "lf": False, "stepwise": False, "usepdb": False}


class Plugin:
    """One session."""

    def __init__(self, channel: Channel, is_first: bool) -> None:
        self.channel, self.is_first = channel, is_first
        self.broken: dict[str, list[str]] = {}  # what could not be collected, with its errors
        self.files: set[str] = set()
        self.skipped, self.may_go_on = 0, False
        self.begin({})

    def begin(self, case: dict[str, Any]) -> None:
        self.case, self.compared = case, None
        self.reports: list[Any] = []
        self.raised: list[str] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, None]:
        self.note_failure((yield))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Generator[None, Any, None]:
        self.note_failure((yield))

    def note_failure(self, outcome: Any) -> None:
        if outcome.excinfo:
            error = outcome.excinfo[1]
            self.broken["pytest"] = causes(getattr(error, "cause", error))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        vars(config.option).update(OVERRIDDEN)
        yield

    def pytest_collectreport(self, report: Any) -> None:
        self.skipped += report.skipped

    def pytest_collectstart(self, collector: Any) -> None:
        if isinstance(collector, pytest.File):
            self.files.add(relative(collector.path))

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if isinstance(node, pytest.Collector):
            error = call.excinfo.value
            is_wrapped = isinstance(error, pytest.Collector.CollectError) and error.__cause__
            self.broken[relative(node.path)] = causes(error.__cause__ if is_wrapped else error)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        items = [item for item in session.items if not is_skipped(item)]
        cases = [describe(item) for item in items]
        tests = dict(zip(numbered([case["id"] for case in cases]), zip(items, cases)))
        done: set[str] = set()
        while request := self.channel.request():
            case_id = request.get("case_id")
            if case_id in done or (done and self.raised):  # A fixture of the session may have kept its error.
                self.may_go_on = True
            elif case_id in tests:
                done.add(case_id)
                self.channel.reply(self.run(*tests[case_id]))
                continue
            elif "list" in request and not self.broken:
                self.channel.reply({"output": self.listing(session, tests)})
                continue
            elif self.is_first and not self.broken:
                self.channel.lacks(case_id)
                continue
            break
        return True

    def listing(self, session: Any, tests: dict[str, Any]) -> dict[str, Any]:
        """The test, and then the file, with the most cases is first, as the likeliest to call the agent."""
        owners = {case_id: [case_id.partition(mark)[0] for mark in ("[", "::")] for case_id in tests}
        sizes = Counter(owner for own in owners.values() for owner in own)
        order = sorted(tests, key=lambda case_id: [-sizes[owner] for owner in owners[case_id]])
        if (settings := session.config.inipath) and b"pytest" in settings.read_bytes():
            self.files.add(relative(settings))
        return {
            "cases": [{**tests[case_id][1], "id": case_id} for case_id in order],
            "files": sorted(self.files),
            "skipped": self.skipped + len(session.items) - len(tests),
        }

    def run(self, item: Any, case: dict[str, Any]) -> dict[str, Any]:
        self.begin(case)
        # With the session as what comes next, its fixtures stay up and all others are torn down.
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.session)
        failures = [message(report) for report in self.reports if report.failed]
        if not failures and (skip := next((r for r in self.reports if r.skipped), None)):
            return {"output": "", "skipped": message(skip), "raised": "\n".join(self.raised)}
        feedback = "\n".join(dict.fromkeys(failures))
        recorded = {n: value for n, value in item.user_properties if n in ("output", "messages", "usage")}
        output = self.compared or self.reports[-1].capstdout.strip() or feedback or "passed"
        result = {"score": int(not failures), "feedback": feedback, "raised": "\n".join(self.raised)}
        return {"output": output, **recorded, **result}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> bool:
        """Once only. A plugin that reruns a test until it passes would hide the failures."""
        runtestprotocol(item, nextitem=nextitem)
        return True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        yield
        if call.excinfo:  # A test may catch a provider's error, and fail or skip itself because of it.
            error, verdicts = (
                call.excinfo.value,
                (AssertionError, pytest.fail.Exception, pytest.skip.Exception),
            )
            self.raised += causes(error.__context__ if isinstance(error, verdicts) else error)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.reports.append(report)

    def pytest_assertrepr_compare(self, left: Any, right: Any) -> None:
        """What a failed assertion compares with the expected value is the agent's output."""
        for one, other in ((left, right), (right, left)):
            if self.case.get("expected") is not None and plain(one) == self.case["expected"]:
                self.compared = plain(other)


def is_skipped(item: Any) -> bool:
    """A test that is expected to fail is a case like any other, unless it must not run."""
    owners = (getattr(item, "cls", None), getattr(item, "function", None))
    return bool(
        evaluate_skip_marks(item)
        or any(getattr(owner, "__unittest_skip__", False) for owner in owners)
        or any(mark.kwargs.get("run") is False for mark in item.iter_markers("xfail"))
    )


def message(report: Any) -> str:
    """Never the traceback, whose source lines may list other cases."""
    found = report.longrepr
    if isinstance(found, tuple):
        return re.sub(r"^Skipped:? *", "", str(found[-1]))
    crash = getattr(found, "reprcrash", None)
    text = crash.message if crash else getattr(found, "errorstring", None) or str(found)
    text = re.sub(r"^(AssertionError|Failed): ", "", text)
    lines = (line for line in text.splitlines() if line.strip() and not re.search(r"use '?-v", line, re.I))
    return "\n".join(lines).replace(f"{HOME}/", "")[:4000]


def describe(item: Any) -> dict[str, Any]:
    """pytest's own ids may count positions or quote the input, so these have a hash of the parameters."""
    name = "::".join([relative(item.path), *item.nodeid.partition("[")[0].split("::")[1:]])
    given = plain(getattr(getattr(item, "callspec", None), "params", {}))
    case: dict[str, Any] = {"id": f"{name}[{digest(given)}]" if given else name}
    variants = {key: value for key, value in given.items() if VARIANT.fullmatch(key)}
    rest = {key: value for key, value in given.items() if key not in variants}
    if len(rest) == 1 and isinstance(only := next(iter(rest.values())), dict):
        rest = only
    expected = {key: value for key, value in rest.items() if EXPECTED.fullmatch(key)}
    expected = {} if expected == rest else expected
    asked = {key: value for key, value in rest.items() if key not in expected}
    if texts := {
        key: value for key, value in asked.items() if isinstance(value, (dict, list)) or " " in str(value)
    }:
        case["input"] = unwrapped(texts)
        variants.update({key: value for key, value in asked.items() if key not in texts})
    elif asked:
        case["input"] = {"test": name, **asked}
    else:  # By its group, it keeps its side when its code changes.
        case.update(input=source_of(item) or name, group=name)
    return {**case, "expected": unwrapped(expected), "metadata": variants or None}


def unwrapped(values: dict[str, Any]) -> Any:
    return next(iter(values.values())) if len(values) == 1 else values or None


def source_of(item: Any) -> dict[str, Any] | None:
    """The test's code, and the texts in it, by which a trace or an edit that quotes it is known."""
    try:
        function: Any = ast.parse(textwrap.dedent(inspect.getsource(item.function))).body[0]
        function.decorator_list = []
    except (AttributeError, OSError, SyntaxError, TypeError):
        return None
    values = (node.value for node in ast.walk(function) if isinstance(node, ast.Constant))
    texts = [value for value in values if isinstance(value, str) and " " in value.strip()]
    return {"test": ast.unparse(function), "texts": texts}


def forget(files: set[str]) -> None:
    """The tests are imported again. The agent's modules stay, since they may be slow to load or load once."""
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and path.startswith(f"{HOME}/") and "-packages/" not in path:
            for value in list(vars(module).values()):
                if hasattr(type(value), "cache_clear"):
                    value.cache_clear()
            if relative(path) in files or path.endswith("/conftest.py"):
                del sys.modules[name]


def main() -> None:
    channel, is_first = Channel(), True
    arguments = ["-qq", "--tb=short", "--color=no", "--runxfail", "--continue-on-collection-errors"]
    while True:
        plugin = Plugin(channel, is_first)
        code = pytest.main([*arguments, *channel.settings["args"], *channel.settings["paths"]], [plugin])
        if not plugin.may_go_on:
            break
        forget(plugin.files)
        is_first = False
    # After a later session it leaves without a word, and Climber asks a new process.
    if is_first and channel.request():
        problems = [f"{place} does not load: {errors[0]}" for place, errors in plugin.broken.items()]
        raised = "\n".join(error for errors in plugin.broken.values() for error in errors)
        channel.fail("\n".join(problems) or f"pytest stopped with exit code {int(code)}", raised)


if __name__ == "__main__":
    main()
