import json
from dataclasses import replace
from unittest import mock

import pytest

import agenttrace
from agenttrace.experiment.cluster import steady
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.description import scenarios_of
from agenttrace.experiment.evaluator import Evaluator
from agenttrace.experiment.options import CapacityOptions
from agenttrace.studies.capacity import search
from agenttrace.studies.capacity.runs import SHORT_LENGTH
from agenttrace.studies.plan.sizing import Demand, Sizing
from support.command import run_command
from support.stores import hashed_request, store_of, workload_of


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
    """Three people make two requests in any hour. A tenant need not be a person."""
    logs, options = sessions_of(2, 8, tenant="a"), {"cluster_file": one_at_a_time, "slo_ttft_s": 12}
    found = agenttrace.capacity(logs, logged_people=3, **options)
    assert found.table["people"].item() == pytest.approx(5400, rel=0.01)
    assert agenttrace.capacity(logs, **options).table["people"].item() is None


def test_a_design_that_starves_one_request_in_a_thousand_fails_the_slo(one_at_a_time, monkeypatch):
    """Shortest first never serves the one long request while short ones wait. With two other
    sessions one always does, though the share, the mean and the p99 all keep their targets."""
    monkeypatch.setattr(steady, "SCORED_REQUESTS", 8000)
    facts = [
        hashed_request(n, [n], time_s=n, output_tokens=1 if n else 5, output_exact=True)
        for n in range(1000)
    ]
    options = {"cluster_file": one_at_a_time, "slo_ttft_s": 10, "slo_tpot_s": 9, "seed": 0}
    found = agenttrace.capacity(store_of(facts, block_size=1), queue="fcfs,srpt", **options)
    starving = found.runs.filter(design=1, rule="ttft_max_s", meets_slo=False)
    starving = starving.sort("concurrent_sessions").row(0, named=True)
    assert starving["slo_share"] > 0.99
    assert starving["ttft_mean_s"] < 10 and starving["ttft_p99_s"] < 60
    assert starving["ttft_max_s"] > 300
    fair, shortest = found.table.to_dicts()
    assert (shortest["binding_rule"], fair["binding_rule"]) == ("ttft_max_s", "ttft_mean_s")
    assert shortest["concurrent_sessions"] < 4 < 9 < fair["concurrent_sessions"]


def test_the_p99_can_bind(one_at_a_time):
    """With n sessions, every request waits n - 4 seconds."""
    options = {"cluster_file": one_at_a_time, "slo_ttft_s": 100, "slo_p99_ttft_s": 20}
    (row,) = agenttrace.capacity(sessions_of(2, 8), **options).to_json()
    assert (row["binding_rule"], row["ttft_p99_s"]) == ("ttft_p99_s", pytest.approx(20, rel=0.05))
    assert any("the p99 is within 20 s" in caveat for caveat in row["caveats"])


def test_a_range_has_the_error_of_estimated_costs(unseen_store, one_at_a_time):
    (row,) = agenttrace.capacity(unseen_store, replicas=1, max_gap_s=5).to_json()
    assert row["requests_per_hour_high"] == pytest.approx(row["seed_high"] * 1.08)
    assert row["requests_per_hour_low"] == pytest.approx(row["seed_low"] / 1.19)
    assert row["seed_low"] < row["seed_high"]
    (row,) = agenttrace.capacity(sessions_of(2, 8), cluster_file=one_at_a_time).to_json()
    assert row["requests_per_hour_low"] == row["seed_low"]


def test_a_capacity_too_large_to_simulate_is_a_lower_bound(one_at_a_time, monkeypatch):
    """Each session makes two requests in 10 s. One replica is full with ten, and twenty are not
    with the fifteen that can be simulated."""
    monkeypatch.setattr(steady.Pace, "most_sessions", 15)
    logs, options = sessions_of(2, 8), {"cluster_file": one_at_a_time, "slo_ttft_s": 5, "seed": 0}
    assert not agenttrace.capacity(logs, **options).table["at_least"].item()
    one_at_a_time.write_text(one_at_a_time.read_text() + "\ncount = 20")
    found = agenttrace.capacity(logs, **options)
    idle = found.table.row(0, named=True)
    assert (idle["at_least"], idle["concurrent_sessions"]) == (True, 15)
    assert (idle["limit"], idle["ceiling_requests_per_hour"]) == (None, None)
    assert idle["requests_per_hour"] == pytest.approx(15 * 2 * 3600 / 10, rel=0.1)
    assert "requests an hour (or more)" in repr(found)


