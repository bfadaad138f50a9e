"""The site's addresses, and how a request reaches a page."""

from collections.abc import Callable, Sequence
from functools import partial
from urllib.parse import parse_qsl, quote

from anyio import CapacityLimiter, to_thread
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from climber.errors import ClimberError
from climber.server import browsing, case_making, clusters, deciding, labelling, reviewing
from climber.server.events.page import events
from climber.server.guard import Guard, bearer, is_same, read_body
from climber.server.rendering import asset, asset_names, render
from climber.server.site import Site, Visit, go_to

_FORM_BYTES = 2**20
_NO_TOKEN = (
    "This form lacks the server's token, which is new each time that `climber serve` starts. Nothing is "
    "lost: send it again from here."
)
_OLD_TOKEN = "That token is not this launch's. Use what `climber serve` printed last."

View = Callable[[Visit], Response]

_PAGES: list[tuple[str, str, View]] = [
    ("GET", "/", reviewing.queue),
    ("GET", "/candidates", reviewing.candidates),
    ("GET", "/candidates/{id}", reviewing.candidate),
    ("GET", "/candidates/{id}/case", reviewing.case),
    ("POST", "/candidates/{id}/case", reviewing.retire),
    ("POST", "/candidates/{id}/approve", deciding.approve),
    ("POST", "/candidates/{id}/reject", deciding.reject),
    ("POST", "/candidates/{id}/rollback", deciding.rollback),
    ("POST", "/candidates/{id}/reopen", deciding.reopen),
    ("POST", "/candidates/{id}/revise", deciding.revise),
    ("GET", "/candidates/{id}/revision", deciding.revision),
    ("POST", "/concerns/{id}/dismiss", deciding.dismiss),
    ("GET", "/history", reviewing.history),
    ("GET", "/clusters", clusters.clusters),
    ("POST", "/analyze", clusters.analyze),
    ("GET", "/clusters/{id}", clusters.cluster),
    ("POST", "/clusters/{id}/mute", clusters.mute),
    ("POST", "/clusters/{id}/unmute", clusters.unmute),
    ("GET", "/runs", browsing.runs),
    ("GET", "/runs/{id}", browsing.run),
    ("GET", "/runs/{id}/steps/{position}", browsing.step),
    ("POST", "/runs/{id}/label", labelling.label),
    ("GET", "/runs/{id}/case", case_making.show),
    ("POST", "/runs/{id}/case", case_making.add),
    ("POST", "/clusters/{id}/rename", labelling.rename),
    ("POST", "/clusters/{id}/merge", labelling.merge),
    ("POST", "/clusters/{id}/unmerge", labelling.unmerge),
    ("GET", "/labels", labelling.overview),
    ("GET", "/labels/next", labelling.next_run),
    ("GET", "/events", events),
]


def make_app(site: Site, receivers: Sequence[Route] = ()) -> ASGIApp:
    # Pages that wait for the store must not use up the threads that receivers need.
    one_at_a_time = CapacityLimiter(1)

    def route(method: str, path: str, view: View) -> Route:
        async def answer(request: Request) -> Response:
            if method == "GET" and "token" in request.query_params:
                return _let_in(site, request)
            form = await _read_form(site, request) if method == "POST" else {}
            response = await to_thread.run_sync(_visit, site, view, request, form, limiter=one_at_a_time)
            return _with_cookie(site, request, response) if method == "POST" else response

        return Route(path, answer, methods=[method])

    routes = [
        *(route(*page) for page in _PAGES),
        *(Route(f"/{name}", Response(asset(name), media_type=_media_type(name))) for name in asset_names()),
        *receivers,
    ]
    handlers = dict.fromkeys([HTTPException, ClimberError], partial(_explain, site))
    return Starlette(routes=routes, middleware=[Middleware(Guard)], exception_handlers=handlers)


def _media_type(name: str) -> str:
    return {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}[name.rpartition(".")[2]]


def _visit(site: Site, view: View, request: Request, form: dict[str, str]) -> Response:
    cookie = request.cookies.get(_cookie(request))
    may_change = request.method == "POST" or is_same(cookie, site.token)
    with site.turn() as config:
        site.follow_cases(config)
        token = site.token if may_change else None
        # A form sends its empty fields too, and they choose nothing.
        query = {name: value for name, value in request.query_params.multi_items() if value}
        here = quote(request.scope["path"]) if request.method != "POST" else None
        return view(Visit(config, site.store, request.path_params, query, form, token, here, bool(cookie)))


async def _read_form(site: Site, request: Request) -> dict[str, str]:
    """The cookie is not enough, since a browser would add it to anyone's form."""
    body = await read_body(request, _FORM_BYTES)
    form = dict(parse_qsl(body.decode(errors="replace").replace("%0D%0A", "%0A"), keep_blank_values=True))
    given, request.state.form = form.pop("token", None), form
    if not is_same(_token_in(given or bearer(request) or ""), site.token):
        raise HTTPException(403, _NO_TOKEN)
    return form


def _token_in(text: str) -> str:
    """A person may paste the token, or the whole address that has it."""
    return text.rpartition("token=")[2].strip()


def _let_in(site: Site, request: Request) -> Response:
    """Moves the token from the address to a cookie."""
    if not is_same(_token_in(request.query_params["token"]), site.token):
        raise HTTPException(403, _OLD_TOKEN)
    rest = request.url.remove_query_params("token")
    return _with_cookie(site, request, go_to(str(rest.replace(scheme="", netloc=""))))


def _with_cookie(site: Site, request: Request, response: Response) -> Response:
    response.set_cookie(_cookie(request), site.token, httponly=True, samesite="lax")
    return response


def _cookie(request: Request) -> str:
    """Browsers share cookies among a host's ports, and two projects may be served at once."""
    return f"climber-{request.scope['server'][1]}"


def _explain(site: Site, request: Request, error: Exception) -> Response:
    """What was typed is shown again. A form that lacked only the token can be sent again from there."""
    is_post, path = request.method == "POST", quote(request.scope["path"])
    status, message, headers = 409 if is_post else 503, str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    page = render(
        "error.html",
        status=status,
        message=message,
        is_post=is_post,
        form=getattr(request.state, "form", {}),
        again={_NO_TOKEN: f"{path}?{request.url.query}".rstrip("?"), _OLD_TOKEN: path}.get(message),
        back=path.rpartition("/")[0]
        if is_post and path.startswith(("/candidates/", "/runs/", "/clusters/"))
        else None,
        token=site.token if is_same(request.cookies.get(_cookie(request)), site.token) else None,
    )
    return HTMLResponse(page, status, headers)
