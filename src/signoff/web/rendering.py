"""Turns a template into a response: in the browser's language, with untrusted text kept as plain text."""

import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from signoff.web import language
from signoff.web.access import caller_of

HERE = Path(__file__).parent
HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # with no-referrer a form's Origin is null, which the guard refuses
    "cache-control": "no-store",
    "vary": "Accept-Language",
}
_NOT_PLAIN = re.compile(r"[^\x20-\x7e\n\t\u3000]")
# Fillers, joiners and variation selectors: Unicode files them as letters or marks, but they draw nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    """Reads files, so call it off the event loop."""
    now = request.app.state.signoff.clock().isoformat()
    with language.speaking(request):
        html = _environment.get_template(template).render(
            values, now=now, signed_in=_by_cookie(request), language=language.current.get()
        )
    return HTMLResponse(html.encode(errors="replace"), status, HEADERS)


def _by_cookie(request: Request) -> bool:
    caller = caller_of(request)
    return bool(caller and caller.by_cookie)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character)[0] in "CZ" or bool(_BLANK.match(character))


def shown(value: Any) -> Markup:
    """Escaped text, with a label in place of each invisible or direction-changing character."""

    def label(found: re.Match[str]) -> str:
        return f'<span class="unseen">U+{ord(found[0]):04X}</span>' if _is_hidden(found[0]) else found[0]

    return Markup(_NOT_PLAIN.sub(label, str(escape(as_text(value)))))


def difference(old: Any, new: Any) -> Iterator[tuple[str, str, str]]:
    """Each side as (same start, changed words, same end). Linear, since a value can be 1 MB."""
    sides = [re.findall(r"[A-Za-z0-9.]+|.", as_text(value), re.DOTALL) for value in (old, new)]
    start = _alike(*sides)
    end = _alike(*(words[start:][::-1] for words in sides))
    for words in sides:
        stop = len(words) - end
        yield "".join(words[:start]), "".join(words[start:stop]), "".join(words[stop:])


def _alike(one: list[str], other: list[str]) -> int:
    """How many words both begin with."""
    unlike = (position for position, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unlike, min(len(one), len(other)))


_environment = Environment(
    loader=FileSystemLoader(HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals.update(_=language.gettext, ngettext=language.ngettext, difference=difference)
_environment.filters.update(shown=shown, as_text=as_text)
_environment.tests["concealing"] = lambda text: any(map(_is_hidden, _NOT_PLAIN.findall(text)))
