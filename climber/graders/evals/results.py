"""What a suite's host says of a test, as an agent's answer."""

import re
from dataclasses import replace
from functools import cached_property

from climber.config import Config
from climber.domain.case import Case, holdout_texts, strings_in
from climber.domain.rollout import SKIPPED
from climber.processes import Answer
from climber.processes.replies import provider_trouble_in
from climber.util.text import Json, fold, one_line

_WITHHELD = "[text of a holdout case]"


class SuiteResults:
    def __init__(self, config: Config) -> None:
        self._config = config

    def read(self, answer: Answer, case: Case) -> Answer:
        """A tool counts a provider's outage as a failed test, and a test's message may show other tests."""
        if answer.reply is None:
            return answer
        reply = dict(answer.reply)
        if trouble := provider_trouble_in(reply.pop("raised", "")):
            return Answer(None, answer.seconds, "outage", one_line(trouble, 500))
        if "skipped" in reply:  # A holdout test's reason may quote it.
            reason = one_line(reply["skipped"], 200) if case.split == "dev" else ""
            return Answer(None, answer.seconds, "outage", f"{SKIPPED} ({reason})" if reason else SKIPPED)
        if case.split == "dev":
            own = fold(" ".join(strings_in([case.input, case.expected])))
            reply |= {key: self._without_holdout(reply[key], own) for key in ("output", "feedback")}
        return replace(answer, reply=reply)

    @cached_property
    def _holdout(self) -> list[str]:
        cases = [replace(case, input=[case.input, case.expected]) for case in self._config.load_cases()]
        return sorted((text for text in holdout_texts(cases) if " " in text), key=len, reverse=True)

    def _without_holdout(self, value: Json, own: str) -> Json:
        if isinstance(value, list):
            return [self._without_holdout(item, own) for item in value]
        if isinstance(value, dict):
            return {key: self._without_holdout(item, own) for key, item in value.items()}
        if isinstance(value, str):
            # An assertion shows a text as Python would write it.
            folded = fold(re.sub(r"\\[nt]", " ", value).replace("\\", ""))
            for text in (text for text in self._holdout if text in folded and text not in own):
                letters = (r"(?:\s|\\[nt])+" if char == " " else rf"\\?{re.escape(char)}" for char in text)
                value = re.sub(rf"(?<!\w){''.join(letters)}(?!\w)", _WITHHELD, value, flags=re.IGNORECASE)
        return value
