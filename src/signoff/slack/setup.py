"""Slack is set up whole, or not at all."""

import re
from importlib.util import find_spec

from signoff.errors import SetupError
from signoff.notify.routes import slack_targets
from signoff.notify.webhooks import is_address
from signoff.settings import Settings

REPLIES_KEY = "slack replies"  # in the outbox


def channel_key(channel: str) -> str:
    return f"slack:{channel}"


def channels_of(settings: Settings) -> list[str]:
    return list(dict.fromkeys(target.address for target in slack_targets(settings)))


def check_slack(settings: Settings, login: str) -> bool:
    """Whether it is set up. Slack itself is not asked, so its outage cannot stop a start."""
    needed = {
        "SIGNOFF_SLACK_BOT_TOKEN": settings.slack_bot_token,
        "SIGNOFF_SLACK_SIGNING_SECRET": settings.slack_signing_secret,
        "SIGNOFF_SLACK_CHANNELS": channels_of(settings),
    }
    if not any(needed.values()):
        return False
    if missing := [name for name, value in needed.items() if not value]:
        raise SetupError(f"Slack is half set up. Set {' and '.join(missing)} too.")
    token = settings.slack_bot_token.get_secret_value() if settings.slack_bot_token else ""
    if not re.fullmatch(r"xoxb-[!-~]+", token):
        raise SetupError("SIGNOFF_SLACK_BOT_TOKEN must be the app's bot token, which starts with xoxb-.")
    if not is_address(settings.slack_api_url):
        raise SetupError("SIGNOFF_SLACK_API_URL is not an http(s) URL.")
    if login == "local":
        raise SetupError("Slack needs SIGNOFF_AUTH=tokens: a click counts for an account.")
    if not find_spec("slack_bolt"):
        raise SetupError("SIGNOFF_SLACK_BOT_TOKEN needs the extra slack: pip install 'signoff[slack]'")
    return True
