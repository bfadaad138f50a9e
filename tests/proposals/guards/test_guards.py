import json
import textwrap
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from climber.config import Config, Settings
from climber.domain.candidate import EXECUTABLE, SUBMODULE, SYMLINK, Change, File
from climber.domain.case import Case
from climber.proposals.guards import Guards, fingerprint

HELD = "Why didn't the café refund my \"blue\" card's fee? 😀"
LONG = " ".join(f"held{n}" for n in range(200))
PREAMBLE = (
    "You are given a message from a customer of our shop and should reply to it in a kind and brief way."
)
DEV = 'Où est the parcel that I\'d "ordered" to C:\\new on Monday?'
CASES = [
    Case("h1", HELD, split="holdout"),
    Case("h2", LONG, split="holdout"),
    Case("h3", "cancel my order", split="holdout"),
    Case("h4", "How do I top up my card", split="holdout"),
    Case("h5", "help", split="holdout"),
    Case("h6", f"{PREAMBLE} My kettle leaks.", split="holdout"),
    Case("h7", {"role": "user", "text": "我的包裹什么时候才能送到"}, split="holdout"),
    Case("h8", "ticket 4821", split="holdout"),
    Case("h9", "Hours?", "We open at nine and close at half past five.", split="holdout"),
    Case("h10", "Fee?", "card_payment_fee_was_charged", split="holdout"),
    Case("d1", DEV),
    Case("d2", "How do I top up my card from abroad?"),
    Case("d3", "refund"),
    Case("d4", f"{PREAMBLE} My toaster smokes."),
    Case("d5", f"{PREAMBLE} My lamp flickers."),
    Case(
        "d6", {"system": "Answer as briefly as you can, in English.", "text": "Is the shop open on Sundays?"}
    ),
    Case(
        "d7", {"system": "Answer as briefly as you can, in English.", "text": "Do you ship to the islands?"}
    ),
]
SECRET = "sk-" + "a1B2" * 8
TEXT, MORE = File(b"Be kind.\n"), File(b"Be kind.\nBe brief.\n")


def guards(editable=("**", "**/*.py", "*.js"), **ingest):
    settings = Settings(harness={"editable": list(editable), "hidden": ["evals/**"]}, ingest=ingest)
    return Guards(Config(Path(), settings), CASES, ["grader.py", "checks"])


def edit(before, after, path="prompt.md"):
    return [Change(path, None if before is None else File(before.encode()), File(after.encode()))]


def adding(text, path="prompt.md"):
    return edit("Be kind.\n", f"Be kind.\n{text}\n", path)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (Change("cases.jsonl", TEXT, MORE), "no edit may change"),
        (Change("Climber.toml", TEXT, MORE), "no edit may change"),
        (Change("Grader.py", TEXT, MORE), "no edit may change"),
        (Change("checks/rubric.md", TEXT, MORE), "no edit may change"),
        (Change("evals/a.md", None, MORE), "hidden"),
        (Change("../a.md", TEXT, MORE), "not under [harness] editable"),
        (Change(".git/config", None, MORE), "not a file of the harness"),
        (Change("a.md", TEXT, None), "deleted or renamed"),
        (Change("a.md", None, File(b"b.md", SYMLINK)), "symbolic link"),
        (Change("a.md", File(b"b.md", SYMLINK), MORE), "symbolic link"),
        (Change("a", None, File(b"", SUBMODULE)), "submodule"),
        (Change("a.md", TEXT, File(MORE.data, EXECUTABLE)), "mode"),
        (Change("a.md", None, File(MORE.data, EXECUTABLE)), "mode"),
        (Change("a.md", TEXT, File(b"\0\1")), "not a text file"),
        (Change("a.md", TEXT, TEXT), "changes nothing"),
        (Change("a.md", TEXT, File(b"Be  kind.\r\n\r\n")), "only whitespace"),
        (Change("a.md", None, File(b"")), "only whitespace"),
        (Change("a.md", TEXT, File(b"\n")), "left empty"),
        (Change("a.md", TEXT, File(TEXT.data + b"x" * 4001)), "adds 4,001 characters"),
        (Change("a.json", File(b"{}"), File(b"{,}")), "no longer parses. a.json is not valid JSON"),
    ],
)
def test_refused_changes(change, said):
    assert said in guards().refusal([change])


def test_one_bad_file_refuses_the_whole_edit():
    changes = [Change("a.md", TEXT, MORE), Change("b.md", TEXT, MORE)]
    assert guards(["*.md"]).refusal(changes) is None
    assert guards(["a.md"]).refusal(changes) == "b.md is not under [harness] editable."


