"""The hosts that the web toolkit may reach: `example.com`, `*.example.com`, or either with a `:PORT`."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from httpx2 import URL

_ENTRY = re.compile(r"(\*\.)?([\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?")
_PORTS = {"http": 80, "https": 443}


def checked_hosts(entries: list[str]) -> list[str]:
    for entry in entries:
        if not ((parts := _ENTRY.fullmatch(entry)) and web_address(f"http://{parts[2]}")):
            raise ValueError(
                f'"{entry}" is not a host. Write it like "example.com", "*.example.com" or "localhost:8080"'
            )
    return entries


def checked_url(text: str) -> str:
    if web_address(text) is None:
        raise ValueError(f'"{text}" is not a web address. Write it like "http://localhost:8080/search"')
    return text


def web_address(text: str) -> "URL | None":
    """As the client itself reads it, so that the host which is checked is the one that it connects to."""
    from httpx2 import URL, InvalidURL

    try:
        url = URL(text.strip())
        return url if url.scheme in _PORTS and url.host and 0 < _port(url) < 2**16 else None
    except (InvalidURL, ValueError):
        return None


def entry_for(url: "URL") -> str:
    """The one that lists just this address's host and port."""
    return f"{f'[{url.host}]' if ':' in url.host else url.host}:{_port(url)}"


def is_listed(url: "URL", entries: Sequence[str]) -> bool:
    for parts in filter(None, map(_ENTRY.fullmatch, entries)) if web_address(str(url)) else ():
        listed = web_address(f"http://{parts[2]}")
        assert listed
        host, wanted = url.raw_host.lower().rstrip(b"."), listed.raw_host.lower().rstrip(b".")
        fits = host.endswith(b"." + wanted) if parts[1] else host == wanted
        if fits and (not parts[3] or int(parts[3]) == _port(url)):
            return True
    return False


def _port(url: "URL") -> int:
    return _PORTS[url.scheme] if url.port is None else url.port
