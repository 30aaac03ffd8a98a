"""Where an argument points: a path's folder, an address's domain, a URL's host.

Each takes any value, and never raises. What two programs could read in two ways points nowhere.
"""

import ipaddress
import posixpath
import re
from email.policy import SMTPUTF8
from typing import Any, TypeGuard
from urllib.parse import urlsplit

MAX_LENGTH = 20_000

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# A Windows path, or a URL. To POSIX it is a relative name, and to the tool it may not be.
_FOREIGN_PATH = re.compile(r"\\|^[A-Za-z]:|^[A-Za-z][\w+.-]*:/")
_SCHEMES = {"http", "https", "ws", "wss", "ftp", "ftps", "sftp", "ssh", "git"}
_AUTHORITY = re.compile(r"([\w.~%!$&'()*+,;=:-]*@)?(\[[0-9A-Fa-f:.]+\]|[^@:\[\]]+)(:[0-9]{0,5})?", re.A)


def inside(path: object, folder: object) -> bool:
    """Whether a POSIX path is the folder or lies below it, by whole names, after `.` and `..` are resolved.

    Letter case counts. A relative path is not inside an absolute folder, and `inside(path, ".")` asks whether
    it stays below where it starts. A path with a backslash, a drive letter or spaces around it is unclear,
    and is inside nothing. So forbid with `!inside(args.path, "/repo")`, and not with `inside(args.path,
    "/etc")`.
    """
    names, above = _names(path), _names(folder)
    if names is None or above is None:
        return False
    return names[: len(above)] == above and ".." not in names[len(above) :]


def _names(path: object) -> list[str] | None:
    """The first says where the path starts: `/`, `.`, or a home such as `~`."""
    if not _is_line(path) or path != path.strip() or _FOREIGN_PATH.search(path):
        return None
    start, _, rest = path.partition("/")
    if start == "":
        start, rest = "/", "/" + rest.lstrip("/")
    elif not start.startswith("~"):
        start, rest = ".", path
    return [start, *(name for name in posixpath.normpath(rest).split("/") if name not in ("", "."))]


def domains(to: object) -> list[str]:
    """The lower-cased domain of every address in a list, or in text such as `Ada <ada@example.com>,
    bo@b.org`.

    What is unclear adds `""`, so the list is never empty. That is so for an address that is malformed or
    names a route (`bo%other.com@example.com`), a list with semicolons, and a display name that holds another
    address.
    """
    texts = to if isinstance(to, list) else [to]
    if sum(len(text) if isinstance(text, str) else 1 for text in texts) > MAX_LENGTH:
        return [""]
    return [domain for text in texts for domain in _domains(text)] or [""]


def _domains(text: object) -> list[str]:
    if not isinstance(text, str) or not _is_line(text := text.strip()):
        return [""]
    try:
        header: Any = SMTPUTF8.header_factory("To", text)
    except Exception:  # the parser raises many kinds of error on broken addresses
        return [""]
    # A server may forward a%b@c and b!a@c to b.
    found = ["" if re.search("[@%!]", one.username) else _name(one.domain) for one in header.addresses]
    # Any other @ is in a name or a comment, where a simpler parser than this one would find an address.
    expected = sum(1 + (one.display_name.lower() == one.addr_spec.lower()) for one in header.addresses)
    broken = any(str(defect) != "period in 'phrase'" for defect in header.defects)  # as in Dr. Ada <…>
    unclear = broken or text.count("@") != expected or not found
    return [*found, ""] if unclear and "" not in found else found


def host(url: object) -> str:
    """The lower-cased host of an `http`, `https`, `ws`, `wss`, `ftp`, `ftps`, `sftp`, `ssh` or `git` URL.

    The port is left out, and `https://example.com@other.com` gives `other.com`. A host that is unclear gives
    `""`: one with a backslash, a percent escape or a letter that IDNA replaces, or an address written as
    `127.1`. For subdomains, write `host(args.url).endsWith(".example.com")`, with the dot.
    """
    # Browsers read a backslash as a slash, and drop tabs and line breaks. Other clients do not.
    if not isinstance(url, str) or not _is_line(url := url.strip()):
        return ""
    try:
        parts = urlsplit(url)
        if parts.scheme not in _SCHEMES or not (found := _AUTHORITY.fullmatch(parts.netloc)):
            return ""
        if found[2].startswith("["):
            address = ipaddress.IPv6Address(found[2][1:-1])
            return str(address.ipv4_mapped or address)
    except ValueError:
        return ""
    return _name(found[2])


def _name(text: str) -> str:
    """A host's name in lower case, or an IPv4 address in its usual form. Else the empty string."""
    name = text.lower().removesuffix(".")
    try:
        if re.fullmatch(r"[0-9]+|0x[0-9a-f]*", name.rpartition(".")[2]):  # 127.1 and 0x7f000001 are addresses
            return str(ipaddress.IPv4Address(name))
        encoded = name.encode("idna") if len(name) <= 253 else b""
        # Clients disagree about the letters that IDNA replaces, such as ß.
        stable = name.isascii() or encoded.decode("idna") == name
    except ValueError:
        return ""
    return name if stable and re.fullmatch(rb"[\w-]+(\.[\w-]+)*", encoded) else ""


def _is_line(text: object) -> TypeGuard[str]:
    return isinstance(text, str) and 0 < len(text) <= MAX_LENGTH and not _CONTROL.search(text)
