"""The TypeScript client as it is installed: its types, its examples, and what is particular to JavaScript."""

import json
import shutil
import subprocess
from uuid import uuid4

import pytest

from tests.clients.harness import Proxy
from tests.harness import APPROVE, ROOT, clean_env, edit, until
from tests.harness.packages import run
from tests.models.standin import Reply, StandIn
from tests.own_tools.pages import blocks

pytestmark = pytest.mark.system

CLIENT = ROOT / "clients/typescript"
PRELUDE = """
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { text } from "node:stream/consumers";
import { inspect } from "node:util";
import * as lib from "signoff-client";

const settings = { url: process.env.SIGNOFF_URL, token: process.env.SIGNOFF_TOKEN };
const signoff = new lib.Signoff(settings);
const ran = [];
const record = (args) => (ran.push(args), "ran");
const cue = () => text(process.stdin);
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The examples, outside the checkout, with the client packed and installed as its README says."""
    ignore = shutil.ignore_patterns("node_modules", "dist", "*.tgz")
    client = shutil.copytree(CLIENT, tmp_path_factory.mktemp("checkout") / "client", ignore=ignore)
    project = (client / "examples").rename(tmp_path_factory.mktemp("project") / "examples")
    install = ("npm", "install", "--silent", "--no-audit", "--ignore-scripts")
    run(*install, cwd=client)
    packed = run("npm", "pack", "--silent", cwd=client).strip()
    assert all(packed in page.read_text() for page in (CLIENT / "README.md", ROOT / "docs/other-agents.md"))
    tools = json.loads((client / "package.json").read_text())["devDependencies"]
    run(*install, client / packed, *map("@".join, tools.items()), cwd=project)
    shutil.rmtree(client)
    return project


@pytest.fixture(scope="module")
def compiled(project):
    """Strict tsc has accepted the examples, the manual's and `consumer.ts`, and compiled them."""
    shutil.copy(ROOT / "tests/clients/consumer.ts", project)
    (project / "manual.ts").write_text(*blocks("other-agents.md", "ts"))
    strict = ("--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022", "--types", "node")
    run(project / "node_modules/.bin/tsc", *strict, *project.glob("*.ts"), cwd=project)


@pytest.fixture
def rita(server):
    return server.rita


@pytest.fixture
def node(project, server, account, request):
    def start(*arguments, **settings):
        env = clean_env(**{"SIGNOFF_URL": server.url, "SIGNOFF_TOKEN": account.token, **settings})
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(["node", *arguments], cwd=project, env=env, text=True, **pipes)
        request.addfinalizer(lambda: (process.kill(), process.__exit__(None, None, None)))
        return process

    return start


@pytest.fixture
def js(node):
    return lambda code, **settings: node("--input-type=module", "-e", PRELUDE + code, **settings)


def pending(account, process):
    found = until(lambda: process.poll() is not None or account.requests(status="pending"), 120)
    assert process.poll() is None, process.stderr.read()
    [request] = found
    return request


def ended(process):
    """Gives the script its cue. It must pass its own assertions, and end with no timer left to hold it."""
    printed, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return printed


# The package and its examples


def test_the_package_holds_only_what_was_built_and_depends_on_nothing(project):
    package = project / "node_modules/signoff-client"
    assert {path.name for path in package.iterdir()} == {"README.md", "package.json", "dist"}
    stated = json.loads((package / "package.json").read_text())
    assert [key for key in stated if key.lower().endswith("dependencies")] == ["devDependencies"]


def test_the_manuals_script_pays_once_however_often_it_is_started(compiled, node, account, rita):
    first = node("manual.js")
    rita.decide(pending(account, first)["id"], edit("pay_invoice", amount=800)).raise_for_status()
    assert ended(first) == "Calling the bank\nPaid 800 for 2031-7.\n"
    assert ended(node("manual.js")) == "Paid 800 for 2031-7.\n"


