"""What a person says of a run."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from climber.domain.run import Run

LABEL = "label"  # the kind of finding that holds a person's word on a failure
NOTE_PREFIX = "A person's note: "  # in the feedback that an analyst is shown

LabelOutcome = Literal["pass", "fail"]


@dataclass(frozen=True)
class Label:
    run_id: str
    outcome: LabelOutcome | None = None  # None where there is only a note
    note: str | None = None
    position: int | None = None  # the step that went wrong
    cluster_id: str | None = None  # that the run was moved to
    labelled_by: str = ""
    labelled_at: datetime | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.outcome or self.note)

    def applied_to(self, run: Run) -> Run:
        """The run as an analyst is shown it."""
        said = [run.feedback, self.note and NOTE_PREFIX + self.note]
        run = msgspec.structs.replace(run, feedback="\n".join(filter(None, said)) or None)
        if self.outcome:
            run.outcome, run.score = self.outcome, float(self.outcome == "pass")
        return run


class Agreement(NamedTuple):
    """How one source of outcomes compares with people, on the runs of which both gave one."""

    source: str  # "judge", "trace" or "grader"
    model: str | None  # the judge's
    runs: int
    agreed: int
    missed_failures: int  # it passed them, and a person failed them
    false_failures: int
