import json

import numpy as np
import polars as pl
import pytest

import agenttrace
from agenttrace import InputError
from agenttrace.studies.plan.fleet import fewest_that_hold
from agenttrace.workload.days import WorkingDays
from agenttrace.workload.source import load_workload
from support.command import run_command
from support.stores import hashed_request, store_of

MONDAY_S, HOUR_S, DAY_S = 1_767_571_200, 3600, 86_400
WORKING_DAYS = 365 / 12 * 5 / 7
# Ten thousand tokens at $1 a million are a cent.
PRICE = "m:input=1:output=0:write_5m=1"


def logs(shifts, **fields):
    """A shift is a tenant, a day, an hour, and how many requests are spread over that hour."""
    times = [
        (tenant, MONDAY_S + day * DAY_S + (hour + n / count) * HOUR_S, f"{place}-{n // 10}")
        for place, (tenant, day, hour, count) in enumerate(shifts)
        for n in range(count)
    ]
    fields = {"clock": "utc", "model": "m", "output_tokens": 1, "output_exact": True} | fields
    facts = [
        hashed_request(
            n, [n], time_s=s, tenant=tenant, session_id=session, block_size=10_000, **fields
        )
        for n, (tenant, s, session) in enumerate(times)
    ]
    return store_of(facts, block_size=10_000)


def days_of(shifts, by_tenant):
    return WorkingDays(load_workload(logs(shifts)), by_tenant=by_tenant)


@pytest.fixture(scope="module")
def office():
    """Two people make 10 requests an hour from 9:00 to 17:00, on five days."""
    return logs([(who, day, hour, 10) for who in "ab" for day in range(5) for hour in range(9, 17)])


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    """Replicas of 8 GPUs that serve one request at a time, in 20 s: at most 180 an hour."""
    path = tmp_path_factory.mktemp("slow") / "cluster.toml"
    path.write_text("[[replicas]]\nmax_running = 1\ncapacity = 99999\ncost = { step_s = 20 }")
    targets = {"slo_ttft_s": 600, "step_tokens": 10**4, "seed": 0}
    return {"cluster_file": path, "router": "least-loaded", "price": PRICE, **targets}


@pytest.fixture(scope="module")
def for_forty(office, slow):
    return agenttrace.plan(office, people=40, gpu_usd_per_hour=0.01, **slow)


def test_the_fleet_and_the_bills_of_an_office_worked_by_hand(for_forty):
    """Forty people make 400 requests an hour, which takes three replicas."""
    plan, replica_usd = for_forty.to_json(), 8 * 0.01 * 730
    fleet = plan["recommended"]
    assert (fleet["replicas"], fleet["spare_replicas"], fleet["gpus"]) == (4, 1, 32)
    assert fleet["monthly_usd"] == pytest.approx(4 * replica_usd)
    assert fleet["monthly_usd_low"] <= fleet["monthly_usd"] <= fleet["monthly_usd_high"]
    assert plan["api_monthly_usd"] == pytest.approx(40 * 0.8 * WORKING_DAYS)
    # One replica and the spare cost $116.80, and a person $17.38.
    assert plan["break_even_people"] == 7

    hours = {row["hour"]: row for row in plan["hours"]}
    assert sum(row["requests_per_hour"] for row in hours.values()) == 40 * 80
    assert hours[12]["requests_per_hour"] == pytest.approx(400, rel=0.06)
    assert (hours[12]["slo_share"], hours[12]["slo_share_one_lost"]) == (1, 1)
    assert (hours[3]["requests_per_hour"], hours[3]["slo_share"]) == (0, None)
    # Two replicas can go for 16 hours of a working day, and for all of the others.
    idle_share = 1 - 5 / 7 * 8 / 24
    assert fleet["night_saving_monthly_usd"] == pytest.approx(2 * idle_share * replica_usd, 0.03)


def test_without_a_spare_a_lost_replica_shows(office, slow):
    plan = agenttrace.plan(office, people=50, spare=0, **slow)
    assert plan.recommended["replicas"] == 3
    assert plan.hours["slo_share"].min() >= 0.9 > plan.hours["slo_share_one_lost"].min()
    assert plan.break_even_people is None
    assert "The API is cheaper" in repr(plan)


@pytest.mark.parametrize("load", [{"traffic": 20}, {"people": 80, "logged_people": 4}])
def test_other_ways_to_say_the_same_load(load, office, slow, for_forty):
    plan = agenttrace.plan(office, **load, **slow)
    assert plan.recommended["replicas"] == 4
    assert plan.api_monthly_usd == pytest.approx(for_forty.api_monthly_usd)
    assert plan.to_json()["people"] == load.get("people", 40)


