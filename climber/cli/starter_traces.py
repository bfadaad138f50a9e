"""Finds traces for `init`, and the files that hold their system prompt and tools."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from climber.cli.starter_setup import Setup, agent_command, cases_file, git_output, prompt_files, toml
from climber.config import BacktestSettings
from climber.domain.run import Run
from climber.errors import SetupError
from climber.util.text import as_text, listed, read_text

_FOLDERS = ("traces", "logs", "runs", "trajectories", "conversations", "transcripts", "data")
_TRACE_FILES = ("*.jsonl", "*.ndjson", "*.jsonl.gz", "*trace*.json")
_SAMPLE = 40  # runs
_MAX_BYTES = 500_000  # of a file that may hold a prompt
_MIN_SHARED_PHRASES = 2  # with the traces, for a file to be worth parsing
_COPIES = re.compile(r"(?i)(?<![a-z])(tests?|specs?|docs?|examples?|fixtures?|readme|old|backup)(?![a-z])")
_NEVER_PROMPTS = (".jsonl", ".ndjson", ".csv", ".log", ".lock", ".ipynb", ".eval", ".traj")


def find_traces(folder: Path, given: tuple[str, ...] = ()) -> Setup | None:
    """A backtest, unless an agent can be run on cases. `given` are paths that the user named."""
    has_agent = not given and agent_command(folder)
    if has_agent and cases_file(folder):
        return None
    paths, runs = _sample(folder, given)
    if not runs:
        return None
    editable = _holders(folder, paths, runs)
    if has_agent and not editable:
        return None
    found, steps = [f"traces in {listed(paths)}"], []
    lacks_prompt = not any(step.kind == "system" for run in runs for step in run.steps)
    named = (
        [path for path in prompt_files(folder) if path.endswith((".md", ".txt"))][:1] if lacks_prompt else []
    )
    if editable:
        found.append(f"their prompt or tools in {listed(editable)}")
    if named := [path for path in named if path not in editable]:
        steps.append(
            f"The traces hold no system prompt. Check that it is {named[0]}, under [backtest] prompt."
        )
    elif not editable:
        steps.append(
            "The traces hold no system prompt. Name its file under [backtest] prompt and [harness] editable."
            if lacks_prompt
            else "No tracked file holds the traces' prompt. Commit it, and list it under [harness] editable."
        )
    if not git_output(folder, "ls-files"):
        steps.append('Put the prompt in git: `git init && git add FILE && git commit -m "Add the prompt"`.')
    model = _model(runs)
    steps += [] if model else ["Name the agent's model under [backtest], since the traces do not."]
    settings = (
        f"[ingest]\n# Where each night looks for new traces.\npaths = {toml(paths)}\n\n"
        "[backtest]\n# The agent's own model, as openai:NAME or anthropic:NAME. Recorded conversations\n"
        "# are sent to it again, with the edited prompt. No tool runs.\n"
        f"model = {toml(model or 'openai:NAME')}\n"
        "# Where traces lack the prompt or the tools, or code builds them, see docs/backtest-requests.md.\n"
        + (f"prompt = {toml(named)}\n" if named else "")
    )
    steps += ["Run `climber doctor`, which makes up to 20 model calls, then `climber nightly`."]
    return Setup([*editable, *named], f"{settings}\n", steps, found, runs_agent=False)


def _sample(folder: Path, given: tuple[str, ...]) -> tuple[list[str], list[Run]]:
    """Files of cases can look like traces, so a trace must hold a reply."""
    loose = sorted({path.name for glob in _TRACE_FILES for path in folder.glob(glob)} - {cases_file(folder)})
    places = [list(given)] if given else [[name] for name in _FOLDERS if (folder / name).is_dir()] + [loose]
    for paths in filter(None, places):
        from climber.ingest.sampling import sample_runs

        each = {path: sample_runs([path], folder, _SAMPLE) for path in paths[:_SAMPLE]}
        each = {path: [run for run in runs if _has_reply(run)] for path, runs in each.items()}
        if runs := [run for runs in each.values() for run in runs]:
            return list(given) or [path for path in paths if each.get(path, True)], runs
    if given:
        raise SetupError(f"--traces: no trace was found in {listed(given)}. `climber ingest PATH` says why.")
    return [], []


def _has_reply(run: Run) -> bool:
    return any(step.kind in ("model", "tool") for step in run.steps)


def _holders(folder: Path, traces: list[str], runs: list[Run]) -> list[str]:
    """As entries of `editable`. In source code they name the strings, so that no code becomes editable."""
    from climber.evaluation.backtest.requests import RebuildError, reply_positions
    from climber.evaluation.backtest.requests.builder import RequestBuilder
    from climber.evaluation.backtest.requests.conversation import recorded_request

    files = dict(_likely_files(folder, traces, runs))
    builder = RequestBuilder(BacktestSettings(model="openai:NAME"), files, runs=runs)
    held: dict[str, set[str]] = {}
    whole: set[str] = set()
    for run in runs:
        first_replies = {run.steps[at].agent: at for at in reversed(reply_positions(run))}
        for position in first_replies.values():
            with suppress(RebuildError):
                found = builder.provenance(run, recorded_request(run, position))
                whole.update(found.supplied)
                for one in (*found.prompt, *found.descriptions):
                    held.setdefault(one.source.path, set()).add(one.source.text.value)
    named = (_entries(path, files[path], held[path]) for path in held.keys() - whole)
    return sorted(whole.union(*named))


def _entries(path: str, source: str, values: set[str]) -> list[str]:
    from climber.evaluation.backtest.requests.texts import contents_of
    from climber.proposals.guards.named_strings import named_strings
    from climber.util.scripts import SCRIPT_GRAMMARS

    if PurePosixPath(path).suffix not in (".py", *SCRIPT_GRAMMARS):
        return [path]
    # A prompt may be put together from other constants, and an edit may go into any of them.
    parts = [
        text
        for text in contents_of(path, source).texts
        if text.value in values or (" " in text.value.strip() and any(text.value in one for one in values))
    ]
    known = {string.name for string in named_strings(path, source)}
    names = {text: name for text in parts if (name := _name(text.names, known))}
    if not values <= {text.value for text in names}:
        return [path]
    return [f"{path}:{name}" for name in dict.fromkeys(names.values())]


def _name(names: tuple[str, ...], known: set[str]) -> str | None:
    """A parameter's description is in the docstring of its function."""
    return next((name for name in (".".join(names), ".".join(names[:-1])) if name in known), None)


