"""Takes the docs' pictures from a real server, with Chromium: `python -m scripts.pictures [FOLDER]`.

The server runs the packaged agent and its sample shop. Only the model is a stand-in, which plays a script.
"""

import argparse
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from PIL import Image
from playwright.sync_api import Browser, Page, expect, sync_playwright

from tests.browser.conftest import QUIET
from tests.browser.model import StandIn, call, words
from tests.browser.steps import card, settled, shows
from tests.harness import APPROVE, ROOT, Server, edit, until
from tests.harness.client import Client

WIDTH = 1200
POLICY = """
[tool.run_command]
summary = "Run {command}"
code = ["command"]

[tool.edit_file]
summary = "Edit {path}"
diff = ["old", "new"]

[tool.change_plan]
summary = "Move {customer} to the {plan} plan"

[[rule]]
name = "Lookups"
tool = "lookup_*"
effect = "allow"

[[rule]]
name = "Large refunds"
reason = "Over 1,000, two people must agree"
tool = "refund_order"
when = "args.amount > 1000"
risk = "high"
approvals = 2
roles = ["finance"]
expires_after = "8h"

[[rule]]
name = "Refunds"
tool = "refund_order"

[[rule]]
name = "Order status"
tool = "mark_orders"
effect = "allow"

[[rule]]
name = "Changes of plan"
tool = "change_plan"
risk = "low"

[[rule]]
name = "Mail to customers"
tool = "send_email"
self_approval = true
"""
LATE_ORDERS = [("Alice", "o-1", 29.9), ("Xiaoming", "o-3", 8.85), ("Chloe", "o-4", 124)]


class Company:
    """A support agent, two agents that call over HTTP, and three people."""

    def __init__(self, server: Server, model: StandIn, browser: Browser) -> None:
        self.server, self.model, self.browser = server, model, browser
        self.ada, self.bo = (server.add_user(name, "reviewer", "finance") for name in ("ada", "bo"))
        self.sam = server.add_user("sam", "reviewer")
        self.sam.graph = "support"
        self.billing, self.coder = server.add_user("billing"), server.add_user("claude-code")

    def ask(self, prompt: str, *replies: Any) -> tuple[str, str | None]:
        """Sam writes to the support agent. Returns the thread, and the request that it waits for."""
        self.model.script += replies
        thread, interrupts = self.sam.ask(prompt)
        return thread, interrupts[0]["value"]["request_id"] if interrupts else None

    @contextmanager
    def picture(self, file: Path, who: Client, path: str, height: int) -> Iterator[Page]:
        size: Any = {"width": WIDTH, "height": height}
        with self.browser.new_context(base_url=self.server.url, viewport=size, locale="en-US") as context:
            context.set_default_timeout(60_000)
            context.request.post("/signin", form={"token": who.token}, max_redirects=0)
            page = context.new_page()
            page.goto(path)
            yield page
            page.mouse.move(0, 0)
            settled(page)
            page.screenshot(path=file, animations="disabled")
        with Image.open(file) as image:  # a palette makes the file a third of the size
            small = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3)
        small.save(file, optimize=True)


def over_http(agent: Client, name: str, **args: Any) -> None:
    agent.http.post("/api/calls", json={"key": uuid4().hex, "name": name, "args": args}).raise_for_status()


def plan(company: Company, file: Path) -> None:
    steps = []
    for name, order, amount in LATE_ORDERS:
        body = "We are sorry. A tenth of the price is on its way back to you."
        calls = {
            "refund_order": {"order_id": order, "amount": amount, "reason": "Late delivery"},
            "mark_orders": {"order_ids": [order], "status": "delayed"},
            "send_email": {
                "to": f"{name.lower()}@example.com",
                "subject": "Your order is late",
                "body": body,
            },
        }
        steps += [{"tool": tool, "args": args, "group": name} for tool, args in calls.items()]
    _, id = company.ask(
        "The carrier lost a day. Refund a tenth of each late order, and tell the customers.",
        call("propose_plan", title="Make up for three late orders", steps=steps),
    )
    with company.picture(file, company.ada, f"/inbox/{id}", 1125) as page:
        expect(page.locator(".plan-rows > li")).to_have_count(len(LATE_ORDERS))
        page.get_by_role("checkbox", name="Include: Chloe").uncheck()
        expect(page.locator("[data-kept]")).to_contain_text("6 of 9")


def inbox(company: Company, file: Path) -> None:
    _, id = company.ask(
        "The laptop of order o-2 came with a cracked screen. Refund the repair.",
        call("refund_order", order_id="o-2", amount=1200, reason="Screen repair"),
    )
    company.bo.decide(id, APPROVE).raise_for_status()
    with company.picture(file, company.ada, f"/inbox/{id}", 880) as page:
        shows(page, id, "pending")
        expect(page.locator(".row")).to_have_count(5)


def chat(company: Company, file: Path) -> None:
    company.ask(
        "What is the status of order o-3?",
        call("lookup_order", order_id="o-3"),
        words("It is paid, and nothing has been refunded."),
    )
    body = "We are sorry about the scratch. 60.00 is on its way back to you."
    thread, id = company.ask(
        "The desk of order o-4 arrived scratched. Refund 100, and tell the customer.",
        call("refund_order", order_id="o-4", amount=100, reason="Scratched"),
        words("The refund went through, at **60.00** after bo's edit. I have drafted a mail to Chloe.")
        + call("send_email", to="chloe@example.com", subject="Your refund", body=body),
    )
    company.bo.decide(id, edit("refund_order", amount=60)).raise_for_status()
    [mail] = until(lambda: company.sam.requests(thread_id=thread, status="pending"))
    with company.picture(file, company.sam, f"/chat/{thread}", 860) as page:
        expect(card(page, mail["id"])).to_be_visible()


def main(folder: Path) -> None:
    config = json.loads((ROOT / "langgraph.json").read_text())
    config["graphs"] = {"support": str(ROOT / config["graphs"]["agent"])}
    with TemporaryDirectory() as data, StandIn() as model, sync_playwright() as playwright:
        settings = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused", "SIGNOFF_AUTH": "tokens"}
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        with Server(data, POLICY, config=config, **settings) as server:
            company = Company(server, model, browser)
            over_http(company.coder, "run_command", command="git push origin main")
            over_http(company.billing, "change_plan", customer="Acme", plan="team")
            over_http(
                company.coder, "edit_file", path="deploy/prod.yaml", old="replicas: 2", new="replicas: 6"
            )
            for take in (plan, inbox, chat):
                take(company, file := folder / f"{take.__name__}.png")
                print(f"{file}: {file.stat().st_size // 1000} kB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "docs")
    main(parser.parse_args().folder)
