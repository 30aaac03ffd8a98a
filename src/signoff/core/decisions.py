"""Folds every accepted spelling of an answer into one of the four decisions. Anything unclear is refused."""

from typing import Any

from signoff.core.limits import check_limits, check_numbers, untext
from signoff.core.reasons import Why
from signoff.core.request import DECISIONS, Args, Decision, DecisionType, Request, same
from signoff.errors import Invalid

_WORDS: dict[str, DecisionType] = {
    "approve": "approve",
    "yes": "approve",
    "reject": "reject",
    "deny": "reject",
    "no": "reject",
}
_FORM_STATE = {"editedAction", "acceptAllowed", "editsMade"}  # Agent Chat UI and Agent Inbox send these along
_HELP = 'Send {"type": "approve"}, or the type "edit", "reject" or "respond".'
_NO_GRANT = 'A plan and its steps take no "grant".'


def fold(value: Any, request: Request) -> Decision:
    """A decision is the body of `POST /api/approvals/{id}/decision`, or the value with which a run is
    resumed.

    - `{"type": "approve"}` counts as one approval. It may carry a `grant`.
    - `{"type": "edit", "edited_action": {"name": "send_email", "args": {"subject": "New"}}}` merges `args`
      over the current ones, makes a new revision, and approves that. The model is told what changed.
    - `{"type": "reject", "message": "…"}` ends the request. The model gets the message, which is optional.
    - `{"type": "respond", "message": "…"}` ends the request. The model gets the message in place of a result.

    Add `"revision"` to bind a decision to what you saw: a stale one gets 409. A resume is bound to its
    interrupt's revision anyway. A decision by route that names none applies to the current revision, even if
    someone has just edited the call. A question takes the bare answer, `respond`, or `reject` to decline.

    Other clients' spellings mean the same, and anything else gets 422:

    - `true`, `"approve"` and `"yes"` approve. `false`, `"reject"`, `"deny"` and `"no"` reject.
    - `{"action": "approve", "arguments": {…}, "reason": "…"}`, also with `"reject"` or `"edit"`. Changed
      `arguments` make an edit. So does a key that names an argument, as in `{"action": "approve", "subject":
      "New"}`, even if that argument is called `reason`.
    - `{"approved": true, "reason": "…", "modifications": {…}}`, also with `false`, or with `modified_args`
      for the changes. An `approver` in it is ignored.
    - `{"decisions": [decision]}` is that one decision.
    - `[{"type": "accept", "args": …}]`, also with `"edit"`, `"response"` or `"ignore"`, which rejects.
    """
    check_limits(value, "The answer")
    check_numbers(value, "The answer")
    if request.plan:
        return _for_a_plan(value, request)
    if request.call.answer_schema is None:
        decision = _fold(value, request)
        if request.step and decision.grant is not None:
            raise Invalid(_NO_GRANT)
        return decision
    decision = (
        _fold(value, request) if isinstance(value, dict | list) else Decision(type="respond", message=value)
    )
    if decision.type == "edit":
        decision = _from_form(decision, request)
    if decision.type != "respond":
        return decision
    return decision.but(message=_check_answer(decision.message, request.call.answer_schema))


def _for_a_plan(value: Any, request: Request) -> Decision:
    """A plan takes any spelling of an approval or a rejection. One that is an object may also have:

    - `skip`: the groups, and the ids of steps, to leave out. The steps that depend on them are left out too.
    - `acknowledge`: must be `true` if the approval would count on a high-risk or irreversible step.
    """
    match value:
        case {"decisions": [dict() as one]}:
            own, rest = _of_a_plan(one)
            rest = {**value, "decisions": [rest]}
        case [dict() as one]:
            own, rest = _of_a_plan(one)
            rest = [rest]
        case _:
            own, rest = _of_a_plan(value)
    decision = _fold(rest, request)
    if decision.grant is not None:
        raise Invalid(_NO_GRANT)
    # A form sends the arguments back, each as text.
    shown, sent = request.call.args, decision.args or {}
    if any(
        not same(shown.get(k, ...), untext(v, {"type": "array"}) if k == "steps" else v)
        for k, v in sent.items()
    ):
        raise Invalid(
            'A plan cannot be edited as a whole. Leave steps out with "skip", or edit one by its id.'
        )
    if decision.type == "edit":
        decision = decision.but(type="approve")
    if own["skip"] and decision.type != "approve":
        raise Invalid('"skip" goes only with the type "approve".')
    return decision.but(args=None, **own)