def test_the_plain_script_runs_the_steps_that_are_kept_once(compiled, node, account, rita):
    first = node("script.js")
    rita.decide(pending(account, first)["id"], {**APPROVE, "skip": ["2031-8"]}).raise_for_status()
    paid, left_out, done = ended(first).splitlines()
    assert (paid, done) == ("Calling the bank", "2031-9 done Paid 250 for 2031-9.")
    assert left_out.startswith("2031-8 cancelled")
    assert ended(node("script.js")).splitlines() == [left_out, done]


@pytest.mark.parametrize("example", ["vercel-ai.js", "langgraph.js"])
def test_a_frameworks_model_hears_of_an_edit_and_a_rejection(compiled, node, account, rita, example):
    with StandIn("compatible") as model:
        model.script += [
            Reply([("issue_refund", json.dumps({"order": "7", "amount": n}))]) for n in (900, 20)
        ]
        agent = node(example, "Refund them", **model.settings)

        def decide(decision):
            return rita.decide(pending(account, agent)["id"], decision)

        assert decide(edit("issue_refund", amount=-1)).status_code == 422  # by zod's schema
        decide(edit("issue_refund", amount=800)).raise_for_status()
        decide({"type": "reject", "message": "Refunded already"}).raise_for_status()
        called, answer = ended(agent).splitlines()
    edited, rejected = [one for one in model.seen[-1]["messages"] if one["role"] == "tool"]
    assert (called, answer) == (f"Calling the bank for {edited['tool_call_id']}", "All done.")
    assert "A reviewer changed" in edited["content"] and "Refunded 800 on order 7." in edited["content"]
    assert rejected["content"] == "rita rejected issue_refund, so it did not run. Reason: Refunded already"
    assert not model.refused


# Arguments


def test_what_cannot_be_shown_as_it_would_run_is_refused_before_anyone_is_asked(js, account):
    script = js("""
    const { z } = await import("zod");
    const cycle = {};
    cycle.self = cycle;
    const cents = z.object({ amount: z.number().transform((dollars) => dollars * 100) });
    for (const [args, message, schema] of [
      [{ amount: NaN }, /amount: NaN cannot be sent/],
      [{ to: [{ amount: -Infinity }] }, /to.0.amount: -Infinity cannot be sent/],
      [{ amount: 2 ** 53 }, /amount: JavaScript rounds/],
      [{ amount: 5n }, /amount would not come back.*a BigInt/],
      [{ due: new Date() }, /due would not come back.*a Date/],
      [{ due: new Date() }, /due would not come back/, z.object({ due: z.any() })],
      [{ due: new Date("never") }, /due: a Date cannot be sent/, z.object({ due: z.coerce.date() })],
      [{ to: new (class Payee {})() }, /to would not come back.*a Payee/],
      [{ to: new Map([[1, 2]]) }, /to: a Map cannot be sent/],
      [{ to: [1, , 3] }, /to.1: undefined cannot be sent/],
      [{ to() {} }, /to: a Function cannot be sent/],
      [{ to: "\\ud800" }, /Unicode/],
      [cycle, /holds itself/],
      ["ann", /one plain object/],
      [{ amount: "5" }, /amount: Invalid input/, cents],
      [{ amount: 5 }, /amount would not come back.*transforms it/, cents],
    ]) {
      await assert.rejects(signoff.gated("look", record, { schema })(args), { name: "Invalid", message });
    }
    assert.deepEqual(ran, []);
    """)
    ended(script)
    assert account.calls() == []