def test_a_rest_of_days_is_cut_and_ends_with_a_cold_cache():
    """Each session sends one prompt twice. A day later, no cache would have it."""

    def run(gap_s, **options):
        sessions = [number // 2 for number in range(8)]
        times_s = [gap_s * (number % 2) for number in range(8)]
        logs = workload_of([4 * "abcd"[session] for session in sessions], sessions, times_s)
        return agenttrace.simulate(logs, router="sticky", concurrency=4, **options).to_json()[0]

    short, rested, cut = run(3000), run(86_400), run(86_400, max_gap_s=3600)
    assert [row["hit_rate"] for row in (short, rested, cut)] == pytest.approx(
        [0.5, 0, 0.5], abs=0.01
    )
    assert rested["session_mean_s"] == pytest.approx(3600, rel=0.03)


def test_an_slo_out_of_reach_gives_no_capacity(one_at_a_time):
    found = agenttrace.capacity(
        sessions_of(2, 8), cluster_file=one_at_a_time, slo_ttft_s=0.5, seed=0
    )
    assert found.table["requests_per_hour"].item() == 0
    assert "even with one session at a time. It would meet --slo-ttft-s 1.5 " in repr(found)


def test_the_command_names_memory_as_the_limit_and_draws_it(unseen_store, tmp_path, capsys):
    page = tmp_path / "capacity.html"
    options = (
        "--replicas",
        1,
        "--capacity",
        "250k,50M",
        "--seed",
        "0,1",
        "--max-gap-s",
        5,
        "--html",
        page,
        "--json",
    )
    _, out, _ = run_command(capsys, "capacity", unseen_store.path, *options)
    small, ample = json.loads(out)
    assert (small["limit"], small["router"]) == ("KV memory", "sticky")
    assert ample["limit"] != "KV memory"
    assert small["ceiling_requests_per_hour"] == pytest.approx(ample["requests_per_hour"], rel=0.2)
    assert (
        small["requests_per_hour_low"]
        < small["requests_per_hour"]
        < small["requests_per_hour_high"]
    )
    assert "<svg" in page.read_text()


def test_it_sets_the_load_itself(capsys):
    code, _, err = run_command(capsys, "capacity", "no-logs", "--concurrency", 4)
    assert (code, "No such option" in err and "--concurrency" in err) == (2, True)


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


def made_up_run(sessions, requests_per_hour, strain):
    measures = {"requests_per_hour": requests_per_hour, "strain": strain, "session_slowdown_p99": 1}
    return {"concurrent_sessions": sessions, **measures}


@pytest.mark.parametrize("rough_sessions", [90, 104, 125])
def test_a_quick_sweep_finds_a_cliff_that_short_runs_put_elsewhere(rough_sessions, monkeypatch):
    """Each session makes 100 requests an hour, until the cache thrashes past 100 sessions."""

    def run(sessions, cliff):
        rate, strain = (100 * sessions, 0.3) if sessions <= cliff else (4000, 9)
        return made_up_run(sessions, rate, strain)

    def measure(candidate, sessions, length, *_):
        return run(sessions, 100 if length > SHORT_LENGTH else rough_sessions)

    monkeypatch.setattr(search, "measure", measure)
    monkeypatch.setattr(search, "is_heavy", lambda *_: False)
    candidate = mock.Mock(pace=mock.Mock(most_sessions=1000)), Scenario(None, Load())
    ends = [run(rough_sessions + apart, rough_sessions) for apart in (-10, 10)]
    sweep = search.settle(candidate, search.Sweep(ends, rough_sessions), is_quick=True)
    assert sweep.requests_per_hour == pytest.approx(10_000, rel=0.03)


def test_a_capacity_is_the_peak_where_requests_fall_before_the_slo_breaks(monkeypatch):
    """Requests peak at 10,000 an hour with 200 sessions. The SLO holds to 250, and 9,250."""

    def measure(candidate, sessions, *_, **__):
        rate, strain = min(50 * sessions, 13_000 - 15 * sessions), (sessions / 250) ** 4
        return made_up_run(sessions, rate, strain)

    monkeypatch.setattr(search, "measure", measure)
    monkeypatch.setattr(search, "is_heavy", lambda *_: False)
    candidate = mock.Mock(pace=mock.Mock(most_sessions=1000)), Scenario(None, Load())
    sweep = search.settle(candidate, search.Sweep([measure(0, 220), measure(0, 280)], 250))
    assert sweep.sessions == pytest.approx(200, rel=0.05)
    assert sweep.requests_per_hour == pytest.approx(10_000, rel=0.02)


@pytest.mark.parametrize("slo_sessions", [104, 120, 170, 400, 900, 5000])
@pytest.mark.parametrize("first_guess", [30, 110, 300])
def test_a_looser_slo_does_not_hide_the_peak(slo_sessions, first_guess, monkeypatch):
    """Each session makes 100 requests an hour, until the cache thrashes past 100 sessions. Short
    runs see that only past 108."""

    def run(sessions, cliff):
        rate = 100 * sessions if sessions <= cliff else 3000
        return made_up_run(sessions, rate, (sessions / slo_sessions) ** 2) | {"load": sessions}

    monkeypatch.setattr(search, "measure", lambda _, sessions, *__: run(sessions, 100))
    monkeypatch.setattr(search, "is_heavy", lambda *_: False)
    evaluator = mock.Mock(pace=mock.Mock(most_sessions=1000, cycle_s=36))
    candidate = evaluator, Scenario(mock.Mock(replicas=1), Load())
    rough = search.bracket(candidate, first_guess, lambda _, sessions: run(sessions, 108))
    sweep = search.settle(candidate, rough)
    assert 9500 <= sweep.requests_per_hour <= 10_000
    assert 100 * sweep.at_limit("load") == pytest.approx(sweep.requests_per_hour)
    assert (sweep.is_peak, sweep.is_cut_short) == (True, False)


def test_a_cache_that_thrashes_within_a_loose_slo_has_the_capacity_of_its_peak(unseen_store):
    options = {"replicas": 1, "capacity": "400k", "max_gap_s": 5, "seed": 0}
    rows = [
        agenttrace.capacity(
            unseen_store, **options, slo_ttft_s=ttft_s, slo_tpot_s=ttft_s / 100
        ).table.row(0, named=True)
        for ttft_s in (10, 3000)
    ]
    assert rows[1]["binding_rule"] == "peak"
    assert rows[1]["requests_per_hour"] >= 0.95 * rows[0]["requests_per_hour"]
    assert rows[1]["ttft_mean_s"] < 100


def test_a_seed_stops_once_the_rate_is_known_though_the_limit_is_steep(monkeypatch):
    """The GPUs are full at 37,000 an hour, and strain grows tenfold from 840 to 900 sessions."""
    loads = []

    def measure(candidate, sessions, *_, **__):
        loads.append(sessions)
        strain = min((sessions / 870) ** 35, 9)
        return made_up_run(sessions, 37_000, strain)

    monkeypatch.setattr(search, "measure", measure)
    monkeypatch.setattr(search, "is_heavy", lambda *_: False)
    candidate = mock.Mock(pace=mock.Mock(most_sessions=5000)), Scenario(None, Load())
    sweep = search.settle(candidate, search.Sweep([measure(0, 824), measure(0, 1036)], 910))
    assert sweep.requests_per_hour == pytest.approx(37_000, rel=0.01)
    assert sweep.sessions == pytest.approx(870, rel=0.02)
    assert len(sweep.runs) <= 5


def test_a_searchs_run_stops_early_only_where_it_has_collapsed(one_at_a_time, monkeypatch):
    """Sessions that never pause get a first token after as many seconds as there are of them."""
    monkeypatch.setattr(steady, "SCORED_REQUESTS", 20_000)
    options = CapacityOptions.of(
        {"cluster_file": one_at_a_time, "slo_ttft_s": 10, "max_gap_s": 0.01}
    )
    evaluator = Evaluator.open(sessions_of(2, 8), options)
    for sessions, share in (5, 1), (30, 0):
        load = Load(sessions, steady=True)
        scenario = replace(scenarios_of(options)[0], load=load, router="sticky")
        run = evaluator.simulator_for(scenario).run(scenario, to_the_end=False, may_give_up=True)
        assert (run.is_served.sum() > 20_000) == bool(share)
        assert run.service()["slo_share"] == pytest.approx(share, abs=0.01)
        assert run.service()["requests_per_s"] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("share", [1, 0.5])
def test_a_run_that_closes_early_scores_less_and_finds_the_same(one_at_a_time, share):
    """Eight sessions keep the server busy, and each request has its first token after 4 s."""
    options = CapacityOptions.of({"cluster_file": one_at_a_time})
    evaluator = Evaluator.open(sessions_of(2, 8), options)
    scenario = replace(scenarios_of(options)[0], load=Load(8, steady=True), router="sticky")
    run = evaluator.simulator_for(scenario).run(scenario, to_the_end=False, share=share)
    assert run.is_scored.sum() == pytest.approx(share * steady.SCORED_REQUESTS, rel=0.05)
    assert run.service()["requests_per_s"] == pytest.approx(1, rel=0.001)
    assert run.service()["ttft_mean_s"] == pytest.approx(4, rel=0.01)


def test_a_plan_that_falls_short_gives_the_slowdown_under_its_own_load(one_at_a_time, monkeypatch):
    """With 60 open, a session of two requests takes 120 s, where alone it takes 2 s and its gap."""
    monkeypatch.setattr(steady, "SCORED_REQUESTS", 20_000)
    options = CapacityOptions.of({"cluster_file": one_at_a_time, "slo_ttft_s": 12, "seed": 0})
    evaluator = Evaluator.open(sessions_of(2, 8), options)
    sizing = Sizing(evaluator, Demand("concurrent_sessions", 60), None)
    row = sizing.under_the_load(sizing.point(scenarios_of(options)[0], whole=True))
    assert row["session_slowdown_p99"] == pytest.approx(12, rel=0.1)
