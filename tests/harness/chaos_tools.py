"""The chaos run's tool with facts. Its preview asks the mail server how much an address has been sent."""

import os
import smtplib
from contextlib import closing
from email.message import EmailMessage
from urllib.parse import urlsplit

from langchain_core.tools import tool

from signoff import OutcomeUnknown, gated


def _server():
    address = urlsplit(os.environ["SIGNOFF_SMTP_URL"])
    return closing(smtplib.SMTP(address.hostname, address.port, "localhost", 10))


def _sent_so_far(args):
    with _server() as server:
        return {"sent": int(server.verify(args["to"])[1])}


@gated(preview=_sent_so_far, subject=lambda args: args["to"])
@tool
def send_voucher(to: str, subject: str, body: str) -> str:
    """Mail a voucher."""
    message = EmailMessage()
    message["Subject"] = subject
    message.set_content(body)
    try:
        with _server() as server:
            server.send_message(message, "shop@example.com", [to])
    except OSError:
        raise OutcomeUnknown("The mail server did not answer.") from None
    return "Sent."
