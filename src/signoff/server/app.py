"""The app that `langgraph.json` names, and `mount`, for a project that has an app of its own."""

from typing import Any, TypeVar

from fastapi import FastAPI
from starlette.applications import Starlette

from signoff import entry
from signoff.deployment import Signoff
from signoff.gateway.app import install
from signoff.langgraph import private
from signoff.server.aegra import Aegra
from signoff.server.dev_server import DevServer
from signoff.server.graph_server import GraphServer
from signoff.web.app import Front, static_files

App = TypeVar("App", bound=Starlette)


def mount(app: App, signoff: Signoff | None = None) -> App:
    """Add Signoff's routes, pages and background work to a FastAPI or Starlette app. Its own routes stay."""
    signoff = entry.chosen(signoff) or Signoff()
    kind = Aegra if private.on_aegra() else DevServer if private.on_dev_server() else GraphServer
    signoff.server = server = kind(signoff, app)
    if private.on_server():
        entry.serve(signoff)
        server.install()
    else:  # in a test, say. Seeing no threads, the waker would cancel every request
        install(app, signoff, None)
    return app


def __getattr__(name: str) -> Any:
    # Made on first use, so that importing `mount` serves nothing.
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    app = globals()["app"] = mount(FastAPI(title="Signoff"))
    app.add_middleware(Front)
    app.router.routes.append(static_files("/static"))  # where the first release served them
    return app
