"""Each term of the score, alone, on two replicas with round costs."""

import polars as pl
import pytest

import agenttrace
from agenttrace.workload.snapshot import Workload
from support.stores import hashed_request, store_of

# A token of prefill takes 0.1 s, and a step 0.01 s more.
CLUSTER = """
[[replicas]]
count = 2
capacity = 1000
cost = {step_s = 0.01, token_s = 0.1}
"""
WEIGHTS = ("queue", "stall", "decode", "memory", "returns", "slo")


def follows_the_first(tmp_path, requests, weights, **options):
    """Whether the last of (time_s, prompt, output_tokens) goes where the first did."""
    facts = [
        hashed_request(number, prompt, time_s=time_s, output_tokens=output, output_exact=True)
        for number, (time_s, prompt, output) in enumerate(requests)
    ]
    (tmp_path / "cluster.toml").write_text(CLUSTER)
    settings = dict.fromkeys(WEIGHTS, 0) | weights
    agenttrace.simulate(
        store_of(facts, block_size=1),
        router=":".join(["learned", *(f"{key}={value}" for key, value in settings.items())]),
        cluster_file=tmp_path / "cluster.toml",
        per_request=tmp_path / "requests.parquet",
        **options,
    )
    replicas = pl.read_parquet(tmp_path / "requests.parquet")["replica"]
    return replicas[-1] == replicas[0]


# The last prompt has 10 tokens cached where the first went and 10 new: 1.01 s of prefill there,
# and 2.01 s elsewhere. So it leaves once the other terms differ by more than 1 s.
SHARED, LAST = "a" * 10, "a" * 10 + "b" * 10
DECODING = [(0, SHARED, 400), (5, LAST, 1)]
CASES = {
    # 20 tokens are being prefilled ahead of it: 2.01 s.
    "queue": ([(0, SHARED, 1), (5, SHARED + "c" * 20, 1), (5.001, LAST, 1)], 1 / 2.01),
    # It stalls one request for 1.01 s.
    "stall": (DECODING, 1 / 1.01),
    # Before any reply has ended it expects 256 tokens, each 0.1 s slower in a batch of two.
    "decode": (DECODING, 1 / 25.6),
    # With it, 480 + 20 of 1000 tokens are in use, against 20.
    "memory": ([(0, SHARED + "c" * 469, 9), (47.95, LAST, 1)], 1 / (0.5**4 - 0.02**4)),
    # 100 tokens idle for 30 s are as likely as not to be back in 30 s: 5% of memory, x 1.01 s.
    "returns": ([(0, SHARED + "c" * 89, 1), (39.91, LAST, 1)], 1 / 0.0505),
}


@pytest.mark.parametrize("term", CASES)
def test_a_term_outweighs_the_cache_at_the_weight_worked_out(term, tmp_path):
    requests, tipping_weight = CASES[term]
    assert follows_the_first(tmp_path, requests, {term: 0.97 * tipping_weight})
    assert not follows_the_first(tmp_path, requests, {term: 1.03 * tipping_weight})


def test_it_leaves_its_cache_only_where_staying_would_break_the_slo(tmp_path):
    """A step takes 0.11 s alone and 0.21 s in a batch of two, so a limit of 0.15 s fails both."""
    sure = {"doubt": 0.01}
    assert follows_the_first(tmp_path, DECODING, {"slo": 100, **sure}, slo_tpot_s=1)
    assert follows_the_first(tmp_path, DECODING, {"slo": 0.45, **sure}, slo_tpot_s=0.15)
    assert not follows_the_first(tmp_path, DECODING, {"slo": 0.55, **sure}, slo_tpot_s=0.15)


def test_later_requests_do_not_change_earlier_choices(unseen_store, synthetic_models, tmp_path):
    whole = Workload.from_store(unseen_store).retime(12)
    moment_us = int(whole.time_us[len(whole.time_us) // 2])
    routes = []
    for workload in (whole, whole.known_at(moment_us)):
        file = tmp_path / "requests.parquet"
        agenttrace.simulate(
            workload, router="learned", capacity="150k", models=synthetic_models, per_request=file
        )
        routes.append(pl.read_parquet(file).select("request_id", "arrival_s", "replica"))
    cut_off = routes[0].join(routes[1], on="request_id", how="anti")["arrival_s"].min()
    earlier = [each.filter(pl.col("arrival_s") < cut_off) for each in routes]
    assert earlier[0].height > 50
    assert earlier[0].equals(earlier[1])
