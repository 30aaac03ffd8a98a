from types import SimpleNamespace

from signoff.core.request import Origin
from signoff.ledger.database import open_database
from signoff.ledger.wakeups import Wakeups, schedule
from signoff.settings import load_settings


def queue_of(threads):
    db = open_database(load_settings())
    with db.write() as connection:
        for thread in threads:
            schedule(
                connection,
                SimpleNamespace(requester="local", origin=Origin(conversation=thread, wake="agent")),
                0,
            )
    return Wakeups(db)


def test_threads_that_stay_busy_starve_no_other(database):
    threads = {f"thread-{number}" for number in range(12)}
    wakeups, seen = queue_of(threads), set()

    for _ in threads:
        for wakeup in wakeups.take_due(4):
            seen.add(wakeup.id)
            wakeups.release(wakeup, again_in=0, attempts=0, recovering=False)

    assert seen == threads


def test_a_leased_thread_goes_to_no_other_waker(database):
    wakeups = queue_of(["thread"])

    assert [wakeup.id for wakeup in wakeups.take_due(4)] == ["thread"]
    assert wakeups.take_due(4) == []
