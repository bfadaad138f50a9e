"""Whether a case can be run and graded."""

from climber.config import GraderSettings
from climber.domain.case import Case, is_check
from climber.domain.conversation import recording_problem
from climber.graders import KINDS, cluster_check


def unfit(case: Case, grader: GraderSettings | None) -> str | None:
    """Why not. It quotes no input."""
    if problem := recording_problem(case.input):
        return f"{problem}; see docs/conversations.md."
    if is_check(case.expected):
        return (problem := cluster_check.check(case.expected)) and f'"expected" {problem}; see docs/cases.md.'
    if grader and grader.kind in KINDS and (problem := KINDS[grader.kind][1](case.expected)):
        return f'"expected" {problem}. The {grader.kind} grader needs it; see docs/cases.md.'
    return None
