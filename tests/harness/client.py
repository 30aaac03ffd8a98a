import httpx
from langgraph_sdk.client import SyncLangGraphClient

from tests.harness.basics import until

KEEP_ALIVE = httpx.Limits(keepalive_expiry=2)  # httpx's own 5 s would race the server, which closes at 5 s
TLS = httpx.create_ssl_context()  # each client would otherwise spend 30 ms on making its own
APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}


def edit(name, /, **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


class Client:
    """One person's view of a server: langgraph-sdk as `sdk`, and the routes as `http`."""

    def __init__(self, url, token=None, graph="agent"):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.token, self.graph = token, graph
        self.http = httpx.Client(base_url=url, headers=headers, timeout=90, limits=KEEP_ALIVE, verify=TLS)
        self.sdk = SyncLangGraphClient(self.http)

    def ask(self, prompt, thread=None, **run):
        """Send a message. Returns the thread's id and the interrupts that it paused on."""
        thread = thread or self.sdk.threads.create()["thread_id"]
        self.sdk.runs.wait(
            thread, self.graph, input={"messages": [{"role": "user", "content": prompt}]}, **run
        )
        return thread, self.interrupts(thread)

    def interrupts(self, thread):
        tasks = self.sdk.threads.get_state(thread)["tasks"]
        return [i for task in tasks if task.get("result") is None for i in task["interrupts"]]

    def resume(self, thread, value, **run):
        """Resume and wait. Returns the HTTP status."""
        body = {"assistant_id": self.graph, "command": {"resume": value}, **run}
        return self.http.post(f"/threads/{thread}/runs/wait", json=body).status_code

    def decide(self, request_id, decision):
        return self.http.post(f"/api/approvals/{request_id}/decision", json=decision)

    def request(self, request_id):
        return self.http.get(f"/api/approvals/{request_id}").raise_for_status().json()

    def requests(self, **filters):
        return self.http.get("/api/approvals", params=filters).raise_for_status().json()["items"]

    def events(self, request_id):
        return (
            self.http.get("/api/audit", params={"request_id": request_id}).raise_for_status().json()["items"]
        )

    def messages(self, thread):
        return (self.sdk.threads.get_state(thread)["values"] or {}).get("messages", [])

    def reaches(self, request_id, status):
        until(lambda: self.request(request_id)["status"] == status, what=f"{request_id} to be {status}")
        return self.request(request_id)

    def answer(self, thread):
        """Wait for the conversation to finish, and return the agent's last words."""

        def finished():
            row = self.http.get(f"/threads/{thread}")
            if row.status_code != 200 or row.json()["status"] != "idle":
                return None
            last = self.messages(thread)[-1]
            return last["type"] == "ai" and not last["tool_calls"] and last

        return until(finished, what=f"thread {thread} to finish")["content"]
