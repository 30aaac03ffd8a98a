"""Makes Aegra keep the promises: refuses its unsafe settings, and starts runs as the dev server does.

By itself, Aegra starts a dead process's run again with its old resume value, which could answer the next
interrupt, and with its message, which would be added twice. So a decision is stored before the run is, the
run carries only a wake-up for one interrupt, and messages get their ids beforehand. Aegra also writes
checkpoints in the background, so every run is made to write them before its next step.
"""

import asyncio
import json
import os
import re
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from pathlib import Path
from runpy import run_path
from typing import Any

from langgraph_sdk import Auth
from pydantic import ValidationError
from sqlalchemy import text
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from signoff.errors import Conflict, Invalid, SetupError, SignoffError
from signoff.identity.callers import Caller
from signoff.langgraph import discovery, private
from signoff.langgraph.api import WAKE, Api, Json
from signoff.langgraph.saver import MessageLogSaver
from signoff.server import resumes
from signoff.server.graph_server import GraphServer
from signoff.server.runs import NewRun
from signoff.settings import Settings
from signoff.web import access
from signoff.web.routing import refusal

_NEW_RUN = re.compile(r"(?:/threads/([^/]+))?/runs(?:/stream|/wait)?")
_LOCK = text("SELECT pg_try_advisory_xact_lock(hashtextextended(:thread_id, 0))")
_OUR_CHECKPOINTER = ("signoff.checkpoints.checkpointer", "agent.checkpoints.checkpointer")
_TURN_TIMEOUT = 300  # seconds that a run waits for the one before it


class Aegra(GraphServer):
    rows_hold_messages = False

    def install(self) -> None:
        _refuse_broken_auth()
        _refuse_unsafe(self.signoff.settings)
        private.keep_response_schemas_on_aegra()
        private.name_the_graph_on_aegra()
        if private.named_checkpointer_on_aegra() in _OUR_CHECKPOINTER:
            private.wrap_checkpointer_on_aegra(MessageLogSaver)
        self.app.add_middleware(_Runs, server=self)
        self.serve("Aegra", self.gated_tools)

    def served_graphs(self) -> discovery.Graphs:
        files = filter(None, (os.environ.get("AEGRA_CONFIG"), "aegra.json", "langgraph.json"))
        return next((dict(json.loads(Path(f).read_bytes())["graphs"]) for f in files if Path(f).exists()), {})

    def login(self) -> Any:
        return private.aegra_login()

    def plain_user(self, user: Any) -> Any:
        return user.to_dict()


def _refuse_broken_auth() -> None:
    """Aegra only logs why it could not load the login, and goes on without one. So try it again here."""
    source, folder = private.named_auth_on_aegra()
    if not source or private.served_auth() is not None:
        return
    where, _, name = source.rpartition(":")
    problem = f"On Aegra, auth.path must load an Auth, but {source}"
    if not where:
        raise SetupError(f"{problem} is neither MODULE:NAME nor FILE.py:NAME.")
    install = " Aegra loads it before it reads `dependencies`, so install your project with pip."
    try:
        # A file is run afresh, because Aegra keeps the half of it that was imported.
        names = run_path(str(folder / where)) if where.endswith(".py") else vars(import_module(where))
    except Exception as error:
        advice = install if isinstance(error, ModuleNotFoundError) else ""
        raise SetupError(f"{problem} fails with {type(error).__name__}: {error}.{advice}") from error
    if not isinstance(names.get(name), Auth):
        raise SetupError(f"{problem} is not one.")
    raise SetupError(f"{problem} could not be imported at first, as the log above shows.{install}")


def _refuse_unsafe(ours: Settings) -> None:
    theirs = private.aegra("settings").settings
    login = getattr(private.served_auth(), "signoff_login", None)
    unsafe = {
        "SIGNOFF_DATABASE_URL must be set, because processes share the ledger": not (
            ours.database_url or (ours.server and login == "project")
        ),
        "SIGNOFF_AUTH must be tokens": ours.auth != "tokens" and login != "project",
        "FF_V2_EVENT_STREAMING must be false, because its commands route skips the auth handlers": (
            theirs.event_streaming.FF_V2_EVENT_STREAMING
        ),
        "REDIS_BROKER_ENABLED must be true, or a run whose process died blocks its thread for ever": (
            not theirs.redis.REDIS_BROKER_ENABLED
        ),
        "auth.path must load signoff.server.auth:auth, or an Auth that protect() returned": login is None,
    }
    if problems := [problem for problem, found in unsafe.items() if found]:
        raise SetupError(f"On Aegra, {'; '.join(problems)}.")