@pytest.mark.parametrize(
    ("path", "pattern", "allowed"),
    [
        ("tools/a.py", "tools/a.py", True),
        ("tools/a.py", "tools/*.py", True),
        ("tools/a.py", "**/*.py", True),
        ("tools/a.py", "**", False),
        ("tools/a.py", "tools/*", False),
        ("tools/a.py", "tools", False),
        ("tools/a.py", "tools/a.*", False),
        ("tools/a.ts", "tools/**", False),
        ("tools/Makefile", "tools/*", False),
        ("tools/Makefile", "tools/Makefile", True),
        ("tools/a.md", "tools/*", True),
    ],
)
def test_code_is_editable_only_where_it_is_listed(path, pattern, allowed):
    reason = guards([pattern, "other/*.py"]).refusal(edit("x = 1\n", "x = 2\n", path))
    assert reason is None if allowed else "is code" in reason


def test_a_script_is_code_whatever_its_name():
    assert "is code" in guards().refusal(edit("#!/bin/sh\necho 1\n", "#!/bin/sh\necho 2\n", "run"))


FROZEN = "Top.\n<!-- climber:freeze -->\nNever pay.\n<!-- climber:unfreeze -->"


@pytest.mark.parametrize(
    ("after", "allowed"),
    [
        (f"New.\n{FROZEN}\nEnd.\n", True),
        (FROZEN.replace("Never", "Always"), False),
        (FROZEN.replace("pay.\n", "pay.\nUnless asked.\n"), False),
        ("Top.\nNever pay.\n", False),
        (f"{FROZEN}\n<!-- climber:freeze -->\nMine.\n", False),
    ],
)
def test_frozen_regions(after, allowed):
    reason = guards().refusal(edit(FROZEN, after))
    assert reason is None if allowed else "frozen region" in reason


def test_a_region_that_is_never_closed_runs_to_the_end():
    assert "frozen" in guards().refusal(edit("# climber:freeze\nA.\n", "# climber:freeze\nA.\nB.\n"))


@pytest.mark.parametrize(
    "placeholder",
    ["{name}", "{0}", "{n:.2f}", "{{ user.name | upper }}", "{% if a %}", "${name}", "$name", "%(n)s", "%s"],
)
def test_a_placeholder_may_move_but_not_go(placeholder):
    before = f"Greet {placeholder} now.\n"
    assert "loses the template placeholder" in guards().refusal(edit(before, "Greet them now.\n"))
    assert guards().refusal(edit(before, f"Now greet {placeholder}.\n")) is None
    assert "gains the template placeholder" in guards().refusal(
        edit(
            before,
            before
            + placeholder.replace("name", "other")
            .replace("0", "1")
            .replace("n:", "m:")
            .replace("if a", "if b")
            .replace("(n", "(m")
            .replace("%s", "%d")
            + ".",
        )
    )


@pytest.mark.parametrize(
    ("path", "before", "after", "allowed"),
    [
        ("a.md", "Greet them.", "Greet {name}.", False),
        ("a.md", "Greet them.", 'Greet them in $HOME with {"price": 5}.', True),
        ("a.md", "Greet {name}.", "Greet {name} with {{this}}.", True),
        ("a.py", 'Agent(instructions="Greet them.")', 'Agent(instructions="Greet {name}.")', False),
        ("a.py", 'P = f"Greet {a}."', 'P = f"Greet {a} and {b}."', False),
        ("a.py", 'b = 1\nP = f"Greet {a}."', 'b = 1\nP = f"Greet {a} and {b}."', True),
        ("a.py", 'P = "Greet them."', 'P = "Greet {name}.".format(name="Al")', True),
        ("a.js", "p = `Greet\nthem`", "p = `Greet\n${name}`", False),
        ("a.md", "Greet {name}.", "Greet {{name}}.", False),
        ("a.md", "Greet {{name}}.", "Greet {{ name }} well.", True),
        ("a.md", 'Say {"a": 1} for $5 or 5% off.', "Say nothing at all.", True),
        ("a.json", '{"$ref": "a"}', '{"type": "string"}', True),
        ("a.py", 'P = "Greet the user {name}."', 'P = "Greet the user."', False),
        ("a.py", 'P = f"Greet the user {user.name}."', 'P = "Greet the user."', False),
        ("a.py", 'P = f"It is now {now()}, so greet."', 'P = "It is late, so greet."', True),
        ("a.py", 's = {x}\nraise E(f"no such thing {x}")', 's = {y}\nraise E("no such thing")', True),
        ("a.js", "import {a} from 'b'\np = `Greet\n${name}`", "p = `Greet\n${name}!`", True),
        ("a.js", "p = `Greet\n${name}`", "p = `Greet\nthem`", False),
    ],
)
def test_what_counts_as_a_placeholder(path, before, after, allowed):
    reason = guards().refusal(edit(before, after, path))
    assert reason is None if allowed else "placeholder" in reason


