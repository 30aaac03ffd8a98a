"""Ask the agent for something, and decide each approval at the keyboard.

python examples/client.py ['refund_order order_id=o-1 amount=20 reason=late']
"""

import json
import os
import sys

import httpx
from langgraph_sdk import get_sync_client

URL = os.environ.get("SIGNOFF_URL") or "http://127.0.0.1:2024"
TOKEN = os.environ.get("SIGNOFF_TOKEN")
SAMPLE = 'send_email to=ada@example.com subject="Hello" body="Your order has shipped."'


def show(text: str) -> None:
    print("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text))


def decide(request: dict) -> object:
    show(f"\n{request['description']}\n{request['name']} {json.dumps(request['args'], ensure_ascii=False)}")
    if request["type"] == "question":
        return input("answer: ")
    choice = input("approve, reject or edit? ").strip().lower()
    if choice != "edit":
        return {"type": choice}
    changes = {key: new for key, old in request["args"].items() if (new := input(f"{key} [{old!r}]: "))}
    return {"type": "edit", "edited_action": {"name": request["name"], "args": changes}}


def main() -> None:
    client = get_sync_client(
        url=URL, api_key=None, headers={"Authorization": f"Bearer {TOKEN}"} if TOKEN else {}
    )
    thread = client.threads.create()["thread_id"]
    prompt = " ".join(sys.argv[1:]) or SAMPLE
    result = client.runs.wait(thread, "agent", input={"messages": [{"role": "user", "content": prompt}]})
    while interrupts := result.get("__interrupt__"):
        answer = {interrupts[0]["id"]: decide(interrupts[0]["value"])}
        try:
            result = client.runs.wait(thread, "agent", command={"resume": answer})
        except httpx.HTTPStatusError as refusal:
            if refusal.response.status_code != 422:
                raise
            show(f"Refused: {refusal.response.json()['detail']}")  # the request is still open, so ask again
    show(f"\n{result['messages'][-1]['content']}")


if __name__ == "__main__":
    try:
        main()
    except httpx.TransportError:
        sys.exit(f"No server answers at {URL}. Start one with `make dev`, or set SIGNOFF_URL.")
    except httpx.HTTPStatusError as error:
        sys.exit(f"Refused: {error.response.text}")
    except (EOFError, KeyboardInterrupt):
        sys.exit(f"\nNothing more was decided. The request waits at {URL}/inbox.")
