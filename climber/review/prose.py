"""The evidence, in plain words. Every page, packet and message takes its sentences from here."""

from collections.abc import Sequence

from msgspec.structs import replace

from climber.domain.candidate import DECIDED, Candidate, Evidence, FaultCount
from climber.repo.diff_lines import FileDiff, parse_diff
from climber.repo.titles import as_clause, by_gain, join_titles
from climber.util.text import counted, listed, one_line

HOW_TO_REVISE = "To have it without an edit, at the cost of another look at the holdout:"
HOW_TO_ACCEPT_SUITE = (
    'It is confirmed on the holdout\'s own cases. If that is enough for you, set [goal] accept = "suite".'
)
WILL_GATHER = "More evidence could settle it, so a night with no new winner will gather some."
NONE_BROKEN = "No broken case was traced to it."
REWRITTEN = (
    "That is what lands. The edits below were found and tested one at a time, and a model then rewrote them "
    "as one change. Their lines are shown as they were first written."
)
BACKTEST_MEASURES = "This is a backtest: it measures recorded steps, not whole conversations."

_MEASURES = {"tokens": "tokens", "usd": "dollars", "seconds": "time"}
_SURELY_GONE = 6  # failures that all fall on the base's side by chance less than once in 50
_FEW_REPEATS = 3  # of a case, which cannot tell its loss from noise
_CASES = 12  # that a sentence names, the worst first
_FILES, _TITLES = 3, 4  # that the opening sentence names


def points(share: float) -> str:
    return f"{share * 100:+.1f}"


def span(evidence: Evidence) -> str:
    level = f"{100 - 200 * evidence.level:.4g}"
    return (
        f"{points(evidence.gain)} points ({level}% interval {points(evidence.low)} to "
        f"{points(evidence.high)})"
    )


def suite_span(evidence: Evidence) -> str:
    """The gain on the cases that were run. It has none if the gate ran before Climber measured that."""
    suite = evidence.suite
    assert suite
    if suite.exact:
        return f"{points(suite.gain)} points ({len(evidence.fixed):,} fixed, {len(evidence.broken):,} broken)"
    return span(replace(evidence, low=suite.low, high=suite.high))


def intervals(evidence: Evidence) -> list[tuple[str, Evidence]]:
    """What to chart, each with its caption. The holdout's own cases come first, where they say more."""
    if not (evidence.suite and _leads_with_suite(evidence)):
        return [("", evidence)]
    own = replace(evidence, low=evidence.suite.low, high=evidence.suite.high, verdict=evidence.suite.verdict)
    return [("On these cases", own), ("On new inputs", evidence)]


def _leads_with_suite(evidence: Evidence) -> bool:
    is_open = evidence.verdict == "inconclusive" and not evidence.is_cheaper
    return is_open and evidence.suite_verdict in ("confirmed", "worse")


def measures(evidence: Evidence) -> str | None:
    """What a backtest's gain is a gain in. Whatever shows that gain shows this too."""
    return BACKTEST_MEASURES if evidence.method == "backtest" else None


def grouped_runs(evidence: Evidence) -> list[str]:
    """Why a backtest may fix or break more runs than it has cases."""
    if evidence.method != "backtest" or len(evidence.scores) <= evidence.cases:
        return []
    return [
        f"Its {len(evidence.scores):,} runs make {counted(evidence.cases, 'case')}, since those that share a "
        "session, a case id or an input count once. What was fixed or broken is counted in runs."
    ]


def state(candidate: Candidate) -> str:
    return candidate.state.replace("_", " ") + (f" ({candidate.reason})" if candidate.reason else "")


def label(candidate: Candidate) -> str:
    """The verdict in a word or two."""
    evidence = candidate.evidence
    if evidence is None:
        return "not evaluated" if candidate.state in ("open", "refused") else "not confirmed"
    if candidate.is_no_improvement:
        return "no improvement found"
    word: str = (
        "no worse, and cheaper"
        if evidence.is_cheaper and evidence.verdict != "confirmed"
        else evidence.verdict
    )
    if _leads_with_suite(evidence):
        word = f"{'better' if evidence.suite_verdict == 'confirmed' else 'worse'} on the holdout's cases"
    return f"{word}, but breaks a limit" if evidence.breaches else word