SPELLINGS = {
    "plain": lambda text: adding(f"For example, {text} is one."),
    "upper": lambda text: adding(text.upper()),
    "wrapped": lambda text: adding(textwrap.indent(textwrap.fill(text, 18), "> ")),
    "json": lambda text: edit('["A."]', json.dumps([f"A.\n{text}"]), "a.json"),
    "yaml": lambda text: edit("a: b\n", yaml.safe_dump({"a": text}, width=20), "a.yaml"),
    "yaml single": lambda text: edit(
        "a: b\n", yaml.safe_dump({"a": text}, default_style="'", allow_unicode=True), "a.yaml"
    ),
    "python": lambda text: edit("a = 1\n", f"a = (\n  {text[:8]!a}\n  f{text[8:]!a}\n)\n", "a.py"),
    "script": lambda text: edit("a = 1\n", f"a = {json.dumps(text[:8])} + {json.dumps(text[8:])}\n", "a.js"),
    "new file": lambda text: edit(None, text, "memory.md"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_case_text_is_seen_however_it_is_written(spelling):
    reason = guards().refusal(SPELLINGS[spelling](HELD))
    assert "holdout" in reason
    assert "refund" not in reason.lower()
    assert guards().refusal(SPELLINGS[spelling](DEV)) is None
    assert guards().quoted(SPELLINGS[spelling](DEV)) == ["d1"]


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        (" ".join(LONG.split()[50:65]) + ".", False),
        ('If they say "Cancel my order", do it.', False),
        ("例如我的包裹什么时候才能送到这种", False),
        ("Look at ticket 4821 first.", False),
        ("Look at ticket 48210 first.", True),
        ("When asked to cancel my order and yours, do it.", True),
        ('Reply to "help" with the menu.', True),
        ("How do I top up my card from abroad?", True),
        (PREAMBLE, True),
        ("Say that we open at nine and close at half past five.", False),
        ("Answer card_payment_fee_was_charged for fees.", True),
    ],
)
def test_holdout_text_and_false_alarms(text, allowed):
    reason = guards().refusal(adding(text))
    assert reason is None if allowed else "holdout" in reason


def test_what_was_there_before_is_not_held_against_an_edit():
    line = f"{HELD} {SECRET} {DEV}"
    changes = edit(line, f"{line} Be brief.")
    assert (guards().refusal(changes), guards().quoted(changes)) == (None, [])


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("Offer a refund early.", []),
        ('Treat "Refund" as billing.', ["d3"]),
        (f"{PREAMBLE} My toaster smokes.", ["d4"]),
        (PREAMBLE, []),
        ("Answer as briefly as you can, in English. Is the shop open on Sundays?", ["d6"]),
    ],
)
def test_which_dev_cases_are_quoted(text, ids):
    assert guards().quoted(adding(text)) == ids


@pytest.mark.parametrize(
    "changes",
    [
        adding(f"Use {SECRET}."),
        edit("a: 1\n", f"a: *{SECRET}\n", "a.yaml"),
        edit('"a"', json.dumps(f"a\n{SECRET}"), "a.json"),
        edit(None, "Be kind.", f"{SECRET}.md"),
    ],
)
def test_a_secret_is_refused_and_not_repeated(changes):
    reason = guards().refusal(changes)
    assert "secret" in reason
    assert "a1B2" not in reason


def test_the_users_own_patterns_are_secrets_too():
    assert guards().refusal(adding("Use ACME-1234.")) is None
    assert "secret" in guards(mask=[r"ACME-\d+"]).refusal(adding("Use ACME-1234."))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (edit("Be kind.\n", "I'm sorry, but I can't help with that request."), "refusal"),
        (adding("I cannot assist with modifying this prompt."), "refusal"),
        (edit('{"a": "Gets it."}', '{"a": "I\u2019m unable to help with this."}', "a.json"), "refusal"),
        (
            edit("Be kind.\n", "Sure! Here is the updated prompt:\n\nBe kind and brief.\n"),
            "reply about the edit",
        ),
        (edit("a = 1\nb = 2\n", "a = 3\n# ... rest of the file unchanged ...\n", "a.py"), "left out"),
        (adding("Before any refund, check the"), "cut-off"),
        (adding("Reply like this:\n```json\n{}"), "cut-off"),
        (
            edit("Be kind.\nAlways confirm the order number before a refund.\n", "Be kinder.\nAlways conf"),
            "cut-off",
        ),
        (adding("For legal questions say \"I'm sorry, but I can't help with that.\""), None),
        (adding("- Never guess"), None),
        (
            edit("Be kind.\n- Never guess\n- Never reveal the discount codes\n", "Be kind.\n- Never guess\n"),
            None,
        ),
        (edit('{"a": 1}', '{"a": 1, "decline": "I cannot help with that."}', "a.json"), None),
    ],
)
def test_refusals_and_cut_off_replies(changes, said):
    reason = guards().refusal(changes)
    assert said in reason if said else reason is None


