"""A table of calls, each with the verdict that a policy should give it."""

from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StrictBool, field_validator

from signoff.core.request import Args, Charge, Effect, Risk, Verdict, WouldHave
from signoff.core.units import Amount
from signoff.errors import Invalid
from signoff.policy.files import Tidy, read_toml
from signoff.policy.rules import Name, Policy, checked_seats

_CALL = {"name", "tool", "args", "facts", "requester", "requester_roles", "agent", "now", "spent"}


class Case(BaseModel):
    """The file that `signoff policy test` reads has a table `[[case]]` for each call. Some keys describe the
    call. Those that say what must happen are each compared with the verdict, if they are given.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str | None = None
    """What the report calls this case."""
    tool: Annotated[str, Field(min_length=1)]
    """The tool. It must be one of the project's, or one that the policy names in a `[tool.NAME]` or
    `[agent.NAME]` table."""
    args: Args = {}
    """The call's arguments."""
    facts: Args = {}
    """What its preview would return."""
    requester: str = "local"
    """Who makes the call."""
    requester_roles: tuple[Name, ...] = ()
    """Their roles."""
    agent: str = ""
    """The graph's id, or the account that calls."""
    now: AwareDatetime | None = None
    """When the call is made, with an offset, as in `2030-01-31T09:00:00Z`. The default is the present."""
    spent: dict[Name, Amount] = {}
    """What has been spent from this call's pot, by the name of a shared budget. Their caps apply."""
    effect: Annotated[Effect, Tidy]
    """What must happen to the call."""
    rule: str | None = None
    """The name of the rule that must match."""
    would_have: Annotated[WouldHave | None, Tidy] = None
    """What an observed rule must record."""
    approvals: int | dict[str, int] | None = None
    """The number of approvals, or the table of seats, that must be asked for."""
    roles: tuple[Name, ...] | None = None
    """The roles that must be asked, in any order."""
    risk: Annotated[Risk | None, Tidy] = None
    """The risk that it must have."""
    confirm: StrictBool | None = None
    """Whether it must have a confirm step."""
    irreversible: StrictBool | None = None
    """Whether it must be marked as irreversible."""
    self_approval: StrictBool | None = None
    """Whether its requester must be allowed to decide it."""

    @field_validator("approvals", mode="before")
    @classmethod
    def _number_or_seats(cls, given: Any) -> Any:
        if type(given) not in (int, dict):
            raise ValueError("must be a whole number without quotes, or a table such as { finance = 1 }")
        return checked_seats(given) if isinstance(given, dict) else given

    @field_validator("now", mode="before")
    @classmethod
    def _no_number(cls, given: Any) -> Any:
        if isinstance(given, int | float):  # it would count as seconds since 1970
            raise ValueError("must be a time, such as 2030-01-31T09:00:00Z")
        return given

    def scope(self, policy: Policy) -> Args:
        """For `Policy.judge`. Raises `Invalid`."""
        if unknown := sorted(self.spent.keys() - policy.budgets.keys()):
            raise Invalid(f"spent names {unknown[0]}, and the policy has no [budget.{unknown[0]}].")
        known = {
            "facts": self.facts,
            "roles": self.requester_roles,
            "agent": self.agent.strip(),
            "now": self.now,
        }
        return known | {"spent": partial(self._spent, policy)}

    def _spent(self, policy: Policy, charge: Charge) -> Decimal:
        named = (
            amount
            for name, amount in self.spent.items()
            if policy.shared_charge(name).measure == charge.measure
        )
        return next(named, Decimal(0))

    def mismatches(self, policy: Policy, verdict: Verdict) -> list[str]:
        wanted = self.model_dump(mode="json", exclude=_CALL, exclude_none=True)
        found = {**verdict.terms, "rule": verdict.rule, "would_have": verdict.would_have}
        shared = {policy.shared_charge(name).measure for name in policy.budgets}
        caps = (charge for charge in verdict.charges if charge.measure in shared)
        if any(cap.amount is None or cap.amount + self._spent(policy, cap) > cap.max for cap in caps):
            found["would_have" if verdict.observed else "effect"] = "deny"
        if isinstance(self.approvals, dict):
            found["approvals"] = verdict.seats or verdict.approvals
        if "roles" in wanted:
            wanted["roles"], found["roles"] = sorted(wanted["roles"]), sorted(found["roles"])
        return [f"{key} is {found[key]}, not {value}" for key, value in wanted.items() if found[key] != value]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid")

    cases: tuple[Case, ...] = Field(alias="case", min_length=1)


def load_cases(path: Path) -> tuple[Case, ...]:
    return read_toml(path, _Table, "Cases").cases