def what_changes(candidate: Candidate, edits: Sequence[Candidate], diff: str) -> str:
    """The sentence that a packet, a merge commit and a pull request open with."""
    files, own = parse_diff(diff), [edit for edit in edits if not edit.is_rewrite]
    if not files:
        return f"{candidate.title.rstrip('.')}."
    if files[_FILES:]:
        added, removed = (sum(file.count(kind) for file in files) for kind in ("added", "removed"))
        done = f"adds {counted(added, 'line')} and removes {removed:,}, in {len(files):,} files"
    else:
        done = listed([_file_change(file) for file in files])
    if candidate.kind == "winner" and own and not edits[-1].is_rewrite:
        return f"This {done}: {as_clause(join_titles(by_gain(own), _TITLES))}."
    return f"This {done}: {as_clause(candidate.title)}."


def no_case_changed(edit: Candidate) -> str:
    """An edit may remove a fault from cases that then fail in another way."""
    said = "No dev case is known to have been fixed or broken by this edit alone."
    is_screened = edit.state == "stacked" and edit.dev_gain is not None and edit.reason
    return f"{said} Why the search kept it: {edit.reason}." if is_screened else said


def _file_change(file: FileDiff) -> str:
    added, removed, name = file.count("added"), file.count("removed"), one_line(file.name, 80)
    if added and removed and added != removed:
        return f"replaces {counted(removed, 'line')} of {name} with {added:,}"
    if added and removed:
        return f"changes {counted(added, 'line')} of {name}"
    if removed:
        return f"removes {counted(removed, 'line')} from {name}"
    return f"adds {counted(added, 'line')} to {name}" if added else f"changes {name}"


def summary(candidate: Candidate) -> str:
    return " ".join(
        filter(None, [_summary(candidate), measures(candidate.evidence) if candidate.evidence else None])
    )


def _summary(candidate: Candidate) -> str:
    """The strongest statement that is true. If that is of the holdout's own cases, it says so."""
    if (evidence := candidate.evidence) and _has_no_case(evidence):
        return f"{label(candidate).capitalize()}: every holdout case has a near-duplicate in dev."
    if evidence and _leads_with_suite(evidence) and not candidate.is_no_improvement:
        return (
            f"{label(candidate).capitalize()}: {suite_span(evidence)} on these {evidence.cases:,}, which the "
            f"search never saw. For new inputs it is inconclusive: {span(evidence)}."
        )
    if evidence:
        return (
            f"{label(candidate).capitalize()}: {span(evidence)} on {counted(evidence.cases, 'holdout case')}."
        )
    if candidate.state == "open":
        return "Not evaluated: no rollout has tested it."
    if candidate.kind == "edit" and candidate.state in ("stacked", *DECIDED):
        return f"An edit has no verdict of its own. It is {state(candidate)}."
    return f"It has not met the gate. It is {state(candidate)}."


def gated_in(winner: Candidate) -> str:
    """For an edit of this winner."""
    return f"It met the gate as part of {winner.id}, and the verdict is for all of that. {summary(winner)}"


def tally(candidate: Candidate) -> str | None:
    """What leads a packet whose gain is not confirmed."""
    evidence = candidate.evidence
    if evidence is None or evidence.verdict != "inconclusive" or evidence.is_cheaper:
        return None
    if candidate.is_no_improvement or _leads_with_suite(evidence):
        return None
    if _is_explained(evidence):
        return "Unconfirmed. The gain may come from a cache of the model's replies, and not from the change."
    said = f"It fixed {len(evidence.fixed)} and broke {len(evidence.broken)} holdout cases"
    if candidate.dev_fixed or candidate.dev_broken:  # Someone's own branch has been in no search.
        fixed, broken = len(candidate.dev_fixed), len(candidate.dev_broken)
        said += f", and in the search it fixed {fixed} and broke {broken} dev cases"
    return f"Unconfirmed. {said}. That may be chance."


