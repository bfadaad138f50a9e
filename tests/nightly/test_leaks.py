"""What one rollout leaves behind for another is not taken for a gain or a loss."""

from itertools import groupby

import pytest

KNOWS_HALF = "know apples\nknow bread\n"
# A lookup fails the first time that it is made, whatever the prompt.
COLD = """
    def answer(request):
        open("prompt.md").read()
        asked = sum(json.loads(line)["case_id"] == request["case_id"] for line in open(TALLY))
        return {"output": "ok" if asked > 1 else f"{request['input']} timed out"}
"""
# Replies are cached by prompt and input. A fresh one is right as often as the file `quality` says.
CACHED = """
    import hashlib, random

    def answer(request):
        prompt = open("prompt.md").read().strip()
        key = TALLY + ".cache/" + hashlib.md5((prompt + request["input"]).encode()).hexdigest()
        if not os.path.exists(key):
            quality = 1 if "fix" in prompt else float(open(TALLY + ".cache/quality").read())
            open(key, "w").write("ok" if random.Random(key[-32:]).random() < quality else "no")
        return {"output": open(key).read()}
"""


@pytest.mark.parametrize("workers", [1, 8])
def test_a_warm_cache_confirms_nothing_and_is_named(make, run, workers):
    project = make(agent=COLD, cases=90)
    project.branch("blank", {"prompt.md": KNOWS_HALF + "\n"})
    winner = run(project, "evaluate", "blank", "--budget", 80, "--workers", workers, "--json").json["winner"]
    assert winner["verdict"] == "inconclusive"
    assert abs(winner["gain"]) < 0.1
    packet = " ".join(run(project, "review", winner["id"]).stdout.split())
    assert "State leaks between rollouts: a case scores 100 points higher" in packet


def test_blocks_change_the_prompt_seldom_and_still_find_a_warm_cache(make, run):
    note = 'print(len(open("prompt.md").read()), file=open(TALLY + ".seen", "a"))'
    noting = COLD.replace('open("prompt.md").read()', note)
    project = make(agent=noting, cases=90, night={"block_cases": 15})
    project.branch("blank", {"prompt.md": KNOWS_HALF + "\n"})
    said = run(project, "evaluate", "blank", "--budget", 64, "--workers", 1, "--json").json
    evidence = run(project, "review", "--json", said["winner"]["id"]).json["evidence"]
    assert (evidence["verdict"], evidence["order_effect"]) == ("inconclusive", 1)
    seen = project.top.with_suffix(".tally.seen").read_text().split()
    assert len(seen) >= 40
    assert len(list(groupby(seen))) <= 8


def test_a_deterministic_agent_is_confirmed_with_no_warning(first_night, run):
    evidence = run(first_night, "review", "--json").json["evidence"]
    assert (evidence["verdict"], evidence["order_effect"], evidence["unread"]) == ("confirmed", None, [])
    assert evidence["control"] == {"tried": 6, "fixed": 0, "explains_gain": False}


@pytest.mark.parametrize(
    ("change", "quality", "verdict"), [("nothing", 0.95, "inconclusive"), ("fix", 0.2, "confirmed")]
)
def test_a_cached_base_is_beaten_only_by_more_than_a_harmless_change_brings(
    make, run, change, quality, verdict
):
    project = make(agent=CACHED, cases=90)
    (cache := project.top.with_suffix(".tally.cache")).mkdir()
    (cache / "quality").write_text("0.2")
    for name in ("first", change):
        project.branch(name, {"prompt.md": f"{KNOWS_HALF}{name}\n"})
    run(project, "evaluate", "first", "--budget", 90)
    (cache / "quality").write_text(str(quality))
    said = run(project, "evaluate", change, "--budget", 90, "--json").json["winner"]
    assert (said["verdict"], said["interval"][0] > 0) == (verdict, True)
    assert ("cache" in run(project, "review", said["id"]).stdout) == (verdict == "inconclusive")


def test_a_cache_that_was_filled_before_climber_ran_is_found_too(make, run):
    filled = CACHED + '\n    fresh = answer\n    answer = lambda r: fresh(r) if open("prompt.md").read() != '
    project = make(agent=filled + f"{KNOWS_HALF!r} else {{'output': r['input']}}\n", cases=90)
    (cache := project.top.with_suffix(".tally.cache")).mkdir()
    (cache / "quality").write_text("1")
    project.branch("blank", {"prompt.md": f"{KNOWS_HALF}nothing\n"})
    said = " ".join(run(project, "evaluate", "blank", "--budget", 90).stdout.split())
    assert "Inconclusive: +100.0" in said
    assert "Turn the cache off" in said


def test_doctor_warns_of_a_cache(make, run):
    project = make(agent="# set_llm_cache(SQLiteCache())", cases=12)
    [check] = [check for check in run(project, "doctor", "--json").json["checks"] if check["name"] == "cache"]
    assert check["warning"]
    assert check["detail"].startswith("set_llm_cache in agent.py may be a cache")
