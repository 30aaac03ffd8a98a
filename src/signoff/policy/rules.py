"""The policy file: which calls run, which wait for whom, and which never run."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    field_validator,
    model_validator,
)

from signoff.core.request import DECISIONS, Args, DecisionType, Effect, Risk, Verdict
from signoff.policy.conditions import condition
from signoff.policy.files import Tidy, read_toml, tidy

SAMPLES = Path(__file__).with_name("samples.toml")
FAILED_TO_EVALUATE = "failed to evaluate"
# What a `when` assumes of a tool that does not say: the worst, as MCP does.
_NO_HINTS: Args = {"read_only": False, "destructive": True, "idempotent": False, "open_world": True}
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _seconds(value: Any) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([smhd])", tidy(value)) if isinstance(value, str) else None
    if not match or not 0 < (seconds := float(match[1]) * _UNITS[match[2]]) <= 3650 * 86400:
        raise ValueError('must be a time such as "90s", "30m", "4h" or "7d", above zero and at most 3650d')
    return seconds


Name = Annotated[str, Field(pattern=r"^[^\s,]+$"), Tidy]
Duration = Annotated[float, BeforeValidator(_seconds)]


class Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    tool: Name
    when: str | None = Field(default=None, max_length=2000)
    effect: Annotated[Effect, Tidy] = "ask"
    risk: Annotated[Risk, Tidy] = "medium"
    irreversible: StrictBool = False
    decisions: tuple[Annotated[DecisionType, Tidy], ...] = Field(default=DECISIONS, min_length=1)
    confirm: StrictBool = False
    approvals: StrictInt = Field(default=1, ge=1)
    roles: tuple[Name, ...] = Field(default=("reviewer",), min_length=1)
    self_approval: StrictBool | None = None
    expires_after: Duration | None = None
    escalate_after: Duration | None = None
    escalate_to: tuple[Name, ...] = ()

    @field_validator("when")
    @classmethod
    def _compiles(cls, when: str) -> str:
        condition(when.strip())
        return when.strip()

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.escalate_after is None) != (not self.escalate_to):
            raise ValueError("escalate_after and escalate_to go together")
        ignored = self.model_fields_set & {"approvals", "roles", "confirm", "decisions", "escalate_to"}
        if self.effect == "allow" and (
            asks := [k for k in sorted(ignored) if getattr(self, k) != Rule.model_fields[k].default]
        ):
            raise ValueError(f'effect = "allow" asks nobody, so {", ".join(asks)} would be ignored')
        return self

    def covers(self, tool: str) -> bool:
        return fnmatchcase(tool.lower(), self.tool)


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    default: Annotated[Effect, Tidy] = "ask"
    expires_after: Duration = 7 * 86400
    require_id: StrictBool = False
    rules: tuple[Rule, ...] = Field(default=(), alias="rule")

    def label(self, position: int) -> str:
        rule = self.rules[position]
        return f"rule {position + 1} ({rule.tool}{f' when {rule.when}' if rule.when else ''})"

    def judge(
        self, tool: str, args: Args, requester: str, hints: Args, *, sent: Args, self_approval: bool
    ) -> Verdict:
        """The first matching rule's verdict.

        `args` has the tool's defaults, and `sent` only what the caller gave. `self_approval` is the default
        for rules that leave it out.
        """
        hints = _NO_HINTS | hints
        defaults: Args = {"expires_after": self.expires_after, "self_approval": self_approval}
        for position, rule in enumerate(self.rules):
            if not rule.covers(tool):
                continue
            try:
                matches = rule.when is None or condition(rule.when).holds(args, sent, requester, hints)
            except Exception as error:
                cause = str(error)[:200]
                return Verdict(rule=f"{self.label(position)} {FAILED_TO_EVALUATE} ({cause})", effect="deny")
            if matches:
                terms = rule.model_dump(exclude={"tool", "when"}, exclude_none=True)
                return Verdict(rule=self.label(position), **{**defaults, **terms})
        return Verdict(rule="the default", effect=self.default, **defaults)


def load_policy(path: Path | None) -> Policy:
    """With none named, every call waits, but for those that the sample tools' rules allow."""
    if path is None and not SAMPLES.exists():  # the distribution `signoff-lib` has no sample tools
        return Policy()
    return read_toml(path or SAMPLES, Policy, "Policy")
