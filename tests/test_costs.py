"""What one approved call asks of the database, on the path that production takes."""

from benchmarks import production


async def test_a_call_with_a_preview_that_is_decided_by_route_sends_at_most_20_statements():
    assert 10 < len(await production.statements_of_one_call()) <= 20


def test_served_it_takes_at_most_6_commits(tmp_path):
    assert 4 <= production.commits_of_one_served_call(tmp_path / "server") <= 6
