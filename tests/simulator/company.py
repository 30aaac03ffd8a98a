"""The simulated company's tools and policies. Each policy also says in Python what its text means."""

from collections import Counter, defaultdict
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property

from langchain_core.tools import tool

from signoff import OutcomeUnknown, gated
from signoff.policy.rules import parse_policy

TIME_LIMIT = 16
SHARED = 45  # the most that the rules which share a budget may spend on one order
WITH_FACTS = ("refund", "credit")
IDEMPOTENT = ("credit", "transfer")
BANK = ContextVar("bank")


def _spec(name, **options):
    def body(order: str, amount: int, note: str) -> str:
        """The simulator runs `Bank.carry_out` in place of this."""

    return gated(tool(name)(body), idempotent=name in IDEMPOTENT, **options).spec


_ON_AN_ORDER = {
    "preview": lambda args: BANK.get().facts(args["order"]),
    "subject": lambda args: args["order"],
    "volatile": ["asked_at"],
}
TOOLS = {name: _spec(name, **_ON_AN_ORDER) for name in WITH_FACTS} | {"mail": _spec("mail")}
OVER_HTTP = ("pay", "transfer")


class Bank:
    """What the tools act on."""

    def __init__(self, scheduler, promises):
        self._scheduler, self._promises = scheduler, promises
        self.paid, self.effects, self.at_work = Counter(), set(), Counter()
        self.payments = defaultdict(list)  # by order: each request that paid, and what was paid by then
        self.durations = {0.02: 40, 4: 1, 14: 1, TIME_LIMIT + 5: 1}  # in seconds, with their weights
        self.trouble = 0.04  # the share of calls that fail, and of those that lose their answer

    def facts(self, order):
        self._scheduler.pause("preview")
        facts = {"paid": self.paid[order], "asked_at": self._scheduler.time}
        self._scheduler.pause("previewed")
        return facts

    def carry_out(self, request_id, name, args):
        scheduler = self._scheduler
        self._promises.tool_entered(request_id, name, args)
        self.at_work[request_id] += 1
        try:
            scheduler.sleep(scheduler.random.choices([*self.durations], self.durations.values())[0])
            scheduler.pause("effect")
            if request_id not in self.effects and scheduler.chance(self.trouble):
                raise ValueError("The bank said no.")
            if request_id not in self.effects:  # only an idempotent tool gets this far twice
                self.effects.add(request_id)
                if name in WITH_FACTS:
                    self.paid[args["order"]] += args["amount"]
                    self.payments[args["order"]].append((request_id, self.paid[args["order"]]))
                self._promises.effect(request_id, args)
            scheduler.pause("returning")
            if scheduler.chance(self.trouble):
                raise OutcomeUnknown("The bank hung up.")
            return "Done."
        finally:
            self.at_work[request_id] -= 1


@dataclass(frozen=True)
class Rule:
    tool: str = "*"
    effect: str = "ask"
    cap: int | None = None  # it matches only while the order's payments stay within this
    budget: int | None = None
    grants: int | None = None
    approvals: int = 1
    delay: int | None = None
    over: str | None = None  # what its budget does with a call that does not fit
    seats: bool = False  # of its two approvals, one must be from finance
    shared: bool = False  # it counts against the order's shared budget
    spent: int | None = None  # it matches only while that budget stays within this
    most: int | None = None  # it matches only amounts up to this

    def __str__(self):
        lines = [
            f'[[rule]]\ntool = "{self.tool}"\neffect = "{self.effect}"',
            "approvals = { reviewer = 1, finance = 1 }" if self.seats else f"approvals = {self.approvals}",
            self.shared and 'budget = "order"',
            self.spent and f"when = 'spent(\"order\") + args.amount <= {self.spent}'",
            self.cap and f'when = "facts.paid + args.amount <= {self.cap}"',
            self.most and f'when = "args.amount <= {self.most}"',
            self.budget and f'budget.sum = "args.amount"\nbudget.max = {self.budget}\nbudget.per = "365d"',
            self.over and f'budget.over = "{self.over}"',
            self.delay and f'delay = "{self.delay}s"',
            self.grants and f"grant = {{ max_calls = {self.grants} }}",
        ]
        return "\n".join(filter(None, lines))


class Policy:
    def __init__(self, *rules):
        self.rules, self.text = rules, "\n".join(map(str, rules))
        self.text += '\n[agent.ann]\ntools = ["*"]\nfacts = true'  # so that she can refund over HTTP too
        if any(rule.shared for rule in rules):
            self.text += (
                f'\n[budget.order]\nsum = "args.amount"\nby = "args.order"\nmax = {SHARED}\nper = "365d"'
            )

    @cached_property
    def parsed(self):
        return parse_policy(self.text, "Policy")

    def rule_for(self, name, args, paid, spent):
        """The rule, and whether choosing it took the order's facts."""
        tried = [rule for rule in self.rules if rule.tool in ("*", name)]
        tried = [rule for rule in tried if not rule.most or args["amount"] <= rule.most]
        tried = [rule for rule in tried if not rule.spent or spent + args["amount"] <= rule.spent]
        match = next(rule for rule in tried if not rule.cap or paid + args["amount"] <= rule.cap)
        return match, bool(tried[0].cap)


_CAPS = [Rule(name, "allow", cap=25) for name in WITH_FACTS]
CAPPED, ALLOW = Policy(*_CAPS, Rule(effect="deny")), Policy(Rule(effect="allow"))
ASK, GRANTS = Policy(Rule()), Policy(Rule(budget=40, grants=2))
HARD_CAP = Policy(Rule(effect="allow", budget=25, over="deny"))
TIERS = [
    Policy(*(Rule(effect="allow", budget=500, over="deny", most=most) for most in tiers))
    for tiers in ((25, 100), (100, 250))
]
ASK_PAST_A_CAP, ASK_TWO = Policy(*_CAPS, Rule()), Policy(Rule(approvals=2))
ALLOW_CREDITS = Policy(Rule("credit", "allow"), Rule())
POLICIES = [
    HARD_CAP,
    CAPPED,
    ALLOW,
    ASK,
    ASK_PAST_A_CAP,
    ASK_TWO,
    Policy(Rule(approvals=2, seats=True)),
    Policy(Rule(effect="allow", shared=True, spent=25), Rule(shared=True)),
    GRANTS,
    Policy(_CAPS[0], Rule(effect="allow")),
    Policy(Rule(effect="allow", budget=30)),
    Policy(Rule(grants=1)),
]
# By a run's theme: the policies under which the most can go wrong.
USUAL = {
    "plan": [ALLOW_CREDITS, ASK_PAST_A_CAP, ASK_TWO],
    "together": [ASK, ASK, ASK, ASK_TWO],
    "facts over HTTP": [CAPPED, ASK, ASK_PAST_A_CAP],
}
DELAYS = [
    Policy(Rule(effect="allow", delay=4)),
    Policy(Rule(delay=3)),
    Policy(Rule(delay=3, approvals=2)),
    Policy(Rule(delay=3, grants=2)),
    Policy(Rule("refund", "allow", cap=25, delay=4), Rule()),
]
DENY = Policy(Rule(effect="deny"))
# It means the same, though its one rule allows every call.
UNLISTED = Policy(Rule(effect="deny"))
UNLISTED.text = f"{ALLOW.rules[0]}\n[agent.agent]\ntools = []\n[agent.ann]\ntools = []"
BY_TEXT = {policy.text: policy for policy in [*POLICIES, *TIERS, *DELAYS, ALLOW_CREDITS, DENY, UNLISTED]}