def verdict(candidate: Candidate) -> list[str]:
    """Whether it is better, in a few short paragraphs."""
    evidence = candidate.evidence
    if evidence is None:
        return [summary(candidate), f"To take it to the gate: climber evaluate {candidate.id}"][
            : 1 + bool(candidate.commit and candidate.state not in DECIDED)
        ]
    if _has_no_case(evidence):
        return [
            "That cannot be told, since no holdout case is new to the search.",
            *_near_duplicates(evidence),
            "Add cases that ask other things.",
        ]
    said = [*_claims(evidence), *grouped_runs(evidence), *_near_duplicates(evidence), *warnings(evidence)]
    if saving := evidence.saving:
        said.append(
            f"It uses {saving.share:.0%} less in {_MEASURES[saving.measure]} (at least {saving.low:.0%}), "
            f"and loses less than the {saving.tolerance * 100:g} points that you allow. That counts as a "
            "win."
            if evidence.is_cheaper
            else f"It is not shown to be both cheaper in {_MEASURES[saving.measure]} and within "
            f"{saving.tolerance * 100:g} points of the base."
        )
    wider = ", so the interval is wider than at a first look" if evidence.look > 1 else ""
    said.append(f"This is look {evidence.look} at the holdout since the last confirmed winner{wider}.")
    if evidence.nights[1:]:
        said[-1] += f" Its evidence is from {len(evidence.nights)} nights, which count as one look."
    if evidence.unscored:
        said.append(
            f"{counted(evidence.unscored, 'case')} could not be scored, were skipped or were cut off by a "
            "cap, and are left out."
        )
    return said


def _claims(evidence: Evidence) -> list[str]:
    """Of new inputs and of the cases that were run, with the stronger claim first."""
    answer = {
        "confirmed": "Yes. The whole interval is above zero, so chance is not a likely cause.",
        "inconclusive": "Not shown. The interval includes zero, so the difference may be chance.",
        "worse": "No, it is worse. The whole interval is below zero.",
    }[evidence.verdict]
    fewest = min((case.pairs for case in evidence.scores.values()), default=evidence.repeats)
    times = "once" if evidence.repeats == 1 else f"{evidence.repeats} times"
    went = f"The mean score went from {evidence.base_score:.1%} to {evidence.score:.1%}"
    ran = (
        f"That is on {counted(evidence.cases, 'holdout case')} that the search never saw, each run "
        f"{times if fewest == evidence.repeats else f'{fewest} to {times}'} on both sides."
    )
    if _is_explained(evidence):
        return ["Not shown. A change that means nothing gains too.", f"{went}: {span(evidence)}. {ran}"]
    if not evidence.suite:
        return [answer, f"{went}: {span(evidence)}. {ran}"]
    new = f"On new inputs like these: {span(evidence)}."
    if evidence.verdict == "inconclusive" and not evidence.is_cheaper:
        new += " That includes zero, and more cases would narrow it."
    if not _leads_with_suite(evidence):
        return [answer, f"{went}. {ran}", new, on_own_cases(evidence)]
    found = (
        "Yes, on these cases." if evidence.suite_verdict == "confirmed" else "No, it is worse on these cases."
    )
    return [f"{found} For new inputs, that is not shown.", f"{went}. {ran}", on_own_cases(evidence), new]


def on_own_cases(evidence: Evidence) -> str:
    assert evidence.suite
    if evidence.suite.exact:
        why = "The agent repeated its replies exactly, so that is a count, with no chance in it."
    elif evidence.suite.verdict == "inconclusive":
        why = "That may be the agent's noise."
    else:
        why = "The agent's noise is not a likely cause."
    return f"On these very cases: {suite_span(evidence)}. {why}"


def fault(title: str, count: FaultCount | None) -> str:
    """Whether a cluster that an edit was written for is gone."""
    named = f'"{one_line(title, 120)}"'
    if count is None:
        return f"{named} was not looked for on the holdout, so it is not known to be gone."
    if not (count.base or count.candidate):
        return f"{named} was seen in no holdout run on either side, so the gate cannot say that it is gone."
    if not count.candidate:
        word = "is gone" if count.base >= _SURELY_GONE else "may be gone"
    elif count.candidate >= count.base:
        word = "is still there"
    else:
        word = "is rarer, but not gone" if 2 * count.candidate <= count.base else "is not gone"
    return (
        f"{named} {word}: {count.base:,} of the base's {counted(count.runs, 'holdout run')} failed that way, "
        f"and {count.candidate or 'none'} of the candidate's."
    )


def losses(evidence: Evidence) -> str | None:
    """Which of the cases that scored lower are worth opening. With many repeats, some always do by chance."""
    if not evidence.broken or not _has_many_noisy_repeats(evidence):
        return None
    if clear := [one_line(key, 40) for key in evidence.broken if evidence.scores[key].is_clear_loss]:
        return f"The drop is more than the agent's noise is likely to explain on {listed(clear[:_CASES])}."
    return "No case's drop is more than the agent's noise could explain."


def changed_cases(evidence: Evidence) -> str:
    fixed, broken = counted(len(evidence.fixed), "holdout case"), len(evidence.broken)
    if _has_many_noisy_repeats(evidence):
        return " ".join(
            filter(None, [f"It scored higher on {fixed}, and lower on {broken}.", losses(evidence)])
        )
    return f"It fixed {fixed} and broke {broken}."


