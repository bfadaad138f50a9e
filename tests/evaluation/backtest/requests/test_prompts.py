"""A rebuilt prompt is the one that the agent's own code would have made from the edited file."""

import random
import re
import string
import textwrap

import jinja2
import pytest

from climber.config import BacktestSettings
from climber.domain.messages import to_steps
from climber.domain.run import Run
from climber.evaluation.backtest.requests import RebuildError
from climber.evaluation.backtest.requests.builder import RequestBuilder
from climber.evaluation.backtest.requests.conversation import recorded_request

WORDS = [
    "refund",
    "order",
    "the",
    "a",
    "never",
    "ask",
    "first,",
    "politely.",
    "is",
    "of",
    "größe",
    "(new)",
    "5",
]
RULES = "Check the order first of all.\nNever refund more than was paid.\nAnswer in the customer's language."


def rebuilt(base, edited, system, *, user="Hi", history=None, metadata=None, **settings):
    said = [{"role": "user", "content": user}, {"role": "assistant", "content": "Hello"}]
    steps = to_steps([{"role": "system", "content": system}, *said] if system else said)
    run = Run(format="plain", steps=steps, metadata=metadata or {})
    builder = RequestBuilder(BacktestSettings(model="openai:m", **settings), base, history)
    return builder.request(builder.read(base | edited), run, recorded_request(run, len(steps) - 1))


def prompt(base, edited, system, path="p.md", **more):
    return rebuilt({path: base}, {path: edited}, system, **more).system


def run_python(source, **values):
    exec(source, scope := {"textwrap": textwrap, **values})
    return scope["PROMPT"]


SYNTAXES = {  # how a placeholder is written, a literal that needs care, and the real filler
    "format": ("{NAME}", '{{"a": 1}}', lambda text, values: text.format(**values)),
    "replace": (
        "{NAME}",
        '{"a": {"b": 1}}',
        lambda text, values: re.sub(r"\{(\w)\}", lambda m: values[m[1]], text),
    ),
    "percent": ("%(NAME)s", "10%%", lambda text, values: text % values),
    "dollar": ("$NAME", "$$5", lambda text, values: string.Template(text).substitute(values)),
    "braced": ("${NAME}", "$$5", lambda text, values: string.Template(text).substitute(values)),
    "jinja": ("{{ NAME }}", "{# a note #}!", lambda text, values: jinja2.Template(text).render(values)),
}


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_random_templates_and_edits_are_filled_as_the_real_library_fills_them(syntax):
    placeholder, awkward, fill = SYNTAXES[syntax]
    for seed in range(60):
        rng = random.Random(seed)

        def line(number, name=None, rng=rng):
            words = [f"Rule{number}:", *rng.choices([*WORDS, awkward], k=rng.randint(3, 8)), f"end{number}"]
            at = rng.randint(1, len(words))
            return " ".join(
                [*words[:at], *([placeholder.replace("NAME", name)] if name else []), *words[at:]]
            )

        lines = [line(n, name) for n, name in enumerate(rng.sample(["a", "b", "c", "a", None, None], 6))]
        edited = [*rng.sample(lines, 5), line(7, "b"), f"{line(8)} {awkward}"]
        rng.shuffle(edited)
        values = {name: rng.choice(["", "X", "Q. Z", "L1\n  L2", "{x} $y %s", "日本"]) for name in "abc"}
        ending = rng.choice(["\n", "\r\n"]) if "\n" not in "".join(values.values()) else "\n"
        before, after = (
            f"From the framework.\n\n{fill(chr(10).join([awkward + ' start', *each]), values)}".replace(
                "\n", ending
            )
            for each in (lines, edited)
        )
        base, candidate = ("\n".join([awkward + " start", *each]) + "\n" for each in (lines, edited))
        assert prompt(base, base, before) == before, seed
        assert prompt(base, candidate, before).rstrip() == after.rstrip(), seed


JINJA = """You help {{ user.name | title }}, of the shop's customers.
{% if vip %}
They are a member since {{ year }}.
{% elif not known %}
Ask who they are.
{% else %}
They are a guest.
{% endif %}
Their orders:
{% for order in orders %}
  - {{ order.id }}: {{ order.state }}{% if order.late %} (late){% endif %};
{% else %}
None so far.
{% endfor %}
Be brief."""