def _likely_files(folder: Path, traces: list[str], runs: list[Run]) -> Iterator[tuple[str, str]]:
    """Tracked files that share phrases with what the model was told. Tests and docs, which may hold a copy
    of the prompt, come last, and so lose a tie."""
    from climber.evaluation.backtest.requests.matching import Recorded
    from climber.util.globs import covers

    told = {step.output or "" for run in runs for step in run.steps if step.kind == "system"}
    told |= {as_text(run.tools) for run in runs} | {as_text(run.input) for run in runs}
    phrases = {phrase for text in told for phrase in Recorded(text).phrases}
    called = {step.name for run in runs if not run.tools for step in run.steps if step.kind == "tool"}
    tracked = git_output(folder, "ls-files", "-z").split("\0")[:-1]
    tracked = tracked or [
        path.relative_to(folder).as_posix() for g in ("*", "*/*") for path in folder.glob(g)
    ]
    for name in sorted(tracked, key=lambda name: (bool(_COPIES.search(name)), name)):
        path = folder / name
        if name.endswith(_NEVER_PROMPTS) or covers(name, traces) or path.is_symlink() or not path.is_file():
            continue
        with suppress(SetupError):
            text = read_text(path) if path.stat().st_size <= _MAX_BYTES else ""
            defines = "properties" in text and any(tool and tool in text for tool in called)
            is_trace = '"role"' in text and '"assistant"' in text and name.endswith(".json")
            if not is_trace and (defines or len(Recorded(text).phrases & phrases) >= _MIN_SHARED_PHRASES):
                yield name, text


def _model(runs: list[Run]) -> str | None:
    """The commonest. Any model but Anthropic's is taken to be served in OpenAI's form."""
    names = Counter(run.model for run in runs if run.model and len(run.model.split()) == 1)
    name = re.sub(r"^(openai|anthropic)[/:]", "", max(names, key=names.__getitem__, default=""))
    return f"{'anthropic' if name.startswith('claude') else 'openai'}:{name}" if name else None
