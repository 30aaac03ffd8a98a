"""Where Slack sends clicks."""

import asyncio
import logging

from fastapi import Request, Response

from signoff.errors import Unauthenticated
from signoff.web.access import SLACK
from signoff.web.routing import Deployment, new_router

logger = logging.getLogger(__name__)

router = new_router()

_SIGNED = ("x-slack-signature", "x-slack-request-timestamp")  # Bolt must get no other: those are not signed


@router.post(SLACK, include_in_schema=False)
async def clicked(signoff: Deployment, request: Request) -> Response:
    """Take a click on a button in Slack. Its only credential is Slack's signature; a wrong one gets 401."""
    if not (secret := signoff.settings.slack_signing_secret):
        raise Unauthenticated("Slack is not set up here: SIGNOFF_SLACK_SIGNING_SECRET is not set.")
    body, state = await request.body(), request.app.state

    def dispatch() -> Response:
        from slack_bolt import BoltRequest

        from signoff.slack.clicks import bolt_app

        if not hasattr(state, "signoff_slack"):
            state.signoff_slack = bolt_app(signoff, secret.get_secret_value())
        try:  # Bolt parses a body before it checks the signature
            click = BoltRequest(
                body=body.decode(),
                headers={name: request.headers.get(name, "") for name in _SIGNED},
                context={"retried": "x-slack-retry-num" in request.headers},
            )
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            raise Unauthenticated("That is not a request from Slack.") from None
        answer = state.signoff_slack.dispatch(click)
        if answer.status == 401:
            why = "The signature is wrong, or over 5 minutes old. Check SIGNOFF_SLACK_SIGNING_SECRET."
            logger.warning("A request to %s was refused. %s", SLACK, why)
            raise Unauthenticated(why)
        return Response(answer.body, answer.status, media_type="text/plain")

    return await asyncio.to_thread(dispatch)
