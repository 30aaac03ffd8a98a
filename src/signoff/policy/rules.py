"""The policy file: which calls run, which wait for whom, and which never run."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    StrictBool,
    StrictInt,
    WrapValidator,
    field_validator,
    model_validator,
)

from signoff.core.layout import Layout
from signoff.core.reasons import Why
from signoff.core.request import (
    DECISIONS,
    DEFAULT_RULE,
    TELLING,
    Args,
    Charge,
    DecisionType,
    Effect,
    Risk,
    Verdict,
    digest,
    system_clock,
)
from signoff.core.units import Duration
from signoff.errors import SetupError
from signoff.policy.bounds import Budget, BudgetOrName, GrantRule
from signoff.policy.conditions import condition, expression
from signoff.policy.files import Tidy, parse_toml, read_text, tidy

SAMPLES = Path(__file__).with_name("samples.toml")
# What a `when` assumes of a tool that does not say: the worst, as MCP does.
_NO_HINTS: Args = {"read_only": False, "destructive": True, "idempotent": False, "open_world": True}
_NOT_IN_A_VERDICT = {"name", "mode", "tool", "agent", "when", "budget", "grant"}
_ASKING = ("approvals", "confirm", "decisions", "escalate_to", "grant", "roles")

Name = Annotated[str, Field(pattern=r"^[^\s,]+$"), Tidy]


def _one_or_several(names: object, check: Callable[[object], str]) -> str:
    """A list is kept as one text, with commas, which no name has."""
    return ", ".join(map(check, names)) if isinstance(names, list) and names else check(names)


def _no_address(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name):  # not quoted, since it may be a URL with its secret
        raise ValueError("takes names from SIGNOFF_NOTIFY_TARGETS or SIGNOFF_SLACK_CHANNELS, not addresses")
    return name


def _one_line(text: str) -> str:
    if not (text := " ".join(text.split())) or not text.isprintable():
        raise ValueError("must be some words, with no control character")
    return text


def checked_seats(table: dict[str, Any]) -> dict[str, int]:
    seats = {tidy(role): number for role, number in table.items()}
    fit = all(
        re.fullmatch(r"[^\s,]+", role) and type(n) is int and 1 <= n <= 100 for role, n in seats.items()
    )
    if not (seats and fit and len(seats) == len(table)):
        raise ValueError(
            "approvals takes each role once, as one word, with a whole number from 1 to 100, without quotes"
        )
    return seats


Mode = Literal["enforce", "observe"]
Words = Annotated[str, Field(max_length=500), AfterValidator(_one_line)]
Targets = Annotated[tuple[Annotated[Name, AfterValidator(_no_address)], ...], Field(min_length=1)]


class Rule(BaseModel):
    """Each rule is a table `[[rule]]`, and the first one that matches a call wins. A question from
    `ask_human` always goes to its requester, so only `deny`, `expires_after`, `notify` and `slack_arguments`
    apply to it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Annotated[Words, Field(max_length=80)] | None = None
    """What people, the model and the trail are told in place of the rule's number and condition. No two rules
    may have the same name."""
    reason: Words | None = None
    """Why the rule exists, which they are told too."""
    mode: Annotated[Mode | None, Tidy] = None
    """Overrides the top-level `mode` for this rule."""
    tool: Annotated[Name, WrapValidator(_one_or_several, json_schema_input_type=str | list[str])]
    """A tool's name, a pattern with `*`, or a list of those. Letter case does not count."""
    agent: Name | None = None
    """A name or a pattern for the graph's id, or for the account that calls over MCP or HTTP. By default the
    rule covers every agent. A graph that runs with no server has no id."""
    when: str | None = Field(default=None, max_length=2000)
    """A condition in CEL. By default the rule matches every call of the tool. A condition that fails on a
    call denies that call, and names the cause."""
    effect: Annotated[Effect, Tidy] = "ask"
    """Whether the call runs unasked, waits for a person, or never runs."""
    risk: Annotated[Risk, Tidy] = "medium"
    """What reviewers are shown. A high-risk request is never decided in bulk."""
    irreversible: StrictBool = False
    """Warns the reviewer that the call cannot be undone."""
    decisions: tuple[Annotated[DecisionType, Tidy], ...] = Field(default=DECISIONS, min_length=1)
    """The decisions that a reviewer may make."""
    confirm: StrictBool = False
    """Once approved, the final call is shown as a new revision, which needs its approvals again."""
    approvals: StrictInt = Field(default=1, ge=1)
    """How many different people must approve one revision. One rejection ends the request. A table of seats,
    such as `{ finance = 1, dba = 1 }`, asks for people from each role, and takes the place of `roles`.
    Someone who holds both roles fills one seat."""
    roles: tuple[Name, ...] = Field(default=("reviewer",), min_length=1)
    """Who may decide. Holding any one of them is enough."""
    self_approval: StrictBool | None = None
    """Whether the requester may decide their own call. The default is true under `local` auth, and otherwise
    false."""
    expires_after: Duration | None = None
    """Overrides the top-level `expires_after` for this rule."""
    escalate_after: Duration | None = None
    """How long a request waits before the roles in `escalate_to` may decide it too."""
    escalate_to: tuple[Name, ...] = ()
    """Those roles. They get a notice then, and may fill any seat."""
    seats: dict[Name, int] = {}  # from `approvals`, if that is a table
    budget: Annotated[
        tuple[BudgetOrName, ...], BeforeValidator(lambda b: b if isinstance(b, list) else [b])
    ] = ()
    """A budget, the name of a shared one, or a list of those. Every one of them must hold."""
    grant: GrantRule | None = None
    """Lets a reviewer approve later calls like this one, within these limits."""
    notify: Targets = ()
    """More names, from `SIGNOFF_NOTIFY_TARGETS` or `SIGNOFF_SLACK_CHANNELS`, that are told of its
    requests."""
    slack_arguments: StrictBool = False
    """Shows the call's arguments in Slack, so that it can be decided there."""
    plan: StrictBool = True
    """Whether the call may be a step of a plan."""
    delay: Duration | None = None
    """A time between the approval and the start, in which people can stop the call."""

    @model_validator(mode="before")
    @classmethod
    def _with_seats(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        if "seats" in keys:
            raise ValueError("seats is no key of a rule. Write approvals = { ROLE = 1 }")
        if isinstance(table := keys.get("approvals"), list):
            raise ValueError("approvals takes a number, or a table such as { finance = 1, dba = 1 }")
        if not isinstance(table, dict):
            return keys
        if "roles" in keys:
            raise ValueError("approvals names the roles already, so leave roles out")
        return keys | {"seats": table, "approvals": sum(checked_seats(table).values()), "roles": [*table]}

    @field_validator("when")
    @classmethod
    def _compiles(cls, when: str) -> str:
        condition(when.strip())
        return when.strip()

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.escalate_after is None) != (not self.escalate_to):
            raise ValueError("escalate_after and escalate_to go together")
        asks = [key for key in _ASKING if getattr(self, key) != Rule.model_fields[key].default]
        if self.delay and "roles" in asks:  # they may stop the call
            asks.remove("roles")
        if self.effect == "deny" and self.delay:
            raise ValueError('effect = "deny" runs nothing, so a delay would be ignored')
        if self.effect == "allow" and asks and "ask" not in map(self.over, self.own_budgets):
            raise ValueError(f'effect = "allow" asks nobody, so {", ".join(asks)} would be ignored')
        if self.effect == "deny" and (self.budget or self.grant):
            raise ValueError('effect = "deny" runs nothing, so a budget or grant would be ignored')
        if self.effect == "deny" and (self.notify or self.slack_arguments):
            raise ValueError('effect = "deny" tells nobody, so notify or slack_arguments would be ignored')
        if self.effect == "ask" and any(budget.over == "ask" for budget in self.own_budgets):
            raise ValueError('budget, over: a rule that asks anyway can only "deny" past its budget')
        if self.grant and (self.approvals > 1 or self.confirm or self.irreversible):
            raise ValueError("grant cannot stand beside approvals above 1, confirm or irreversible")
        return self

    @property
    def own_budgets(self) -> list[Budget]:
        return [budget for budget in self.budget if isinstance(budget, Budget)]

    def over(self, budget: Budget) -> Literal["ask", "deny"]:
        return budget.over or ("ask" if self.effect == "allow" else "deny")

    def measure(self, budget: Budget) -> str:
        return digest(self.tool, self.effect, budget.sum, budget.by, *filter(None, [self.agent]))

    @cached_property
    def key(self) -> str:
        return digest(self.model_dump(mode="json", exclude=TELLING, exclude_defaults=True))

    @property
    def words(self) -> str:
        tool = f"{self.tool} by {self.agent}" if self.agent else self.tool
        return f"{tool} when {self.when}" if self.when else tool

    @cached_property
    def patterns(self) -> list[str]:
        return self.tool.split(", ")

    def covers(self, tool: str) -> bool:
        return any(fnmatchcase(tool.lower(), pattern) for pattern in self.patterns)

    def applies_to(self, agent: str) -> bool:
        return fnmatchcase(agent.lower(), self.agent or "*")


