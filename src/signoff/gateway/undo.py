"""The routes that undo a call or a plan, and what the deployment's tools have to say about that."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, get_origin

from fastapi import APIRouter
from langchain_core.messages import ToolMessage

from signoff import entry, threads, undo
from signoff.core import secrets
from signoff.core.plan_views import PlanView
from signoff.core.reasons import Why
from signoff.core.request import Args, Request
from signoff.core.undo import Done
from signoff.core.views import RequestView, view
from signoff.deployment import Signoff
from signoff.errors import Invalid, Unavailable
from signoff.gateway.offers import Offers
from signoff.langgraph import results
from signoff.langgraph.spec import ToolSpec
from signoff.web import plans
from signoff.web.routing import Deployment, Me, new_router


def router(offers: Offers) -> APIRouter:
    routes = new_router(prefix="/api", tags=["Signoff"])

    @routes.post("/approvals/{id}/undo")
    def undo_call(id: str, signoff: Deployment, me: Me) -> RequestView:
        """Ask for the call that reverses one that is done. It is for its requester, its rule's roles and
        admins.

        It returns a new request of yours, which the policy judges as any other. While an earlier undo is
        open, `done` or `unknown`, it gives 409.
        """
        people = signoff.people.everyone()
        return view(
            undo.ask(signoff.ledger, signoff.executor, Tools(signoff, offers), me, id, "route"), me, people
        )

    @routes.post("/plans/{id}/undo")
    def undo_plan(id: str, signoff: Deployment, me: Me) -> PlanView:
        """Ask for the plan that reverses one that has ended.

        It returns a new plan of yours, in reverse order, whose `not_undone` has the steps that it leaves.
        Unless you are the requester or an admin, you need a role of each rule that asked about a step. If the
        policy denies one of the undos, nothing opens. Once that plan has ended, asking again takes up the
        steps that it left out or failed on.
        """
        plan = plans.find(signoff, me, id)
        opened = undo.ask(signoff.ledger, signoff.executor, Tools(signoff, offers), me, plan.id, "route")
        return plans.view(signoff, me, opened.id)

    return routes


@dataclass(frozen=True)
class Tools:
    signoff: Signoff
    offers: Offers

    def reverse(self, done: Request) -> tuple[str, Args] | None:
        spec = self.signoff.tools.best_guess(done)
        if not (isinstance(spec, ToolSpec) and (reverse := spec.options.undo)):
            return None
        real = deepcopy(secrets.reveal(done.call))
        found = self._call(lambda: reverse(Done(real.args, real.facts, _result(done, spec.returns))))
        match found:
            case None:
                return None
            case (str(name), dict(args)):
                return name, args
        raise Invalid(f'undo= of {spec.name} must return ("tool", {{arguments}}), or None.')

    def _call(self, reverse: Callable[[], object]) -> object:
        """It is the tool's own code, like a preview."""
        limit = self.signoff.settings.preview_timeout
        try:
            with entry.inside(self.signoff):
                return threads.within(limit, reverse)
        except threads.Overdue:
            raise Invalid(f"undo= did not answer within {limit:g} s (SIGNOFF_PREVIEW_TIMEOUT).") from None
        except Unavailable:
            raise
        except (Exception, SystemExit) as error:
            raise Invalid(
                str(error) if isinstance(error, ValueError) else f"undo= raised {error!r}"
            ) from None

    def named(self, name: str, secrets: Sequence[str]) -> ToolSpec:
        if offer := self.offers.get(name):
            return replace(offer.spec, known_secrets=tuple(secrets))
        why = self.offers.left_out.get(name, "there is no such tool")
        raise Invalid(Why.undo_cannot_run(tool=name[:100], why=why))


def _result(done: Request, returns: Any) -> Any:
    """LangChain turns what a tool returns into JSON text, unless it is text. This turns it back."""
    if not (output := done.execution.output):
        return None
    if done.origin.via == "graph":
        if not isinstance(stored := results.load(output), ToolMessage):
            return stored
        parts = stored.content if isinstance(stored.content, list) else [stored.content]
    else:
        parts = json.loads(output[1])["content"]
    values = [part.get("text", part) if isinstance(part, dict) else part for part in parts]
    is_list = (get_origin(returns) or returns) is list
    if len(values) != 1 or not isinstance(text := values[0], str):
        return values
    with suppress(ValueError):
        if returns is not str:
            value = json.loads(text)
            # With no annotation, "7" is as likely to be text as a number.
            if isinstance(value, list) if is_list else returns is not Any or isinstance(value, dict | list):
                return value
    return values if is_list else text
