"""One edit to the prompt for a mistake that spans tools, on a clinic's and a warehouse's made-up runs."""

from datetime import UTC, datetime, timedelta

import pytest

from climber.analysis import lone_cluster
from climber.analysis.detectors import calls, tools
from climber.domain.case import Case
from climber.domain.run import Step
from climber.proposals.briefs import Brief
from climber.proposals.builtin import BuiltinAnalyst
from tests.proposals.builtin.briefs import call, run

PROMPT = "Run the front desk.\n"
# It is Wednesday, 11 June 2031.
DATES = [
    ("Book me in tomorrow", "book.day", "tomorrow", "2031-06-12"),
    ("Move it to the 20th of this month", "move.new_date", "2024-01-20", "2031-06-20"),
    ("Any slot today?", "book.day", "today", "2031-06-11"),
]
WEEKDAYS = [
    ("Book next Monday", "book.day", "Monday", "2031-06-16"),
    ("Move it to Tuesday next week", "move.new_date", "Tuesday", "2031-06-17"),
    ("This Friday, please", "book.day", "Friday", "2031-06-13"),
]
FORM = "Write dates as YYYY-MM-DD"
MONTH = "The year is 2031 and the month is 06, so a date in this month is 2031-06-DD"


def failure(asked, where, given, wanted, **fields):
    tool, key = where.split(".")
    steps = [Step("user", output=asked), call(tool, **({} if given is None else {key: given}))]
    return run(asked, *steps, outcome="fail", expected=[{"name": tool, "arguments": {key: wanted}}], **fields)


@pytest.fixture
def teach(tmp_path):
    """Gives what is added to the prompt for the first failure's cluster, and the proposal."""

    def teach(rows, others=(), prompt=PROMPT, detect=calls.mismatches):
        (tmp_path / "prompt.md").write_text(prompt)
        failures = [failure(*row) if isinstance(row, tuple) else row for row in rows]
        findings = [finding for each in failures for finding in detect(each)]
        dev = [Case(f"d{n}", r[0], failure(*r).expected, "dev") for n, r in enumerate(others)]
        files = ["prompt.md"]
        brief = Brief(lone_cluster(findings[:1]), failures, findings, [], [], files, files, 0, dev_cases=dev)
        proposal = BuiltinAnalyst().propose(brief, tmp_path)
        return (tmp_path / "prompt.md").read_text().removeprefix(prompt).strip(), proposal

    return teach


def test_a_run_has_a_symptom_for_each_kind_of_mistake_whatever_the_tool():
    wanted = {"day": "2031-06-12", "beds": "2", "ward": "East"}
    made = call("admit", day="tomorrow", beds=2, ward="West")
    found = list(calls.mismatches(run("Hi", made, expected=[{"name": "admit", "arguments": wanted}])))
    assert [(finding.tool, finding.title) for finding in found] == [
        (None, "Writes or works out a date wrongly"),
        (None, "Gives a number, or a yes or no, in the wrong form"),
        ("admit", "Calls admit with the wrong ward"),
    ]
    assert {f.signature for row in DATES for f in calls.mismatches(failure(*row))} == {found[0].signature}


def test_the_day_is_inferred_and_its_risk_is_stated(teach):
    added, proposal = teach(DATES)
    assert added == f'Today is Wednesday 2031-06-11. {FORM}. {MONTH} ("the 20th" -> "2031-06-20").'
    assert "have your code put the current date" in proposal.risks[0]
    assert "in 3 cases" in proposal.rationale


def test_what_the_prompt_says_is_not_said_again_for_each_argument(teach):
    added, _ = teach(DATES, WEEKDAYS)
    again, proposal = teach(DATES, WEEKDAYS, f"{PROMPT}{added}\n")
    assert again == ""
    assert "has nothing to add" in proposal.fault


def test_one_stray_phrase_among_many_does_not_hide_the_day(teach):
    stray = ("I am busy today, so book the 25th", "book.day", "25th", "2031-06-25")
    assert teach([*DATES, *WEEKDAYS, stray])[0].startswith("Today is Wednesday 2031-06-11.")


def test_only_the_month_is_given_where_the_day_is_open(teach):
    rows = [(f"The {n}th of this month", "book.day", f"{n}th", f"2031-06-{n}") for n in (14, 17, 25)]
    assert teach(rows)[0].startswith("The current month is 2031-06. ")


def test_requests_about_the_past_give_the_day_too(teach):
    rows = [
        ("Sales for yesterday", "sales.day", "yesterday", "2031-06-10"),
        ("Returns of last Friday", "returns.day", "Friday", "2031-06-06"),
        ("Sales for the day before yesterday", "sales.day", "Monday", "2031-06-09"),
    ]
    assert teach(rows)[0] == f"Today is Wednesday 2031-06-11. {FORM}. {MONTH}."


@pytest.mark.parametrize(
    "rows",
    [
        DATES[:2],
        [("Tomorrow", f"tool{n}.day", "tomorrow", f"2031-06-1{n}") for n in range(5)],
        [(f"Born on {n} May 199{n}", f"tool{n}.dob", f"{n} May", f"199{n}-05-0{n}") for n in range(1, 5)],
        [
            ("Tomorrow", f"tool{n}.day", "tomorrow", day)
            for n, day in enumerate(["0001-01-01", "2031-02-31"] * 2)
        ],
    ],
    ids=["too few", "each has its own day", "no relative phrase", "no real dates"],
)
def test_no_day_is_claimed_without_evidence_that_agrees(teach, rows):
    added, proposal = teach(rows)
    assert (added, proposal.risks) == (f"{FORM}.", ())