@pytest.mark.parametrize("options", [{}, {"trim_blocks": True, "lstrip_blocks": True}])
def test_conditions_and_loops_go_the_way_they_went_in_the_run(options):
    edited = JINJA.replace("a guest", "new").replace("(late)", "(overdue)").replace("  - ", "* ")
    edited += "\n{% if vip %}Thank them for {{year}}.{% endif %} Bye."
    for seed in range(30):
        rng = random.Random(seed)
        orders = [
            {"id": f"A-{n}", "state": "on its way", "late": rng.random() < 0.5}
            for n in range(rng.randrange(4))
        ]
        values = {
            "user": {"name": "ann lee"},
            "vip": seed % 3 == 0,
            "known": seed % 2,
            "year": 1999,
            "orders": orders,
        }
        before, after = (jinja2.Template(text, **options).render(values) for text in (JINJA, edited))
        assert prompt(JINJA, edited, before, "p.j2") == after, seed


@pytest.mark.parametrize(
    "source",
    [
        'PROMPT = f"You serve {shop!r} on {day:>12}.\\nNever guess a price."',
        'PROMPT = ("You serve " + shop + " today. "\n  "Never guess a price.")',
        'PROMPT = "You serve %s on %s. Never guess a price." % (shop, day)',
        'PROMPT = "You serve {} on {}. Never guess a {{price}}.".format(shop, day)',
        'PROMPT = textwrap.dedent(f"""\n    You serve {shop}.\n      Never guess a price.\n""").strip()',
        'RULE = "Never guess a price."\nPROMPT = f"You serve {shop}. {RULE} Today: {day}"',
        'RULES = ["Be kind.", "Never guess a price."]\nPROMPT = "Rules:\\n- " + "\\n- ".join(RULES)',
        'PROMPT = "You serve all customers.\\n"\nif day:\n    PROMPT += "Never guess a price."',
    ],
)
def test_a_prompt_in_python_source(source):
    edited = "OTHER = 'A new string above.'\n" + source.replace("Never guess", "Always look up")
    before, after = (run_python(text, shop="Nordwind", day="Monday") for text in (source, edited))
    assert prompt(source, edited, before, "agent.py") == after != before


def test_a_template_literal_in_typescript():
    source = "const system = (u: User) => `You help ${u.name}, caf\\u00e9 \\`a\\`.\nBe brief.` + '!';"
    found = prompt(
        source,
        source.replace("brief", "kind to ${u.name}"),
        "You help Al, café `a`.\nBe brief.!",
        "a.ts",
    )
    assert found == "You help Al, café `a`.\nBe kind to Al.!"


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("a.go", '// The "prompt\nconst p = `You serve %s all day.\nBe brief.`'),
        ("A.java", 'char q = \'"\'; String p = "You serve " + shop.name() + " all day.\\n"\n + "Be brief.";'),
        ("A.kt", 'val p = """\n    You serve $shop all day.\n    Be brief.\n""".trimIndent()'),
        ("a.rs", 'const P: &str = r#"You serve {shop} all day.\nBe brief."#;'),
        ("a.rb", "P = <<~TEXT\n  You serve #{shop.name} all day.\n  Be brief.\nTEXT\n"),
        ("a.hbs", "You serve {{#if shop}}{{shop}}{{else}}us{{/if}} all day.\nBe brief."),
    ],
)
def test_a_prompt_in_another_language(path, source):
    found = prompt(source, source.replace("brief", "kind"), "You serve X all day.\nBe brief.", path)
    assert found == "You serve X all day.\nBe kind."


def test_a_prompt_in_yaml_and_one_after_front_matter():
    source = "agent:\n  key: !ENV KEY\n  system: |\n    You serve {shop} all day.\n    Be brief.\n"
    found = prompt(source, source + "    Be kind.\n", "You serve X all day.\nBe brief.\n", "a.yaml")
    assert found == "You serve X all day.\nBe brief.\nBe kind.\n"
    assert prompt(f"---\nv: 1\n---\n{RULES}", f"---\nv: 2\n---\n{RULES}\nNew.", RULES) == f"{RULES}\nNew."


def test_several_files_in_one_prompt_and_one_inside_another():
    base = {
        "main.md": "You work for the shop.\n{policy}\nNow go and help {user}.",
        "policy.md": RULES,
        "tone.md": "Write short, plain sentences.",
    }

    def joined(files):
        return files["main.md"].format(policy=files["policy.md"], user="Al") + "\n\n" + files["tone.md"]

    for changed in ([], ["policy.md"], ["main.md"], list(base)):
        edited = {name: f"{base[name]} More of {name}." for name in changed}
        assert rebuilt(base, edited, joined(base)).system == joined(base | edited)


def test_editable_text_in_a_user_message_is_replaced_and_the_users_own_words_are_not():
    base = {
        "task.txt": "Name the topic of this message.\nMessage: {text}",
        "shots.json": '["Where is my card?"]',
    }
    edited = {"task.txt": base["task.txt"] + "\nOne word.", "shots.json": '["Where is my new card?"]'}
    found = rebuilt(base, edited, None, user=base["task.txt"].format(text="Lost.\nHelp!"))
    assert found.messages[0].text == "Name the topic of this message.\nMessage: Lost.\nHelp!\nOne word."
    assert rebuilt(base, edited, None, user="Where is my card?").messages[0].text == "Where is my card?"


