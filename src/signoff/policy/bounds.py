"""The keys `budget` and `grant` of a rule."""

import json
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt, model_validator

from signoff.core import units
from signoff.core.reasons import Why
from signoff.core.request import Args, GrantLimits
from signoff.policy.conditions import expression
from signoff.policy.files import Tidy


def _compiles(text: str) -> str:
    expression(text.strip())
    return text.strip()


Cel = Annotated[str, Field(max_length=2000), AfterValidator(_compiles)]


class Budget(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    max: units.Amount
    per: units.Duration
    sum: Cel | None = None
    by: Cel | None = None
    over: Annotated[Literal["ask", "deny"] | None, Tidy] = None

    @property
    def words(self) -> str:
        limit = {"most": f"{self.max:f}", "span": units.span(self.per)}
        budget = Why.budget_of_sum(**limit, total=self.sum) if self.sum else Why.budget_of_calls(**limit)
        return Why.budget_for_each(budget=budget, by=self.by) if self.by else budget

    def measured(self, scope: Args, sent: Args) -> Args:
        """The pot and the amount of a call. There is no amount unless both can be worked out."""
        try:
            amount = expression(self.sum).value(scope, sent) if self.sum else 1
            key = expression(self.by).value(scope, sent) if self.by else None
            key = int(key) if isinstance(key, float) and key.is_integer() else key
            return {"key": json.dumps(key), "amount": units.amount(amount)}
        except Exception:
            return {"key": "", "amount": None}


class GrantRule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    max_for: units.Duration | None = None
    max_calls: StrictInt | None = Field(default=None, ge=1, le=10**9)

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if not (self.max_for or self.max_calls):
            raise ValueError("needs max_for, max_calls or both")
        return self

    @property
    def limits(self) -> GrantLimits:
        return GrantLimits(max_for=self.max_for, max_calls=self.max_calls)