class Agent(BaseModel):
    """A table `[agent.NAME]` holds for one agent: an account that calls over HTTP or MCP, or a graph by its
    id. NAME is its whole name, in any letter case.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    tools: tuple[Name, ...] | None = None
    """The only tools that it may list or call, with `*` as in a rule. By default it may call any."""
    facts: StrictBool = False
    """Whether conditions read the facts that it sends over HTTP. Otherwise they are only shown, as its own
    words."""


class Policy(BaseModel):
    """An unknown key, an unknown name or function in a condition, a bad literal pattern, or a mismatch of
    types that shows without a call stops start-up, with the file, the rule and the cause.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    mode: Annotated[Mode, Tidy] = "enforce"
    """`observe` lets every call run, and records what the rules would have done."""
    default: Annotated[Effect, Tidy] = "ask"
    """What happens to a call that no rule matches."""
    expires_after: Duration = 7 * 86400
    """How long a request waits for a decision. One that expires never runs."""
    require_id: StrictBool = False
    """Refuses a resume that does not name the id of the interrupt that it answers."""
    in_order: StrictBool = False
    """Starts the calls of one model reply in the order written, each once the one before it is `done`."""
    rules: tuple[Rule, ...] = Field(default=(), alias="rule")
    """The rules, in order."""
    notify: dict[Name, Targets] = {}
    """For each role, the names from `SIGNOFF_NOTIFY_TARGETS` or `SIGNOFF_SLACK_CHANNELS` that are told of its
    requests, as in `finance = ["money"]`."""
    tools: dict[Name, Layout] = Field(default={}, alias="tool")
    """How to show a tool whose code you do not own, by its name."""
    budgets: dict[Name, Budget] = Field(default={}, alias="budget")
    """The budgets that rules share, by name."""
    agents: dict[Name, Agent] = Field(default={}, alias="agent")
    """What holds for one agent, by its name."""
    _text: str = PrivateAttr(default="")

    @field_validator("tools", mode="before")
    @classmethod
    def _each_tool_once(cls, tools: object) -> object:
        if not isinstance(tools, dict):
            raise ValueError("must be a table such as [tool.edit_file]. A rule starts with [[rule]]")
        if len(set(map(tidy, tools))) < len(tools):
            raise ValueError("has a tool twice (letter case does not count)")
        if any("*" in name for name in tools):
            raise ValueError("takes a tool's whole name, with no *")
        if any(isinstance(table, dict) and "languages" in table for table in tools.values()):
            raise ValueError("has no key languages. A rule's shell() or sql() says how an argument is read")
        return tools

    @field_validator("budgets", mode="before")
    @classmethod
    def _each_budget_once(cls, budgets: object) -> object:
        if not (isinstance(budgets, dict) and all(isinstance(one, dict) for one in budgets.values())):
            raise ValueError("must be a table with a name, such as [budget.customer]")
        if len(set(map(tidy, budgets))) < len(budgets):
            raise ValueError("has a name twice (letter case does not count)")
        return budgets

    @field_validator("agents", mode="before")
    @classmethod
    def _each_agent_once(cls, agents: object) -> object:
        if not (isinstance(agents, dict) and all(isinstance(one, dict) for one in agents.values())):
            raise ValueError("must be a table with a name, such as [agent.billing]")
        if len(set(map(tidy, agents))) < len(agents):
            raise ValueError("has a name twice (letter case does not count)")
        if any("*" in name for name in agents):
            raise ValueError("takes an agent's whole name, with no *")
        if any(isinstance(value, dict) for table in agents.values() for value in table.values()):
            raise ValueError('takes a name with a dot in quotes, such as [agent."ann.lee"]')
        return agents

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        for name, budget in self.budgets.items():
            if budget.over == "ask":
                raise ValueError(
                    f"budget.{name}: a shared budget is a cap, which denies. To ask, use spent()"
                )
        names = Counter(rule.name.casefold() for rule in self.rules if rule.name)
        for number, rule in enumerate(self.rules, start=1):
            named = {
                *(one for one in rule.budget if isinstance(one, str)),
                *(condition(rule.when).budgets if rule.when else ()),
            }
            if unknown := sorted(named - self.budgets.keys()):
                raise ValueError(f"rule {number}: there is no [budget.{unknown[0]}]")
            if any(rule.budget.count(one) > 1 for one in rule.budget if isinstance(one, str)):
                raise ValueError(f"rule {number}: budget has a name twice")
            if rule.name and (names[rule.name.casefold()] > 1 or rule.name == DEFAULT_RULE):
                raise ValueError(f"rule {number}: another rule has the name {rule.name}")
        return self

    @field_validator("notify", mode="before")
    @classmethod
    def _each_role_once(cls, routes: object) -> object:
        if not isinstance(routes, dict):
            raise ValueError('must be a table [notify], with lines such as ROLE = ["NAME"]')
        if len(set(map(tidy, routes))) < len(routes):
            raise ValueError("has a role twice (letter case does not count)")
        return routes

    def trusts_facts(self, agent: str) -> bool:
        return (table := self.agents.get(agent.lower())) is not None and table.facts

    def may_call(self, agent: str, tool: str) -> bool:
        table = self.agents.get(agent.lower())
        return table is None or table.tools is None or self.lists_tool(agent, tool)

    def lists_tool(self, agent: str, tool: str) -> bool:
        table = self.agents.get(agent.lower())
        return any(fnmatchcase(tool.lower(), pattern) for pattern in (table and table.tools) or ())

    def layout_of(self, tool: str) -> Layout | None:
        return self.tools.get(tool.lower())

    def agents_under(self, rule: Rule) -> list[str]:
        """Those with a table that the rule names. It takes an `agent` key to name one."""
        return [name for name in self.agents if rule.agent and rule.applies_to(name)]

    def may_mean_another_tool(self, rule: Rule, tool: str) -> bool:
        """Whether the rule may be about an agent's own tool of this name, and not about the deployment's."""
        return any(self.lists_tool(name, tool) for name in self.agents_under(rule))

    def card_layout(self, tool: str, agent: str | None = None) -> Layout | None:
        """Its [tool.NAME], and as code too the arguments that its rules read as a command or a query.

        `agent` is given for a tool that is one agent's own.
        """
        rules = (
            rule
            for rule in self.rules
            if rule.covers(tool)
            and (not self.may_mean_another_tool(rule, tool) if agent is None else rule.applies_to(agent))
        )
        conditions = (condition(rule.when) for rule in rules if rule.when)
        if not (read := {pair for one in conditions for pair in one.languages}):
            return self.layout_of(tool)
        layout, ways = self.layout_of(tool) or Layout(), Counter(name for name, _ in read)
        # If rules read one argument in two ways, the card cannot tell which is this call's.
        languages = {name: language for name, language in read if language and ways[name] == 1}
        return layout.model_copy(
            update={"code": tuple(sorted({*layout.code, *ways})), "languages": languages}
        )

    def subject_of(self, tool: str, args: Args) -> str | None:
        """A call that lacks an argument of its subject has the tool's name for one."""
        layout = self.layout_of(tool)
        return layout.subject_of(args) or tool if layout and layout.subject else None

    def budgets_of(self, rule: Rule) -> list[Budget]:
        return [self.budgets[one] if isinstance(one, str) else one for one in rule.budget]

    def observes(self, rule: Rule | None) -> bool:
        """None stands for the default."""
        return ((rule and rule.mode) or self.mode) == "observe"

    @cached_property
    def observing(self) -> bool:
        """Whether any call may run because its rule is only observed."""
        return any(map(self.observes, (None, *self.rules)))

    @cached_property
    def enforcing(self) -> bool:
        return not all(map(self.observes, (None, *self.rules)))

    def label(self, position: int) -> str:
        return self.rules[position].name or self.numbered(position)

    def numbered(self, position: int) -> str:
        return f"rule {position + 1} ({self.rules[position].words})"

    @property
    def text(self) -> str:
        return self._text

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(rule.key for rule in self.rules)

    @cached_property
    def labels(self) -> dict[str, str]:
        """By a rule's words, and by its name. Of two rules with the same, only the first can match."""
        rules = reversed([*enumerate(self.rules)])
        names = {name: name for name in (DEFAULT_RULE, *(rule.name for rule in self.rules)) if name}
        return {rule.words: self.label(position) for position, rule in rules} | names

    @cached_property
    def siblings(self) -> dict[str, tuple[str, ...]]:
        """For each measure, the conditions of the rules that have a budget with it."""
        found: dict[str, dict[str, None]] = {}
        for rule in self.rules:
            for budget in rule.own_budgets:
                found.setdefault(rule.measure(budget), {})[rule.when or ""] = None
        return {measure: tuple(conditions) for measure, conditions in found.items()}

    @cached_property
    def deciding_roles(self) -> tuple[str, ...]:
        """A freeze makes requests of the calls that are allowed, so their rules count too."""
        named = (role for r in self.rules if r.effect != "deny" for role in (*r.roles, *r.escalate_to))
        return tuple(sorted({*named, *(() if self.default == "deny" else ["reviewer"])}))

    @cached_property
    def reads_roles(self) -> bool:
        return "requester_roles" in repr([self.rules, self.budgets])

    def judge(
        self,
        tool: str,
        args: Args,
        requester: str,
        hints: Args,
        *,
        sent: Args,
        self_approval: bool,
        facts: Args | None = None,
        roles: Sequence[str] | None = None,
        now: datetime | None = None,
        unchecked: bool = False,
        masked: tuple[Args, Args] | None = None,
        agent: str = "",
        spent: Callable[[Charge], Decimal] = lambda charge: Decimal(0),
    ) -> Verdict:
        """The first matching rule's verdict.

        `args` has the tool's defaults, and `sent` only what the caller gave. `self_approval` is the default
        for rules that leave it out. If the requester's `roles` are not known, a rule that reads them fails.
        The facts of an `unchecked` call are not known yet. A rule that needs them matches only if it asks.
        """
        if (layout := self.layout_of(tool)) and (diff := layout.diff_of(args)):
            facts = {"diff": {key: diff[key] for key in ("added", "removed")}, **(facts or {})}
        scope: Args = {"args": args, "requester": requester, "hints": _NO_HINTS | hints, "facts": facts or {}}
        scope |= {"now": now or system_clock(), **({} if roles is None else {"requester_roles": [*roles]})}
        scope["agent"] = agent

        def charge(rule: Rule, one: Budget | str) -> Charge:
            if isinstance(one, str):
                return self.shared_charge(one, *self.budgets[one].measured(scope, sent, masked))
            return self.charge(rule, one, *one.measured(scope, sent, masked))

        def spending(names: Collection[str]) -> Callable[[str], float]:
            """Read before the condition runs, which would take a fault of the ledger for one of its own."""
            pots: dict[str, Charge] = {}
            for name in names:
                with suppress(Exception):
                    pots[name] = self.shared_charge(name, None, *self.budgets[name].pot(scope, sent, masked))
            return partial(_amount_in, {name: float(spent(pot)) for name, pot in pots.items()})

        # That a rule does not match relies on what it reads, too.
        defaults: Args = {"expires_after": self.expires_after, "self_approval": self_approval}
        if not self.may_call(agent, tool):  # no rule lifts this, nor does observe mode
            unlisted = Why.not_its_tool(agent=agent.lower(), tool=tool)
            return Verdict(rule=unlisted, effect="deny", key=digest("agent", agent), **defaults)
        enforced_facts = False
        for position, rule in enumerate(self.rules):
            if not (rule.covers(tool) and rule.applies_to(agent)):
                continue
            when = condition(rule.when) if rule.when else None
            reads = (
                [when, *(expression(by) for name in when.budgets if (by := self.budgets[name].by))]
                if when
                else []
            )
            needs_facts = any(one.reads_facts for one in reads)
            found = {
                "reads_facts": needs_facts,
                "reads_time": any(one.reads_time for one in reads),
                "reads_spending": when and when.budgets,
            }
            defaults |= {key: True for key, value in found.items() if value}
            enforced_facts |= needs_facts and not self.observes(rule)
            scope["spent"] = spending(when.budgets if when else ())
            try:
                matches = when is None or when.holds(scope, sent)
            except Exception as error:
                if not (unchecked and needs_facts):
                    cause = f"{str(error)[:200]}…" if str(error)[200:] else error
                    failed = Why.rule_failed(rule=self.label(position), cause=f" ({cause})")
                    return self._in_its_mode(rule, Verdict(rule=failed, effect="deny"), enforced_facts)
                matches = rule.effect == "ask"
            if matches:
                measures = (
                    text for budget in self.budgets_of(rule) for text in (budget.sum, budget.by) if text
                )
                if any(expression(text).reads_facts for text in measures):
                    defaults["reads_facts"] = True
                verdict = Verdict(
                    **defaults | rule.model_dump(exclude=_NOT_IN_A_VERDICT, exclude_none=True),
                    rule=self.label(position),
                    key=rule.key,
                    charges=tuple(charge(rule, one) for one in rule.budget),
                    grant=rule.grant.limits if rule.grant else None,
                )
                return self._in_its_mode(rule, verdict, enforced_facts)
        return self._in_its_mode(
            None, Verdict(rule=DEFAULT_RULE, effect=self.default, **defaults), enforced_facts
        )

    def _in_its_mode(self, rule: Rule | None, verdict: Verdict, enforced_facts: bool) -> Verdict:
        """An observed rule keeps its roles and quorum, on which a call that a freeze holds is asked about."""
        if not self.observes(rule):
            return verdict
        would_have = None if verdict.effect == "allow" else verdict.effect
        holding: Args = {"confirm": False, "delay": None, "grant": None, "plan": True}
        return verdict.but(
            effect="allow", observed=True, would_have=would_have, reads_facts=enforced_facts, **holding
        )

    def shared_charge(
        self, name: str, amount: Decimal | None = None, key: str = "null", shown: str = "null"
    ) -> Charge:
        """A shared budget is known by its name, so no other change to the policy refills it."""
        budget, measure = self.budgets[name], digest("shared", name)
        words = Why.shared_budget(name=name, budget=budget.words)
        limits: Args = {"max": budget.max, "per": budget.per, "over": "deny", "words": words}
        return Charge(
            measure=measure,
            rule="",
            siblings=("",),
            pot=digest(measure, key),
            key=shown,
            amount=amount,
            **limits,
        )

    def charge(
        self,
        rule: Rule,
        budget: Budget,
        amount: Decimal | None = None,
        key: str = "null",
        shown: str = "null",
    ) -> Charge:
        measure = rule.measure(budget)
        return Charge(
            measure=measure,
            rule=rule.when or "",
            siblings=self.siblings[measure],
            pot=digest(measure, key),
            key=shown,
            amount=amount,
            max=budget.max,
            per=budget.per,
            over=rule.over(budget),
            words=budget.words,
        )


def _amount_in(pots: dict[str, float], name: str) -> float:
    if (amount := pots.get(tidy(name))) is None:
        raise ValueError(f"the by of [budget.{name}] cannot be worked out")
    return amount


def load_policy(path: Path | None) -> Policy:
    """With none named, every call waits, but for those that the sample tools' rules allow."""
    if path is None and not SAMPLES.exists():  # the distribution `signoff-lib` has no sample tools
        return Policy()
    return parse_policy(read_text(path or SAMPLES, "Policy"), f"Policy {path or SAMPLES}")


def parse_policy(text: str, name: str) -> Policy:
    policy = parse_toml(text, Policy, name)
    if idle := sorted(policy.notify.keys() - {*policy.deciding_roles}):
        raise SetupError(f"{name}: notify: no rule asks the role {', '.join(idle)}.")
    policy._text = text
    return policy