def _has_many_noisy_repeats(evidence: Evidence) -> bool:
    return evidence.repeats > _FEW_REPEATS and any(case.replies is None for case in evidence.scores.values())


def unseen_harm(evidence: Evidence) -> str | None:
    """How much could be wrong with it, for all that the gate saw."""
    if not evidence.cases:
        return None
    missed = 1 - (2 * evidence.level) ** (1 / evidence.cases)
    said = (
        f"A harm to as many as {missed:.{0 if missed > 0.1 else 1}%} of new inputs could have gone unseen, "
        f"by touching none of the {counted(evidence.cases, 'case')}."
    )
    if evidence.low >= 0 or evidence.verdict == "worse":
        return said
    said += f" A net loss of {-evidence.low * 100:.1f} points on new inputs is not ruled out"
    if evidence.suite and evidence.suite.low < 0 <= evidence.suite.high:
        return f"{said}, nor one of {-evidence.suite.low * 100:.1f} on these cases."
    return f"{said}."


def _has_no_case(evidence: Evidence) -> bool:
    return bool(evidence.like_dev) and not (evidence.cases or evidence.unscored)


def _near_duplicates(evidence: Evidence) -> list[str]:
    said = []
    if evidence.like_dev:
        said.append(f"left out {counted(evidence.like_dev, 'holdout case')} with a near-duplicate in dev")
    if evidence.near_duplicates:
        said.append(
            f"counted {counted(evidence.near_duplicates, 'near-duplicate')} with the case that each repeats"
        )
    return [f"The gate {', and '.join(said)}. `climber cases check` names them."] if said else []


def warnings(evidence: Evidence) -> list[str]:
    """What the comparison showed to be wrong with the set-up."""
    said = []
    if (control := evidence.control) and control.explains_gain:
        said.append(
            "The base repeats its earlier replies exactly, and adding only white space to it also fixed "
            f"{control.fixed} of {counted(control.tried, 'case')} that this change fixed. So a cache "
            "probably replays old replies for the base, while any change gets fresh ones. Turn the cache off "
            "when CLIMBER_ROLLOUT is set, and evaluate again."
        )
    if effect := evidence.order_effect:
        said.append(
            f"State leaks between rollouts: a case scores {abs(effect) * 100:.0f} points "
            f"{'higher' if effect > 0 else 'lower'} when it has just been run, whichever side goes first. "
            "The order is random, so the verdict holds, but the noise can hide a real difference. Reset "
            "caches and test data for each rollout; see docs/evaluation.md."
        )
    if unread := evidence.unread:
        files = ", ".join(one_line(path, 60) for path in unread[:3]) + (" and more" if unread[3:] else "")
        said.append(
            f"A change in {files} reaches no recorded request, so that part is untestable by backtest. "
            "That is no sign that it is harmless."
            if evidence.method == "backtest"
            else f"The agent never opened what changed ({files}) in its copy, so the change was not tested. "
            "If it should have, it may be reading your checkout: try `climber doctor`."
        )
    return said


def _is_explained(evidence: Evidence) -> bool:
    return evidence.control is not None and evidence.control.explains_gain


def cost_heading(evidence: Evidence) -> str:
    return "For one call" if evidence.method == "backtest" else "For one run"


def costs(evidence: Evidence) -> list[tuple[str, str, str, str]]:
    """For each measure: the usual amount for one run before and after, and the change."""
    rows = []
    for name, field, form in (
        ("Tokens", "tokens", "{:,.0f}"),
        ("Reply length", "characters", "{:,.0f} characters"),
        ("Seconds", "seconds", "{:,.3f}"),
        ("Dollars", "usd", "${:,.4f}"),
    ):
        before, after = getattr(evidence.base_cost, field), getattr(evidence.cost, field)
        if field == "characters" and before == after == 0:  # It answers with calls alone.
            continue
        if before is not None and after is not None:
            rows.append(
                (
                    name,
                    form.format(before),
                    form.format(after),
                    f"{after / before - 1:+.0%}" if before else "",
                )
            )
        elif field == "characters" and (before, after) != (None, None):
            before, after = ("no reply" if side is None else form.format(side) for side in (before, after))
            rows.append((name, before, after, ""))
        elif field == "tokens":
            rows.append((name, "not reported", "not reported", ""))
    return rows
