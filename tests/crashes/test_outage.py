from datetime import UTC, datetime, timedelta

import pytest

from tests.crashes.rig import Rig, begin, mail, paused, request_of
from tests.harness import APPROVE, until
from tests.harness.chaos_record import Witness
from tests.harness.postgres import Postgres

LEASE = timedelta(seconds=4)


@pytest.mark.system
def test_while_postgres_is_down_callers_get_503_and_nothing_runs_and_then_work_goes_on(tmp_path):
    with (
        Postgres() as postgres,
        Witness() as witness,
        Rig(
            tmp_path,
            SIGNOFF_DATABASE_URL=postgres.new_database(),
            SIGNOFF_LEASE=LEASE.seconds,
            **witness.settings,
        ) as server,
    ):
        client = server.client()
        waiting, [interrupt] = client.ask(mail("waiting"))
        opening = begin(client, mail("mail@opened"))
        approved = {
            label: client.ask(mail(label))[0] for label in ("mail@woken", "mail@effect", "mail@stored")
        }
        slow = client.ask("slow_note name=slow")[0]
        for thread in (*approved.values(), slow):
            client.decide(request_of(client, thread)["id"], APPROVE).raise_for_status()
        for label in (*approved, "mail@opened", "slow"):
            until((server.parked / label).exists, what=f"{label} to park")

        postgres.stop()
        for label in (*approved, "mail@opened"):
            server.release(label)

        refused = client.decide(interrupt["value"]["request_id"], APPROVE)
        assert refused.status_code == 503
        assert "database is unavailable" in refused.json()["detail"]
        assert client.resume(waiting, {interrupt["id"]: APPROVE}) == 503
        assert client.http.post("/threads", json={}).status_code == 503
        assert client.http.get("/api/health").status_code == 503
        leases_lapse = datetime.now(UTC) + LEASE
        until(lambda: datetime.now(UTC) > leases_lapse)
        assert witness.mails.keys() == {"mail@effect", "mail@stored"}

        postgres.start()

        for label, thread in approved.items():
            assert client.answer(thread) == f"Sent “{label}” to ada@example.com."
            assert request_of(client, thread)["status"] == "done"
        until(lambda: opening in paused(client), what="the request that opened to show")
        server.release("slow")
        assert client.answer(slow) == "Noted slow."
        assert "unknown" not in [event["event"] for event in client.events(request_of(client, slow)["id"])]
        assert "waiting" not in witness.mails
        assert client.resume(waiting, {interrupt["id"]: APPROVE}) == 200
        assert {label: len(sent) for label, sent in witness.mails.items()} == dict.fromkeys(
            [*approved, "waiting"], 1
        )