def test_a_mistake_in_setting_up_is_named(js, account):
    script = js("""
    const schema = { type: "object", properties: { pin: {} } }, headers = { a: "hunter2\\nb" };
    for (const [attempt, message] of [
      [() => new lib.Signoff({}), /url must be/],
      [() => new lib.Signoff({ url: "localhost:1" }), /url must be/],
      [() => new lib.Signoff({ url: "http://ann:hunter2@127.0.0.1:1" }), /url must be/],
      [() => new lib.Signoff({ ...settings, token: "hunter2 two" }), /token holds a space/],
      [() => new lib.Signoff({ ...settings, patience: NaN }), /patience must be/],
      [() => new lib.Signoff({ ...settings, headers }).gated("look", record)(), /header a/],
      [() => signoff.gated(record), /takes a name/],
      [() => signoff.gated("look", async function* () {}), /is a generator/],
      [() => signoff.gated("look", record, { kye: "k" }), /no option kye/],
      [() => signoff.gated("look", record, { timeout: "5" }), /timeout must be/],
      [() => signoff.gated("look", record, { refusals: "raise" }), /refusals must be/],
      [() => signoff.gated("look", record, { schema: { jsonSchema: schema } }), /neither a JSON Schema/],
      [() => signoff.gated("look", record, { schema, secret: ["pun"] }), /names pun.*It takes: pin/],
      [() => signoff.gated("look", record, { secret: ["pun"] })({ pin: "hunter2" }), /names pun/],
      [() => signoff.gated("look", record, { key: (args) => args.id })({}), /key of look must be a string/],
      [() => signoff.runPlan("All", [{ tool: record, args: {} }]), /step 1 is not a function that/],
      [() => signoff.runPlan("All", [], { kye: "k" }), /no option kye/],
    ]) {
      await assert.rejects(async () => attempt(), (error) => {
        assert.match(error.message, message);
        return error instanceof lib.SignoffError && !inspect(error).includes("hunter2");
      });
    }
    const tidy = new lib.Signoff({ url: ` ${settings.url}/ `, token: `${settings.token}\\r\\n` });
    assert.equal(await tidy.gated("look", record)(), "ran");
    """)
    ended(script)
    assert len(account.calls()) == 1


def test_what_runs_is_a_copy_of_what_was_approved_and_the_rest_passes_untouched(js, account, rita):
    script = js("""
    const args = JSON.parse('{"to": ["ann"], "__proto__": {"admin": true}}');
    const context = { user: "uma", pool: new Map() };
    const shop = {
      pay: signoff.gated("pay", function (given, ...rest) { return [this, given, rest]; }, {
        facts: (seen) => ({ count: seen.to.push("oz") }),
        for: (_, context) => context.user,
      }),
    };
    const result = shop.pay(Object.assign(args, { note: undefined }), context, 3);
    args.to.push("eve");
    const [self, given, rest] = await result;
    assert.equal(JSON.stringify(given), '{"to":["ann"],"__proto__":{"admin":true}}');
    assert(given.admin === undefined && !("note" in given));
    assert(self === shop && rest[0] === context && rest[1] === 3);
    """)
    request = pending(account, script)
    assert (request["args"], request["for"]) == ({"to": ["ann"], "__proto__": {"admin": True}}, "uma")
    rita.decide(request["id"], APPROVE).raise_for_status()
    ended(script)


def test_a_standard_schema_brings_an_edit_back_in_its_own_types(js, account, rita):
    script = js("""
    const { z } = await import("zod");
    const schema = z.object({
      due: z.coerce.date(), id: z.coerce.bigint(), to: z.email(),
      note: z.string().regex(/^(?!-)/).default("none"),
    });
    const pay = signoff.gated("pay", record, { schema });
    await pay({ due: new Date(0), id: 2n ** 60n + 1n, to: "a@example.com" });
    const due = new Date("2030-01-31");
    assert.deepEqual(ran, [{ due, id: 2n ** 60n + 1n, to: "a@example.com", note: "none" }]);
    """)
    request = pending(account, script)
    shown = {"due": "1970-01-01T00:00:00.000Z", "id": str(2**60 + 1), "to": "a@example.com", "note": "none"}
    assert request["args"] == shown
    for wrong in (edit("pay", to="nobody"), edit("pay", deu="2030-01-31")):
        assert rita.decide(request["id"], wrong).status_code == 422
    rita.decide(request["id"], edit("pay", due="2030-01-31")).raise_for_status()
    ended(script)


@pytest.mark.parametrize(("options", "status"), [("{}", "failed"), ('{ subject: "bank" }', "cancelled")])
def test_an_edit_that_javascript_would_round_does_not_run(js, account, rita, options, status):
    script = js(f"""
    const pay = signoff.gated("pay", record, {options});
    await assert.rejects(pay({{ account: 5 }}), /account: JavaScript rounds/);
    assert.deepEqual(ran, []);
    """)
    request = pending(account, script)
    rita.decide(request["id"], edit("pay", account=2**53 + 1)).raise_for_status()
    ended(script)
    account.reaches(request["id"], status)


