"""What a server loads costs every start its time and memory, so the rest waits until it is needed."""

import re

from tests.harness import Server

HEAVY = {
    *("anthropic", "openai", "google.genai", "langchain_anthropic", "langchain_openai", "langchain.agents"),
    *("aiosmtplib", "alembic", "apprise", "jsonschema", "markdown_it", "mcp", "psycopg", "sqlalchemy.orm"),
    "signoff.cli",
}


def test_a_server_that_has_paused_a_run_has_loaded_nothing_heavy_that_it_did_not_need(tmp_path):
    server = Server(tmp_path, cold=True, PYTHONPROFILEIMPORTTIME=1)
    server.data.mkdir()
    server.database.open()  # only a new or an older database needs Alembic
    with server:
        thread, _ = (me := server.client()).ask("send_email to=ann@example.com subject=Hi body=Hello")
        assert len(me.interrupts(thread)) == 1
    loaded = set(re.findall(r"^import time:.*\| +([\w.]+)$", server.log.read_text(), re.MULTILINE))
    assert {"sqlalchemy", "signoff.langgraph.gate"} <= loaded
    assert {name for name in HEAVY if any(f"{one}.".startswith(f"{name}.") for one in loaded)} == set()
