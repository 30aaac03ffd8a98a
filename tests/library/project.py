"""Copies `template/`, a project of someone else's, and serves it."""

import json
import shutil
from pathlib import Path

from tests.harness import Server

TEMPLATE = Path(__file__).with_name("template")


def copy(folder, package="shop", without=(), **config):
    """Beside this repository's own `agent`, the package needs another name. Returns its `langgraph.json`."""
    shutil.copytree(TEMPLATE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    source = (folder / "src" / "agent").rename(folder / "src" / package)
    lines = {"gated": "refund = gated(refund)", "protect": "auth = protect(auth)"}
    for file in source.glob("*.py"):
        text = file.read_text().replace("from agent.", f"from {package}.")
        for name in set(without) & lines.keys():
            text = text.replace(lines[name], "")
        file.write_text(text)
    config = json.dumps({**json.loads((folder / "langgraph.json").read_text()), **config})
    config = json.loads(config.replace("/agent/", f"/{package}/"))
    config = {key: value for key, value in config.items() if key not in without}
    (folder / "langgraph.json").write_text(json.dumps(config))
    return config


def serve(folder, policy=None, *, without=(), **config):
    return Server(folder, policy, config=copy(folder, without=without, **config))


def refund(order, amount=5):
    return f"refund {json.dumps({'order': order, 'amount': amount})}"


def effects(server, order):
    file = server.folder / "effects"
    found = map(json.loads, file.read_text().splitlines()) if file.exists() else ()
    return [effect for effect in found if effect["order"] == order]


def held(client, prompt, **run):
    thread, [interrupt] = client.ask(prompt, **run)
    return thread, interrupt["value"]["request_id"]