def test_a_secret_reaches_the_function_and_its_facts_but_no_person_or_model(js, account, rita):
    script = js("""
    const facts = ({ pin }) => ({ valid: pin === "hunter2" });
    const options = { secret: ["pin"], refusals: "return", facts, subject: "vault" };
    const pay = signoff.gated("pay", record, options);
    console.log(await pay({ pin: "hunter2", amount: 5 }));
    assert.deepEqual(ran, [{ pin: "hunter2", amount: 7 }]);
    """)
    request = pending(account, script)
    assert rita.decide(request["id"], edit("pay", amount="many")).status_code == 422
    rita.decide(request["id"], edit("pay", amount=7)).raise_for_status()
    said = ended(script)
    assert '"amount":7' in said and "hunter2" not in f"{said}{request}{rita.events(request['id'])}"


def test_facts_hold_diffs_and_any_value_and_a_long_description_is_cut(js, account):
    script = js("""
    const facts = async () => ({
      text: new lib.Diff(null, "one\\ntwo\\n"),
      rows: new lib.Changes([{ sku: 1, at: null }], [{ sku: 1, at: new Date(0) }], "sku"),
      data: { $diff: { old: "a", new: "b" } },
      odd: [NaN, 2n ** 60n, new Set([1])],
    });
    await signoff.gated("look", record, { facts, description: "😀".repeat(2001) })({});
    """)
    ended(script)
    said = account.calls()[0]["caller_says"]
    facts = said["facts"]
    assert (facts["text"]["added"], facts["rows"]["changed"], list(facts["data"])) == (2, 1, ["$$diff"])
    assert facts["odd"] == ["NaN", str(2**60), "Set(1) { 1 }"] and said["description"] == "😀" * 1999 + "…"


# Results and errors


def test_a_result_is_returned_as_it_is_and_a_repeat_gets_its_json_or_an_error(js):
    script = js("""
    let count = 0;
    const repeatOf = async (value) => {
      const look = signoff.gated("look", (args) => (record(args), value), { key: `k${++count}` });
      assert.equal(await look(), value);
      return look();
    };
    assert.equal(await repeatOf(undefined), null);
    assert.deepEqual(await repeatOf({ at: new Date(0), id: 5n }), { at: "1970-01-01T00:00:00.000Z", id: 5 });
    const cycle = {};
    cycle.self = cycle;
    const broken = { toJSON() { throw new Error(); } };
    for (const value of [[new Map()], new Response("a"), cycle, broken, "\\ud800", "x".repeat(3e6)]) {
      await assert.rejects(repeatOf(value), { name: "AlreadyDone", message: /was not kept/ });
    }
    assert.equal(ran.length, count);
    """)
    ended(script)


def test_whatever_is_thrown_is_reported_and_thrown_and_an_abort_leaves_it_unknown(js):
    script = js("""
    let count = 0;
    for (const [thrown, name, message] of [
      ["no funds", "Failed", /no funds/],
      [undefined, "Failed", /undefined/],
      [Object.assign(Object.create(null), { code: 51 }), "Failed", /code: 51/],
      [new RangeError("too much"), "Failed", /RangeError: too much/],
      [new DOMException("no reply", "TimeoutError"), "Unknown", /TimeoutError: no reply/],
      [AbortSignal.abort().reason, "Unknown", /AbortError/],
    ]) {
      const look = signoff.gated("look", (args) => { record(args); throw thrown; }, { key: `k${++count}` });
      // Its own arguments, since a person is asked about a call that is like one whose outcome is unknown.
      await assert.rejects(look({ count }), (error) => error === thrown);
      await assert.rejects(look({ count }), { name, message });
    }
    const stop = new AbortController();
    const cutShort = () => { stop.abort(); throw new Error("socket closed"); };
    const look = signoff.gated("look", cutShort, { key: "k" });
    await assert.rejects(look({}, stop), /socket closed/);
    await assert.rejects(look({}), lib.Unknown);
    assert.equal(ran.length, count);
    """)
    ended(script)


