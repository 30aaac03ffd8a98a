"""A table of calls, each with the verdict that a policy should give it."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt

from signoff.core.request import Args, Effect, Risk, Verdict
from signoff.policy.files import Tidy, read_toml
from signoff.policy.rules import Name

_CALL = {"tool", "args", "facts", "requester", "requester_roles"}


class Case(BaseModel):
    """The keys before `effect` are the call. Each other one that is given must match the verdict."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    tool: Annotated[str, Field(min_length=1)]
    args: Args = {}
    facts: Args = {}
    requester: str = "local"
    requester_roles: tuple[Name, ...] = ()
    effect: Annotated[Effect, Tidy]
    approvals: StrictInt | None = None
    roles: tuple[Name, ...] | None = None
    risk: Annotated[Risk | None, Tidy] = None
    confirm: StrictBool | None = None
    irreversible: StrictBool | None = None
    self_approval: StrictBool | None = None

    def mismatches(self, verdict: Verdict) -> list[str]:
        wanted = self.model_dump(mode="json", exclude=_CALL, exclude_none=True)
        found = verdict.terms
        if "roles" in wanted:
            wanted["roles"], found["roles"] = sorted(wanted["roles"]), sorted(found["roles"])
        return [f"{key} is {found[key]}, not {value}" for key, value in wanted.items() if found[key] != value]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid")

    cases: tuple[Case, ...] = Field(alias="case", min_length=1)


def load_cases(path: Path) -> tuple[Case, ...]:
    return read_toml(path, _Table, "Cases").cases
