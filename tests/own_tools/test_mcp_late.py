"""An MCP server that is down when Signoff starts, and comes back."""

from contextlib import ExitStack

from langgraph.checkpoint.memory import InMemorySaver

from agent import build_graph
from tests.harness import APPROVE, REJECT, Server, edit, free_port, until, warm
from tests.own_tools.driver import Chat
from tests.own_tools.notes import SCRIPT, SECRET, lines, over_http, remote, write_config


def test_calls_that_waited_are_kept_and_decided_and_run_once_when_the_server_is_back(tmp_path):
    port, notes = free_port(), tmp_path / "notes"
    config = write_config(tmp_path, other=remote(free_port()), notes=remote(port))
    with ExitStack() as stack:
        with over_http(notes, port=port):
            server = stack.enter_context(Server(tmp_path / "server", SIGNOFF_MCP_CONFIG=config))
            me, threads, ids = server.client(), {}, {}
            for text in ("early", "late", "rejected", "overtaken"):
                threads[text], [asked] = me.ask(f"add_note text={text}")
                ids[text] = asked["value"]["request_id"]
        server.restart()

        assert me.decide(ids["early"], edit("add_note", stars=9)).status_code == 422
        me.decide(ids["early"], edit("add_note", stars=5)).raise_for_status()
        me.decide(ids["overtaken"], APPROVE).raise_for_status()
        me.decide(ids["rejected"], REJECT).raise_for_status()
        assert "rejected" in me.answer(threads["rejected"])
        until(lambda: me.sdk.threads.get(threads["early"])["status"] == "error")
        me.ask("Hello", threads["overtaken"])
        assert "The MCP server notes is not available" in me.reaches(ids["overtaken"], "failed")["result"]
        assert [me.request(ids[text])["status"] for text in ("early", "late")] == ["approved", "pending"]

        with over_http(notes, port=port):
            me.answer(threads["early"])
            me.decide(ids["late"], edit("add_note", stars=1)).raise_for_status()
            me.answer(threads["late"])
            _, [new] = me.ask("add_note text=new")
            me.decide(new["value"]["request_id"], APPROVE)
            me.reaches(new["value"]["request_id"], "done")
    assert lines(notes) == ["early 5", "late 1", "new 3"]
    assert SECRET not in server.log.read_text()


def test_a_local_server_that_starts_at_last_brings_its_tools_but_takes_no_name(tmp_path, monkeypatch, caplog):
    script, notes = tmp_path / "server.py", tmp_path / "notes"
    (tmp_path / "mine.py").write_text(
        "from langchain_core.tools import tool\n@tool\ndef whoami():\n    'Mine.'\n    return 'mine'"
    )
    monkeypatch.setenv("SIGNOFF_TOOLS", "mine.py")
    entry = {"command": warm("python"), "args": [str(script), str(notes)]}
    monkeypatch.setenv("SIGNOFF_MCP_CONFIG", write_config(tmp_path, notes=entry))
    talk = Chat(build_graph(checkpointer=InMemorySaver()))
    assert "left out until it answers" in caplog.text
    script.symlink_to(SCRIPT)
    talk.answer(*until(lambda: talk.say("add_note text=a")))
    assert (lines(notes), talk.approve("whoami").text) == (["a 3"], "mine")
    assert "whoami" in caplog.text
