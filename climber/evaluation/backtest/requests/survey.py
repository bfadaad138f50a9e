"""How well a set of runs can be rebuilt, for a person to read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from climber.domain.run import Run
from climber.evaluation.backtest.requests.conversation import recorded_request
from climber.evaluation.backtest.requests.rebuilder import Rebuilder
from climber.repo import HarnessRepo
from climber.util.text import counted, listed

_MAX_NAMED = 5  # reasons or files
# What may be true of a run that can be rebuilt, and whether that calls for a look.
_REMARKS = {
    "older": ("recorded under an earlier commit's text, and asked again with today's.", False),
    "close": (
        "the recorded text is only close to the file's, and git holds no such version. It is replaced whole, "
        "with anything that code put inside it. If code does that, set [backtest] render.",
        True,
    ),
    "no prompt": ("the trace holds no system prompt. If the agent has one, set [backtest] prompt.", True),
    "fixed prompt": (
        "the system prompt holds no editable text, so only edits to the rest of the request are testable.",
        True,
    ),
    "inferred": (
        "the trace holds no tool definitions, so they are inferred from the calls, with no descriptions. "
        "Name their file in [backtest] tools.",
        True,
    ),
    "rendered": (
        "[backtest] render gives the base another system prompt than the recorded one. That is right only if "
        "the prompt has changed since.",
        True,
    ),
}


@dataclass
class RebuildSurvey:
    """Each count is of runs."""

    runs: int
    reasons: Counter[str] = field(default_factory=Counter)  # why they cannot be rebuilt
    files: Counter[str] = field(default_factory=Counter)  # that hold an editable file's text
    traits: Counter[str] = field(default_factory=Counter)
    unseen: list[str] = field(default_factory=list)  # editable files whose text no request holds

    @property
    def rebuilt(self) -> int:
        return self.runs - self.reasons.total()

    def remarks(self) -> Iterator[tuple[str, bool]]:
        """Each with whether it is a warning."""
        for why, runs in self.reasons.most_common(_MAX_NAMED):
            yield f"{counted(runs, 'run')} cannot: {why}", True
        if found := [f"{path} ({counted(runs, 'run')})" for path, runs in self.files.most_common()]:
            yield f"the requests hold text of {_some(found)}", False
        if self.unseen:
            yield f"no request holds text of {_some(self.unseen)}, so edits there are untestable.", True
        for trait, (remark, is_warning) in _REMARKS.items():
            if self.traits[trait]:
                yield f"{counted(self.traits[trait], 'run')}: {remark}", is_warning


def survey_runs(rebuilder: Rebuilder, harness: HarnessRepo, runs: Sequence[Run]) -> RebuildSurvey:
    survey, settings = RebuildSurvey(len(runs)), harness.config.settings.backtest
    is_rendered = bool(settings and settings.render)
    for run in runs:
        if reason := rebuilder.obstacle(run):
            survey.reasons[reason] += 1
            continue
        files, traits = set[str](), set[str]()
        for position in {run.steps[at].agent: at for at in rebuilder.positions(run)}.values():
            found, recorded = rebuilder.provenance(run, position), recorded_request(run, position)
            if is_rendered:
                request = rebuilder.request(harness.base, run, position)
                differs = recorded.system and request.system.split() != " ".join(recorded.system).split()
                traits |= {"rendered"} if differs else set()
                continue
            files |= found.files.keys()
            traits |= {*found.files.values(), found.tools}
            if not (found.prompt or (settings and settings.prompt)):
                traits.add("fixed prompt" if recorded.system else "no prompt")
        survey.files.update(sorted(files))
        survey.traits.update(traits)
    if not is_rendered:
        survey.unseen = [path for path in harness.editable_paths(harness.base) if path not in survey.files]
    return survey


def _some(names: list[str]) -> str:
    more = [counted(len(names) - _MAX_NAMED, "more file")] if names[_MAX_NAMED:] else []
    return listed(names[:_MAX_NAMED] + more)
