"""Makes a case from one run: its draft is shown, completed, and added to the case file."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import Response

from climber.analysis.case_tools.accepting import accept
from climber.analysis.case_tools.drafts import Drafted, DraftOptions, draft_run
from climber.analysis.labelling import find_run
from climber.errors import SetupError
from climber.server.site import Visit
from climber.util.text import Json, as_text


def show(visit: Visit, refusal: str | None = None) -> Response:
    with _drafting(visit) as (run_id, drafted):
        draft = next(iter(drafted.drafts), None)
    shown = {name: _laid_out(draft[name]) if draft else None for name in ("input", "expected")}
    shown["expected"] = visit.form.get("expected", shown["expected"])
    given = {"run_id": run_id, "drafted": drafted, "draft": draft, "refusal": refusal}
    return visit.page("new_case.html", 409 if refusal else 200, **given, **shown)


def add(visit: Visit) -> Response:
    with _drafting(visit) as (run_id, drafted):
        for draft in drafted.drafts:  # There is none once the case has been added.
            completed = draft | {"expected": _expected(visit.form.get("expected", ""), draft["expected"])}
            drafted.path.write_text(json.dumps([completed]))
            result = accept(visit.config, drafted.path)
            if not result.accepted:
                problems = (problem.partition(": ")[2] for problem in result.rejected)
                return show(visit, next(problems, "Say what is expected of it."))
    return visit.go_to(f"/runs/{run_id}/case")


@contextmanager
def _drafting(visit: Visit) -> Iterator[tuple[str, Drafted]]:
    """The draft is made aside, so that none is left among those of `climber cases draft`."""
    try:
        with visit.store.read() as connection:
            run_id = find_run(connection, visit.path["id"])
    except SetupError as error:
        raise HTTPException(404, str(error)) from error
    with tempfile.TemporaryDirectory(prefix="climber-") as folder:
        yield run_id, draft_run(visit.config, run_id, DraftOptions(Path(folder, "draft.json"), "dev"))


def _expected(typed: str, drafted: Json) -> Json:
    """A list or an object is read as JSON, and anything else is text, unless it is what was drafted."""
    text = typed.strip()
    if drafted is not None and text == as_text(drafted).strip():
        return drafted
    if text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text or None


def _laid_out(value: Json) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value, indent=2, ensure_ascii=False)
