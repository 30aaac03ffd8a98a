"""One seeded run: processes, callers by each way in, reviewers, an admin and faults, until all has ended."""

from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count
from unittest import mock
from uuid import UUID

from signoff import OutcomeUnknown, SignoffError, deployment, plans, undo
from signoff.core.execution import Outcome
from signoff.core.request import Person, Reading, digest
from signoff.core.tools import reread
from signoff.errors import Conflict, Forbidden, Invalid, Unavailable
from signoff.executor import Job
from signoff.gateway import calls as over_http
from signoff.gateway import http_plans
from signoff.gateway.mcp import calls as over_mcp
from signoff.gateway.offers import Offer, Offers
from signoff.ledger import callers, freezes
from signoff.server.waker import Waker
from signoff.settings import Settings
from tests.simulator.company import (
    BANK,
    DELAYS,
    DENY,
    IDEMPOTENT,
    OVER_HTTP,
    POLICIES,
    TIME_LIMIT,
    TOOLS,
    UNLISTED,
    USUAL,
    WITH_FACTS,
    Bank,
)
from tests.simulator.promises import Promises
from tests.simulator.reviewers import FAY, REVIEWERS, Reviewer
from tests.simulator.scheduler import OPEN, Broken, Scheduler, SimulatedDatabase, require
from tests.simulator.server import Server, Thread
from tests.simulator.undoing import Reversals

ANN = Person("ann")
# What a run is mostly about. Its seed picks one, in turn.
THEMES = (*["calls"] * 6, "plan", "plan", "together", "in order", "delay", "undo", "facts over HTTP")
_SETTINGS = Settings.model_construct(tool_timeout=TIME_LIMIT)
_MOST_STEPS = 2000  # for each caller and trouble


class _Offers(Offers):
    def all(self):
        """The gateway's own would give each preview a thread."""
        return {name: Offer(spec, None) for name, spec in TOOLS.items()}


class Process:
    """A Signoff server. All that it holds in memory goes when it is killed."""

    def __init__(self, simulation, name):
        self._simulation, self._scheduler, self.name = simulation, simulation.scheduler, name
        self.signoff = signoff = deployment.Signoff(_SETTINGS, clock=self._scheduler.clock)
        signoff.people.login, signoff.executor.timer = simulation.login, lambda: self._scheduler.time
        signoff.tools.search_with(lambda graph, build: TOOLS.values())
        signoff.ledger.previews.read = self._read_for_cards
        signoff.follow_policy()

    def _read_for_cards(self, requests):
        """With no threads. Now and then a preview is late, and a reviewer decides on the stored facts."""

        def read(request):
            tool = self.signoff.tools.exact(request) if request.status == "pending" else None
            if tool is None or self._scheduler.chance(0.1):
                if tool:
                    self._simulation.promises.order.read_late.add(request.id)
                return Reading(request.call, late=tool is not None)
            return reread(tool, request)

        return {request.id: read(request) for request in requests}

    def job(self, request_id):
        return Job(request_id, f"token-{next(self._simulation.numbers)}")

    def run(self, request):
        def outcome_of(ran):
            step = (
                "lose_track" if isinstance(ran.error, OutcomeUnknown) else "fail" if ran.error else "finish"
            )
            return Outcome(step, str(ran.error or ran.output))

        work = partial(self._simulation.bank.carry_out, request.id, request.call.name, request.call.sent)
        return self._scheduler.drive(self.signoff.executor.run(request, work, outcome_of, TIME_LIMIT, id))

    def start_and_run(self, job, request, follow=True):
        read = partial(reread, TOOLS[request.call.name])
        request, _ = self._scheduler.drive(self.signoff.executor.start(job, request, read, follow=follow))
        return self.run(request) if job.holds(request) else request

    def follow_plan(self, plan_id):
        for step in plans.turns(self.signoff.ledger, plan_id, lambda one: reread(TOOLS[one.call.name], one)):
            job = self.job(step.id)
            self.start_and_run(job, self.signoff.executor.look(job))

    def serve(self, restarted):
        """Its background work. Each part is called only when it has something to do, which saves steps."""
        signoff, scheduler, rows = self.signoff, self._scheduler, self._simulation.db.rows
        waker, attending = Waker(signoff, self._simulation.server), {}
        while restarted:
            with suppress(Unavailable):
                restarted = signoff.wakeups.recover()
        while True:
            scheduler.sleep(scheduler.random.uniform(0.2, 3))
            now = scheduler.clock().timestamp()
            with suppress(Unavailable):
                if signoff.policy is not self._simulation.promises.policy.parsed and scheduler.chance(0.3):
                    signoff.follow_policy()
                if rows("SELECT 1 FROM signoff_requests WHERE due_at <= ?", now):
                    signoff.ledger.sweep()
                if rows(
                    "SELECT 1 FROM signoff_requests WHERE status = 'approved' AND task IN ('mcp', 'undo')"
                ):
                    for id in callers.for_the_runner(signoff.db):
                        if id not in attending or attending[id].dead:
                            attending[id] = scheduler.spawn(
                                f"{self.name} runner", partial(self._attend, id), self
                            )
                if rows("SELECT 1 FROM signoff_threads WHERE wake_at <= ?", now):
                    for wakeup in waker.due():
                        waker.look(wakeup)

    def _attend(self, request_id):
        with suppress(Unavailable):
            if (request := self.signoff.executor.look(job := self.job(request_id))).plan:
                self.follow_plan(request_id)
            else:
                self.start_and_run(job, request, follow=False)


