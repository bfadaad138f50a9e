"""The site's addresses, and how a request reaches a page."""

from collections.abc import Callable, Sequence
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
from climber.server import browsing, reviewing
from climber.server.guard import Guard, bearer, is_same, read_body
from climber.server.rendering import asset, asset_names, render
from climber.server.site import Site, Visit, go_to

_FORM_BYTES = 2**20
_NO_TOKEN = "Nothing was changed. To change anything, first open the address that `climber serve` printed."

View = Callable[[Visit], Response]

_PAGES: list[tuple[str, str, View]] = [
    ("GET", "/", reviewing.queue),
    ("GET", "/candidates", reviewing.candidates),
    ("GET", "/candidates/{id}", reviewing.candidate),
    ("GET", "/candidates/{id}/case", reviewing.case),
    ("POST", "/candidates/{id}/case", reviewing.retire),
    ("POST", "/candidates/{id}/approve", reviewing.approve),
    ("POST", "/candidates/{id}/reject", reviewing.reject),
    ("POST", "/candidates/{id}/rollback", reviewing.rollback),
    ("POST", "/candidates/{id}/reopen", reviewing.reopen),
    ("POST", "/concerns/{id}/dismiss", reviewing.dismiss),
    ("GET", "/history", reviewing.history),
    ("GET", "/clusters", browsing.clusters),
    ("POST", "/analyze", browsing.analyze),
    ("GET", "/clusters/{id}", browsing.cluster),
    ("POST", "/clusters/{id}/mute", browsing.mute),
    ("POST", "/clusters/{id}/unmute", browsing.unmute),
    ("GET", "/runs", browsing.runs),
    ("GET", "/runs/{id}", browsing.run),
    ("GET", "/runs/{id}/steps/{position}", browsing.step),
    ("GET", "/events", browsing.events),
]


def make_app(site: Site, receivers: Sequence[Route] = ()) -> ASGIApp:
    # Pages that wait for the store must not use up the threads that receivers need.
    one_at_a_time = CapacityLimiter(1)

    def route(method: str, path: str, view: View) -> Route:
        async def answer(request: Request) -> Response:
            if method == "GET" and "token" in request.query_params:
                return _let_in(site, request)
            form = await _read_form(site, request) if method == "POST" else {}
            return await to_thread.run_sync(_visit, site, view, request, form, limiter=one_at_a_time)

        return Route(path, answer, methods=[method])

    routes = [
        *(route(*page) for page in _PAGES),
        *(Route(f"/{name}", Response(asset(name), media_type=_media_type(name))) for name in asset_names()),
        *receivers,
    ]
    handlers = dict.fromkeys([HTTPException, ClimberError], _explain)
    return Starlette(routes=routes, middleware=[Middleware(Guard)], exception_handlers=handlers)


def _media_type(name: str) -> str:
    return {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}[name.rpartition(".")[2]]


def _visit(site: Site, view: View, request: Request, form: dict[str, str]) -> Response:
    may_change = request.method == "POST" or is_same(request.cookies.get(_cookie(request)), site.token)
    with site.turn() as config:
        site.follow_cases(config)
        token = site.token if may_change else None
        # A form sends its empty fields too, and they choose nothing.
        query = {name: value for name, value in request.query_params.multi_items() if value}
        here = quote(request.scope["path"]) if request.method != "POST" else None
        return view(Visit(config, site.store, request.path_params, query, form, token, here))


async def _read_form(site: Site, request: Request) -> dict[str, str]:
    """The cookie is not enough, since a browser would add it to anyone's form."""
    body = await read_body(request, _FORM_BYTES)
    form = dict(parse_qsl(body.decode(errors="replace").replace("%0D%0A", "%0A"), keep_blank_values=True))
    if not is_same(form.pop("token", None) or bearer(request), site.token):
        raise HTTPException(403, _NO_TOKEN)
    return form


def _let_in(site: Site, request: Request) -> Response:
    """Moves the token from the address to a cookie."""
    if not is_same(request.query_params["token"], site.token):
        raise HTTPException(403, "That token is not this launch's. Use what `climber serve` printed last.")
    rest = request.url.remove_query_params("token")
    response = go_to(str(rest.replace(scheme="", netloc="")))
    response.set_cookie(_cookie(request), site.token, httponly=True, samesite="lax")
    return response


def _cookie(request: Request) -> str:
    """Browsers share cookies among a host's ports, and two projects may be served at once."""
    return f"climber-{request.scope['server'][1]}"


def _explain(request: Request, error: Exception) -> Response:
    status, message, headers = 409 if request.method == "POST" else 503, str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    return HTMLResponse(render("error.html", status=status, message=message), status, headers)
