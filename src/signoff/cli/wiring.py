"""The part of `signoff doctor` that checks the lines which put Signoff into a project."""

from signoff.cli.project import Project, Results

_OWN_APPS = ("signoff.server.app:app", "agent.server.app:app")


def examine(project: Project) -> Results:
    from signoff.langgraph import wiring

    auth, app = (project.config.get("auth") or {}).get("path"), (project.config.get("http") or {}).get("app")
    if not auth:
        yield "problem" if app else "warning", f"There is no login, and so no inbox. Add {wiring.AUTH_LINE}."
    elif wiring.is_protected(project.load(auth)):
        yield "ok", f"{auth} guards Signoff's routes"
    else:
        yield "problem", f"{auth} would leave roles unchecked. Add {wiring.PROTECT_LINE}."
    if not app:
        yield (
            "problem" if auth else "warning",
            f"Nothing serves the inbox or wakes a run. Add {wiring.APP_LINE}.",
        )
    elif app in _OWN_APPS or hasattr(project.load(app).state, "signoff"):
        yield "ok", f"{app} serves the inbox"
    else:
        yield "problem", f"{app} does not serve the inbox. Add {wiring.MOUNT_LINE}."
    if "path" not in (project.config.get("checkpointer") or {}):
        yield (
            "warning",
            "The dev server's own checkpointer loses paused threads in a crash. Add "
            '"checkpointer": {"path": "signoff.checkpoints.checkpointer"} in langgraph.json.',
        )
