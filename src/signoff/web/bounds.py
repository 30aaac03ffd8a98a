"""The routes and pages for what runs unasked, and for stopping it: budgets, grants, freezes, the policy."""

import json
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

from fastapi import Body, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import ConfigDict, Field, SkipValidation, StrictBool

from signoff.core.descriptions import Documented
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


class GrantView(Documented):
    id: str
    """The grant's id."""
    request_id: str
    """The request with whose approval it was given."""
    granter: str
    """Who gave it."""
    requester: str
    """Whose calls it covers."""
    agent: str
    """The agent whose calls it covers."""
    tool: str
    """The tool that it covers."""
    rule: str
    """The rule under which it covers calls."""
    covers: str
    """What it covers, in one sentence."""
    same: Args
    """The arguments that must keep these values."""
    at_most: dict[str, Decimal]
    """The bound on each number."""
    starts: dict[str, str]
    """The first words that each shell command must have."""
    thread_id: str | None
    """The one conversation that it covers, if it is limited to one."""
    until: datetime | None
    """When it runs out, if it has a time limit."""
    calls: int | None
    """How many calls it may cover, if that is limited."""
    used: int
    """How many it has covered."""
    ended: str | None
    """Why it has ended, or null while it is in force."""


class GrantList(Documented):
    items: list[GrantView]
    """The grants."""


class Pot(Documented):
    id: str = Field(exclude=True)  # for the pages' links
    by: Any
    """The value of the budget's `by` that this pot is for."""
    spent: Decimal
    """What has been spent in the last span."""
    left: Decimal
    """What may still be spent."""
    room_at: datetime | None
    """When the oldest of what is spent stops counting."""


class BudgetView(Documented):
    rule: str
    """The rule or rules that have it."""
    budget: SkipValidation[str]  # validation would make plain text of a `Reason`
    """The budget, in words."""
    over: Effect
    """What happens to a call past it."""
    pots: list[Pot]
    """The 100 pots that were last spent from."""


class BudgetList(Documented):
    items: list[BudgetView]
    """The budgets."""


class NewFreeze(Documented):
    model_config = ConfigDict(extra="forbid")

    tool: Annotated[str, Field(pattern=r"^[^\s,]+$", max_length=200), Tidy] = "*"
    """A tool's name, or a pattern with `*`."""
    reason: str = Field(default="", max_length=1000)
    """Why. Reviewers see it."""


class FreezeView(Freeze):
    matches: list[str] | None
    """The tools that it matches, among the deployment's own and those that someone has been asked about. It
    is null unless you are an admin or an auditor, or decide requests."""


class FreezeList(Documented):
    items: list[FreezeView]
    """The freezes in force."""


class Reload(Documented):
    drop_all_rules: StrictBool = False
    """Accept a file with no rules in place of one that has some."""


class Unfrozen(FreezeList):
    released: list[str]
    """The ids of the approved calls that no freeze holds any more."""


class PolicyView(Documented):
    version: int | None
    """Its number on the audit trail."""
    author: str | None
    """Who put it in force."""
    since: str | None
    """When that was."""
    default: Effect
    """What happens to a call that no rule matches."""
    rules: list[str]
    """Each rule's name, or else its number and condition."""
    text: str
    """The whole file."""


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
def list_grants(
    signoff: Deployment,
    me: Me,
    ended: Annotated[bool, Query(description="Also the latest that have ended.")] = False,
) -> GrantList:
    """List the grants in force that you gave, hold or could have given, newest first."""
    return GrantList(items=[_grant(grant) for grant in _grants_of(signoff, me, ended=ended)])


@router.delete("/grants/{id}")
def revoke_grant(id: str, signoff: Deployment, me: Me) -> GrantView:
    """End a grant. It is for its granter, its requester, the rule's roles and admins."""
    check_showable(id)
    with signoff.db.write() as connection:
        return _grant(signoff.grants.revoke(connection, id, me, signoff.clock()))


@router.get("/budgets")
def list_budgets(signoff: Deployment, me: Me) -> BudgetList:
    """Show what is left of each budget. It is for admins, auditors and whoever decides requests."""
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
    """List the freezes in force."""
    with signoff.db.read() as connection:
        found = freezes.in_force(connection)
    return FreezeList(items=_with_matches(signoff, me, found))


def _with_matches(signoff: Signoff, me: Person, found: list[Freeze]) -> list[FreezeView]:
    matches = frozen.matches(signoff, found) if _oversees(signoff, me) else {}
    return [FreezeView(**dict(one), matches=matches.get(one.tool)) for one in found]


@router.post("/freeze")
def freeze(signoff: Deployment, me: Me, given: Annotated[NewFreeze | None, Body()] = None) -> FreezeList:
    """Let no matching call start, from the reply on. It is for admins and whoever decides requests.

    A freeze that matches no tool is kept, since an HTTP caller may yet bring such a tool.
    """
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
    tool: Annotated[
        str | None, Query(description="The freeze with exactly this pattern. By default, all.")
    ] = None,
) -> Unfrozen:
    """End a freeze, so that the approved calls which waited go on. It is for admins.

    It gives 404 if no freeze has that pattern.
    """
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
    """Show the policy in force in this process. It is for admins, auditors and whoever decides requests."""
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
    """Read the policy file again. It is for admins.

    By the reply, every server on the ledger judges by it, and waiting requests have followed. A bad file gets
    422 and changes nothing. A file with no rules, in place of one that has some, gets 409 unless it has
    `default = "deny"` or you send `drop_all_rules`.
    """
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
