"""A call's secrets are sealed as it is described. Every other field of a request holds masks.

So whatever shows a request is safe as it is. `reveal` is the one way to the values, for running a call
and for deciding whether it may run.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from signoff.core import masks
from signoff.core.masks import MASK
from signoff.core.reasons import Why
from signoff.core.request import Args, Call, Request, Sealed, Verdict, digest, same
from signoff.errors import Invalid

_LABEL = re.compile(rf"{re.escape(MASK)}(?: \(#(\d+)\))?")  # a mask, with or without its number


def seal(call: Call, shown: Args, before: Call | None = None, known: Iterable[str] = ()) -> Call:
    """`shown` is `call.args` with masks. `before` is the call that this one revises or reads again.

    `known` are the secrets of a call from which this one was worked out, and which it may repeat.
    """
    earlier = before.sealed if before else None
    values = [*masks.behind(shown, call.args), *masks.behind(shown, call.sent)]
    given = [call.sent, call.args]
    repeated = [text for text in known if masks.scrub(given, [text]) != given]
    if not (values or earlier or repeated):
        return call
    if any(map(_is_label, values)):
        raise Invalid(f"A secret argument is {MASK}, which is a mask. Give the value itself.")
    labels = dict(earlier.labels) if earlier else {}

    def label(value: Any, numbered: bool = bool(earlier)) -> str:
        """A replaced secret gets a mask of its own, so that the change shows wherever changes do."""
        if (key := digest(value)) not in labels:
            taken = (int(found[1] or 1) for text in labels.values() if (found := _LABEL.fullmatch(text)))
            labels[key] = f"{MASK} (#{max(taken, default=0) + 1})" if numbered else MASK
        return labels[key]

    # An edit can move the items of one argument, so each of their secrets has a number to be known by.
    for name, value in call.args.items():
        if len(set(map(digest, inside := masks.behind(shown.get(name), value)))) > 1:
            for secret in inside:
                label(secret, numbered=True)

    def cover(args: Args) -> Args:
        return dict(masks.overlay(shown, args, lambda _: MASK))

    texts = sorted({*masks.texts_of(values), *repeated, *(earlier.texts if earlier else ())})
    labelled = masks.overlay(shown, call.args, label)
    args = masks.scrub(labelled, texts)
    sealed = Sealed(
        fields=call.model_dump(include={"sent", "args", "policy_args", "facts"}),
        texts=tuple(texts),
        fingerprint=earlier.fingerprint if earlier else digest(call.name, call.args),
        labels=labels,
        covered=cover(call.policy_args),
        repeated_in=tuple(name for name in args if args[name] != labelled[name]),
    )
    return call.but(
        args=args,
        sent=masks.scrub(cover(call.sent), texts),
        policy_args=masks.scrub(cover(call.policy_args), texts),
        description=masks.scrub(call.description, texts),
        facts=masks.scrub(call.facts, texts, data=True),
        said=masks.scrub(call.said, texts, data=True),
        sealed=sealed,
    )


def reveal(call: Call) -> Call:
    """The call with its real values. Never show, log or store what this returns."""
    return call.but(**call.sealed.fields, sealed=None) if call.sealed else call


def texts(*calls: Call | None) -> list[str]:
    """Their secrets, those that an edit has replaced included, for `masks.scrub`."""
    return [text for call in calls if call and call.sealed for text in call.sealed.texts]


def with_texts(call: Call, more: Iterable[str]) -> Call:
    """For a plan, which has no secrets of its own, and must hide those of its steps."""
    if (found := {*texts(call), *more}) == set(texts(call)):
        return call
    return call.but(sealed=Sealed(fields={}, texts=tuple(sorted(found)), labels={}, fingerprint=""))


def hide(call: Call, value: Any, *, data: bool = False) -> Any:
    return masks.scrub(value, call.sealed.texts, data=data) if call.sealed else value


def conceal(request: Request) -> Request:
    """Mask the call's secrets in all the free text around it. Every change to a request passes this."""
    if (call := request.call).sealed is None:
        return request
    review, origin = request.review, request.origin
    words = {key: hide(call, value, data=True) for key, value in origin.words.items()}
    clean = request.but(
        result=hide(call, request.result),
        origin=origin.but(prompt=hide(call, origin.prompt), words=words),
    ).with_review(
        original_args=hide(call, review.original_args),
        original_facts=hide(call, review.original_facts, data=True),
        original_said=hide(call, review.original_said, data=True),
        votes=tuple(vote.but(message=hide(call, vote.message)) for vote in review.votes),
        changes=hide(call, review.changes),
        objection=hide(call, review.objection),
    )
    if request.plan:
        clean = clean.but(plan=request.plan.but(report=hide(call, request.plan.report)))
    return request if clean == request else clean


def for_budgets(call: Call) -> tuple[Args, Args] | None:
    """What a budget's `by` reads in place of the real values: to pick the pot, and to name it for people.

    The first has a mask for each secret, so all its values share a pot, but none for an argument that only
    repeats one, or a caller could open a new pot by choosing a secret. The second is what people see.
    """
    if call.sealed is None:
        return None
    return {"args": call.sealed.covered or call.policy_args}, {"args": call.policy_args, "facts": call.facts}


def of_verdict(call: Call, verdict: Verdict) -> Verdict:
    if call.sealed is None:
        return verdict
    charges = tuple(charge.but(key=hide(call, charge.key)) for charge in verdict.charges)
    # Only a rule that failed to evaluate has no key, and its cause may quote a value.
    failed = "deny" in (verdict.effect, verdict.would_have) and not verdict.key
    return verdict.but(charges=charges, rule=hide(call, verdict.rule) if failed else verdict.rule)


