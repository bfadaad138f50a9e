import json
import re
from urllib.parse import quote

from climber.config import load_config
from climber.ingest import ingest
from climber.store import Store
from tests.commands import cli


def inputs(project, split):
    rows = project.sql(f"SELECT case_id, input FROM cases WHERE split = '{split}'")
    return {row["case_id"]: row["input"] for row in rows}


def shown(texts, page):
    return [text for text in texts if re.search(rf"{text}\b", page)]


def test_no_page_shows_the_holdout(project, site, tmp_path):
    hidden = inputs(project, "holdout")
    asked = next(iter(hidden.values()))
    trace = {"id": "live", "score": 0, "messages": [{"role": "user", "content": asked}]}
    (tmp_path / "live.jsonl").write_text(json.dumps(trace) + "\n")
    config = load_config(project.root)
    ingest([str(tmp_path / "live.jsonl")], config, Store(config.state))

    # Every page that a link leads to, but only a few of each kind.
    waiting, kinds, seen = ["/"], [], ""
    for address in waiting:
        page = site.get(address)
        page = site.get(page.headers["location"]) if page.status == 303 else page
        assert page.status == 200, address
        seen += page.text
        for link in page.links:
            link = address.partition("?")[0] + link if link.startswith("?") else link.partition("#")[0]
            kind = re.sub(r"\w*\d\w*", "", link)
            shows_no_more = re.search("(agent|since|sort|state|cluster|skip)=", link)
            if link and link not in waiting and kinds.count(kind) < 2 and not shows_no_more:
                waiting.append(link)
                kinds.append(kind)
    assert {"/runs/", "/clusters/", "/candidates//case?id=", "/runs?page="} <= set(kinds)
    assert shown(inputs(project, "dev").values(), seen) and not shown(hidden.values(), seen)

    for row in project.sql("SELECT min(run_id) AS id FROM runs WHERE split = 'holdout' GROUP BY origin"):
        for ending in ("", "/steps/0"):
            page = site.get(f"/runs/{row['id']}{ending}")
            assert page.status == 403 and not shown(hidden.values(), page.text)
    for wanted in ("live", next(iter(hidden))):
        assert "No run matches" in site.get(f"/runs?q={quote(wanted)}").text
    assert inputs(project, "holdout") == hidden


def test_opening_a_holdout_case_retires_it(project, site):
    hidden = inputs(project, "holdout")
    link = next(link for link in site.get(project.page).links if link.partition("/case?id=")[2] in hidden)
    case_id, question = link.partition("=")[2], site.get(link)
    assert "This is a holdout case" in question.text
    assert site.post(link).status == 403 and inputs(project, "holdout") == hidden

    opened = site.submit(question, "case")
    assert shown(hidden.values(), opened.text) == [hidden[case_id]] and "it is a dev case" in opened.text
    assert hidden.keys() - inputs(project, "holdout").keys() == {case_id}
    assert hidden[case_id] in site.get(link).text
    assert f"Since retired to dev: {case_id} {hidden[case_id]}" in site.get(project.page).text


def test_a_case_that_joins_the_holdout_is_hidden_at_once(project, site):
    moved = [text for text in inputs(project, "dev").values() if text.startswith("cheese")]
    assert shown(moved, site.get(project.page).text) and "cheese" in site.get("/clusters").text
    cases = map(json.loads, (project.root / "cases.jsonl").read_text().splitlines())
    lines = (json.dumps(case | {"split": "holdout"} if case["input"] in moved else case) for case in cases)
    project.write({"cases.jsonl": "\n".join(lines)})
    assert not shown(moved, site.get(project.page).text + site.get("/runs?q=cheese").text)
    assert "cheese" not in site.get("/clusters").text

    project.write({"cases.jsonl": '{"id": "no input"}\n'})
    broken = site.get("/runs")
    assert broken.status == 503 and "cases.jsonl:1" in broken.text


def test_the_packet_as_one_page(first_night, tmp_path):
    cli(first_night.root, "review", "--html", tmp_path / "new" / "packet.html")
    page = (tmp_path / "new" / "packet.html").read_text()
    assert f"climber approve {first_night.winner['id']}" in page and "know cheese" in page and "<svg" in page
    assert re.search(r"Project <b>agent</b>, night 1 of .* written \d{4}-", page)
    assert not re.search(r'href="[^#]|src=|url\(|<form|<script', page)
    assert shown(inputs(first_night, "dev").values(), page) and not shown(
        inputs(first_night, "holdout").values(), page
    )
    done = cli(first_night.root, "review", "--html", tmp_path / "new" / "packet.html" / "x", code=2)
    assert "cannot be written" in done.stderr
