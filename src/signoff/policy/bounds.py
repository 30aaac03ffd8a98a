"""The keys `budget` and `grant` of a rule."""

import json
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictInt,
    model_validator,
)

from signoff.core import units
from signoff.core.masks import MASK
from signoff.core.reasons import Why
from signoff.core.request import Args, GrantLimits
from signoff.policy.conditions import expression
from signoff.policy.files import Tidy, tidy


def _compiles(text: str) -> str:
    if expression(text.strip()).budgets:
        raise ValueError("spent() works only in a rule's when")
    return text.strip()


Cel = Annotated[str, Field(max_length=2000), AfterValidator(_compiles)]


class Budget(BaseModel):
    """A budget limits how much may run in a span of time. One in a rule's `budget` belongs to that rule. One
    in a table `[budget.NAME]` is shared by the rules that name it, and always denies past its `max`.

    A call that ran, failed or is `unknown` stays counted, and a retry is not counted again. Budgets of one
    rule with the same `sum` and `by` count the same calls. Today's cap also holds for a request that was
    already waiting.

    Where one rule is split or several are merged, their spending counts for each new rule. A shared budget
    starts from zero only under a new name, or for new values of `by`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    max: units.Amount
    """The most that may be spent in any span of the length `per`."""
    per: units.Duration
    """The length of that span."""
    sum: Cel | None = None
    """CEL for what a call spends, such as `args.amount`. By default each call counts 1. Amounts are added as
    decimals of up to 15 digits. One that is negative, or cannot be worked out, is past the budget."""
    by: Cel | None = None
    """CEL that gives each of its values a separate allowance, called a pot. Text is compared exactly, so
    write `args.to.lowerAscii()`. By default there is one pot."""
    over: Annotated[Literal["ask", "deny"] | None, Tidy] = None
    """What happens past the budget. `ask`, the default of an `allow` rule, asks under the rule's own terms,
    and counts only what ran unasked. `deny`, the only choice elsewhere, counts every call, and no approval or
    grant lifts it."""

    @property
    def words(self) -> str:
        limit = {"most": f"{self.max:f}", "span": units.span(self.per)}
        budget = Why.budget_of_sum(**limit, total=self.sum) if self.sum else Why.budget_of_calls(**limit)
        return Why.budget_for_each(budget=budget, by=self.by) if self.by else budget

    def measured(
        self, scope: Args, sent: Args, masked: tuple[Args, Args] | None = None
    ) -> tuple[Decimal | None, str, str]:
        """A call's amount, and the value of `by` as it picks the pot and as it is shown.

        There is no amount unless all can be worked out. `masked` comes from `secrets.for_budgets`.
        """
        try:
            amount = units.amount(expression(self.sum).value(scope, sent) if self.sum else 1)
            return amount, *self.pot(scope, sent, masked)
        except Exception:
            return None, "", ""

    def pot(self, scope: Args, sent: Args, masked: tuple[Args, Args] | None = None) -> tuple[str, str]:
        """Raises if `by` cannot be evaluated."""
        key = self._key(scope, sent)
        picks, shown = (self._masked_key(scope | one, sent) for one in masked) if masked else (key, key)
        return picks, shown

    def _key(self, scope: Args, sent: Args) -> str:
        key = expression(self.by).value(scope, sent) if self.by else None
        return json.dumps(int(key) if isinstance(key, float) and key.is_integer() else key)

    def _masked_key(self, scope: Args, sent: Args) -> str:
        try:
            return self._key(scope, sent)
        except Exception:  # it works on the real values, so it needs a secret
            return json.dumps(MASK)


# A union would report each mistake in a table twice, once as "not a string".
BudgetOrName = Annotated[
    Budget | str,
    PlainValidator(lambda given: tidy(given) if isinstance(given, str) else Budget.model_validate(given)),
    PlainSerializer(
        lambda one, info: (
            one
            if isinstance(one, str)
            else one.model_dump(mode=info.mode, exclude_defaults=info.exclude_defaults)
        )
    ),
]


class GrantRule(BaseModel):
    """A rule's `grant` lets a reviewer approve later calls like the one before them, within these limits. It
    needs one key or both, and cannot stand beside `approvals` above 1, `confirm` or `irreversible`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    max_for: units.Duration | None = None
    """The longest that a grant may last."""
    max_calls: StrictInt | None = Field(default=None, ge=1, le=10**9)
    """The most calls that a grant may cover."""

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if not (self.max_for or self.max_calls):
            raise ValueError("needs max_for, max_calls or both")
        return self

    @property
    def limits(self) -> GrantLimits:
        return GrantLimits(max_for=self.max_for, max_calls=self.max_calls)
