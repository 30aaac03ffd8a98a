from langgraph_sdk import Auth

from signoff.server.auth import protect

USERS = {
    "ann-key": {"identity": "Ann", "org": "acme", "permissions": ["reviewer"]},
    "bob-key": {"identity": "Bob", "org": "acme", "permissions": []},
    "cat-key": {"identity": "Cat", "org": "acme", "permissions": ["Reviewer"]},
    "rita-key": {"identity": "Rita", "org": "audit", "permissions": ["reviewer"]},
    "root-key": {"identity": "Root", "org": "audit", "permissions": ["admin"]},
}

auth = Auth()


@auth.authenticate
async def authenticate(headers: dict):
    header = headers.get(b"authorization", b"").decode() or headers.get("authorization", "")
    if (user := USERS.get(header.removeprefix("Bearer "))) is None:
        raise Auth.exceptions.HTTPException(401, "Who are you?")
    return user


@auth.on.threads
async def own_org(ctx, value):
    """An organization shares its threads."""
    org = {"org": getattr(ctx.user, "org", "studio")}
    if ctx.action in ("create", "create_run"):
        if value.get("metadata") is None:
            value["metadata"] = {}
        value["metadata"].update(org)
    return org


auth = protect(auth)


@auth.on.crons
async def no_crons(ctx, value):
    return False