@pytest.mark.parametrize(
    ("requests", "replicas"),
    [
        # Ten requests too many wait 200 s at most, and the target is 250 s.
        ([190] * 10, 1),
        # Two days in ten have 120 too many, so about 20 sessions queue, for 400 s.
        ([150] * 8 + [300] * 2, 2),
    ],
)
def test_the_fleet_holds_on_a_day_as_busy_as_the_busiest_in_ten(requests, replicas, slow):
    days = logs([("a", day, 9, count) for day, count in enumerate(requests)])
    fleet = agenttrace.plan(days, traffic=1, spare=0, **slow | {"slo_ttft_s": 250}).recommended
    assert (fleet["replicas"], fleet["meets_target"]) == (replicas, True)
    assert fleet["monthly_usd"] == replicas * 8 * 3 * 730


def test_a_replica_is_added_where_an_hour_is_heavier_than_the_mix(slow):
    """The morning's replies take three times as long as the afternoon's. By their mean a replica
    serves 90 an hour, and in the morning 60."""
    facts = [
        hashed_request(
            *(n, [n]),
            **{"time_s": MONDAY_S + 8 * HOUR_S + 45 * n, "clock": "utc", "block_size": 10_000},
            **{"output_tokens": 3 if n < 320 else 1, "output_exact": True},
        )
        for n in range(640)
    ]
    options = slow | {"slo_tpot_s": 30, "price": None, "spare": 0}
    with pytest.warns(agenttrace.AgenttraceWarning, match="no price"):
        plan = agenttrace.plan(store_of(facts, block_size=10_000), traffic=1, **options)
    assert plan.runs.filter(replicas=1)["meets_target"].item()
    assert plan.recommended["replicas"] == 2
    assert plan.recommended["monthly_usd"] == 2 * 8 * 3 * 730
    assert (plan.api_monthly_usd, plan.break_even_people) == (None, None)


def test_models_and_gpus_are_compared_each_at_its_price(unseen_store, tmp_path, capsys):
    choices = ("--model", "qwen3-8b,qwen3-coder-30b", "--gpu", "h200,b200")
    team = ("--people", 4, "--logged-people", 8, "--gpu-usd-per-hour", "7,2", "--max-gap-s", 5)
    page = tmp_path / "plan.html"
    code, out, _ = run_command(
        capsys, "plan", unseen_store.path, *choices, *team, "--seed", 0, "--html", page, "--json"
    )
    answers = json.loads(out)["answers"]
    assert (code, [row["gpu"] for row in answers]) == (0, ["b200", "b200", "h200", "h200"])
    assert [row["monthly_usd"] / row["gpus"] / 730 for row in answers] == [2, 2, 7, 7]
    text = page.read_text()
    parts = ["2 GPUs", "$2,920", "through the API", "synthetic", "cannot judge", "<svg", "choices"]
    assert sorted(parts, key=text.index) == parts


def test_a_fleet_is_priced_with_stock_eviction_unless_another_is_asked_for(
    office, slow, monkeypatch
):
    def measure(candidate, sessions):
        return {"strain": 0.5 if candidate[1].policy == "reuse" else 1}

    monkeypatch.setattr("agenttrace.studies.plan.contest.measure", measure)
    assert agenttrace.plan(office, people=2, **slow).recommended["policy"] == "lru"
    named = agenttrace.plan(office, people=2, policy="lru,reuse", **slow)
    assert named.recommended["policy"] == "reuse"


def test_a_target_out_of_reach_has_no_price(office, slow):
    plan = agenttrace.plan(office, people=2, **slow | {"slo_ttft_s": 10})
    assert (plan.recommended["meets_target"], plan.recommended["monthly_usd"]) == (False, None)
    assert "It would meet --slo-ttft-s" in repr(plan)


def test_more_people_are_more_sessions_at_the_logged_pace(office):
    days = WorkingDays(load_workload(office), by_tenant=True)
    day, first_s = days.workload_of(days.typical_day(30 * 80, seed=0))
    assert day.sessions.height == 30 * 8
    for _, session in day.requests.group_by("session_index"):
        assert np.diff(session["time_us"]) == pytest.approx(360e6)
    assert 8.5 <= (days.start_hour + first_s / HOUR_S) % 24 <= 9
    assert not day.prompts.previous_uses().deepest()[0].any()


def test_an_evening_that_passes_midnight_is_one_working_day():
    days = days_of([("a", day, hour, 10) for day in range(3) for hour in range(20, 28)], True)
    assert (days.count, days.requests_per_day) == (3, 80)