class Simulation:
    def __init__(self, seed, trace=None, login=None):
        self.scheduler = scheduler = Scheduler(seed, trace)
        self.random, self.numbers = scheduler.random, count()
        self.theme, self._repeated = THEMES[seed % len(THEMES)], set()
        self.promises = Promises(self)
        self.bank = Bank(scheduler, self.promises)
        self.db = SimulatedDatabase(scheduler, self.promises.committed)
        self.login = login or ("tokens" if scheduler.chance(0.15) else "test")
        self.server = Server(self, shared=scheduler.chance(0.6))
        self.processes, self.people, self.withdrawn, self.had_faults = [], [], set(), False

    def run(self, policy=None, cast=None):
        """Returns when every call has ended. The seed picks the `policy` and `cast` if none is given."""
        policy = policy or self._any_policy()
        self.scheduler.context.run(BANK.set, self.bank)
        try:
            with (
                mock.patch.multiple(
                    deployment, Database=lambda _: self.db, load_policy=lambda _: policy.parsed
                ),
                mock.patch.object(undo, "uuid4", lambda: UUID(digest(next(self.numbers)))),
            ):
                self._start_process("one").signoff.publish_policy(policy.parsed, "system")
                if self.server.shared:
                    self._start_process("two")
                for person in (*REVIEWERS, FAY) if self.login == "tokens" else ():
                    self.processes[0].signoff.accounts.add(person.name, person.roles)
                (cast or Simulation._cast)(self)
                while not self._at_rest():
                    self.scheduler.step()
                    require(
                        self.scheduler.steps < _MOST_STEPS * len(self.people),
                        "Never stuck",
                        self.promises.status,
                    )
                self.promises.at_the_end(self.server.threads.values())
        finally:
            self.scheduler.close()
            self.db.close()
        return self

    def _any_policy(self):
        delays = self.scheduler.chance({"delay": 0.8, "plan": 0.15, "in order": 0.15}.get(self.theme, 0))
        usual = USUAL.get(self.theme, POLICIES) if self.scheduler.chance(0.7) else POLICIES
        return self.random.choice(DELAYS if delays else usual)

    def _at_rest(self):
        return (
            all(person.dead for person in self.people)
            and not any(request["status"] in OPEN for request in self.promises.requests.values())
            and not any(thread.unanswered for thread in self.server.threads.values())
            and not any(self.bank.at_work.values())
        )

    def _cast(self):
        choice, chance = self.random.choice, self.scheduler.chance
        # Like calls are the ones that race, and those with facts the ones that a plan or a batch moves.
        usual = "refund" if self.theme in USUAL else choice([*TOOLS, "refund"])

        def call(tools):
            name = usual if usual in tools and chance(0.7) else choice([*tools])
            return name, {"order": "o-1" if chance(0.8) else "o-2", "amount": choice([10, 20, 25])}

        def plan(tools):
            groups, title = (
                choice([[None], ["a"], ["a", "b"], ["a", "b", None]]),
                f"plan-{next(self.numbers)}",
            )
            steps = [
                {"tool": name, "args": {**args, "note": f"{title}/{n}"}, "group": choice(groups)}
                for n, (name, args) in enumerate(call(tools) for _ in range(choice([2, 2, 3, 4])))
            ]
            self.promises.order.proposed[title] = steps
            return "propose_plan", {"title": title, "steps": steps}

        match self.theme:
            case "plan":
                way = choice([self.chat_plan, self.chat_plan, self.mcp_client, self.http_planner])
                self.act(way, *plan(OVER_HTTP if way == self.http_planner else TOOLS))
                if way != self.http_planner and chance(0.3):
                    self.act(self.bystander)
            case "undo":
                self.act(self.chat, plan(TOOLS) if chance(0.6) else call(TOOLS))
                self.act(self.regret)
            case "in order":
                calls = [plan(TOOLS) if chance(0.15) else call(TOOLS) for _ in range(choice([2, 2, 3]))]
                self.act(self.chat_in_order, *calls)
            case "facts over HTTP":
                for _ in range(choice([2, 2, 3])):
                    self.act(self.http_caller, *call(WITH_FACTS))
            case "together":
                self.act(self.chat, call(TOOLS), call(TOOLS))
        for _ in range(
            choice(
                [1, 2, 2, 2] if self.theme in ("calls", "delay") else [0] if self.theme == "undo" else [0, 1]
            )
        ):
            match choice(["graph", "graph", "mcp", "mcp", "http"]):
                case "graph":
                    self.act(self.chat, *(call(TOOLS) for _ in range(choice([1, 1, 2]))))
                case "mcp":
                    self.act(self.mcp_client, *call(TOOLS))
                case "http":
                    self.act(self.http_caller, *call(OVER_HTTP))
        self.add_reviewers()
        troubles = [self.reload, self.freeze, self.revoke, self.withdraw, self.fork, self.take_a_role]
        troubles += [self.reload, self.crash, self.crash, self.lose_a_reply, self.jump]
        troubles += [self.withdraw] * (self.theme in ("plan", "delay"))
        for _ in range(choice([0, 1, 1, 2, 3])):
            self.act(self._after_a_while, choice(troubles))

    def act(self, work, *args):
        self.people.append(self.scheduler.spawn(f"{work.__name__} {len(self.people)}", partial(work, *args)))

    def add_reviewers(self):
        for person in (*REVIEWERS, FAY):
            self.scheduler.spawn(person.name, Reviewer(self, person).work)

    def _after_a_while(self, work, starts=0):
        """Time alone would seldom hit a call in mid-course, so a trouble waits for an event."""
        tally, deadline = self.promises.tally, self.scheduler.time + (15 if self.theme == "undo" else 5)
        most = {"calls": 13, "undo": 35}.get(self.theme, 22)
        starts, events = (1, 0) if starts or self.scheduler.chance(0.4) else (0, self.random.randint(2, most))
        while (tally["running"] < starts or tally.total() < events) and self.scheduler.time < deadline:
            self.scheduler.sleep(self.random.uniform(0, 0.06))
        self.scheduler.log(getattr(work, "func", work).__name__)
        work()

    # Processes

    def _start_process(self, name, restarted=False):
        process = Process(self, name)
        self.processes.append(process)
        self.scheduler.spawn(name, partial(process.serve, restarted), process)
        return process

    def any_process(self):
        while not self.processes:
            self.scheduler.sleep(0.5)
        return self.random.choice(self.processes)

    def ask(self, handler):
        """Send a message to some process until it answers. Returns the answer, which may be a refusal."""
        while True:
            process, answer = self.any_process(), []

            def handle(process=process, answer=answer):
                try:
                    answer.append(handler(process))
                except SignoffError as error:
                    answer.append(error)

            self.scheduler.call(handle, process)
            if answer and not isinstance(answer[0], Unavailable):
                return answer[0]

    # Callers

    def chat(self, *calls, in_order=False):
        id = f"thread-{next(self.numbers)}"
        tasks = {
            f"{id}/{n}": (name, {"note": f"{id}/{n}", **args} if name in TOOLS else args)
            for n, (name, args) in enumerate(calls)
        }
        thread = self.server.threads[id] = Thread(id, tasks, in_order)
        if in_order:
            self.promises.order.in_order(tuple(map(digest, tasks)))
        # Signoff answers for a call once it has a request. Until then the user sends the message again.
        while any(digest(task) not in self.promises.requests for task in thread.unanswered):
            self.any_process()
            if not thread.busy:
                self.server.run(thread)
            self.scheduler.sleep(1)

    def chat_plan(self, name, plan):
        self.chat((name, plan))

    def chat_in_order(self, *calls):
        self.chat(*calls, in_order=True)

    def repeat(self, id):
        """A caller that was told `unknown` makes the very same call again."""
        call = self.promises.requests[id]["call"]
        if call["args"]["note"] not in self._repeated:
            self._repeated.add(call["args"]["note"])
            if self.promises.requests[id]["origin"]["via"] != "http":
                self.act(self.chat, (call["name"], call["args"]))
            else:
                self.act(self.http_caller, call["name"], call["args"])

    def mcp_client(self, name, args):
        args = {**args, "note": f"mcp-{next(self.numbers)}"} if name in TOOLS else args

        def call_tool(process):
            exchange, job = over_mcp.Exchange("ann", id=f"exchange-{next(self.numbers)}"), process.job("")
            spec = TOOLS.get(name) or _Offers(process.signoff, list)
            request = self.scheduler.drive(over_mcp.open_or_join(process.signoff, exchange, job, spec, args))
            return process.run(request) if job.holds(request) else request

        first = self.ask(call_tool)
        # The reply was lost, and the client calls again. A plan that was refused has no request to join.
        if self.scheduler.chance(0.3) and not isinstance(first, Forbidden | Invalid):
            require(self.ask(call_tool).id == first.id, "Never twice", "a retry over MCP made a new request")

    def bystander(self):
        """Makes a call of its own as soon as a plan is at work."""
        self._after_a_while(partial(self.mcp_client, "credit", {"order": "o-1", "amount": 10}), starts=1)

    def http_planner(self, name, plan):
        """Its workers take no turns of their own accord: each claims its step as soon as that is approved."""
        steps = [{**step, "idempotent": step["tool"] in IDEMPOTENT} for step in plan["steps"]]
        new = http_plans.NewPlan(key=plan["title"], title=plan["title"], steps=steps)
        opened = self.ask(lambda process: http_plans.open_plan(process.signoff, ANN, new))
        for id in () if isinstance(opened, Forbidden | Invalid) else self.promises.order.steps[opened.id]:
            self.act(self.http_worker, id)

    def http_caller(self, name, args):
        """Now and then it claims the call as it opens it."""
        key, args = f"key-{next(self.numbers)}", dict(args)
        token, at_once = f"token-{next(self.numbers)}", self.scheduler.chance(0.5)
        terms = {"idempotent": name in IDEMPOTENT, **self._own_facts(name, args)}
        new = over_http.NewCall(key=key, name=name, args={"note": key, **args}, **terms)
        opened = self.ask(lambda p: over_http.open_call(p.signoff, ANN, new, token if at_once else None))
        if not isinstance(opened, Forbidden):
            self.http_worker(opened.id, token, opened)

    def _own_facts(self, name, args):
        """A caller that names no version leaves it to the server to tell how old they are."""
        if name not in WITH_FACTS:
            return {}
        as_of = self.ask(lambda p: over_http.version(p.signoff)) if self.scheduler.chance(0.6) else None
        facts = self.bank.facts(args["order"])
        return {"facts": facts, "subject": args["order"], "volatile": ["asked_at"], "as_of": as_of}

    def http_worker(self, id, token=None, opened=None):
        token = token or f"token-{next(self.numbers)}"
        held = opened if opened and opened.status == "running" and over_http.holds(opened, token) else None

        def claim():
            request = self.promises.requests[id]
            facts = self._own_facts(request["call"]["name"], request["call"]["args"])
            terms = over_http.NewClaim(revision=request["review"]["revision"], **facts)
            return self.ask(lambda process: over_http.claim(process.signoff, ANN, id, terms, token))

        def renew():
            while True:
                self.scheduler.sleep(3)
                self.ask(lambda process: over_http.renew(process.signoff, ANN, id, token))

        while (status := self.promises.requests[id]["status"]) in OPEN or held:
            if self.promises.grant_of.get(id) and self.scheduler.chance(0.7):
                self.revoke()  # between the grant's approval and the claim
            claimed, held = held or (status == "approved" and claim()), None
            if not claimed or isinstance(claimed, Conflict):
                self.scheduler.sleep(1)
                continue
            heartbeat = self.scheduler.spawn(f"{token} beat", renew)
            try:
                report = "done", self.bank.carry_out(id, claimed.call.name, claimed.call.args)
            except (ValueError, OutcomeUnknown) as error:
                report = "failed" if isinstance(error, ValueError) else "unknown", str(error)
            self.scheduler.stop(heartbeat)
            self.ask(
                lambda process, report=report: over_http.report(process.signoff, ANN, id, token, *report)
            )

    # People

    def regret(self):
        """Asks for undos of the first thread's work at any time, also twice at once, and also of one step."""
        while not any(thread.results for thread in self.server.threads.values()):
            self.scheduler.sleep(self.random.uniform(0, 2))
            if self.scheduler.chance(0.1):
                break
        if ids := [*self.promises.requests][:3]:
            for _ in range(self.random.choice([2, 3])):
                self.act(self.ask_to_undo, ids[0] if self.scheduler.chance(0.7) else self.random.choice(ids))

    def ask_to_undo(self, id):
        self.scheduler.sleep(self.random.choice([0, 0, 0, 5]))
        self.ask(lambda p: undo.ask(p.signoff.ledger, p.signoff.executor, Reversals(), ANN, id, "test"))

    def reload(self, policy=None):
        denying = UNLISTED if len(self.people) % 2 else DENY
        policy = policy or (denying if self.scheduler.chance(0.4) else self._any_policy())

        def route(process):
            process.signoff.publish_policy(policy.parsed, "root")
            process.signoff.judge_waiting()

        self.ask(route)
        self.promises.reloaded(policy)

    def freeze(self):
        self.write(
            lambda c, _: freezes.begin(
                c, freezes.Freeze(tool="*", reason="", by="root", at=self.scheduler.clock())
            )
        )
        self.scheduler.sleep(self.random.uniform(0, 6))
        self.write(lambda c, _: freezes.end(c, None, "root", self.scheduler.clock()))

    def revoke(self):
        for id in list(self.promises.granted):
            self.write(lambda c, signoff, id=id: signoff.grants.revoke(c, id, ANN, self.scheduler.clock()))

    def write(self, change):
        def handler(process):
            with process.signoff.db.write() as connection:
                change(connection, process.signoff)

        self.ask(handler)

    def withdraw(self, id=None, who=None):
        if id := id or self.random.choice([*self.promises.requests] or [None]):
            self.withdrawn.add(id)
            who = who or self.random.choice([ANN, ANN, REVIEWERS[1]])  # he may stop a plan or a delayed call
            reply = self.ask(lambda process: process.signoff.ledger.withdraw(id, who, "test"))
            if not isinstance(reply, SignoffError):
                self.promises.acknowledge(id, who.name, "withdrawn")

    def take_a_role(self):
        for roles in ([], ["reviewer"]) if self.login == "tokens" else ():
            self.ask(lambda process, roles=roles: process.signoff.accounts.set_roles("rita", roles))
            self.scheduler.sleep(self.random.uniform(0, 4))

    def fork(self):
        for thread in list(self.server.threads.values()):
            self.server.run(thread, fork=True)

    # Faults

    def crash(self):
        process, self.had_faults = self.any_process(), True
        self.processes.remove(process)
        for actor in self.scheduler.actors:
            if actor.process is process:
                self.scheduler.stop(actor)
        self.scheduler.sleep(self.random.uniform(0, 3))
        self._start_process(process.name, restarted=True)

    def lose_a_reply(self):
        self.had_faults = True
        self.db.faults.append(self.random.choice(["refused", "unanswered", "unanswered"]))

    def jump(self):
        """For the actors that were about to go on, this is a stall of their process."""
        self.had_faults = True
        self.scheduler.time += self.random.choice([13, 13, 40, 3600, 8 * 86400])


def run_seeds(seeds):
    """Returns a count of what happened. An error says how to replay its seed."""
    tally = Counter()
    for seed in seeds:
        try:
            simulation = Simulation(seed).run()
        except (Broken, Exception) as error:
            raise AssertionError(
                f"{error}\nReplay it with: python -m tests.simulator --seed {seed}"
            ) from error
        tally += simulation.promises.tally + Counter(steps=simulation.scheduler.steps)
    return tally
