"""A web page as a model reads it: its text, its links and its forms."""

import re
from dataclasses import dataclass, field
from html.parser import HTMLParser
from urllib.parse import urljoin

_UNSEEN = {"script", "style", "template", "svg"}
_BLOCKS = re.compile(
    r"title|p|div|br|hr|li|ul|ol|dt|dd|tr|table|pre|blockquote|form|h[1-6]"
    r"|section|article|header|footer|nav|main|aside"
)
_LEADS = {"li": "- ", "td": " | ", "th": " | ", **{f"h{level}": "#" * level + " " for level in range(1, 7)}}
_CHOSEN = {
    "checkbox",
    "radio",
    "submit",
    "select",
    "multiple select",
}  # Their values are the page's, and not typed.


@dataclass
class FormField:
    kind: str
    values: list[str] = field(default_factory=list)  # what a browser would send, if nobody changed it
    choices: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        choices = f", one of {self.choices}" if self.choices else ""
        return f"{self.kind}{choices}{f', now {self.values}' if any(self.values) else ''}"


@dataclass
class WebForm:
    action: str
    method: str
    fields: dict[str, FormField] = field(default_factory=dict)
    buttons: int = 0  # that submit it

    @property
    def defaults(self) -> dict[str, list[str]]:
        """What a browser would send. Where there is only one button, that is the one pressed."""
        return {
            name: each.choices if each.kind == "submit" and self.buttons == 1 else each.values
            for name, each in self.fields.items()
        }


class WebPage(HTMLParser):
    def __init__(self, html: str, url: str) -> None:
        super().__init__()
        self.forms: list[WebForm] = []
        self._url = self._base = url
        self._parts = ["\n"]
        self._unseen: str | None = None
        self._link: str | None = None
        self._is_verbatim = False
        self._form: WebForm | None = None
        self._filling: FormField | None = None  # a select or textarea that is open
        self._option: dict[str, str] | None = None
        self.feed(html.replace("<![", "<! ["))  # The parser raises on some of those. Browsers skip them all.
        self.close()

    @property
    def text(self) -> str:
        lines = [line.rstrip() for line in "".join(self._parts).split("\n") if line.strip()]
        for number, form in enumerate(self.forms, 1):
            lines.append(f"Form {number}: {form.method} {form.action}")
            lines += [f"  {name}: {each}" for name, each in form.fields.items() if each.kind != "hidden"]
        return "\n".join(lines)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if self._unseen or tag in _UNSEEN:
            self._unseen = self._unseen or tag
            return
        self._write("\n" * bool(_BLOCKS.fullmatch(tag)) + _LEADS.get(tag, ""))
        if tag == "base":
            self._base = self._address(given.get("href", ""))
        elif tag == "a" and "href" in given and not given["href"].startswith(("#", "javascript:")):
            self.handle_endtag("a")
            self._link = self._address(given["href"])
            self._write("[")
        elif tag == "img":
            self._write(given.get("alt", ""))
        elif tag == "pre":
            self._is_verbatim = True
        elif tag == "form":
            action = self._address(given["action"]) if given.get("action") else self._url
            self._form = WebForm(action, "POST" if given.get("method", "").lower() == "post" else "GET")
            self.forms.append(self._form)
        elif tag == "option":
            self._end_option()
            self._option = given
        elif self._form and tag in ("input", "button", "select", "textarea"):
            self._add_field(self._form, tag, given)

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            self._unseen = None if tag == self._unseen else self._unseen
            return
        if tag == "a" and self._link:
            self._write(f"]({self._link})")
            self._link = None
        if tag in ("option", "select"):
            self._end_option()
        if self._filling and tag in ("select", "textarea"):
            if self._filling.kind == "select":
                self._filling.values = self._filling.values or self._filling.choices[:1]
            self._filling = None
        self._form = None if tag == "form" else self._form
        self._is_verbatim &= tag != "pre"
        self._write("\n" * bool(_BLOCKS.fullmatch(tag)))

    def handle_data(self, data: str) -> None:
        if self._option is not None:
            self._option.setdefault("value", " ".join(data.split()))
        if self._filling and self._filling.kind == "textarea":
            self._filling.values[0] += data
        elif not self._unseen:
            has_space = self._parts[-1].endswith(("\n", " "))
            text = re.sub(r"\s+", " ", data) + " " * (self._option is not None)
            self._write(data if self._is_verbatim else text.lstrip() if has_space else text)

    def _write(self, text: str) -> None:
        self._parts += [text] if text else []

    def _add_field(self, form: WebForm, tag: str, given: dict[str, str]) -> None:
        kind = given.get("type", {"input": "text", "button": "submit"}.get(tag, tag)).lower()
        kind = "multiple select" if tag == "select" and "multiple" in given else kind
        form.buttons += kind in ("submit", "image")
        if not given.get("name") or "disabled" in given or kind in ("button", "reset", "file", "image"):
            return
        own = form.fields.setdefault(given["name"], FormField(kind))
        value = given.get("value", "on" if kind in ("checkbox", "radio") else "")
        own.kind = kind if own.kind == "hidden" else own.kind  # Frameworks put one before a checkbox.
        self._filling = own if tag in ("select", "textarea") else None
        if kind not in _CHOSEN or "checked" in given:
            own.values.append(value)
        if kind in _CHOSEN and tag != "select":
            own.choices.append(value)

    def _end_option(self) -> None:
        if self._filling and self._option is not None:
            self._filling.choices.append(value := self._option.get("value", ""))
            self._filling.values += [value] * ("selected" in self._option)
        self._option = None

    def _address(self, written: str) -> str:
        try:
            return urljoin(self._base, written.strip())
        except ValueError:
            return written