# Signals, the event loop and fetch


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ('signoff.gated("pay", record)({}, { signal })', "cancelled"),
        ('signoff.gated("pay", record, { key: "k" })({}, { abortSignal: signal })', "pending"),
        (
            'signoff.runPlan("All", [{ tool: signoff.gated("pay", record), args: {} }], { signal })',
            "cancelled",
        ),
    ],
    ids=["call", "keyed", "plan"],
)
def test_an_abort_ends_the_wait_and_withdraws_what_has_no_key(js, account, call, status):
    script = js(f"""
    const stop = new AbortController(), {{ signal }} = stop;
    cue().then(() => stop.abort("enough"));
    await assert.rejects({call}, (error) => error === "enough");
    await assert.rejects(signoff.gated("look", record)({{}}, {{ signal }}), (error) => error === "enough");
    assert.deepEqual(ran, []);
    """)
    request = pending(account, script)
    ended(script)
    assert account.request(request["id"])["status"] == status and "look" not in [
        one["name"] for one in account.calls()
    ]


def test_an_abort_while_the_claim_is_on_its_way_neither_runs_nor_leaves_it_unknown(js, account):
    script = js("""
    const stop = new AbortController(), { fetch } = globalThis;
    globalThis.fetch = (...request) => (queueMicrotask(() => stop.abort()), fetch(...request));
    await assert.rejects(signoff.gated("look", record)({}, stop), { name: "AbortError" });
    assert.deepEqual(ran, []);
    """)
    ended(script)
    assert [request["status"] for request in account.calls()] == ["failed"]


def test_a_claim_is_renewed_while_the_function_blocks_the_event_loop(js, server, tmp_path):
    code = """
    await signoff.gated("look", () => {
      const never = new Int32Array(new SharedArrayBuffer(4));
      while (!existsSync(process.env.GATE)) Atomics.wait(never, 0, 0, 50);
    })();
    """
    with Proxy(server.url) as proxy:
        proxy.tells["open"] = {"lease": 0.5}
        script = js(code, SIGNOFF_URL=proxy.url, GATE=tmp_path / "gate")
        until(lambda: proxy.seen.count(("renew", 200)) >= 2, 120)
        (tmp_path / "gate").touch()
        ended(script)


def test_a_claim_is_renewed_through_the_programs_own_fetch(js, server):
    code = """
    const { fetch } = globalThis;
    globalThis.fetch = (url, init) => fetch(url.replace(settings.url, process.env.PROXY), init);
    await signoff.gated("look", cue)();
    """
    with Proxy(server.url) as direct, Proxy(server.url) as proxy:
        direct.blocks.add("renew")
        proxy.tells["open"] = {"lease": 0.5}
        script = js(code, SIGNOFF_URL=direct.url, PROXY=proxy.url)
        until(lambda: ("renew", 200) in proxy.seen, 120)
        ended(script)


def test_a_redirect_is_not_followed(js):
    script = js("""
    const paths = [];
    const moved = (await import("node:http")).createServer((request, response) => {
      paths.push(request.url);
      response.writeHead(307, { location: "/elsewhere", connection: "close" }).end();
    });
    await new Promise((resolve) => moved.listen(0, "127.0.0.1", resolve).unref());
    const client = new lib.Signoff({ url: `http://127.0.0.1:${moved.address().port}/base/` });
    await assert.rejects(client.gated("look", record)(), /not answer as Signoff does .HTTP 307/);
    assert.deepEqual(paths, ["/base/api/calls"]);
    """)
    ended(script)


def test_headers_are_read_in_the_context_of_each_call_and_cannot_replace_the_token(js, account):
    traces = [uuid4().hex for _ in range(2)]
    code = """
    const trace = new (await import("node:async_hooks")).AsyncLocalStorage();
    const headers = () => ({ traceparent: `00-${trace.getStore()}-00f067aa0ba902b7-01`, Authorization: "x" });
    const look = new lib.Signoff({ ...settings, headers }).gated("look", record);
    await Promise.all(process.env.TRACES.split(" ").map((id) => trace.run(id, look, { id })));
    """
    ended(js(code, TRACES=" ".join(traces)))
    assert {call["args"]["id"]: call["trace_id"] for call in account.calls()} == {id: id for id in traces}