@pytest.mark.parametrize("spread", [0, 9])
def test_dates_that_follow_each_runs_own_day_get_advice_and_no_fixed_date(teach, spread):
    starts = [datetime(2031, 6, 11, tzinfo=UTC) + timedelta(spread * n) for n in range(4)]
    rows = [
        failure("Tomorrow", f"tool{n}.day", "2024-01-01", str(at.date() + timedelta(1)), started_at=at)
        for n, at in enumerate(starts)
    ]
    added, proposal = teach(rows)
    assert added == ""
    assert "have your code put the current date in the prompt" in proposal.fault


@pytest.mark.parametrize("line", ["Date: {today}", "It is {{ current_date }}.", "Today is 3 May 2029."])
def test_a_prompt_that_gives_the_date_gets_no_second_one(teach, line):
    added, _ = teach(DATES, prompt=f"{line}\n{PROMPT}")
    assert added == f"Work out each date from the current date that this prompt gives. {FORM}."


@pytest.mark.parametrize(
    ("rows", "others", "lesson"),
    [
        (
            [("At 7 pm", "book.at", "7 pm", "19:00")],
            [("Noon", "move.to", "", "12:00")],
            'Write times as HH:MM, on the 24-hour clock ("7 pm" -> "19:00").',
        ),
        (
            [("Soon", "book.day", "soon", "2031-06-12"), ("Later", "move.day", "later", "2032-01-02")],
            [("Bill me", "bill.due_date", "", "12/06/2031")],
            "Write day as YYYY-MM-DD.",
        ),
        (
            [("Two", "ship.crates", 2, "2")],
            [("Cold", "store.chilled", "", "YES"), ("Nine", "store.shelf", "", "9")],
            'Write numbers in digits and in quotes, such as "2". Write yes or no as "YES" or "NO".',
        ),
        (
            [("Two", "ship.crates", "two", 2), ("Six", "store.shelf", "6", 6)],
            [("Lot 5", "find.lot", "", "5")],
            "Write crates and shelf in digits, with no quotes.",
        ),
        (
            [(f"To Lyon, France, by {by}", f"{by}.city", "Lyon, France", "Lyon") for by in ("rail", "road")],
            [],
            "Do not copy a city as the user wrote it. Remove the state or country "
            '("Lyon, France" -> "Lyon").',
        ),
        (
            [
                ("From NS", "order.maker", "NS", "Northern Steel"),
                ("Ask Acme", "ask.firm", "Acme", "Acme Tools"),
            ],
            [],
            "Do not copy firm and maker as the user wrote them. Spell out a short name.",
        ),
        (
            [("By rail", "ship.by", None, "rail"), ("Three crates", "store.crates", None, 3)],
            [],
            "Give every argument that the user has stated, in any message, even an optional one.",
        ),
        (
            [("My knee hurts", "refer.clinic", "knee", "Orthopaedics")],
            [
                (said, "refer.clinic", "", to)
                for said, to in [("Hip", "Orthopaedics"), ("Rash", "Dermatology")]
            ],
            "Calling refer: Do not copy clinic as the user wrote it. Give the closest standard value, such "
            'as "Orthopaedics" or "Dermatology" ("knee" -> "Orthopaedics").',
        ),
        (
            [("See to my bad knee", "refer.clinic", "my bad knee", "Orthopaedics")],
            [(said, "refer.clinic", "", to) for said, to in [("Hip", "Orthopaedics"), ("Rash", "Skin")]],
            "Calling refer: Do not copy clinic as the user wrote it. Give the closest standard value, such "
            'as "Orthopaedics" or "Skin".',
        ),
        # One case's name, names that often have a comma, and values that users choose, teach nothing.
        ([("To Lyon, France", "rail.city", "Lyon, France", "Lyon")], [], ""),
        (
            [(f"To {c}, Peru", "rail.city", f"{c}, Peru", c) for c in ("Lima", "Cusco")],
            [(f"To {c}", "rail.city", "", c) for c in ("Paris, Texas", "Perth, Scotland")],
            "",
        ),
        (
            [("Aisle Red, no, Blue", "store.aisle", "Red", "Blue")],
            [(f"Aisle {to}", "store.aisle", "", to) for to in ("Blue", "Green", "Red")],
            "",
        ),
        (
            [("See my aunt", "visit.patient", "my aunt", "Ada Byrne")],
            [(f"My {who}", "visit.patient", "", to) for who, to in [("son", "Tom Ng"), ("wife", "Eva Roy")]],
            "",
        ),
    ],
)
def test_a_convention_is_stated_as_widely_as_it_holds(teach, rows, others, lesson):
    assert teach(rows, others)[0] == lesson


def test_a_customers_name_is_never_the_example(teach):
    rows = [(f"For Jo Ng, {n}", f"tool{n}.surname", "Jo Ng", "Joanna Ng") for n in range(3)]
    assert teach(rows)[0] == "Do not copy surname as the user wrote it. Spell out a short name."


def test_a_schema_alone_teaches_the_type(teach):
    schema = {"name": "ship", "parameters": {"properties": {"crates": {"type": "string"}}}}
    failed = run("Two crates", call("ship", crates=2), tools=[schema])
    added, _ = teach([failed], detect=tools.errors)
    assert added == 'Where a tool asks for a string, put the value in quotes, even a number, such as "2".'