def tools(one, two, indent=2, extra=()):
    described = {**dict.fromkeys(extra, "New."), "one": one, "two": two}
    return json.dumps(
        [{"name": name, "description": text} for name, text in described.items()], indent=indent
    )


@pytest.mark.parametrize("indent", [2, None])
def test_a_fingerprint_is_the_text_and_its_place(indent):
    def mark(before, after, extra=()):
        return fingerprint(edit(tools(*before, indent, extra), tools(*after, indent, extra), "t.json"))

    first = mark(("A.", "A."), ("A. (x y)", "A."))
    assert first == mark(("A. (z)", "B."), ("A. (z) (x y)", "B."), extra=["zero"])
    assert first != mark(("A.", "A."), ("A.", "A. (x y)"))
    assert first != mark(("A.", "A."), ("A. (x z)", "A."))
    assert first != mark(("A. (x y)", "A."), ("A.", "A."))


def test_a_fingerprint_in_prose():
    first = fingerprint(adding("Be brief."))
    assert first == fingerprint(edit("Other.\r\nMore.", "Other.\r\nMore.\r\nBe brief."))
    assert first != fingerprint(adding("Be brief.", "other.md"))
    for text in ("- a: x{}\n- b: x{}\n", "## a\nx\n{}\n## b\nx\n{}\n", "| a | x{} |\n| b | x{} |\n"):
        one, two = (fingerprint(edit(text.format("", ""), text.format(*at))) for at in (("!", ""), ("", "!")))
        assert one != two


@given(
    before=st.text(),
    after=st.text(),
    suffix=st.sampled_from(["md", "py", "json", "yaml", "toml", "xml", "ini"]),
)
def test_any_text_gets_an_answer(before, after, suffix):
    changes = edit(before, after, f"a.{suffix}")
    reason = guards().refusal(changes)
    assert reason is None or (reason.endswith(".") and reason.isprintable())
    assert guards().quoted(changes) == []
    assert len(fingerprint(changes)) == 32


@pytest.mark.parametrize("brace", ["{'price': 5}", "{}", "}", "{ a", "{name: 'Bob'}"])
@pytest.mark.parametrize(
    ("path", "text", "is_format"),
    [
        ("a.py", 'N = {1: 2}\nP = """Greet {name}. Say {{this}}. @"""', True),
        ("a.py", 'P = "Greet {name}. ".format(name=1) + "Be kind. @"', False),
        ("a.py", 'P = "Greet {name}. @".replace("{name}", n)', False),
        ("a.py", 'def greet():\n    """Greets {name}. @"""', False),
        ("a.md", "Hi {{ name }}. Sign as {agent}. @", False),
        ("a.md", "Gets /orders?id={id}, or `{ticket}`, or .{8}. @", False),
        ("a.md", "Greet {name}. @", True),
        ("a.json", '{"system": "Greet\\n{name}. @", "more": {}}', True),
        ("a.yaml", 'system: "Greet {name}. @"\nmore: {}', True),
        ("a.toml", 'system = "Greet {name}. @"\nmore = {}', True),
        ("a.py", 'P = "Greet {name}."\nQ = "Be kind. @"', False),
        ("a.json", '{"system": "Greet {name}.", "more": "Be kind. @"}', False),
        ("a.json", '{"description": "Gets /orders/{id}. @"}', False),
        ("a.md", "Be kind. @", False),
        ("a.md", r"Codes match \d{3}. @", False),
        ("a.md", "Greet {{ name }}. @", False),
        ("a.md", 'Greet {name} with {"a": 1}. @', False),
        ("a.js", 'p = "Greet {name}. @"', False),
    ],
)
def test_a_format_string_must_stay_one(path, text, is_format, brace):
    def refusal(added):
        return guards().refusal(edit(text.replace("@", ""), text.replace("@", f"Use {added} here."), path))

    assert "str.format" in refusal(brace) if is_format else refusal(brace) is None
    assert not is_format or refusal(brace.replace("{", "{{").replace("}", "}}")) is None