def test_the_bill_is_that_of_the_requests_that_a_workload_keeps(office, slow, for_forty):
    one_person = load_workload(office).filter(pl.col("tenant") == "a")
    plan = agenttrace.plan(one_person, people=40, **slow).to_json()
    assert plan["api_monthly_usd"] == pytest.approx(for_forty.to_json()["api_monthly_usd"])


@pytest.mark.parametrize("tenant", [None, "a"])
def test_a_trickle_at_the_weekend_does_not_thin_the_working_day(tenant):
    week = [(tenant, day, 9, 10 if day % 7 > 4 else 100) for day in range(12)]
    days = days_of(week, by_tenant=bool(tenant))
    assert (days.count, days.requests_per_day) == (10, 100)
    assert days.per_month == pytest.approx(WORKING_DAYS)
    every_day = days_of([(None, day, 9, 10) for day in range(7)], by_tenant=False)
    assert every_day.per_month == pytest.approx(365 / 12)


def test_a_log_from_noon_to_noon_is_one_day():
    halves = [(None, hour < 12, hour, 100) for hour in range(8, 16)]
    assert days_of(halves, by_tenant=False).requests_per_day == pytest.approx(800, rel=0.06)


def test_the_range_grows_with_how_much_people_differ():
    """Days of 10, 20 and 30 requests have a mean of 20 with a standard error of 5.77."""
    days = days_of([("a", 0, 9, 10), ("b", 0, 9, 20), ("c", 0, 9, 30)], by_tenant=True)
    assert days.error == pytest.approx(1.645 * 5.7735 / 20, rel=1e-4)


@pytest.mark.parametrize(
    ("tenant", "requests", "clock", "message"),
    [
        (None, 10, "utc", "Give --logged-people"),
        ("a whole team", 3100, "utc", "Give --logged-people"),
        ("a", 10, "session", "share no clock"),
    ],
)
def test_logs_that_cannot_tell_are_refused(tenant, requests, clock, message):
    with pytest.raises(InputError, match=message):
        agenttrace.plan(logs([(tenant, 0, 9, requests)], clock=clock), people=5)


def test_a_day_too_large_to_simulate_is_refused(office):
    with pytest.raises(InputError, match="Plan for a part of the people"):
        agenttrace.plan(office, people=10**6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"people": 5, "concurrency": 4}, "give one of people"),
        ({"people": 5, "gpus": 8}, "takes no gpus"),
        ({"people": 5, "gpu": "h200,b200", "gpu_usd_per_hour": "1,2,3"}, "one for each gpu"),
        ({"people": 5, "gpu_usd_per_hour": "free"}, "must be a number"),
        ({"gpu": "h200,b200"}, "only for people or traffic"),
    ],
)
def test_bad_options_are_refused_before_any_log_is_read(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        agenttrace.plan(tmp_path / "no-logs", **options)


@pytest.mark.parametrize(
    ("days", "start", "fewest"),
    [
        ({4: (0, 10), 5: (0, 10), 6: (0.96, 0.4)}, 4, 6),
        ({2: (0.5, 5), 3: (0.94, 1.3), 4: (0.945, 0.6)}, 3, 4),
        ({2: (0.5, 5), 3: (0.94, 1.3), 4: (0.945, 0.6)}, 4, 4),
        ({2: (0.7, 3), 3: (0.85, 0.9), 4: (0.852, 0.9)}, 3, 3),
    ],
    ids=["collapsed twice", "long waits", "long waits, from above", "beyond any fleet"],
)
def test_a_day_gets_the_fewest_replicas_that_keep_all_its_rules(days, start, fewest):
    assert fewest_that_hold(lambda count: days.get(count, (0, 10)), 0.9, 1, start) == fewest


def test_the_smallest_split_fleet_is_priced_at_what_it_carries(office, tmp_path):
    """A replica of each kind could serve thousands an hour, and two people make twenty."""
    pool = '[[replicas]]\nrole = "{}"\ncapacity = 99999\ncost = {{ step_s = 0.5 }}\n'
    (path := tmp_path / "cluster.toml").write_text(pool.format("prefill") + pool.format("decode"))
    options = {"router": "least-loaded", "price": PRICE, "seed": 0, "step_tokens": 10**4}
    plan = agenttrace.plan(
        office, people=2, spare=0, cluster_file=path, gpu_usd_per_hour=0.05, **options
    )
    person_usd = plan.api_monthly_usd / 2
    assert plan.break_even_people == np.ceil(2 * 8 * 0.05 * 730 / person_usd)
