"""The language of a page: chosen by the browser, and looked up with gettext."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from gettext import GNUTranslations, NullTranslations
from pathlib import Path
from typing import Any

from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po
from starlette.requests import HTTPConnection

LOCALE = Path(__file__).with_name("locale")
_RANGE = re.compile(r"\b(en|zh)\b[\w-]*\s*(?:;\s*q=([01](?:\.\d+)?))?")


def _load(locale: str) -> NullTranslations:
    """Compiled in memory, so that no .mo file can be out of date."""
    translations = NullTranslations()
    for path in sorted((LOCALE / locale / "LC_MESSAGES").glob("*.po")):
        compiled = io.BytesIO()
        write_mo(compiled, read_po(io.BytesIO(path.read_bytes()), locale, abort_invalid=True))
        translations.add_fallback(GNUTranslations(io.BytesIO(compiled.getvalue())))
    return translations


# Loaded on import, because errors are translated on the event loop, where no file may be read.
_TRANSLATIONS = {"en": NullTranslations(), "zh-Hans": _load("zh_Hans")}
current: ContextVar[str] = ContextVar("signoff_language", default="en")


@contextmanager
def of_browser(connection: HTTPConnection) -> Iterator[None]:
    """Inside, `gettext` answers in the language that this browser prefers."""
    wanted = _RANGE.findall(connection.headers.get("accept-language", "").lower())
    best, weight = max(wanted, key=lambda found: float(found[1] or 1), default=("en", ""))
    token = current.set("zh-Hans" if best == "zh" and float(weight or 1) else "en")
    try:
        yield
    finally:
        current.reset(token)


def gettext(english: str, /, **values: Any) -> str:
    text = _TRANSLATIONS[current.get()].gettext(english) if english else ""  # "" is a catalog's header
    return text.format(**values) if values else text


def ngettext(one: str, many: str, count: int, /, **values: Any) -> str:
    return _TRANSLATIONS[current.get()].ngettext(one, many, count).format(count=count, **values)


def N_(english: str) -> str:
    """Marks a phrase for the catalog. It is translated where it is used."""
    return english
