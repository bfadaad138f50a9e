"""Keeps other sites, and other people on this machine, from using the reviewer's powers."""

import hmac
import re
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

WEBHOOKS = "/webhooks/"
OTLP_TRACES, OTLP_LOGS = "/v1/traces", "/v1/logs"

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "script-src 'self'; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # With no-referrer, browsers send a form's Origin as "null".
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = _refusal(Headers(scope=scope), scope["path"])
        await (PlainTextResponse(refusal, 403) if refusal else self._app)(scope, receive, send_guarded)


def _refusal(headers: Headers, path: str) -> str | None:
    if path in (OTLP_TRACES, OTLP_LOGS):
        return None  # The receiver makes both checks itself, since OTLP prescribes the form of a refusal.
    # A webhook comes through a proxy or tunnel under any name, and has its own secret.
    if not is_known_host(headers) and not path.startswith(WEBHOOKS):
        return (
            "This site answers only as 127.0.0.1 or localhost. Use the address that `climber serve` printed."
        )
    return None if is_same_origin(headers) else "This site takes no requests from pages of another origin."


def host_name(headers: Headers) -> str:
    """The name by which the client reached this server, without the port."""
    return re.sub(r":\d{1,5}\Z", "", headers.get("host", "")).lower()


def is_known_host(headers: Headers, allowed: Collection[str] = ()) -> bool:
    return host_name(headers) in (*_LOOPBACK, *allowed)


def is_same_origin(headers: Headers) -> bool:
    own = f"http://{headers.get('host', '')}"
    return headers.get("origin", own).lower() == own.lower()


def is_same(given: str | None, secret: str) -> bool:
    return hmac.compare_digest((given or "").encode(errors="replace"), secret.encode(errors="replace"))


def bearer(request: Request) -> str | None:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    return value.strip() if scheme.lower() == "bearer" else None


def too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The request is larger than {limit >> 20} MiB. Send less at a time.")


async def read_body(request: Request, limit: int) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large(limit)
    except ClientDisconnect as error:
        raise HTTPException(400, "The request was cut off. Send it again.") from error
    return bytes(body)
