"""The five promises, checked against what the simulated people and tools really did.

Only a commit or a tool changes anything, so the checks run after each of those. They follow the audit trail
for the order of events, and use none of the core's code.
"""

import json
from collections import Counter, defaultdict

from signoff.core.request import digest
from signoff.ledger import audit
from tests.simulator.approvals import Approvals
from tests.simulator.company import BY_TEXT, IDEMPOTENT, SHARED, WITH_FACTS, Rule
from tests.simulator.order import Order
from tests.simulator.scheduler import NEVER_RAN, OPEN, require
from tests.simulator.undoing import Undos

_STATUS_AFTER = {"opened": "pending", "released": "approved"} | {
    status: status for status in (*OPEN, *NEVER_RAN, "done", "failed", "unknown")
}


class Promises:
    def __init__(self, simulation):
        self._simulation, self._seen = simulation, 0
        self.policy, self.frozen, self.without_role = None, False, set()
        self.requests, self.status = {}, {}  # as stored, and as the trail has it
        self.approvals, self.order = Approvals(), Order(self, simulation)
        self._undos = Undos(self, simulation)
        self.acknowledged, self._heard = Counter(), Counter()  # by request, person and event
        self._opened = {}  # by request: when, and under which publication of a policy
        self.granted, self.revoked, self.grant_of = {}, set(), {}
        self.starts, self.entries, self.spent = defaultdict(list), Counter(), Counter()
        self.overdue = set()
        self.beyond_the_fence = set()  # orders changed by a worker that the ledger had taken for dead
        self.tally = Counter()  # of what happened, to show that the runs go somewhere

    def committed(self):
        db = self._simulation.db
        events = db.rows("SELECT request_id, event, actor, data FROM signoff_audit WHERE seq > ?", self._seen)
        self._seen += len(events)
        moved = dict.fromkeys(id for id, *_ in events if id)
        for id in moved:
            self.requests[id] = json.loads(
                db.rows("SELECT body FROM signoff_requests WHERE id = ?", id)[0][0]
            )
        for id, event, actor, data in events:
            self._simulation.scheduler.log(f"  {event} {(id or '')[:8]} {data[:150]}")
            self.tally[event] += 1
            self._follow(id, event, actor, json.loads(data))
        for id in moved:
            self._check_request(id, self.requests[id])
        for plan in {id if id in self.order.steps else self.order.plan_of(id) for id in moved} - {None}:
            self.order.check_plan(plan)
        stored = dict(db.rows("SELECT id, status FROM signoff_requests"))
        require(
            stored == {id: r["status"] for id, r in self.requests.items()}, "On the record", "a silent step"
        )

    def _follow(self, id, event, actor, data):
        self._heard[id, actor, event] += 1
        match event:
            case "opened":
                self._opened[id] = self._simulation.scheduler.time, self.tally["policy"]
                self._undos.opened(id, data)
                self.order.opened(id, data)
            case "policy":
                self.policy = BY_TEXT[data["text"]]
                self.revoked |= {id for id, g in self.granted.items() if g["rule"] not in self.policy.rules}
            case "frozen" | "unfrozen":
                self.frozen = event == "frozen"
            case "roles_changed":
                self.without_role = (self.without_role - {data["name"]}) | (
                    set() if data["roles"] else {data["name"]}
                )
                self.revoked |= {id for id, g in self.granted.items() if g["by"] in self.without_role}
            case "granted":
                rule, _ = self._rule_for(id)
                self.granted[data["grant"]] = {"of": id, "by": actor, "rule": rule, "left": rule.grants}
            case "grant_ended" if "revoked" in data["why"]:
                self.revoked.add(data["grant"])
            case "decided" if "grant" in data:
                self.grant_of[id] = data["grant"]
                self.granted[data["grant"]]["left"] -= 1
            case "decided":
                self._hear(id, actor, data["type"])
            case "retracted":
                meant = {(id, actor), (self.order.plan_of(id), actor)} & self.approvals.retracting
                require(meant, "On the record", f"{actor} never retracted")
                self.approvals.drop(self.order.steps.get(id, [id]), actor)
            case "withdrawn" if id in self.order.steps:
                self.order.bar(self.order.steps[id], "its plan was stopped")
                self.tally["stopped"] += 1
            case "running":
                self._check_start(id, data)
            case "unknown" | "released" if not self._simulation.had_faults:
                died = event == "released" or "died" in data["result"]
                require(not died, "Never lost", "a live worker lost its lease")
        if event == "unknown" and "did not finish within" in data["result"]:
            self.overdue.add(id)
        if event in _STATUS_AFTER:
            self.status[id] = _STATUS_AFTER[event]
        if event in (*NEVER_RAN, "failed", "unknown"):
            self.order.fell_short(id)

    def _hear(self, id, who, kind):
        order, said = self.order, self.approvals.last_said.get((id, who))
        require(said and said.kind == kind, "On the record", f"{who} never sent {kind}")
        if id in order.steps and kind == "reject":
            order.bar(order.steps[id], "its plan was rejected")
        elif id in order.steps and order.waiting(said.skip):
            order.bar(said.skip, "it was left out")
            self.approvals.drop(order.steps[id])
            self.tally["skipped"] += 1
        elif order.plan_of(id) and kind != "approve":  # people approved another job than this now is
            self.approvals.drop(order.steps[order.plan_of(id)])
            self.tally[f"step's {kind}"] += 1
        else:
            self.approvals.heard(id, who, self._simulation.scheduler.time)

    def has_its_approvals(self, id):
        """Of a step that waits. Its plan need not yet know of a later policy, nor of what moves under one."""
        rule, read_facts = self._rule_for(id)
        known = not (read_facts or rule.shared) and self._opened[id][1] == self.tally["policy"]
        return not (known and rule.effect == "ask") or len(self.approvals.standing[id]) >= rule.approvals

    def _rule_for(self, id):
        call = self.requests[id]["call"]
        order = call["args"]["order"]
        return self.policy.rule_for(
            call["name"], call["args"], self._simulation.bank.paid[order], self.spent[order]
        )

    def _check_start(self, id, data):
        def approved(holds, what):
            require(holds, "Only what was approved runs", f"{id[:8]} started {what}")

        name, args = self.requests[id]["call"]["name"], data["args"]
        approved(not self.frozen, "during a freeze")
        approved(self.policy.rules[0].effect != "deny", "under a policy that denies it")
        self.starts[id].append(args)
        if len(self.starts[id]) > 1:
            require(name in IDEMPOTENT, "Never twice", f"{id[:8]} started again")
            self.tally["retried"] += 1
            return
        self.order.check_start(id, approved)
        self._undos.check_start(id)
        order, approvers, (rule, read_facts) = args["order"], data["approvers"], self._rule_for(id)
        standing = {who: said for who, said in self.approvals.standing[id].items() if who in approvers}
        if not standing:
            approved(not self._has_an_unsettled_twin(id), "unasked, though the same call may have happened")
        if name in WITH_FACTS and (read_facts or approvers):
            self._check_subject(id, order, approved)
        exact = name in WITH_FACTS and order not in self.beyond_the_fence
        if read_facts and not exact and not approvers:
            return
        if read_facts and not exact:
            rule = Rule()  # whichever rule held, it asked for one approval at least
        approved(rule.effect != "deny", "though today's facts and policy deny it")
        if rule.delay:
            since = max([self._opened[id][0], *(said.heard_at for said in standing.values())])
            approved(
                self._simulation.scheduler.time + 0.001 >= since + rule.delay, "before its delay was over"
            )
            self.tally["ran after a delay"] += 1
        if rule.shared:
            self.spent[order] += args["amount"]
            approved(self.spent[order] <= SHARED, "past its shared budget")
        if rule.budget and (rule.effect == "ask" or rule.over == "deny" or not approvers):
            self.spent[rule] += args["amount"]
            approved(self.spent[rule] <= rule.budget, "past its budget")
        if rule.effect == "allow" and not approvers:
            return
        approved(not self.without_role.intersection(approvers), "on the approval of someone with no role")
        saw = [said for said in standing.values() if said.args == args]
        saw = [said for said in saw if not exact or self._paid_since(said, order) <= {*said.along_with}]
        if exact and any(self._paid_since(said, order) for said in saw):
            self.tally["followed its plan" if self.order.plan_of(id) else "followed its batch"] += 1
        if not saw and (grant := self.granted.get(self.grant_of.get(id))):
            first = self.requests[grant["of"]]
            alike = (first["call"]["name"], first["call"]["args"]["order"]) == (name, order)
            approved(alike and args["amount"] <= 20 and grant["left"] >= 0, "outside its grant")
            approved(grant["rule"] == rule and self.grant_of[id] not in self.revoked, "under an ended grant")
            self.tally["ran under a grant"] += 1
        else:
            approved(len(saw) >= rule.approvals, "without approvals of these arguments and today's facts")
            approved(not rule.seats or standing.get("fay") in saw, "with a seat empty")

    def _paid_since(self, said, order):
        """The requests that have moved the fact which a person saw."""
        return {id for id, paid in self._simulation.bank.payments[order] if paid > said.paid}

    def _has_an_unsettled_twin(self, id):
        def call(id):
            request = self.requests[id]  # an HTTP caller's tools are its own, whatever they are called
            return request["call"]["name"], request["call"]["args"], request["origin"]["via"] == "http"

        return any(call(other) == call(id) for other, status in self.status.items() if status == "unknown")

    def _check_subject(self, id, order, approved):
        review = self.requests[id]["review"]
        votes = [vote for vote in review["votes"] if vote["revision"] == review["revision"]]
        by_a_person = any(not vote["grant"] for vote in votes)
        for other, status in self.status.items():
            call = self.requests[other]["call"]
            if (
                other != id
                and self.starts[other]
                and call["name"] in WITH_FACTS
                and call["args"]["order"] == order
            ):
                approved(status not in OPEN, "while another call ran on its subject")
                told = by_a_person and (other not in self.overdue or other[:8] in str(review["held"]))
                approved(status != "unknown" or told, "past an unsettled call that nobody was told of")

    def _check_request(self, id, request):
        status, votes = (
            request["status"],
            Counter(vote["voter"]["name"] for vote in request["review"]["votes"]),
        )
        # An approval by the policy leaves no event.
        told = self.status[id] == status or (self.status[id], status, bool(votes)) == (
            "pending",
            "approved",
            False,
        )
        require(told, "On the record", f"{id[:8]} is {status}, and the trail says {self.status[id]}")
        if status in NEVER_RAN:
            require(not self.starts[id], "On the record", f"{id[:8]} has started, and is {status}")
        # An idempotent call's first worker may have had the effect all the same.
        settled = status == "done" or (status == "failed" and request["call"]["name"] not in IDEMPOTENT)
        if settled and id not in self.order.steps:
            true = (id in self._simulation.bank.effects) == (status == "done")
            require(true, "On the record", f"{id[:8]} is {status}, which the bank does not bear out")
        kept = all(votes[who] >= self.acknowledged[id, who, "decided"] for who in ("rita", "rob", "fay"))
        require(kept, "Never lost", f"an acknowledged decision on {id[:8]} is gone")
        if status in ("cancelled", "expired") and self._simulation.scheduler.time < 86400:
            meant = id in self._simulation.withdrawn or self.order.may_be_cancelled(id)
            require(meant, "Never lost", f"{id[:8]} ended: {request['result']}")

    def reloaded(self, policy):
        """A reload has replied, so no request waits for a person under a policy that denies it."""
        waiting = [id for id, request in self.requests.items() if request["status"] == "pending"]
        denies = self.policy is policy and policy.rules[0].effect == "deny" and self.tally["policy"] <= 2
        require(not (denies and waiting), "On the record", "a call that is denied still asks for approval")

    def acknowledge(self, id, who, event="decided"):
        self.acknowledged[id, who, event] += 1
        heard = self._heard[id, who, event] >= self.acknowledged[id, who, event]
        require(heard, "Never lost", f"{id[:8]} has no event for what {who} was told is {event}")
        self._check_request(id, self.requests[id])

    def tool_entered(self, id, name, args):
        self.entries[id] += 1
        require(args in self.starts[id], "Only what was approved runs", f"{id[:8]} ran with {args}")
        require(self.entries[id] <= len(self.starts[id]), "Never twice", f"{id[:8]} ran twice on one start")

    def effect(self, id, args):
        if self.status[id] not in OPEN:
            self.beyond_the_fence.add(args["order"])

    def at_the_end(self, threads):
        for task, told in (result for thread in threads for result in thread.results.items()):
            if told and told.plan:
                self.order.check_report(told.id, told.plan.report)
            elif told:
                true = told.status in ("unknown", self.status[digest(task)])
                require(true, "Never stuck", f"the model was told that {task} is {told.status}")
        db = self._simulation.db
        require(audit.verify(db).problem is None, "On the record", "the trail does not verify")
        counted = db.rows("SELECT lane, awaits, requester, waiting FROM signoff_tallies WHERE waiting <> 0")
        waiting = "SELECT lane, awaits, requester, count(*) FROM signoff_requests WHERE awaits IS NOT NULL"
        require(
            sorted(counted) == db.rows(f"{waiting} GROUP BY 1, 2, 3"), "On the record", "the totals are off"
        )