def _of_a_plan(value: Any) -> tuple[Args, Any]:
    """The keys that only a plan's decision has, and the rest."""
    if not isinstance(value, dict):
        return {"skip": ()}, value
    rest = dict(value)
    skip, acknowledge = rest.pop("skip", None), rest.pop("acknowledge", None)
    if not isinstance(skip, list | None) or not all(type(name) in (str, int) for name in skip or ()):
        raise Invalid.about("skip", "must be a list of groups and steps' ids")
    if not isinstance(acknowledge, bool | None):
        raise Invalid.about("acknowledge", "must be true or false")
    return {"skip": tuple(str(name).strip() for name in skip or ()), "acknowledge": bool(acknowledge)}, rest


def _from_form(edit: Decision, request: Request) -> Decision:
    """Clients that can only edit answer a question by filling in the field `answer`."""
    asked, filled = request.call.args.get("question"), edit.args or {}
    if "answer" not in filled or filled.get("question", asked) != asked:
        raise Invalid('A question cannot be edited. Fill in "answer", and leave the rest as it is.')
    return Decision(type="respond", message=filled["answer"], revision=edit.revision)


def _check_answer(value: Any, schema: Args) -> Any:
    """The answer to a question, in the type that it asks for."""
    if isinstance(value, str):
        spellings = {str(choice).strip().casefold(): choice for choice in schema.get("enum", ())}
        if schema.get("type") == "boolean":
            spellings = {"yes": True, "true": True, "no": False, "false": False}
        if value not in schema.get("enum", ()):
            value = untext(spellings.get(value.strip().casefold(), value), schema)
    check_limits(value, "The answer")
    if isinstance(value, str) and not value.strip():
        raise Invalid(Why.empty_answer())
    from signoff.core.schemas import problems_with  # slow to import, and seldom needed

    for _, problem in problems_with(value, schema):
        raise Invalid(Why.unfit_answer(why=problem))
    return value


def _fold(value: Any, request: Request) -> Decision:
    match value:
        case bool():
            return Decision(type="approve" if value else "reject")
        case str() if _word(value) in _WORDS:
            return Decision(type=_WORDS[_word(value)])
        case [{"type": str()} as one]:
            return _from_inbox(one, request)
        case {"decisions": [{"type": _} as one]}:
            _only(value, "decisions", "revision")
            return _from_typed({"revision": value.get("revision"), **one}, request)
        case {"decisions": list()}:
            raise Invalid("An interrupt holds one call, so it takes exactly one decision.")
        case {"type": _} if not ("type" in request.call.args and "action" in value):
            return _from_typed(value, request)
        case {"action": _} if not ("action" in request.call.args and "approved" in value):
            return _from_action(value, request)
        case {"approved": bool()}:
            return _from_approved(value, request)
    raise Invalid(f"That is not a decision. {_HELP}")


def _from_typed(value: Args, request: Request) -> Decision:
    _only(value, "type", "edited_action", "message", "revision", "grant")
    kind = _word(value["type"])
    if kind not in DECISIONS:
        raise Invalid(f"That is not a type of decision. {_HELP}")
    args = None
    if kind == "edit" or (kind == "approve" and value.get("edited_action")):
        args = _action_args(value.get("edited_action"), "name", request)
    if value.get("grant") is not None and kind != "approve":
        raise Invalid('A "grant" goes only with the type "approve".')
    return _decision(kind, args, value.get("message"), value, request).but(grant=value.get("grant"))


