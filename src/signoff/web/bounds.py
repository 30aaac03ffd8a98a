"""The routes and pages for what runs unasked, and for stopping it: budgets, grants, freezes, the policy."""

import json
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

from fastapi import Body, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, StrictBool

from signoff.core.grants import Grant
from signoff.core.limits import check_showable
from signoff.core.request import Args, Charge, Effect, Person, digest
from signoff.deployment import Signoff
from signoff.errors import Conflict, Forbidden, Invalid, NotFound, SetupError
from signoff.ledger import callers, freezes, listing
from signoff.ledger.budgets import Balances
from signoff.ledger.freezes import Freeze
from signoff.policy.files import Tidy
from signoff.policy.rules import load_policy
from signoff.web import cards, frozen
from signoff.web.language import N_
from signoff.web.rendering import render
from signoff.web.routing import Deployment, Me, new_router

router = new_router(prefix="/api", tags=["Signoff"])
pages = new_router(prefix="/inbox", include_in_schema=False)

_LISTED = 100  # the most pots of one budget, and the most ended grants, that are listed
_NO_RULES = N_("The policy file has no rules, so this would drop every rule in force. Nothing was changed.")
PAGE = 50  # requests that ran under one grant or budget
Id = Annotated[str, Query(pattern=r"^[0-9a-f]{0,32}$")]


class GrantView(BaseModel):
    id: str
    request_id: str
    granter: str
    requester: str
    agent: str = Field(description="It covers only this agent's calls")
    tool: str
    rule: str
    covers: str
    same: Args
    at_most: dict[str, Decimal]
    starts: dict[str, str]
    thread_id: str | None
    until: datetime | None
    calls: int | None
    used: int
    ended: str | None


class GrantList(BaseModel):
    items: list[GrantView]


class Pot(BaseModel):
    id: str = Field(exclude=True)  # for the pages' links
    by: Any
    spent: Decimal
    left: Decimal
    room_at: datetime | None = Field(description="When the oldest of what is spent stops counting")


class BudgetView(BaseModel):
    rule: str
    budget: SkipValidation[str]  # validation would make plain text of a `Reason`
    over: Effect
    pots: list[Pot]


class BudgetList(BaseModel):
    items: list[BudgetView]


