"""What a small suite can confirm about its own cases, and how often that is wrong.

suite.py gain [--world NAME]    one night of search, through the command line
suite.py looks [--useful]       one edit at the gate on each of ten nights. It does nothing, unless --useful
suite.py looks --commands       the same through the command line, which takes 100 times as long

Without --commands, the gate's own code plans each look and pools it, and a run passes by the very chance
that the world's agent has on that case.
"""

import argparse
import json
import random
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from statistics import fmean

import msgspec
import world as desk
from nights import WORLDS, Json, commit_edit, in_parallel, nightly, untested_edit, warm_world
from worlds import helpdesk

from climber.domain.candidate import Evidence
from climber.domain.case import Case
from climber.domain.case_file import read_cases
from climber.domain.night import Night
from climber.domain.rollout import Rollout
from climber.evaluation.gate.plan import plan_gate
from climber.evaluation.gate.verdict import compute_evidence
from climber.review.layout import describe_suite
from climber.util.tables import Row

START = datetime(2027, 1, 1, tzinfo=UTC)


def holdout(world: helpdesk.World) -> list[Case]:
    asked = (desk.module_of(world).request(n) for n in range(world.cases))
    cases, _ = read_cases([Row(n, {"id": f"t{n}", "input": text}) for n, text in enumerate(asked)], "")
    return [case for case in cases if case.split == "holdout"]


def chances(world: helpdesk.World, files: helpdesk.Files) -> dict[str, float]:
    model = world.model(*helpdesk.render(files, 0))
    return {case.id: model.pass_chance(int(case.id[1:])) for case in holdout(world)}


def judged(world: helpdesk.World, files: helpdesk.Files, winner: Json) -> Json:
    """A winner's claims, beside its true gain on the holdout's cases."""
    truth = fmean(chances(world, files).values()) - fmean(chances(world, world.start()).values())
    (low, high), suite = winner["suite"]["interval"], winner["suite"]
    found = {"suite": suite["verdict"], "verdict": winner["verdict"], "pairs": suite["pairs"]}
    return found | {"truth": truth, "width": high - low, "covers": low <= truth <= high}


def one_night(world: helpdesk.World, budget: int) -> Json:
    with warm_world(world) as repo:
        night = nightly(repo, "--budget", budget, "--seed", world.seed)
        winner = night["winner"]
        found = judged(world, desk.files_at(repo, winner["commit"]), winner) if winner else {}
    print(
        json.dumps({"world": world.seed, "rollouts": night["rollouts"], **found}), file=sys.stderr, flush=True
    )
    return found


def looks_by_command(world: helpdesk.World, budget: int, nights: int) -> Json:
    with warm_world(world) as repo:
        commit_edit(repo, files := untested_edit(world))
        flags = ["edit", "--budget", budget, "--seed", world.seed]
        winners = [nightly(repo, *flags, command="evaluate")["winner"] for _ in range(nights)]
    if len({(winner["id"], winner["look"]) for winner in winners}) > 1:
        raise RuntimeError(f"In world {world.seed}, one diff had several ids, or counted as several looks.")
    return {"looks": [judged(world, files, winner) for winner in winners]}


def looks_in_process(world: helpdesk.World, budget: int, nights: int) -> Iterator[Json]:
    cases, files, rng = holdout(world), untested_edit(world), random.Random(world.seed)
    sides, evidence = (chances(world, world.start()), chances(world, files)), None
    keys = dict.fromkeys(("base_commit", "base_files", "agent", "grader", "cases"), "")
    names = dict.fromkeys(("run_id", "commit", "files", "base_files", "agent", "case_key"), "")
    blank = Rollout(**names, night=1, purpose="gate", edits=[], case_id="", seed=0, ended_at=START, seconds=0)

    def run(key: str, side: dict[str, float]) -> Rollout:
        return msgspec.structs.replace(blank, case_id=key, score=float(rng.random() < side[key]))

    for number in range(1, nights + 1):
        started = START + timedelta(number)
        night = Night(
            number=number, kind="branch", seed=world.seed, budget=budget, started_at=started, **keys
        )
        had = {key: case.pairs for key, case in evidence.scores.items()} if evidence else {}
        night.gate_cases, night.gate_repeats = plan_gate(night, cases, budget, had)
        planned = (key for key in night.gate_cases for _ in range(night.gate_repeats - had.get(key, 0)))
        pooled = compute_evidence(
            [(run(k, sides[0]), run(k, sides[1])) for k in planned], cases, night, evidence
        )
        evidence = msgspec.json.decode(msgspec.json.encode(pooled), type=Evidence)  # as the store keeps it
        yield judged(world, files, {"verdict": evidence.verdict, "suite": describe_suite(evidence)})


def share(flags: Iterable[bool]) -> str:
    counted = list(flags)
    return f"{sum(counted)} of {len(counted)} ({fmean(counted):.1%})"


def report_gain(nights: list[Json]) -> None:
    gated = [night for night in nights if night]
    print(f"suite confirmed:    {share(night.get('suite') == 'confirmed' for night in nights)}")
    print(f"verdict confirmed:  {share(night.get('verdict') == 'confirmed' for night in nights)}")
    print(f"suite covers:       {share(night['covers'] for night in gated)}")
    means = (fmean(night[name] for night in gated) for name in ("truth", "width", "pairs"))
    print("Mean true gain {:.3f}, width {:.3f}, pairs {:.0f}".format(*means))


def report_looks(worlds: list[list[Json]]) -> None:
    for nights in sorted({1, len(worlds[0])}):
        so_far = [looks[:nights] for looks in worlds]
        print(
            f"After {nights} night(s), with a mean width of {fmean(own[-1]['width'] for own in so_far):.3f}:"
        )
        for claim in ("suite", "verdict"):
            confirmed = share(any(look[claim] == "confirmed" for look in own) for own in so_far)
            print(f"  {claim} ever confirmed: {confirmed}")
        print(f"  suite covers at every look: {share(all(look['covers'] for look in own) for own in so_far)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["gain", "looks"])
    parser.add_argument("--world", choices=["helpdesk", "rentals"], default="helpdesk")
    parser.add_argument("--worlds", type=int, help="40 for gain, and 200 for looks")
    parser.add_argument("--first", type=int, default=0, help="the first world's seed")
    parser.add_argument("--cases", type=int, default=40)
    parser.add_argument("--budget", type=int, default=600)
    parser.add_argument("--nights", type=int, default=10)
    parser.add_argument("--useful", action="store_true")
    parser.add_argument("--commands", action="store_true")
    args = parser.parse_args()
    is_gain = args.part == "gain"
    seeds = range(args.first, args.first + (args.worlds or (40 if is_gain else 200)))
    worlds = [WORLDS[args.world](seed, not (is_gain or args.useful), args.cases) for seed in seeds]
    jobs = [(world, args.budget, args.nights) for world in worlds]
    if is_gain:
        report_gain(list(in_parallel(one_night, [job[:2] for job in jobs])))
    elif args.commands:
        report_looks([row["looks"] for row in in_parallel(looks_by_command, jobs)])
    else:
        report_looks([list(looks_in_process(*job)) for job in jobs])


if __name__ == "__main__":
    main()
