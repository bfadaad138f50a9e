"""An outage is not a zero."""

import pytest

# The first request and every fourth after it meet trouble, unless they are being asked again.
FLAKY = """
    sound = answer

    def answer(request):
        places = [n for n, line in enumerate(open(TALLY)) if line.startswith(json.dumps(request)[:-1])]
        if len(places) == 1 and places[0] % 4 == 0:
            {}
        return sound(request)
"""
ON_BRANCH = """
    sound = answer

    def answer(request):
        if "trouble" in open("prompt.md").read():
            {}
        return sound(request)
"""
KNOWS_ALL = "know apples\nknow bread\nknow cheese\nknow dates\n"


@pytest.mark.parametrize(
    "trouble",
    ['return {"error": "overloaded"}', "sys.exit(75)", 'raise RuntimeError("Error code: 429 - slow down")'],
)
@pytest.mark.slow
def test_a_passing_outage_is_retried_and_costs_no_score(make, run, trouble):
    project = make(agent=FLAKY.format(trouble), cases=24, files={"prompt.md": KNOWS_ALL})
    night = run(project, "nightly", "--seed", 1, "--json").json
    rollouts = project.sql("FROM rollouts")
    assert {rollout["score"] for rollout in rollouts} == {1}
    assert night["rollouts"] == len(project.requests()) > len(rollouts)


def test_a_lasting_outage_stops_the_night_and_fails_no_case(make, run):
    project = make(agent='answer = lambda request: {"error": "the provider is down"}')
    assert "the provider is down" in run(project, "nightly", code=1).stderr
    assert {row["outcome"] for row in project.sql("FROM runs")} == {"unknown"}
    assert len(project.requests()) <= 21
    assert run(project, "status", "--json").json["attention"][0]["kind"] == "night_failed"


@pytest.mark.slow
def test_a_crashing_grader_scores_nothing_and_its_outputs_are_graded_once_it_is_mended(make, run):
    project = make(cases=24)
    grader = (project.root / "grader.py").read_text()
    project.configure(harness={"include": ["agent.py", "prompt.md"]})
    project.commit({"grader.py": "raise KeyError('expected')\n"})
    assert "grader failed" in run(project, "nightly", code=1).stderr
    assert {row["score"] for row in project.sql("FROM rollouts")} == {None}
    project.commit({"grader.py": grader})
    run(project, "nightly")
    assert None not in {row["score"] for row in project.sql("FROM rollouts")}


@pytest.mark.parametrize("trouble", ["1 / 0", 'return {"error": "no reply"}', "import time; time.sleep(60)"])
@pytest.mark.slow
def test_a_candidate_that_crashes_hangs_or_stays_unscored_has_failed(make, run, trouble):
    project = make(agent=ON_BRANCH.format(trouble), files={"prompt.md": KNOWS_ALL})
    project.branch("broken", {"prompt.md": KNOWS_ALL + "trouble\n"})
    project.configure(agent={"timeout": 5 if "sleep" in trouble else 300}, night={"retries": 0, "workers": 4})
    winner = run(project, "evaluate", "broken", "--budget", 18, "--json").json["winner"]
    assert (winner["gain"], winner["verdict"]) == (-1, "worse")


# Once the file `down` holds a number, every request after that many goes wrong.
GOES_DOWN = """
    sound = answer

    def answer(request):
        down = TALLY + ".down"
        if os.path.exists(down) and len(open(TALLY).readlines()) > int(open(down).read()):
            {}
        return sound(request)
"""
TROUBLES = {
    "expired key": 'raise RuntimeError("Error code: 401 - invalid x-api-key")',
    "any crash": 'raise KeyError("MODEL_KEY")',
    "an apology": 'return {"output": f"Sorry, something went wrong (request {request[\'seed\']})."}',
}


def go_down(project, after=0):
    (down := project.top.with_suffix(".tally.down")).write_text(str(len(project.requests()) + after))
    return down


def is_clean(project, status):
    """No rollout that the trouble failed has a score, and no look was spent."""
    failed = project.sql("SELECT DISTINCT feedback FROM runs WHERE outcome = 'fail'")
    assert {row["feedback"] for row in failed} <= {"lost on cheese", "lost on dates"}
    assert (status["holdout_looks"], status["attention"][0]["kind"]) == (0, "night_failed")
    return True


@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_check_gives_no_verdict_where_neither_side_can_run(make, run, trouble):
    project = make(agent=GOES_DOWN.format(TROUBLES[trouble]), cases=36, night={"retries": 0})
    project.branch("bad", {"prompt.md": "know nothing\n"})
    go_down(project)
    said = run(project, "evaluate", "bad", "--check", code=1).stderr
    assert any(cause in said for cause in ("401", "MODEL_KEY", "Sorry, something"))
    assert is_clean(project, run(project, "status", "--json").json)


@pytest.mark.parametrize(
    ("trouble", "purpose"), [*((name, "screen") for name in TROUBLES), ("an apology", "gate")]
)
@pytest.mark.slow
def test_an_outage_in_mid_night_leaves_no_score_look_or_dropped_edit(
    make, run, first_night, trouble, purpose
):
    project = make(agent=GOES_DOWN.format(TROUBLES[trouble]), cases=90, night={"retries": 0})
    purposes = [row["purpose"] for row in first_night.sql("FROM rollouts ORDER BY ended_at")]
    down = go_down(project, purposes.index(purpose) + 10 * (purpose == "gate"))
    run(project, "nightly", "--seed", 1, "--workers", 1, code=1)
    assert is_clean(project, run(project, "status", "--json").json)
    states = {row["state"] for row in project.sql("FROM candidates WHERE id LIKE 'e%'")}
    assert states == {"open" if purpose == "screen" else "stacked"}
    down.unlink()
    winner = run(project, "nightly", "--seed", 1, "--json").json["winner"]
    assert (winner["verdict"], winner["look"], winner["gain"]) == ("confirmed", 1, first_night.winner["gain"])


def test_a_branch_that_mends_a_base_that_cannot_run_is_better(make, run):
    project = make(agent=ON_BRANCH.format("1 / 0"), cases=24, files={"prompt.md": "trouble\n"})
    project.branch("mended", {"prompt.md": KNOWS_ALL})
    assert run(project, "evaluate", "mended", "--check", "--budget", 24, "--json").json["check"]["gain"] == 1


def test_outages_that_fall_on_both_sides_are_held_against_neither(make, run):
    flaky = """
        sound = answer
        answer = lambda r: sound(r) if len(open(TALLY).readlines()) % 7 else {"error": "503"}
    """
    project = make(agent=flaky, cases=90, files={"prompt.md": KNOWS_ALL}, night={"retries": 0})
    project.branch("same", {"prompt.md": KNOWS_ALL + "\n"})
    assert run(project, "evaluate", "same", "--workers", 1, "--json").json["winner"]["gain"] == 0
