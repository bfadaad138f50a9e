"""A case, and the families of cases that must stay on one side of the split."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from climber.domain.conversation import scenario_of
from climber.util.text import Json, digest, fold, input_key

Split = Literal["dev", "holdout"]
ANY_OF = "any_of"  # an `expected` with only this key lists answers, of which any one will do
CHECK = "cluster_check"  # an `expected` with only this key is graded by that check, and not by the grader


@dataclass(frozen=True)
class Case:
    id: str
    input: Json
    expected: Json = None
    split: Split = "dev"
    group: str | None = None
    metadata: Json = None
    line: int = 0

    @cached_property
    def key(self) -> str:
        """Changes whenever what the agent is given changes."""
        return digest(self.id, self.input, self.metadata)


def families(cases: list[Case], *, by_metadata: bool = False) -> list[list[Case]]:
    """Cases joined by a shared group or the same input (and, if asked, the same metadata)."""
    keys = [input_key([case.input, case.metadata] if by_metadata else case.input) for case in cases]
    links = [
        (key, f"group {case.group}") for case, key in zip(cases, keys, strict=True) if case.group is not None
    ]
    if links:
        from scipy.cluster.hierarchy import DisjointSet  # slow to import, and most case files have no groups

        sets = DisjointSet([*keys, *(group for _, group in links)])
        for key, group in links:
            sets.merge(key, group)
        keys = [sets[key] for key in keys]
    joined = defaultdict(list)
    for case, key in zip(cases, keys, strict=True):
        joined[key].append(case)
    return list(joined.values())


def strings_in(value: Json) -> Iterator[str]:
    """Every string inside a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def is_check(expected: Json) -> bool:
    return isinstance(expected, dict) and list(expected) == [CHECK]


def telling_parts(case_input: Json) -> list[Json]:
    """What gives an input away. Of a conversation, that is the goal and the user's longest turn, since many
    others also have its "Yes, please"."""
    if not (scenario := scenario_of(case_input)):
        return [case_input]
    return [part for part in (scenario.goal, max(scenario.user_turns, key=len, default=None)) if part]


def holdout_texts(cases: list[Case]) -> frozenset[str]:
    """The folded strings of holdout inputs that no dev input has. Within a structured input, a single
    word is a label such as a role or a language, and gives no case away."""
    dev = {fold(text) for case in cases if case.split == "dev" for text in strings_in(case.input)}
    return frozenset(
        folded
        for case in cases
        if case.split == "holdout"
        for text in strings_in(telling_parts(case.input))
        if (folded := fold(text))
        and folded not in dev
        and (text == case.input or " " in folded or len(folded) > 15)
    )
