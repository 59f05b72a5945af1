import json

import pytest

import agenttrace
from agenttrace.experiment.cluster import steady
from support.command import run_command
from support.stores import hashed_request, store_of


@pytest.fixture
def one_at_a_time(tmp_path):
    """One replica that serves one request at a time, a token a second."""
    path = tmp_path / "cluster.toml"
    path.write_text("[[replicas]]\nmax_running = 1\ncapacity = 100\ncost = { step_s = 1 }")
    return path


def sessions_of(turns, gap_s, count=60, output_tokens=1, **fields):
    facts = [
        hashed_request(
            session * turns + turn,
            [session * turns + turn],
            time_s=7200 * session + gap_s * turn,
            session_id=f"s{session}",
            context_id=f"s{session}",
            output_tokens=output_tokens,
            output_exact=True,
            **fields,
        )
        for session in range(count)
        for turn in range(turns)
    ]
    return store_of(facts, block_size=1)


def test_a_server_that_takes_a_second_carries_3600_an_hour(one_at_a_time):
    """A session is two requests with 8 s between them, so five sessions fill the server. With n
    above that, a session takes 2n s, and each of its requests (2n - 8) / 2."""
    found = agenttrace.capacity(
        sessions_of(2, 8), cluster_file=one_at_a_time, slo_ttft_s=12, seed=0
    )
    row = found.table.row(0, named=True)
    assert row["requests_per_hour"] == pytest.approx(3600, rel=0.01)
    assert row["sessions_per_hour"] == pytest.approx(1800, rel=0.01)
    assert row["ttft_mean_s"] == pytest.approx(row["concurrent_sessions"] - 4, rel=0.02)
    assert 10 <= row["concurrent_sessions"] <= 16
    assert (row["limit"], row["people"]) == ("prefill", None)


def test_people_follow_from_the_busiest_hour(one_at_a_time):
    """The one tenant makes two requests in any hour."""
    logs = sessions_of(2, 8, tenant="ada")
    found = agenttrace.capacity(logs, cluster_file=one_at_a_time, slo_ttft_s=12, seed=0)
    assert found.table["people"].item() == pytest.approx(1800, rel=0.01)
    assert "counts as one person" in repr(found)


def test_starving_sessions_gains_nothing(one_at_a_time):
    """Shortest first never serves a long request while short ones wait, so nearly all requests
    meet the SLO at any load. Only the mean shows the sessions that are stuck."""
    facts = [
        hashed_request(n, [n], time_s=n, output_tokens=5 if n < 2 else 1, output_exact=True)
        for n in range(100)
    ]
    options = {"cluster_file": one_at_a_time, "slo_ttft_s": 10, "slo_tpot_s": 9, "seed": 0}
    found = agenttrace.capacity(store_of(facts, block_size=1), queue="fcfs,srpt", **options)
    starving = found.runs.filter(design=1, meets_slo=False)
    assert starving["slo_share"].min() > 0.9
    assert found.table["concurrent_sessions"].max() <= 11
    fair, shortest = found.table["requests_per_hour"]
    assert fair == pytest.approx(3600 / 1.08, rel=0.01)
    assert shortest <= fair * 1.01


def test_a_capacity_too_large_to_simulate_is_a_lower_bound(one_at_a_time, monkeypatch):
    """One copy of the 60 sessions keeps 15 open, each with two requests in 10 s. One replica is
    full before that, and twenty are not."""
    monkeypatch.setattr(steady, "_LEAST_REQUESTS", 120)
    monkeypatch.setattr(steady, "MAX_REQUESTS", 120)
    logs, options = sessions_of(2, 8), {"cluster_file": one_at_a_time, "slo_ttft_s": 5, "seed": 0}
    assert not agenttrace.capacity(logs, **options).table["at_least"].item()
    one_at_a_time.write_text(one_at_a_time.read_text() + "\ncount = 20")
    found = agenttrace.capacity(logs, **options)
    idle = found.table.row(0, named=True)
    assert (idle["at_least"], idle["concurrent_sessions"]) == (True, 15)
    assert (idle["limit"], idle["ceiling_requests_per_hour"]) == (None, None)
    assert idle["requests_per_hour"] == pytest.approx(15 * 2 * 3600 / 10, rel=0.1)
    assert "requests an hour (or more)" in repr(found)


@pytest.mark.parametrize(("gap_s", "is_slow"), [(3600, False), (86_400, True)])
def test_it_says_how_to_speed_up_sessions_that_rest(gap_s, is_slow, monkeypatch, capsys):
    monkeypatch.setattr(steady, "_LEAST_REQUESTS", 120)
    monkeypatch.setattr(steady, "MAX_REQUESTS", 120)
    logs = sessions_of(2, gap_s)
    _, _, err = run_command(capsys, "capacity", logs.path, "--seed", 0)
    assert ("--max-gap-s 3600" in err) == is_slow


def test_an_slo_out_of_reach_gives_no_capacity(one_at_a_time):
    found = agenttrace.capacity(
        sessions_of(2, 8), cluster_file=one_at_a_time, slo_ttft_s=0.5, seed=0
    )
    assert found.table["requests_per_hour"].item() == 0
    assert "even with one session at a time" in repr(found)


def test_the_command_names_memory_as_the_limit_and_draws_it(unseen_store, tmp_path, capsys):
    page = tmp_path / "capacity.html"
    options = ("--replicas", 1, "--capacity", "250k,50M", "--seed", "0,1", "--html", page, "--json")
    _, out, _ = run_command(capsys, "capacity", unseen_store.path, *options)
    small, ample = json.loads(out)
    assert (small["limit"], small["router"]) == ("KV memory", "sticky")
    assert ample["limit"] != "KV memory"
    assert small["ceiling_requests_per_hour"] == pytest.approx(ample["requests_per_hour"], rel=0.1)
    assert (
        small["requests_per_hour_low"]
        < small["requests_per_hour"]
        < small["requests_per_hour_high"]
    )
    assert "<svg" in page.read_text()


def test_it_sets_the_load_itself(capsys):
    code, _, err = run_command(capsys, "capacity", "no-logs", "--concurrency", 4)
    assert (code, "No such option: --concurrency" in err) == (2, True)


def test_it_says_when_rejected_prompts_leave_no_capacity(one_at_a_time):
    reply = {"output_tokens": 1, "output_exact": True}
    facts = [
        hashed_request(n, range(9 * n, 9 * n + (9 if n % 4 else 1)), time_s=n, **reply)
        for n in range(60)
    ]
    logs = store_of(facts, block_size=1)
    found = agenttrace.capacity(logs, cluster_file=one_at_a_time, context_limit=5, seed=0)
    assert found.table["requests_per_hour"].item() == 0
    assert "75% of requests are rejected" in repr(found)
