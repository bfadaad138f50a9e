"""The checks that every edit passes before a rollout is paid for, whichever analyst wrote it."""

import re
from collections.abc import Collection

from climber.config import Config
from climber.domain.candidate import Change
from climber.domain.case import Case
from climber.proposals import syntax
from climber.proposals.guards import frozen
from climber.proposals.guards.format_strings import breaks_format
from climber.proposals.guards.hunks import Hunk, fingerprint, hunks, text_of
from climber.proposals.guards.named_strings import changes_only
from climber.proposals.guards.paths import editable_names, is_editable, path_problem
from climber.proposals.guards.placeholders import added_placeholders, lost_placeholders
from climber.proposals.guards.quotes import CaseTexts, unescaped
from climber.proposals.guards.replies import reply_problem
from climber.util.encoding import decode
from climber.util.masking import Masker
from climber.util.text import one_line

__all__ = ["Guards", "fingerprint", "is_editable"]


class Guards:
    def __init__(self, config: Config, cases: list[Case], protected: Collection[str]) -> None:
        """`protected` are files and folders that may never change, even where they match `editable`."""
        self._harness = config.settings.harness
        self._protected = [*protected, config.settings.cases.path]
        self._masker = Masker(config.settings.ingest.mask, config.settings.ingest.mask_emails)
        self._cases = CaseTexts(cases)

    def refusal(self, changes: list[Change]) -> str | None:
        """Why the edit may not be tried. The reason never repeats holdout text or a secret."""
        changes = [change for change in changes if change.before != change.after]
        if not changes:
            return "The edit is empty: it changes nothing."
        for change in changes:
            if change.before is None and (leak := self._leak(hunks("", change.path))):
                return f"The name of a new file has {leak}."
            if problem := path_problem(change, self._harness, self._protected):
                return f"{one_line(change.path)} {problem}."
            if change.after and decode(change.after.data) is None:
                return f"{one_line(change.path)} is not a text file."
        texts = [(text_of(change.before), text_of(change.after)) for change in changes]
        if all("".join(before.split()) == "".join(after.split()) for before, after in texts):
            return "The edit is empty: it changes only whitespace."
        growth, limit = sum(len(after) - len(before) for before, after in texts), self._harness.max_growth
        if growth > limit:
            return f"The edit adds {growth:,} characters, and [harness] max_growth allows {limit:,}."
        return next(filter(None, map(self._content_problem, changes)), None)

    def quoted(self, changes: list[Change]) -> list[str]:
        """The ids of the dev cases whose input the edit adds. It proves nothing on those."""
        return self._cases.quoted(
            [hunk for change in changes for hunk in hunks(text_of(change.before), text_of(change.after))]
        )

    def _content_problem(self, change: Change) -> str | None:
        name, before, after = one_line(change.path), text_of(change.before), text_of(change.after)
        changed = hunks(before, after)
        # Leaks come first, because a parser's message may repeat what it read.
        if leak := self._leak(changed):
            return f"The edit to {name} adds {leak}."
        if not frozen.is_intact(before, after):
            return f"The edit changes a frozen region of {name}, or its {frozen.FREEZE} markers."
        if problem := reply_problem(change.path, before, after, changed):
            return f"{name} {problem}."
        data = change.after.data if change.after else b""
        if problem := syntax.new_problem(change.path, change.before.data if change.before else None, data):
            return f"The file no longer parses. {one_line(self._masker.text(problem), 300)}."
        if lost := lost_placeholders(change.path, before, after):
            return f"{name} loses the template placeholder {one_line(', '.join(lost))}."
        if (names := editable_names(change.path, self._harness.editable)) and not changes_only(
            change.path, before, after, names
        ):
            return f"The edit changes more of {name} than the text of {', '.join(names)}."
        if change.before and (added := added_placeholders(change.path, before, after)):
            return f"{name} gains the template placeholder {one_line(', '.join(added))}, which nothing fills."
        if breaks_format(change.path, before, after):
            return f"{name} gains a brace that str.format would take for a placeholder. Write {{{{ and }}}}."
        return None

    def _leak(self, changed: list[Hunk]) -> str | None:
        old, new = "\n".join(hunk.old for hunk in changed), "\n".join(hunk.new for hunk in changed)
        if self._secrets(new) - self._secrets(old):
            return "what looks like a secret, or text that [ingest] masks"
        return "text from a holdout case" if self._cases.adds_holdout(changed) else None

    def _secrets(self, text: str) -> set[str]:
        """The words that masking takes out. One that was there before is not held against an edit."""
        views = {text, unescaped(text)}
        return {
            word
            for view in views
            for word in set(_WORD.findall(view)) - set(_WORD.findall(self._masker.text(view)))
        }


_WORD = re.compile(r"[\w@+/-]+")
