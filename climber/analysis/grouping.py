"""Gives each new signature a symptom: that of the wordings that mean the same, or one of its own."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from climber.domain.rule import RULE
from climber.store.symptoms import Signature
from climber.util.text import digest

_PROSE = ("feedback", "judge")
_SELF_EXPLAINING = 3  # words from which the same message is the same fault, whichever tool gave it
_FREE_PROSE = 13  # words from which a grader's feedback may be a model's, and so never the same twice


@lru_cache(maxsize=4096)
def symptom_id(signature: str) -> str:
    """The id of the symptom, and so of the cluster, that a signature founds."""
    shared = signature.rpartition("#")[0] if signature.startswith(f"{RULE}:") else signature
    return "c" + digest(shared)[:9]


def group(fresh: Sequence[Signature], known: Sequence[Signature]) -> dict[str, str]:
    """The symptom of each fresh signature. Both lists have the commonest first."""
    symptoms = {row.signature: symptom_id(row.signature) for row in fresh}
    first_said: dict[tuple[str, str], Signature] = {}
    echoes = {}
    scopes: dict[str, list[Signature]] = defaultdict(list)
    for row in (*known, *fresh):
        if not row.wording:
            continue
        scope = "tool_error" if row.kind == "invalid_arguments" else row.kind
        first = first_said.setdefault((scope, row.wording.casefold()), row)
        if first is not row and row.cluster_id is None and _explains_itself(row.wording):
            echoes[row.signature] = first
        elif row.cluster_id or not _is_set_phrase(row):
            scopes[scope].append(row)
    widespread = {first.signature for first in echoes.values()}
    for scope, rows in scopes.items():
        rows = [row._replace(tool=None) if row.signature in widespread else row for row in rows]
        if len(rows) > 1 and rows[-1].cluster_id is None:
            from climber.analysis.linkage import link  # slow to import, and seldom needed

            for signature, founder in link(rows, prose=scope in _PROSE).items():
                symptoms[signature] = founder.cluster_id or symptom_id(founder.signature)
    return symptoms | {echo: first.cluster_id or symptoms[first.signature] for echo, first in echoes.items()}


def _is_set_phrase(row: Signature) -> bool:
    """Whether the user's own tools or grader word a fault so, in rollouts, and mean no other by it.

    Two faults in one cluster would make the cure of either look like a failure. One fault in two
    clusters costs little: the edit for one clears the other.
    """
    if row.rollout_cases is None:
        return False
    return row.kind != "feedback" or row.rollout_cases > 1 or len((row.wording or "").split()) < _FREE_PROSE


def _explains_itself(wording: str) -> bool:
    return sum(word.isalpha() for word in wording.split()) >= _SELF_EXPLAINING
