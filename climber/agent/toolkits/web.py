"""`web`: fetch a page, submit a form and search, on the hosts that the harness lists and no others."""

import re
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from http.cookiejar import Cookie, CookieJar
from typing import Any, NamedTuple

import httpx2

from climber.agent import current
from climber.agent.hosts import entry_for, is_listed, web_address
from climber.agent.loop import UNSURE
from climber.agent.settings import WebSettings
from climber.agent.toolkits.html_text import WebPage
from climber.agent.toolkits.pages import page_of
from climber.agent.tools import Mistake, Tool, describe
from climber.models.waiting import Patience, Stopped
from climber.util.encoding import to_text
from climber.util.text import as_text, one_line
from climber.util.values import as_dict, as_list

_MOST_REDIRECTS = 10
_MOST_RESULTS = 10
_TEXT = re.compile(r"text/|.*(json|xml|javascript|yaml)|$")
_DECLARED_CHARSET = re.compile(rb"<meta[^>]+charset=[\"']?([\w-]+)", re.IGNORECASE)


class _Download(NamedTuple):
    url: str  # after redirects
    text: str
    is_html: bool
    is_cut: bool


class WebTools:
    def __init__(self, settings: WebSettings) -> None:
        self._settings = settings

    def tools(self) -> list[Tool]:
        pages = [Tool(self.fetch_page, read_only=True), Tool(self.submit_form)]
        search = [Tool(self.search_web, read_only=True)]
        return pages * bool(self._settings.hosts) + search * bool(self._settings.search)

    def fetch_page(self, url: str, offset: int = 0) -> str:
        """Gives a web page as text, with its links and forms. A long one comes in parts, from `offset`."""
        return page_of(self._readable(self._get(self._settings.hosts, "GET", url)), offset)

    def submit_form(self, url: str, fields: dict[str, str | list[str]], form: int = 1) -> str:
        """Fills in a form and submits it, and gives the page that follows.

        Args:
            url: The page that has the form.
            fields: Values by the field's name. The others keep the page's values.
            form: Its number on that page.
        """
        page = self._get(self._settings.hosts, "GET", url)
        forms = WebPage(page.text, page.url).forms
        if not 1 <= form <= len(forms):
            raise Mistake(f"There is no form {form} on that page. It has {len(forms)}.")
        chosen = forms[form - 1]
        if unknown := fields.keys() - chosen.fields.keys():
            names = ", ".join(name for name, each in chosen.fields.items() if each.kind != "hidden")
            raise Mistake(f'The form has no field "{min(unknown)}". Its fields are: {names or "none"}.')
        values = chosen.defaults | fields
        sent = {"data" if chosen.method == "POST" else "params": values}
        return self._readable(self._get(self._settings.hosts, chosen.method, chosen.action, **sent))

    def search_web(self, query: str) -> str:
        """Searches the web, and gives the title, address and summary of the first results."""
        url = httpx2.URL(self._settings.search or "")
        url = url.copy_with(path="/search") if url.path == "/" else url
        url = url.copy_merge_params({"q": query, "format": "json"})
        answer = as_dict(self._get([entry_for(url), *self._settings.hosts], "GET", str(url)).text)
        if "results" not in answer:
            raise Mistake(
                'The search endpoint gave no JSON with "results". It needs the json format turned on.'
            )
        found = [as_dict(result) for result in as_list(answer["results"])[:_MOST_RESULTS]]
        lines = (
            [one_line(as_text(r.get(key) or ""), 500) for key in ("title", "url", "content")] for r in found
        )
        return "\n\n".join("\n".join(filter(None, result)) for result in lines) or "Nothing was found."

    def _readable(self, page: _Download) -> str:
        text = WebPage(page.text, page.url).text if page.is_html else page.text
        cut = f"\n[Only its first {self._settings.max_bytes:,} bytes were read.]" * page.is_cut
        return f"{page.url}{cut}\n\n{text}"

    def _get(self, hosts: Sequence[str], method: str, url: str, **sent: Any) -> _Download:
        """A fault is the model's to deal with: the loop's own retries could submit a form twice."""
        if (address := web_address(url)) is None:
            raise Mistake(
                f"{one_line(url)} is not a web address. Give one that starts with http:// or https://."
            )
        loop, seconds = current.caller(), self._settings.timeout
        run = loop.model.patience if loop else Patience()
        # The client's time-out is for each read, so a slow trickle would outlast it.
        patience = Patience(min(time.monotonic() + seconds, run.deadline), run.cancel)
        unsure = f" {UNSURE}" * bool(sent and is_listed(address, hosts))
        try:
            with _cookies() as cookies:
                *_, page = patience.follow(self._hops(hosts, method, url.strip(), sent, cookies))
        except Mistake as error:
            raise Mistake(f"{error}{unsure}") from error
        except (Stopped, httpx2.TimeoutException) as error:
            run.check()
            raise Mistake(f"{one_line(url)} took more than {seconds:g} seconds.{unsure}") from error
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise Mistake(f"{one_line(url)} cannot be had: {describe(error).rstrip('.')}.{unsure}") from error
        assert page
        return page

    def _hops(
        self, hosts: Sequence[str], method: str, url: str, sent: dict[str, Any], cookies: CookieJar
    ) -> Generator[_Download | None, None, None]:
        """Yields None wherever it may be given up."""
        with httpx2.Client(cookies=cookies, timeout=self._settings.timeout) as client:
            request = client.build_request(method, url, **sent)
            for hop in range(_MOST_REDIRECTS + 1):
                if not is_listed(request.url, hosts):
                    how = (
                        f"The {'form was sent, but its ' * bool(sent)}page redirects to" if hop else "That is"
                    )
                    raise Mistake(
                        f"{how} {one_line(str(request.url))}, which is not on a listed host. "
                        f"The hosts are: {', '.join(hosts)}."
                    )
                yield None
                with closing(client.send(request, stream=True, follow_redirects=False)) as response:
                    if response.next_request is None:
                        yield from self._read(response)
                        return
                    request = response.next_request
        raise Mistake(f"{one_line(url)} redirects more than {_MOST_REDIRECTS} times.")

    def _read(self, response: httpx2.Response) -> Generator[_Download | None, None, None]:
        kind, most = response.headers.get("content-type", "").lower(), self._settings.max_bytes
        if not _TEXT.match(kind):
            raise Mistake(f"It answered {response.status_code} with {one_line(kind)}, which is not text.")
        data = bytearray()
        for chunk in response.iter_bytes():
            data += chunk
            if len(data) > most:
                break
            yield None
        text = _decoded(bytes(data[:most]), response.charset_encoding)
        is_html = "html" in kind or (not kind and text.lstrip().startswith("<"))
        page = _Download(str(response.url), text, is_html, len(data) > most)
        if not response.is_success:
            said = one_line(self._readable(page), 1000)
            raise Mistake(f"It answered {response.status_code} {response.reason_phrase}: {said}")
        yield page


@contextmanager
def _cookies() -> Iterator[CookieJar]:
    """They are kept with the run, so that a pause for approval does not sign the agent out."""
    kept, jar = current.kept(), CookieJar()
    for fields in kept.get("cookies", ()):
        jar.set_cookie(Cookie(**fields))
    try:
        yield jar
    finally:
        kept["cookies"] = [{name.lstrip("_"): value for name, value in vars(each).items()} for each in jar]


def _decoded(data: bytes, charset: str | None) -> str:
    declared = _DECLARED_CHARSET.search(data[:2048])
    with suppress(LookupError, UnicodeError):
        return data.decode(charset or (declared[1].decode() if declared else "unknown"), "replace")
    return to_text(data)
