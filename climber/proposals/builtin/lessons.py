"""What a cluster's failures can teach, and what has been said already."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from climber.domain.run import Run
from climber.proposals.briefs import Brief
from climber.proposals.builtin.places import EditableFiles
from climber.proposals.builtin.requests import request_of
from climber.proposals.builtin.wording import clean
from climber.proposals.guards.quotes import phrase, unescaped, words

MOST_QUOTED = 3


@dataclass(frozen=True)
class Lesson:
    """One sentence to add, or to put in the place of other text. It refers to nothing around it, so it
    can be kept or taken out by itself."""

    about: str | None  # the tool or label whose description it joins; None for the prompt
    text: str
    title: str
    reason: str
    is_tool: bool = True
    gist: str | None = None  # the part that must be new, where that is not all of it
    parameter: str | None = None  # of the tool, where it joins that parameter's description
    replaces: str = ""  # an earlier sentence or, where there is no `text`, the line to remove
    risks: tuple[str, ...] = ()


def on_tool(tool: str, parameter: str | None, text: str, title: str, reason: str) -> Iterator[Lesson]:
    """For the parameter's description or, where that cannot be edited, the tool's, or else the prompt."""
    for name in dict.fromkeys([parameter, None]):
        yield Lesson(tool, text, title, reason, parameter=name)
    yield Lesson(
        None, text if tool in text else f"Calling {clean(tool, 80)}: {text}", title, reason, gist=text
    )


class Study:
    """A brief, with the harness that it is about."""

    def __init__(self, brief: Brief, harness: EditableFiles, *, may_quote: bool) -> None:
        self.may_quote = may_quote
        self.brief = brief
        self.harness = harness
        self.tool = brief.cluster.tool or next((item.tool for item in brief.findings if item.tool), None)
        self.advice: str | None = None  # what a person has to do, since no sentence can

    def is_new(self, lesson: Lesson) -> bool:
        if not lesson.text:
            removed = (
                line[1:] for edit in self.brief.history for line in edit.diff.split("\n") if line[:1] == "-"
            )
            # Whether an edit that it has just kept is spare is for the search to find out.
            kept = (_added_words(edit.diff) for edit in self.brief.history if edit.state == "stacked")
            line = phrase(lesson.replaces)
            return line not in map(phrase, removed) and not any(line in added for added in kept)
        if lesson.about is None:
            return self.is_unsaid(lesson.gist or lesson.text)
        # Another tool may need the same sentence.
        own = (edit.diff for edit in self.brief.history if edit.cluster_id == self.brief.cluster.id)
        places = [*self.harness.places(lesson.about, lesson.parameter), *self.harness.places(lesson.about)]
        places += self.harness.places(None)[:1]
        said = [*(phrase(place.slot.text) for _, place in places), *map(_added_words, own)]
        return not any(phrase(lesson.text) in text for text in said)

    def is_unsaid(self, text: str) -> bool:
        """Whether neither the harness nor an earlier edit has these words."""
        wanted = phrase(text)
        return bool(wanted.strip()) and not self.harness.says(wanted) and wanted not in self._tried

    def examples(self, failures: list[Run], alike: Iterable[Run] = ()) -> list[Run]:
        """The failures that best stand for the rest, among those not yet quoted. None, unless quoting is on.

        A cluster of more than three keeps one unquoted, on which an edit can prove itself.
        """
        fresh = self._fresh(failures)
        spared = len(set(map(request_of, failures))) > MOST_QUOTED
        return _typical(fresh, [*failures, *alike], min(MOST_QUOTED, len(fresh) - spared))

    def anchors(self, alike: list[Run], failures: list[Run]) -> list[Run]:
        """Typical requests that went right. Half stay unquoted, to show whether an edit does harm."""
        failed = set(map(request_of, failures))
        fresh = {text: run for text, run in self._fresh(alike).items() if text not in failed}
        return _typical(fresh, [*failures, *alike], min(MOST_QUOTED, len(fresh) // 2))

    def _fresh(self, runs: list[Run]) -> dict[str, Run]:
        return {text: run for run in runs if self.may_quote and self.is_unsaid(text := request_of(run))}

    @cached_property
    def _tried(self) -> str:
        return "|".join(_added_words(attempt.diff) for attempt in self.brief.history)


def _typical(choices: dict[str, Run], among: list[Run], count: int) -> list[Run]:
    """Each is the request that has most of the words common in `among` which those before it lack."""
    left = {text: set(words(text)) for text in choices}
    weight = Counter(word for text in set(map(request_of, among)) for word in set(words(text)))

    def coverage(text: str) -> float:
        return sum(weight[word] - 1 for word in left[text]) / math.sqrt(len(left[text]))

    chosen = []
    for _ in range(count):
        best = max(left, key=coverage)
        chosen.append(choices[best])
        for word in left.pop(best):
            weight[word] = 1
    return chosen


@lru_cache(maxsize=4096)
def _added_words(diff: str) -> str:
    added = "\n".join(line[1:] for line in diff.split("\n") if line.startswith("+"))
    return phrase(added) + phrase(unescaped(added))