def test_blanks_at_the_ends_of_lines_do_not_hide_a_prompt_or_become_part_of_the_edit():
    written = RULES.replace("\n", "  \r\n")
    assert prompt(written, written + "\r\nNew.\r\n", RULES) == RULES + "\nNew."
    assert prompt(RULES, RULES, written) == written


@pytest.mark.parametrize("in_git", [True, False])
def test_a_run_under_an_older_prompt_gets_todays_with_its_own_values(in_git):
    old = f"You serve {{shop}}, and it is {{day}} today.\nGive vouchers freely.\n{RULES}"
    now = f"You work for {{shop}}, and it is {{day}} today.\n{RULES}\nAsk before you act."
    history = {"p.md": [old]} if in_git else None
    before = "Header.\n" + old.format(shop="Nord & Co", day="1 May") + "\n\nSession 7 of this customer."
    for text in (now, now + " Always."):
        after = "Header.\n" + text.format(shop="Nord & Co", day="1 May") + "\n\nSession 7 of this customer."
        assert prompt(now, text, before, history=history) == after


def test_history_shows_that_a_last_line_was_the_files_own():
    old = RULES + "\nGive vouchers freely."
    assert prompt(RULES, RULES, old, history={"p.md": [old]}) == RULES


def test_random_older_prompts_are_replaced_whole_and_unrelated_ones_are_left():
    for seed in range(40):
        rng = random.Random(seed)
        lines = [" ".join(f"w{rng.randrange(300)}" for _ in range(9)) + "." for _ in range(40)]
        now, other = "\n".join(lines[:20]), "\n".join(lines[20:])
        old = [rng.choice(lines[20:]) if 0 < n < 19 and n % 6 == seed % 6 else lines[n] for n in range(20)]
        assert prompt(now, now + "\nNew.", "Top.\n" + "\n".join(old) + "\nEnd.") == f"Top.\n{now}\nNew.\nEnd."
        assert prompt(now, now + "\nNew.", other) == other


def test_a_masked_prompt_is_still_found():
    text = f"{RULES}\nWrite to help@shop.example for more."
    assert prompt(text, text + " Now.", text.replace("help@shop.example", "[masked]")) == text + " Now."


def test_a_new_placeholder_needs_a_value():
    base, edited = "You serve {shop} all day long.", "You serve {shop} in {city}."
    with pytest.raises(RebuildError, match="`city`"):
        prompt(base, edited, "You serve X all day long.")
    assert (
        prompt(base, edited, "You serve X all day long.", variables={"city": "Ulm"}) == "You serve X in Ulm."
    )


def test_settings_name_the_prompt_that_a_trace_lacks():
    text = 'Serve {shop} on {day} for $5, as {"a": 1}.\n'
    given = {"prompt": ["p.md"], "variables": {"shop": "X", "day": "?"}, "metadata": {"day": "Monday"}}
    assert prompt(text, text + "New.", None, **given) == 'Serve X on Monday for $5, as {"a": 1}.\nNew.'
    assert prompt(RULES, RULES + "!", RULES, prompt=["p.md"]) == RULES + "!"
    assert prompt("A = 'x'\nB = 'One.'", "A = 'x'\nB = 'Two.'", None, "p.py", prompt=["p.py:B"]) == "Two."
    with pytest.raises(RebuildError, match="`shop`"):
        prompt(text, text, None, prompt=["p.md"])


def test_an_edit_that_breaks_the_file_says_so():
    with pytest.raises(RebuildError, match=r"a\.py does not parse"):
        prompt(f"P = {RULES!r}", "P = (", RULES, "a.py")
    with pytest.raises(RebuildError, match="endif"):
        prompt("You serve {{ shop }} all day long.", "{% if x %}Hi", "You serve X all day long.")


@pytest.mark.parametrize(
    ("template", "recorded"),
    [
        (
            "".join(f"ab {{v{n}}} " for n in range(40)) + "ab ab ab ab!",
            "ab ab ab ab! " + "ab " * 1000,
        ),
        ("{% for a in b %}{% for c in d %}x {{ e }}{% endfor %}{% endfor %}x x x x x!y", "x " * 500),
        ("{{ " * 500 + "%(" * 500 + "${" * 500, " " * 50_000 + "x"),
    ],
    ids=["placeholders", "loops", "unclosed"],
)
def test_repetitive_text_ends(template, recorded):
    assert prompt(template, template, recorded) == recorded
