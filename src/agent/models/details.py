"""OpenRouter's `reasoning_details`, which a stream sends in pieces and which must go back whole.

LangChain would merge the pieces that share an `index`. That repeats their `format`, and fuses an encrypted
detail into the text before it. So they are stored apart, and joined when they are sent.
"""

from typing import Any

Json = dict[str, Any]

_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}


def keep_apart(extras: Json) -> None:
    if details := extras.pop("reasoning_details", None):
        extras["reasoning_pieces"] = [{"detail": detail} for detail in details]


def joined(extras: Json) -> Json:
    details: list[Json] = []
    for piece in (kept["detail"] for kept in extras.get("reasoning_pieces", ())):
        field = _TEXT_FIELDS.get(piece.get("type"))
        if field and details and all(details[-1].get(key) == piece.get(key) for key in ("type", "index")):
            text = (details[-1].get(field) or "") + (piece.get(field) or "")
            details[-1] |= {key: value for key, value in piece.items() if value} | {field: text}
        else:
            details.append(dict(piece))
    return {**extras, "reasoning_details": details} if details else extras
