"""What stays of an erased request: who decided what kind of call, and when.

Only the fields that are named here stay, so a field that is added later is erased.
"""

from datetime import datetime
from typing import Any

from signoff.core import reasons
from signoff.core.grants import Grant
from signoff.core.reasons import Why
from signoff.core.request import OPEN, Erased, Request, Status, digest

ERASED = "(erased)"
NOT_ENDED: tuple[Status, ...] = (*OPEN, "unknown")  # whoever settles an unknown call must read it


def _named(names: str, **parts: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), True) | parts


_PERSON = _named("name roles operator lent acts_for ties")
_VERDICT = _named(
    "rule effect risk irreversible decisions confirm approvals roles self_approval"
    " expires_after escalate_after escalate_to delay since seats reason observed would_have"
)
_VOTE = _named("type at revision via dropped grant", voter=_PERSON)
KEPT = _named(
    "id status requester created_at undone_by",
    call=_named("name idempotent"),
    review=_named(
        "revision confirming listed escalated_at ran_before batch",
        verdicts={"__all__": _VERDICT},
        votes={"__all__": _VOTE},
    ),
    step=_named("plan index group"),
    plan=_named("size missing approvers revisions was_approved"),
    execution=_named("started attempts lease_until settled_by"),
    # With these a replay finds its request, and tells an old answer or a retry from a new one.
    origin=_named(
        "via conversation turn place call_id graph wake undoes",
        details=_named("task interrupt_id revision answers bare step hosted delivered"),
    ),
)
_GRANT = _named(
    "id request_id tool tool_id requester agent rule rule_key roles created_at until calls used ended",
    granter=_PERSON,
)


def of_request(request: Request, at: datetime, salt: str = "", sought: str = "") -> Request:
    """With a random `salt` that is then forgotten, no guess of the call can be confirmed."""
    kept = request.model_dump(include=KEPT)
    kept["call"] |= {"sent": {}, "args": {}, "policy_args": {}, "description": ERASED}
    kept["call"]["answer_schema"] = {"type": "string"} if request.is_question else None
    kept["review"]["original_args"] = {}
    for verdict in kept["review"]["verdicts"]:  # the cause of a condition's failure can quote an argument
        if failed := reasons.find(verdict["rule"], Why.rule_failed):
            verdict["rule"] = Why.rule_failed(rule=failed.params["rule"], cause="")
    if request.step and request.status == "cancelled":  # its plan must not take that for a failure
        kept["result"] = reasons.find(request.result, Why.left_out)
    if request.origin.via == "http":  # its caller chose the last part, and may have named a customer
        kept["origin"]["conversation"] = "/".join([*request.origin.conversation.split("/")[:2], request.id])
    erased = Erased(
        at=at,
        fingerprint=digest(salt, request.fingerprint),
        salt=salt if request.origin.via == "http" else "",
        had_secrets=request.call.sealed is not None,
        sought=sought,
    )
    return Request(**kept, erased=erased)


def of_grant(grant: Grant) -> Grant:
    kept = grant.model_dump(include=_GRANT)
    return Grant(**kept, same={}, at_most={}, others_free=False, thread_id=None, erased=True)