class _Runs:
    """Prepares each run before Aegra sees it, and starts one run of a thread at a time.

    Aegra's own call of `create_run` will not do. It drops what the handler rewrites, gives a reviewer 404
    first, and holds a pooled connection while preparing needs another.
    """

    def __init__(self, app: ASGIApp, server: Aegra) -> None:
        self._app, self._server = app, server
        # Whoever holds a thread's lock uses one connection and needs a second, so keep half the pool free.
        pool = private.aegra("settings").settings.pool
        self._turns = asyncio.Semaphore(max(1, pool.SQLALCHEMY_POOL_SIZE // 2))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope.get("method") != "POST" or not (route := _NEW_RUN.fullmatch(path)):
            return await self._app(scope, receive, send)
        async with AsyncExitStack() as turn:
            try:
                request = Request(scope, receive)
                caller = access.caller_of(request) or await access.identify(self._server.signoff, request)
                body = _parse(await request.body()) | {"thread_id": route[1]}
                run = NewRun(body)
                allowed = await self._server.auth.may_create_run(caller, body)
                # Do this before waiting for the thread. Afterwards, an answer that names no interrupt
                # could reach a new one that nobody has seen.
                await resumes.prepare_run(self._server, caller, run, allowed)
                if run.thread_id:
                    api = Api(self._server, Caller(caller.person, skips_handlers=True))
                    thread = await turn.enter_async_context(self._turn(api, run.thread_id, run))
                    _resume_anyway(body, thread)
            except SignoffError as error:
                return await refusal(request, error)(scope, receive, send)

            async def answer(message: Message) -> None:
                if message["type"] == "http.response.start":  # the run is stored, and the thread says busy
                    await asyncio.shield(turn.aclose())
                await send(message)

            token = resumes.prepared.set(True)
            try:
                return await self._app(*_with_body(scope, receive, body), answer)
            finally:
                resumes.prepared.reset(token)

    @asynccontextmanager
    async def _turn(self, api: Api, thread_id: str, run: NewRun) -> AsyncIterator[Json | None]:
        """Aegra ignores `multitask_strategy`, and runs that overlap stall their thread.

        Yields the thread, once it is at rest, under a lock that PostgreSQL frees if this process dies.
        """
        engine = private.aegra("core.database").db_manager.get_engine()
        began = time.monotonic()
        while (waited := time.monotonic() - began) < _TURN_TIMEOUT:
            async with self._turns, engine.begin() as connection:
                if await connection.scalar(_LOCK, {"thread_id": ascii(thread_id)}):
                    thread = await api.thread(thread_id)
                    if thread is None or not await api.busy(thread):
                        yield thread
                        return
            if run.rejects_when_busy:
                raise Conflict("The thread is running, and multitask_strategy is reject.")
            await asyncio.sleep(min(0.05 + waited / 4, 1))
        raise Conflict("The thread is still running. Any decision that was sent is stored, and will be used.")


def _parse(raw: bytes) -> Json:
    """Check the body as Aegra will, because nothing may be recorded for a run that is then refused."""
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise Invalid("The body must be a JSON object.")
    # Aegra refuses a run that names nothing to start from, and cancels one whose stream is dropped.
    for key, default in {"checkpoint": {}, "on_disconnect": "continue"}.items():
        if body.get(key) is None:
            body[key] = default
    try:
        checked = private.aegra("models").RunCreate.model_validate(body)
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, ('body', *e['loc'])))}: {e['msg']}" for e in error.errors())
        raise Invalid("; ".join(causes)) from None
    if not isinstance((checked.config or {}).get("configurable", {}), dict):
        raise Invalid("body.config.configurable: Input should be a valid dictionary")
    return {key: value for key, value in body.items() if key in type(checked).model_fields}


def _resume_anyway(body: Json, thread: Json | None) -> None:
    """Aegra gives a resume 400 unless the row says interrupted. A run with no input wakes the gate too."""
    resume = (body.get("command") or {}).get("resume")
    if thread and isinstance(resume, dict) and all(value == WAKE for value in resume.values()):
        # The named checkpoint was the latest when it was prepared, but a run may have passed it since.
        body.update(checkpoint={}, checkpoint_id=None)
        (body.get("config") or {}).get("configurable", {}).pop("checkpoint_id", None)
        if thread["status"] != "interrupted":
            body.update(command=None, input=None)


def _with_body(scope: Scope, receive: Receive, body: Json) -> tuple[Scope, Receive]:
    unsent = [json.dumps(body).encode()]
    replaced = {b"content-type": b"application/json", b"content-length": b"%d" % len(unsent[0])}
    scope["headers"] = [*(pair for pair in scope["headers"] if pair[0] not in replaced), *replaced.items()]

    async def again() -> Message:
        return {"type": "http.request", "body": unsent.pop()} if unsent else await receive()

    return scope, again
