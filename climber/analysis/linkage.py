"""Average-linkage clustering of wordings, in which earlier groups stay as they are."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from climber.models import embeddings
from climber.models.embeddings import Similarity, Vectors
from climber.store.symptoms import Signature

_NAME = re.compile(r"""\b[A-Za-z]+(?:_[A-Za-z]+)+\b|(?<=["'`])[a-z_.]+(?=["'`])""")
_CLAUSE_END = re.compile(r"(?<=[:.;\]]) ")
MAX_WORDINGS = 1000  # wordings compared by meaning at once, of the new and of the known; the rest go by words
_PER_GROUP = 20  # wordings that stand for a known group
_NEAR = 0.5  # the cosine of words at which one of the rest goes with a compared wording
_OTHER_TOOL = 0.1  # taken from the cosine of two errors from different tools
_TELLING = 4  # runs from which a wording's outcomes say whether it does harm


def link(rows: Sequence[Signature], *, prose: bool) -> dict[str, Signature]:
    """For each new wording that joins a group, that group's first member. Commonest rows come first."""
    likeness = embeddings.best_likeness()
    measure = likeness.prose if prose else likeness.errors
    rows = _without_boilerplate(rows)
    new = [row for row in rows if row.cluster_id is None]
    compared, known = new[:MAX_WORDINGS], _exemplars(rows)
    alike = _similarities(measure, compared, [*compared, *chain.from_iterable(known)])
    ends = np.cumsum([len(compared), *map(len, known)])
    founders = {}
    for numbers in _agglomerate(alike[:, : len(compared)], measure.least):
        means = [part.mean() for part in np.split(alike[numbers].mean(axis=0), ends)[1:-1]]
        joins = max(means, default=0) >= measure.least
        founder = known[int(np.argmax(means))][0] if joins else compared[numbers[0]]
        founders.update({compared[number].signature: founder for number in numbers})
    placed = [(row, founders[row.signature]) for row in compared]
    placed += [(row, members[0]) for members in known for row in members]
    return founders | _by_nearest(new[MAX_WORDINGS:], placed)


def _texts(rows: Sequence[Signature]) -> list[str]:
    return [row.wording or "" for row in rows]


def _without_boilerplate(rows: Sequence[Signature]) -> list[Signature]:
    """Drops the clauses that nearly every wording has, such as a grader's heading."""
    clauses = [_CLAUSE_END.split(text) for text in _texts(rows)]
    counts = Counter(clause for parts in clauses for clause in set(parts))
    usual = {clause for clause, count in counts.items() if count >= max(4, 0.8 * len(rows))}
    return [
        row._replace(wording=" ".join(part for part in parts if part not in usual) or row.wording)
        for row, parts in zip(rows, clauses, strict=True)
    ]


def _exemplars(rows: Sequence[Signature]) -> list[list[Signature]]:
    groups: dict[str, list[Signature]] = defaultdict(list)
    for row in rows:
        if row.cluster_id is not None:
            groups[row.cluster_id].append(row)
    largest = sorted(groups.values(), key=lambda members: -sum(row.runs for row in members))
    kept = [members[:_PER_GROUP] for members in largest]
    return kept[: np.searchsorted(np.cumsum([len(members) for members in kept]), MAX_WORDINGS, side="right")]


def _similarities(measure: Similarity, some: Sequence[Signature], others: Sequence[Signature]) -> Vectors:
    """Cosines, except that some wordings are not alike however they read."""
    alike = measure.vectors(_texts(some)) @ measure.vectors(_texts(others)).T
    (tool, name, harm, subject), (tools, names, harms, subjects) = _facts(some)[:, :, None], _facts(others)
    apart = ((name != names) & (name != 0) & (names != 0)) | (harm * harms < 0)
    apart |= (tool != tools) & (subject * subjects == 0)
    elsewhere = (tool != tools) & (tool != 0) & (tools != 0)
    return np.where(apart, 0, alike - np.float32(_OTHER_TOOL) * elsewhere)


def _facts(rows: Sequence[Signature]) -> NDArray[np.int64]:
    """As numbers: the tool, the first name from code, whether it does harm, and whether it has a subject."""
    facts = []
    for row, text in zip(rows, _texts(rows), strict=True):
        name = next((name for name in _NAME.findall(text) if name != row.tool), "")
        harm = 0 if row.runs < _TELLING else 1 if not row.passed else -(3 * row.passed >= row.runs)
        tool = zlib.crc32((row.tool or "").encode())
        facts.append((tool, zlib.crc32(name.encode()), harm, embeddings.has_subject(text)))
    return np.array(facts, dtype=np.int64).T


def _agglomerate(alike: Vectors, least: float) -> list[list[int]]:
    if len(alike) == 1:
        return [[0]]
    from scipy.cluster.hierarchy import fcluster, linkage

    distances = (1 - alike)[np.triu_indices(len(alike), 1)].clip(0).astype(np.float64)
    groups = defaultdict(list)
    for number, label in enumerate(fcluster(linkage(distances, "average"), 1 - least, "distance")):
        groups[label].append(number)
    return list(groups.values())


def _by_nearest(
    rest: Sequence[Signature], placed: Sequence[tuple[Signature, Signature]]
) -> dict[str, Signature]:
    founders: dict[str, Signature] = {}
    targets = [row for row, _ in placed]
    for start in range(0, len(rest), MAX_WORDINGS):
        chunk = rest[start : start + MAX_WORDINGS]
        for row, cosines in zip(
            chunk, _similarities(embeddings.BY_WORDS.errors, chunk, targets), strict=True
        ):
            if cosines.max() >= _NEAR:
                founders[row.signature] = placed[cosines.argmax()][1]
    return founders
