"""Runs a Python client for the table of cases: `driver.py sync | async | released`. See `harness.py`."""

import asyncio
import json
import sys
import threading
from queue import Queue

if (MODE := sys.argv[1]) == "released":
    from signoff import OutcomeUnknown
    from signoff.client import Client

    assert ".zip" in sys.modules["signoff.client"].__file__
else:
    from signoff_client import Client, OutcomeUnknown

replies, printing = {}, threading.Lock()


def say(job, event, **more):
    with printing:
        print(json.dumps({"job": job, "event": event, **more}), flush=True)


def renamed(options):
    return {"end_user" if name == "for" else name: value for name, value in options.items()}


def gate(client, job, tool):
    def ask(event, args):
        say(job, event, name=tool["name"], args=args)
        reply = replies[job].get()
        if "error" in reply:
            raise ValueError(reply["error"])
        if "unknown" in reply:
            raise OutcomeUnknown(reply["unknown"])
        return reply["value"]

    kind = str if "secret" in tool else int

    def blocking(amount: kind):
        return ask("run", {"amount": amount})

    async def awaited(amount: kind):
        return await asyncio.to_thread(blocking, amount)

    facts = {"facts": lambda args: ask("facts", args)} if tool.get("facts") else {}
    return client.gated(awaited if MODE == "async" else blocking, **renamed(tool) | facts)


def work(job, do, url, token, patience, **order):
    try:
        client = Client(url, token, patience=patience)
        if do == "call":
            value = gate(client, job, order["tool"])(**order["args"])
        else:
            steps = [{**step, "tool": gate(client, job, step["tool"])} for step in order["steps"]]
            run_plan = client.arun_plan if MODE == "async" else client.run_plan
            value = run_plan(order["title"], steps, **renamed(order["options"]))
        say(job, "returned", value=asyncio.run(value) if MODE == "async" else value)
    except Exception as error:
        say(job, "raised", error=type(error).__name__, message=str(error))


for order in map(json.loads, sys.stdin):
    if order["do"] == "reply":
        replies[order["job"]].put(order)
    else:
        replies[order["job"]] = Queue()
        threading.Thread(target=work, kwargs=order, daemon=True).start()
