"""What an agent does where its runs go well. It checks a reply that has left the record."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from climber.domain.demands import aspects_of, whole_numbers
from climber.domain.run import Step
from climber.domain.step_index import fields_of, is_read_only
from climber.evaluation.backtest.turns import TEXT, Turn

_FEWEST_CALLS = 5  # to a tool, before anything is usual for it
_MOST_NOVEL = 0.1  # the share of values with a form of their own, above which an argument has no usual form
# The share of good turns from which an action is usual at a point. Reading or talking is an easy way round a
# step, so those need more.
_USUAL_CHANGE, _USUAL = 0.1, 0.25


class Habits:
    def __init__(self, sound: Iterable[Turn], every: Iterable[Turn]) -> None:
        """`sound` are the turns that have no fault."""
        self.free: dict[str, set[str]] = {}  # by tool, the arguments that the model picks freely
        self._next: dict[str, Counter[str]] = defaultdict(Counter)
        self._forms: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        self._accepted: Counter[str] = Counter()
        for turn in sound:
            self._next[turn.after][(turn.tools or [TEXT])[0]] += 1
            for call in (call for call in turn.calls if not call.is_error and call.input is not None):
                self._accepted[call.name or ""] += 1
                for path, values in fields_of(call.input).items():
                    self._forms[call.name or ""][path].update(aspects_of(values[:1], "form"))
        self._turns, self._given_up = Counter[str](), Counter[str]()
        for turn in (turn for turn in every if not turn.follows_error):
            self._turns[turn.after] += 1
            self._given_up[turn.after] += turn.gives_up

    def is_usual(self, after: str, action: str) -> bool:
        taken = self._next.get(after, Counter())
        least = _USUAL if action == TEXT or is_read_only(action) else _USUAL_CHANGE
        return taken[action] >= max(2, least * taken.total())

    def giving_up(self, after: str) -> float:
        """How often the agent gives up, or hands over, at this point."""
        return self._given_up[after] / (self._turns[after] + _FEWEST_CALLS)

    def odd_arguments(self, call: Step) -> set[str]:
        """Those in a form that the tool is not seen to accept, and those left out that it always gets."""
        if (calls := self._accepted[call.name or ""]) < _FEWEST_CALLS:
            return set()
        given, odd = fields_of(call.input), set()
        for path, forms in self._forms[call.name or ""].items():
            if path not in given:
                odd |= {path} if forms.total() == calls else set()
            elif sum(count == 1 for count in forms.values()) <= _MOST_NOVEL * forms.total():
                is_prose = any(" " in form for form in forms)
                odd |= set() if is_prose or forms.keys() >= {*aspects_of(given[path], "form")} else {path}
        return odd

    def mends_form(self, refused: Step, call: Step) -> bool:
        """Whether a call gives, in the usual form, the values that the refused one gave in another."""
        if call.name != refused.name or not (odd := self.odd_arguments(refused)) or self.odd_arguments(call):
            return False
        before, after = fields_of(refused.input), fields_of(call.input)
        return all(_keeps_number(str(before.get(path, "")), str(after[path])) for path in odd & after.keys())


def _keeps_number(before: str, after: str) -> bool:
    """Or a value in the right form, but made up, would count as a fix."""
    digits = "".join(filter(str.isdigit, after))
    return not digits or max(whole_numbers(before), key=len, default="") in digits
