"""A real SIGKILL with one call parked at every boundary, for a plain tool and an idempotent one."""

from types import SimpleNamespace

import pytest

from tests.crashes.rig import Rig, begin, mail, paused, refund, request_of
from tests.harness import APPROVE, until
from tests.harness.chaos_record import Witness

UNDECIDED = ("opened", "paused")
# The status at the kill, and whether the effect has happened by then.
AT_THE_KILL = {
    "opened": ("pending", 0),
    "paused": ("pending", 0),
    "decided": ("approved", 0),
    "woken": ("approved", 0),
    "claimed": ("running", 0),
    "effect": ("running", 1),
    "stored": ("done", 1),
    "checkpointed": ("done", 1),
}
# Each refund is for an order of its own, named after it, since one refund changes the facts of another.
PROMPTS = {"mail": mail, "refund": lambda label: refund(label, label)}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((database, rows), id=f"{database}-{rows}", marks=marks)
        for database, marks in (("sqlite", ()), ("postgres", pytest.mark.system))
        # With its rows saved, the dev server runs the cut-off runs again. Without, only the waker can.
        for rows in ("saved", "lost")
    ],
)
def crashed(request, tmp_path_factory):
    database, rows = request.param
    url = request.getfixturevalue("postgres").new_database() if database == "postgres" else ""
    folder = tmp_path_factory.mktemp("matrix")
    with Witness() as witness, Rig(folder, SIGNOFF_DATABASE_URL=url, **witness.settings) as server:
        client = server.client()

        def effects(label):
            refunds = server.query("SELECT id FROM sample_refunds WHERE reason = :label", label=label)
            return len(refunds) + len(witness.mails.get(label, []))

        labels = {f"{tool}@{boundary}": (tool, boundary) for tool in PROMPTS for boundary in AT_THE_KILL}
        client.ask("lookup_order order_id=o-1")  # which makes the shop's tables
        for label in labels:
            server.query("INSERT INTO sample_orders VALUES (:id, 'u-1', 'Tea', 'paid', 500, 0)", id=label)
        threads = {label: begin(client, PROMPTS[tool](label)) for label, (tool, _) in labels.items()}
        ids = {label: request_of(client, thread)["id"] for label, thread in threads.items()}
        until(lambda: len(paused(client)) == len(labels) - len(PROMPTS), what="all but the parked to pause")
        for label, (_, boundary) in labels.items():
            if boundary not in UNDECIDED:
                client.decide(ids[label], APPROVE).raise_for_status()
        for label, (_, boundary) in labels.items():
            if boundary != "paused":
                until((server.parked / label).exists, what=f"{label} to park")
            assert (client.request(ids[label])["status"], effects(label)) == AT_THE_KILL[boundary]
        server.crash(server.saved_rows() if rows == "saved" else None)
        server.advance(12)  # the lease
        server.start()
        yield SimpleNamespace(client=client, threads=threads, ids=ids, effects=effects)


def ending(crashed, label):
    """The model's last words, the request's status and the number of effects."""
    client, thread = crashed.client, crashed.threads[label]
    answer = client.answer(thread)
    assert [message["type"] for message in client.messages(thread)] == ["human", "ai", "tool", "ai"]
    request = request_of(client, thread)
    assert request["id"] == crashed.ids[label]
    return answer, request["status"], crashed.effects(label)


@pytest.mark.parametrize("tool", PROMPTS)
@pytest.mark.parametrize("boundary", UNDECIDED)
def test_an_undecided_request_shows_again_and_runs_once_when_approved(crashed, tool, boundary):
    client, label = crashed.client, f"{tool}@{boundary}"
    thread = crashed.threads[label]
    until(lambda: paused(client).get(thread) == [crashed.ids[label]], what="the thread to show its request")
    assert crashed.effects(label) == 0

    client.decide(crashed.ids[label], APPROVE).raise_for_status()

    assert ending(crashed, label)[1:] == ("done", 1)


@pytest.mark.parametrize("boundary", ["decided", "woken", "stored", "checkpointed"])
def test_an_approved_mail_is_sent_once_with_no_further_action(crashed, boundary):
    label = f"mail@{boundary}"
    assert ending(crashed, label) == (f"Sent “{label}” to ada@example.com.", "done", 1)


@pytest.mark.parametrize("boundary", [boundary for boundary in AT_THE_KILL if boundary not in UNDECIDED])
def test_an_approved_refund_is_paid_exactly_once_with_no_further_action(crashed, boundary):
    assert ending(crashed, f"refund@{boundary}") == (
        f"Refunded 1.00 of order refund@{boundary}, approved by local.",
        "done",
        1,
    )


@pytest.mark.parametrize(
    ("boundary", "mails", "outcome", "settled"),
    [("claimed", 0, "not_done", "failed"), ("effect", 1, "done", "done")],
)
def test_a_dead_claim_is_unknown_and_not_rerun_and_a_person_settles_it(
    crashed, boundary, mails, outcome, settled
):
    client, label = crashed.client, f"mail@{boundary}"
    answer, status, effects = ending(crashed, label)
    assert (status, effects) == ("unknown", mails)
    assert "unknown" in answer and "A person will check" in answer
    assert client.decide(crashed.ids[label], APPROVE).status_code == 409

    route = f"/api/approvals/{crashed.ids[label]}/settle"
    assert client.http.post(route, json={"outcome": outcome}).json()["settled_by"] == "local"

    assert client.http.post(route, json={"outcome": outcome}).status_code == 409
    assert ending(crashed, label)[1:] == (settled, mails)