@contextmanager
def kept_from_errors(secrets: Iterable[str]) -> Iterator[None]:
    """A validator or a preview may quote the value that it refuses."""
    try:
        yield
    except Invalid as error:
        error.args, error.fields = masks.scrub((error.args, error.fields), secrets)
        raise


def unmask(call: Call, changes: Args, masked: Callable[[Args], Args]) -> Args:
    """An edit's changes, with the real value for each mask that was sent back. Raises `Invalid`.

    `masked` is the tool's: it returns arguments with a mask wherever a secret is declared.
    """
    if call.sealed is None:
        return changes
    real, edited = reveal(call), {}
    for name, new in changes.items():
        old = _Stored(call.args.get(name), real.args.get(name), real.sent.get(name))
        if isinstance(new, str) and isinstance(old.shown, dict | list) and MASK in new:
            with suppress(ValueError, RecursionError):  # forms send a nested value as text
                new = json.loads(new)
        if name not in call.args or not same(new, old.shown):
            edited[name] = _Edit(old).unmask((name,), new, old, masked({name: _probe(new)})[name])
    return edited


Path = tuple[str | int, ...]


class _Stored(NamedTuple):
    """One value of a call: as people see it, as its tool reads it, and as it was sent."""

    shown: Any = None
    real: Any = None
    sent: Any = None

    @property
    def value(self) -> Any:
        return self.real if self.sent is None else self.sent  # a validator may have changed what was sent

    def parts(self) -> "dict[str | int, _Stored]":
        shown, real, sent = self
        if isinstance(shown, dict):
            sent = sent if isinstance(sent, dict) else {}
            return {key: _Stored(item, real[key], sent.get(key)) for key, item in shown.items()}
        if isinstance(shown, list):
            sent = sent if isinstance(sent, list) and len(sent) == len(shown) else real
            return dict(enumerate(map(_Stored, shown, real, sent)))
        return {}

    def secrets(self, place: Path = ()) -> "Iterator[tuple[Path, _Stored]]":
        if _is_label(self.shown):
            yield place, self
        for key, part in self.parts().items():
            yield from part.secrets((*place, key))


class _Edit:
    """Of one argument. A mask stands for the secret that it was shown for, wherever its item has moved."""

    def __init__(self, argument: _Stored) -> None:
        self._secrets: dict[str, dict[str, _Stored]] = {}  # by their masks, and then by their digests
        self._places: set[Path] = set()
        for place, one in argument.secrets():
            self._secrets.setdefault(one.shown, {})[digest(one.real)] = one
            self._places.add(_in_any_item(place))

    def unmask(self, path: Path, new: Any, old: _Stored, declared: Any) -> Any:
        """`old` is the value whose place `new` takes, if that is certain. `declared` is `new` masked."""
        if same(new, old.shown) or (new == MASK and _is_label(old.shown)):
            return old.value
        parts, nothing = old.parts(), _Stored()
        if isinstance(new, dict):
            inner = declared if isinstance(declared, dict) else {}
            return {
                k: self.unmask((*path, k), v, parts.get(k, nothing), inner.get(k)) for k, v in new.items()
            }
        if isinstance(new, list):
            sources = _sources(new, old.shown if isinstance(old.shown, list) else [])
            inners = declared if isinstance(declared, list) else [None] * len(new)
            return [
                self.unmask((*path, n), item, parts.get(sources[n], nothing), inners[n])
                for n, item in enumerate(new)
            ]
        if not isinstance(new, str):
            return new
        # A secret goes only where one is expected, or an edit could send it out in a field that is public.
        expected = declared == MASK or _in_any_item(path[1:]) in self._places
        if expected and len(meant := self._secrets.get(new, {})) == 1:
            return next(iter(meant.values())).value
        clipped = isinstance(old.shown, str) and MASK in old.shown and new and not new.strip("*")
        if clipped or (MASK in new and MASK not in str(old.real)):
            raise Invalid.about(".".join(map(str, path))[:100], Why.mask_sent_back())
        return new


def _is_label(value: Any) -> bool:
    return isinstance(value, str) and bool(_LABEL.fullmatch(value))


def _probe(value: Any) -> Any:
    """With no mask of its own, so that each mask that the tool then puts in shows a declared secret."""
    if isinstance(value, dict):
        return {key: _probe(item) for key, item in value.items()}
    return list(map(_probe, value)) if isinstance(value, list) else "x" if value == MASK else value


def _in_any_item(place: Path) -> Path:
    return tuple(0 if isinstance(step, int) else step for step in place)


def _sources(new: list[Any], shown: list[Any]) -> list[int]:
    """Which stored item each one is, or -1 if that is in doubt: none may get the secret of another.

    This is for masks that have no number: a program may write them so, and a repeat of a secret has none.
    """
    old, now = ([json.dumps(item, sort_keys=True) for item in items] for items in (shown, new))
    if not any(found[1] for text in now for found in _LABEL.finditer(text)):
        old = [_LABEL.sub(MASK, text) for text in old]
    if now[: len(old)] == old:
        return [*range(len(old)), *[-1] * (len(now) - len(old))]
    places: dict[str, int] = {}
    for position, key in enumerate(old):
        places[key] = -1 if key in places else position
    sources = [places.get(key, -1) for key in now]
    changed = [n for n, (a, b) in enumerate(zip(old, now, strict=False)) if a != b]
    if len(places) == len(old) == len(now) and len(changed) == 1 and sources[changed[0]] < 0:
        return list(range(len(old)))
    return sources
