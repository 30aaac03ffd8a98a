"""The settings and commands that docs/production.md and docs/upgrade.md show."""

import re
from io import StringIO

from dotenv import dotenv_values

from signoff.identity import claims, sign_on
from signoff.settings import Settings
from tests.harness import APPROVE, ROOT, Server
from tests.own_tools.pages import blocks


def test_the_settings_for_single_sign_on_are_taken(tmp_path):
    (tmp_path / ".env").write_text(*blocks("production.md", "ini", "Single sign-on"))
    sign_on.check(settings := Settings(), settings.auth)
    assert claims.roles_for(settings, ["Accounting"]) == ["finance"]


def test_the_commands_for_accounts_monitoring_the_trail_and_erasure_run(tmp_path):
    settings = dotenv_values(stream=StringIO(*blocks("production.md", "ini", "Start on one machine")))
    with Server(tmp_path, **settings) as server:
        asker, reviewer = server.add_user("asker"), server.add_user("rita", "reviewer")
        thread, [held] = asker.ask("send_email to=a@example.com subject=Hi body='Dear Ada Lovelace'")
        reviewer.decide(held["value"]["request_id"], APPROVE).raise_for_status()
        asker.answer(thread)

        headings = ("Accounts", "Cover for someone who is away", "The audit trail")
        script = [block for heading in headings for block in blocks("production.md", "sh", heading)]
        printed = server.shell("".join(script + blocks("upgrade.md", "sh", "Erase personal data")))
        metrics = server.add_user("prometheus", "metrics").http.get("/api/metrics").text
    for said in ("ann holds finance, reviewer for fay", "The file has events 1", "Deleted the conversation"):
        assert said in printed
    alerts = re.findall(r"^\| `(signoff_\w+)`", (ROOT / "docs/production.md").read_text(), re.MULTILINE)
    assert alerts and all(f"# TYPE {name} gauge" in metrics for name in alerts)
