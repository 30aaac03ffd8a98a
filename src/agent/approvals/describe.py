"""Turns a tool's raw arguments into the call that a reviewer sees."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.tools import BaseTool
from pydantic_core import to_jsonable_python

from agent.approvals.arguments import Signature, check_limits
from agent.approvals.request import Args, Call, Request
from agent.errors import Invalid, Unavailable

Preview = Callable[[Args], Mapping[str, Any]]


class Describer:
    def __init__(self, tool: BaseTool, preview: Preview | None, summary: str | None) -> None:
        self.name = tool.name
        self.signature = Signature(tool)
        self.preview = preview
        self.summary = summary

    def describe(self, raw: Args) -> Call:
        """Raises `Invalid` for a call that nobody should be asked about."""
        try:
            args, policy_args = self.signature.validate(raw)
            facts = dict(self.preview(json.loads(json.dumps(args)))) if self.preview else {}
            facts = to_jsonable_python(facts, fallback=str)
            check_limits(facts, "The preview")
            description = self.summary.format_map(args) if self.summary else f"Run {self.name}"
        except (Invalid, Unavailable):
            raise
        except Exception as error:  # validators and previews are the tool's own code
            raise Invalid(str(error) if isinstance(error, ValueError) else repr(error)) from error
        return Call(args=args, policy_args=policy_args, description=description, facts=facts)

    def revise(self, request: Request, changes: Args) -> Call | None:
        """The edited call, or None if the edit changes nothing."""
        # Forms send unchanged values back as text.
        changes = {k: v for k, v in changes.items() if k not in request.args or not _same(v, request.args[k])}
        if not changes:
            return None
        call = self.describe({**request.args, **changes})
        return None if _json(call.args) == _json(request.args) else call


def _json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)  # unlike ==, tells true from 1


def _same(sent: Any, current: Any) -> bool:
    return _json(sent) == _json(current) or (not isinstance(current, str) and sent == _json(current))