def _from_action(value: Args, request: Request) -> Decision:
    kind = "edit" if _word(value["action"]) == "edit" else _WORDS.get(_word(value["action"]))
    if kind is None:
        raise Invalid('"action" must be "approve", "reject" or "edit".')
    # With an approval, a key that names an argument changes it, even "reason". A rejection keeps its reason.
    arguments = set(request.call.args) | set(request.call.args_schema.get("properties", ()))
    names = set() if kind == "reject" else arguments - {"action", "arguments", "revision"}
    if value.get("arguments") is not None:
        names.discard("reason")
    inline = {key: item for key, item in value.items() if key in names}
    rest = {key: item for key, item in value.items() if key not in names}
    _only(rest, "action", "arguments", "reason", "revision")
    changes = {**_object(rest.get("arguments"), "arguments"), **inline}
    if kind == "edit" and not changes:
        raise Invalid('An edit needs "arguments".')
    return _approval_or_rejection(kind != "reject", changes, rest, request)


def _from_approved(value: Args, request: Request) -> Decision:
    _only(value, "approved", "reason", "modifications", "modified_args", "approver", "revision")
    changes = _object(value.get("modifications"), "modifications")
    others = _object(value.get("modified_args"), "modified_args")
    if changes and others and changes != others:
        raise Invalid('"modifications" and "modified_args" differ. Send one of them.')
    return _approval_or_rejection(value["approved"], changes or others, value, request)


def _from_inbox(value: Args, request: Request) -> Decision:
    _only(value, "type", "args", "revision")
    args = value.get("args")
    match _word(value["type"]):
        case "accept":
            seen = None if args is None else _action_args(args, "action", request)
            return _decision("approve", seen, None, value, request)
        case "edit":
            return _decision("edit", _action_args(args, "action", request), None, value, request)
        case "response":
            return _decision("respond", None, args, value, request)
        case "ignore":
            return _decision("reject", None, None, value, request)
    raise Invalid('In a list, "type" must be "accept", "edit", "response" or "ignore".')


def _approval_or_rejection(approved: bool, changes: Args, value: Args, request: Request) -> Decision:
    if not approved:
        return _decision("reject", None, value.get("reason"), value, request)
    return _decision("edit" if changes else "approve", changes or None, value.get("reason"), value, request)


def _decision(kind: Any, args: Args | None, message: Any, value: Args, request: Request) -> Decision:
    revision = value.get("revision")
    if revision is not None and type(revision) is not int:
        raise Invalid('"revision" must be a whole number.')
    if not (kind == "respond" and request.is_question):
        if not isinstance(message, str | None):
            raise Invalid("A message or reason must be text.")
        message = message if message and message.strip() else None
        if kind == "respond" and message is None:
            raise Invalid(Why.needs_message())
    return Decision(type=kind, args=args, message=message, revision=revision)


def _action_args(action: Any, name_key: str, request: Request) -> Args:
    if not isinstance(action, dict) or not isinstance(action.get("args"), dict):
        raise Invalid(f'An edit needs the call as {{"{name_key}": "{request.call.name}", "args": {{…}}}}.')
    _only(action, name_key, "args", "description")
    if action.get(name_key, request.call.name) != request.call.name:
        raise Invalid(f"An edit cannot change the tool: this request is for {request.call.name}.")
    return dict(action["args"])


def _object(value: Any, key: str) -> Args:
    if not isinstance(value, dict | None):
        raise Invalid(f'"{key}" must be an object.')
    return value or {}


def _only(value: Args, *keys: str) -> None:
    if unknown := sorted(map(str, value.keys() - {*keys} - _FORM_STATE)):
        raise Invalid(f"Unknown key in the decision: {', '.join(unknown)[:200]}.")


def _word(value: Any) -> str:
    return value.strip().lower() if isinstance(value, str) else ""
