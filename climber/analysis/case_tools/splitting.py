"""Chooses a balanced split. A hash gives a third to the holdout only on average, and few cases stray far."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from climber.analysis.case_tools.split_writing import write_in_place, write_listed
from climber.config import Config
from climber.domain.case import Case, Split, families
from climber.domain.case_file import case_rows, parse_case
from climber.domain.near_duplicates import find_near_duplicates
from climber.store import Store
from climber.store.cases import load_retired, seen_cases
from climber.util.text import digest, input_key

HOLDOUT_SHARE = 1 / 3

_FEWEST_OF_A_KIND = 3  # cases with one answer or one `metadata`, for that to be spread over both sides
_WORTH_OFFERING = 0.12  # of the holdout's proper size, by which a split would change it


@dataclass(frozen=True)
class SplitPlan:
    cases: list[Case]  # as they are
    sides: dict[str, Split]  # by id, for those that were free to move
    seen: int  # cases that stay, since a night or a person has seen them or their like

    @property
    def holdout(self) -> int:
        return sum(self.sides.get(case.id, case.split) == "holdout" for case in self.cases)

    @property
    def moved(self) -> list[str]:
        return [case.id for case in self.cases if self.sides.get(case.id, case.split) != case.split]

    @property
    def offer(self) -> str | None:
        """What to tell a user whose split is far from balanced."""
        now = sum(case.split == "holdout" for case in self.cases)
        if abs(now - self.holdout) < max(1, _WORTH_OFFERING * self.holdout):
            return None
        return (
            f"The holdout has {now:,} of the {len(self.cases):,} cases. `climber cases split` would give it "
            f"{self.holdout:,}."
        )


def plan_split(config: Config, fewest: int, share: float = HOLDOUT_SHARE) -> SplitPlan:
    """`fewest` is how many cases a night needs on each side."""
    store, seen = Store(config.state), set[str]()
    if store.path.exists():
        with store.read() as connection:
            cases = config.load_cases(load_retired(connection))
            seen = seen_cases(connection, cases)
    else:
        cases = config.load_cases()
    rows = case_rows(config.cases_path, columns=config.settings.cases.columns)
    lines = {(row.line, input_key(case.input)) for row in rows for case, own in [parse_case(row, "")] if own}
    listed = config.listed_sides()
    chosen = {c.id for c in cases if (key := input_key(c.input)) in listed or (c.line, key) in lines}
    wanted = round(share * len(cases))
    if len(cases) >= 2 * fewest:
        wanted = min(max(wanted, fewest), len(cases) - fewest)
    return SplitPlan(cases, balance(cases, seen | chosen, wanted), len(seen - chosen))


def balance(cases: list[Case], fixed: Collection[str], wanted: int) -> dict[str, Split]:
    """Sides for the cases that are not `fixed`, so that the holdout has as near to `wanted` as may be.

    Families and near-duplicates move together. The rest are put in order of kind and dealt out evenly, so
    that each side has its share of each kind. The same cases always give the same split.
    """
    sides: dict[str, Split] = {}
    free = []
    for family in families(find_near_duplicates(cases).cases):
        if not (taken := {case.split for case in family if case.id in fixed}):
            free.append(family)
        elif len(taken) == 1:
            sides |= dict.fromkeys((case.id for case in family if case.id not in fixed), *taken)
    loose = {case.id for family in free for case in family}
    wanted -= sum(sides.get(case.id, case.split) == "holdout" for case in cases if case.id not in loose)
    counts = Counter(kind for case in cases for kind in _kinds(case))

    def place(family: list[Case]) -> tuple[object, ...]:
        first = min(family, key=lambda case: input_key(case.input))
        kinds = (kind if counts[kind] >= _FEWEST_OF_A_KIND else "" for kind in _kinds(first))
        return -len(family), *kinds, input_key(first.input)  # The small ones, last, make up for the large.

    owed = 0.0
    for family in sorted(free, key=place):
        owed += wanted / len(loose) * len(family)
        is_held_out = owed >= len(family) / 2
        owed -= len(family) * is_held_out
        sides |= dict.fromkeys((case.id for case in family), "holdout" if is_held_out else "dev")
    return sides


def write_split(config: Config, plan: SplitPlan) -> str:
    """Into the case file if it is one of Climber's own, or else beside climber.toml. Returns which file."""
    if write_in_place(config, plan.cases, plan.sides):
        return str(config.cases_path)
    write_listed(config, plan.cases, plan.sides)
    return str(config.sides_path)


def _kinds(case: Case) -> tuple[str, str]:
    return digest("expected", case.expected), digest("metadata", case.metadata)
