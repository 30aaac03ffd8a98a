"""Pays an invoice once a reviewer has approved it, and only once, however often it is started.

SIGNOFF_URL=… SIGNOFF_TOKEN=… python script.py
"""

import os

from signoff_client import CallError, Client

signoff = Client(os.environ["SIGNOFF_URL"], os.environ["SIGNOFF_TOKEN"])


@signoff.gated(key="invoice-{invoice}", description="Pay invoice {invoice}")
def pay_invoice(invoice: str, amount: int) -> str:
    print("Calling the bank")
    return f"Paid {amount} for {invoice}."


try:
    print(pay_invoice("2031-7", 900))
except CallError as error:
    print(error)
