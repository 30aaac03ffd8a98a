"""The app that `langgraph.json` mounts beside the LangGraph API."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from agent import host
from agent.errors import Invalid, SignoffError
from agent.host import aegra
from agent.server import chat, door, health, inbox, routes, signin
from agent.server.auth import auth
from agent.server.deletions import Deletions
from agent.server.guard import Guard
from agent.server.services import ledger
from agent.server.waker import Waker


def _prepare() -> None:
    ledger().notices.check()
    if host.needs_recovery():
        ledger().wakeups.recover()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # Tools block in this pool. The default has a few threads, and slow tools would starve the door.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(256))
    await asyncio.to_thread(_prepare)
    host.attach(app)
    waker = asyncio.create_task(Waker(ledger()).run())
    try:
        yield
    finally:
        waker.cancel()
        with suppress(asyncio.CancelledError):
            await waker


app = FastAPI(title="Signoff", lifespan=lifespan)
aegra.adapt(app, auth, door.admit_request)
app.add_middleware(Deletions)
app.add_middleware(Guard)  # added last, so it comes first
app.include_router(routes.router)
app.include_router(health.router)
app.include_router(chat.router)
app.include_router(inbox.router)
app.include_router(signin.router)


@app.exception_handler(SignoffError)
async def refused(request: Request, error: SignoffError) -> JSONResponse:
    fields = {"fields": error.fields} if isinstance(error, Invalid) and error.fields else {}
    return JSONResponse({"detail": _printable(str(error)), **fields}, error.status)


@app.exception_handler(RequestValidationError)
async def malformed(request: Request, error: RequestValidationError) -> JSONResponse:
    causes = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
    return JSONResponse({"detail": _printable("; ".join(causes))}, 422)


@app.exception_handler(HTTPException)
async def failed(request: Request, error: HTTPException) -> JSONResponse:
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()
