"""One call of a gated function, under a server that is killed at every step of it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from signoff.client import Client
from tests.callers.steps import pending, trail
from tests.harness import ROOT, Server, edit, until


def test_the_function_runs_once_and_ends_done_whichever_reply_is_lost(tmp_path, database):
    faults = {"SIGNOFF_TOOLS": ROOT / "tests/callers/faults.py", "SIGNOFF_SAMPLE_TOOLS": "false"}
    server = Server(tmp_path, "", gateway_only=True, SIGNOFF_LEASE=600, **faults, **database)
    me, ran, may_finish = server.client(), [], threading.Event()

    def dies_next(step):
        (tmp_path / "die-at").write_text(step)

    def restart(*, then=None):
        assert server.process.wait(120) == -9
        dies_next(then or "never")
        server.launch()  # it may die again before it could be seen to answer

    @Client(server.url).gated
    def pay(amount: int):
        ran.append(amount)
        may_finish.wait(600)
        return "paid"

    dies_next("never")
    pool = ThreadPoolExecutor()
    with server:
        dies_next("after open")
        result = pool.submit(pay, 5)
        restart(then="after decide")
        until(server.listens, 120)
        request = pending(me)
        with pytest.raises(httpx.TransportError):
            me.decide(request["id"], edit("pay", amount=4))
        restart(then="before start")
        restart(then="after start")
        assert server.process.wait(120) == -9 and ran == []
        restart(then="before finish")
        until(lambda: ran, 120)
        may_finish.set()
        restart(then="after finish")
        restart()
        assert result.result(120) == "paid" and ran == [4]
        assert [r["status"] for r in me.requests()] == ["done"]
        assert trail(me, request) == ["opened", "decided", "approved", "running", "done"]
    pool.shutdown()