class NewFreeze(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tool: Annotated[str, Field(pattern=r"^[^\s,]+$", max_length=200), Tidy] = "*"
    reason: str = Field(default="", max_length=1000)


class FreezeView(Freeze):
    matches: list[str] | None  # the tools that this server knows; None for whoever oversees nothing


class FreezeList(BaseModel):
    items: list[FreezeView]


class Reload(BaseModel):
    drop_all_rules: StrictBool = False


class Unfrozen(FreezeList):
    released: list[str] = Field(description="The ids of the approved calls that no freeze holds any more")


class PolicyView(BaseModel):
    version: int | None
    author: str | None
    since: str | None
    default: Effect
    rules: list[str]
    text: str


def _decides(signoff: Signoff, me: Person) -> bool:
    return me.holds("admin", *signoff.policy.deciding_roles)


def _oversees(signoff: Signoff, me: Person) -> bool:
    return me.sees_all or _decides(signoff, me)


def _grants_of(signoff: Signoff, me: Person, *, ended: bool) -> list[Grant]:
    with signoff.db.write() as connection:
        found = signoff.grants.live(connection, signoff.clock())[::-1]
        found += signoff.grants.ended(connection, _LISTED) if ended else []
    return [grant for grant in found if grant.concerns(me)]


def _budgets(signoff: Signoff, balances: Balances) -> Iterator[tuple[str, Charge, list[Charge]]]:
    """Each budget with its rule's label, and its pots that were last spent from."""
    policy = signoff.policy
    for position, rule in enumerate(policy.rules):
        for budget in rule.own_budgets:
            whole = policy.charge(rule, budget)
            yield policy.label(position), whole, balances.in_use(whole, _LISTED) if budget.by else [whole]
    for name, budget in policy.budgets.items():
        whole, rules = (
            policy.shared_charge(name),
            [n for n, rule in enumerate(policy.rules) if name in rule.budget],
        )
        yield (
            ", ".join(map(policy.label, rules)) or name,
            whole,
            balances.in_use(whole, _LISTED) if budget.by else [whole],
        )


def _pot_id(salt: str, charge: Charge) -> str:
    """Salted, or whoever guessed a masked value could check the guess against a link."""
    return digest(salt, charge.pot, charge.rule, charge.words)


def _check_decides(signoff: Signoff, me: Person) -> None:
    if not _decides(signoff, me):
        raise Forbidden("This needs the role admin, or one that decides requests.")


def _check_oversees(signoff: Signoff, me: Person) -> None:
    if not _oversees(signoff, me):
        raise Forbidden("This needs the role admin or auditor, or one that decides requests.")


def _check_admin(me: Person) -> None:
    if not me.holds("admin"):
        raise Forbidden("This needs the role admin.")


def _grant(grant: Grant) -> GrantView:
    return GrantView(**{**dict(grant), "granter": grant.granter.name, "covers": grant.sentence})


@router.get("/grants")
def list_grants(signoff: Deployment, me: Me, ended: bool = False) -> GrantList:
    """Those in force that you gave, hold or could have given, newest first. `ended` adds the latest past."""
    return GrantList(items=[_grant(grant) for grant in _grants_of(signoff, me, ended=ended)])


@router.delete("/grants/{id}")
def revoke_grant(id: str, signoff: Deployment, me: Me) -> GrantView:
    """From the reply on, it covers no call."""
    check_showable(id)
    with signoff.db.write() as connection:
        return _grant(signoff.grants.revoke(connection, id, me, signoff.clock()))


@router.get("/budgets")
def list_budgets(signoff: Deployment, me: Me) -> BudgetList:
    """Each budget, with the pots that were last spent from."""
    _check_oversees(signoff, me)
    salt = callers.salted(signoff.db, "pots")

    def pot(charge: Charge) -> Pot:
        spent, room_at = balances.spent(charge)
        left = max(charge.max - spent, Decimal(0))
        return Pot(
            id=_pot_id(salt, charge), by=json.loads(charge.key), spent=spent, left=left, room_at=room_at
        )

    with signoff.db.read() as connection:
        balances = Balances(connection, signoff.clock())
        return BudgetList(
            items=[
                BudgetView(rule=rule, budget=budget.words, over=budget.over, pots=[*map(pot, charges)])
                for rule, budget, charges in _budgets(signoff, balances)
            ]
        )


@router.get("/freeze")
def list_freezes(signoff: Deployment, me: Me) -> FreezeList:
    with signoff.db.read() as connection:
        found = freezes.in_force(connection)
    return FreezeList(items=_with_matches(signoff, me, found))


def _with_matches(signoff: Signoff, me: Person, found: list[Freeze]) -> list[FreezeView]:
    matches = frozen.matches(signoff, found) if _oversees(signoff, me) else {}
    return [FreezeView(**dict(one), matches=matches.get(one.tool)) for one in found]


@router.post("/freeze")
def freeze(signoff: Deployment, me: Me, given: Annotated[NewFreeze | None, Body()] = None) -> FreezeList:
    """From the reply on, no matching call starts. Returns every freeze in force."""
    _check_decides(signoff, me)
    given = given or NewFreeze()
    check_showable([given.tool, given.reason])
    with signoff.db.write() as connection:
        freezes.begin(
            connection, Freeze(tool=given.tool, reason=given.reason.strip(), by=me.name, at=signoff.clock())
        )
    return list_freezes(signoff, me)


@router.delete("/freeze")
def unfreeze(
    signoff: Deployment,
    me: Me,
    tool: Annotated[str | None, Query(description="Default: every freeze")] = None,
) -> Unfrozen:
    """Approved calls that waited go on by themselves. Returns them, and the freezes that are left."""
    _check_admin(me)
    tool = tool and tool.strip().lower()
    with signoff.db.write() as connection:
        released = freezes.released(freezes.approved(connection), freezes.in_force(connection), tool)
        if not freezes.end(connection, tool, me.name, signoff.clock()) and tool is not None:
            raise NotFound("tool: no freeze has exactly this name or pattern.")
    return Unfrozen(items=list_freezes(signoff, me).items, released=[request.id for request in released])


def _frozen(signoff: Signoff, me: Person) -> list[Args]:
    """Each freeze. Whoever may end one also sees which calls that would let run."""
    with signoff.db.read() as connection:
        found = freezes.in_force(connection)
        waiting = freezes.approved(connection) if found and me.holds("admin") else []
    views = _with_matches(signoff, me, found)
    return [{"freeze": one, "releases": freezes.released(waiting, found, one.tool)} for one in views]


@router.get("/policy")
def get_policy(signoff: Deployment, me: Me) -> PolicyView:
    """The policy in force in this process."""
    _check_oversees(signoff, me)
    policy, version = signoff.policy, signoff.policy_version
    return PolicyView(
        version=version.number if version else None,
        author=version.author if version else None,
        since=version.at if version else None,
        default=policy.default,
        rules=[policy.label(position) for position in range(len(policy.rules))],
        text=policy.text,
    )


@router.post("/policy/reload")
def reload_policy(signoff: Deployment, me: Me, given: Annotated[Reload | None, Body()] = None) -> PolicyView:
    """Read the policy file again. A bad one changes nothing, and one with no rules needs `drop_all_rules`."""
    _check_admin(me)
    try:
        policy = load_policy(signoff.settings.policy)
        signoff.follow_policy()
        # No accident writes a file that denies every call, and in an emergency it must load at once.
        locks_down = policy.default == "deny" and not policy.observing
        if signoff.policy.rules and not (policy.rules or locks_down or (given and given.drop_all_rules)):
            raise Conflict(_NO_RULES)
        signoff.publish_policy(policy, me.name)
    except SetupError as error:
        raise Invalid(str(error)) from None
    signoff.judge_waiting()
    return get_policy(signoff, me)


@pages.get("/freezes")
def banners(request: Request, signoff: Deployment, me: Me) -> HTMLResponse:
    return render(request, "freezes.html", me=me)


@pages.get("/bounds")
def page(request: Request, signoff: Deployment, me: Me) -> HTMLResponse:
    decides, oversees = _decides(signoff, me), _oversees(signoff, me)
    parts: Args = {
        "frozen": _frozen(signoff, me),
        "grants": _grants_of(signoff, me, ended=True),
        "budgets": list_budgets(signoff, me).items if oversees else None,
        "policy": get_policy(signoff, me) if oversees else None,
    }
    values: Args = {"versions": {name: digest(part) for name, part in parts.items()}, "decides": decides}
    # A held call can change in ways that do not show, and Unfreeze takes no press just after a redraw.
    values["versions"]["frozen"] = digest(
        [(f["freeze"], [r.id for r in f["releases"]]) for f in parts["frozen"]]
    )
    tools = sorted(listing.tool_names(signoff.db)) if decides else []
    return render(request, "bounds.html", me=me, admin=me.holds("admin"), tools=tools, **values, **parts)


@pages.get("/ran")
def ran(
    request: Request,
    signoff: Deployment,
    me: Me,
    grant: Id = "",
    pot: Id = "",
    before: Annotated[int, Query(ge=1, lt=2**63)] = 2**63 - 1,
) -> HTMLResponse:
    given = charge = None
    if grant:
        with signoff.db.read() as connection:
            given = signoff.grants.get(connection, grant, me)
            found = signoff.grants.covered(connection, grant, before, PAGE + 1)
    else:
        salt = callers.salted(signoff.db, "pots")
        with signoff.db.read() as connection:
            balances = Balances(connection, signoff.clock())
            known = _budgets(signoff, balances) if _oversees(signoff, me) else ()
            charge = next((c for *_, charges in known for c in charges if _pot_id(salt, c) == pot), None)
            if charge is None:
                raise NotFound(N_("This budget has changed, or it is not yours to see."))
            found = balances.spenders(charge, before, PAGE + 1)
    ids = [id for _, id in found[:PAGE]]
    shown = cards.visible(signoff, ids, me)
    return render(
        request,
        "ran.html",
        me=me,
        grant=given,
        charge=charge,
        requests=shown,
        unseen=len(ids) - len(shown),
        older=f"?grant={grant}&pot={pot}&before={found[PAGE - 1][0]}" if len(found) > PAGE else None,
    )
