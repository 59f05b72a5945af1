import random
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import agenttrace
from agenttrace import InputError
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.description import scenarios_of
from agenttrace.experiment.evaluator import Evaluator
from agenttrace.experiment.options import CapacityOptions
from agenttrace.workload.copies import copied
from agenttrace_predictors import Predictor
from support.stores import hashed_request, store_of, workload_of


def reusable_blocks(workload):
    return workload.prompts.previous_uses().deepest()[0].tolist()


@pytest.mark.parametrize("seed", range(12))
def test_copies_share_only_the_prefixes_that_sessions_share(seed):
    draw = random.Random(seed)
    prompts = ["".join(draw.choices("ab", k=draw.randint(1, 7))) for _ in range(14)]
    sessions = [draw.randrange(4) for _ in prompts]
    users = {}
    for prompt, session in zip(prompts, sessions, strict=True):
        for end in range(len(prompt)):
            users.setdefault(prompt[: end + 1], set()).add(session)

    seen, expected = set(), []
    for prompt in prompts:
        for copy in range(3):
            prefixes = (prompt[: end + 1] for end in range(len(prompt)))
            blocks = [(one, None if len(users[one]) > 1 else copy) for one in prefixes]
            expected.append(sum(block in seen for block in blocks))
            seen.update(blocks)
    assert reusable_blocks(copied(workload_of(prompts, sessions), 3)) == expected


def test_a_steady_load_keeps_its_sessions_open_through_the_scored_stretch(unseen_store, tmp_path):
    rows = tmp_path / "rows.parquet"
    options = {"router": "sticky", "replicas": 16, "concurrency": 100, "max_gap_s": 30}
    steady = agenttrace.simulate(unseen_store, per_request=rows, **options)
    row, sessions = steady.table.row(0, named=True), unseen_store.sessions.height
    # Little's law, with the sessions' own mean length.
    per_session = unseen_store.requests.height / sessions
    open_sessions = row["requests_per_s"] / per_session * row["session_mean_s"]
    assert open_sessions == pytest.approx(100, rel=0.05)
    assert f"copies of the {sessions} sessions" in repr(steady)
    assert "too few sessions" in repr(steady)
    assert (
        agenttrace.sql(unseen_store, f"select count(distinct request_id) from '{rows}'").item()
        == row["requests"]
    )


def test_each_logged_request_is_predicted_once(unseen_store, synthetic_models, monkeypatch):
    rows, predict = [], Predictor.predict_batch

    def counting(predictor, inputs, *others, **options):
        rows.append(len(next(iter(inputs.values()))))
        return predict(predictor, inputs, *others, **options)

    monkeypatch.setattr(Predictor, "predict_batch", counting)
    options = {"queue": "learned", "models": synthetic_models, "concurrency": "8,30"}
    agenttrace.simulate(unseen_store, steady=True, replicas=16, **options)
    assert np.sum(rows) == unseen_store.requests.height


def test_a_steady_load_needs_a_size_that_fits():
    loop = workload_of(list("abab"))
    with pytest.raises(InputError, match="needs a concurrency or a rate"):
        agenttrace.simulate(loop, steady=True)
    with pytest.raises(InputError, match="takes over 20,000 requests"):
        agenttrace.simulate(loop, steady=True, concurrency=10**8)


def test_copies_of_a_selection_leave_the_other_blocks_behind():
    whole = workload_of([*"cdefgh", "ab", "ax", "axy"], range(9))
    copies = copied(whole.filter(pl.col("session_index").is_in([7, 8])), 100)
    assert len(copies.forest.parent) <= 3 * 100
    assert reusable_blocks(copies) == [0] + [2] * 199


@pytest.mark.parametrize("load", [{"concurrency": 40}, {"rate": 40 / 5050}])
def test_a_run_shorter_than_a_session_has_the_logs_mix_of_early_and_late_requests(load, tmp_path):
    """A session's prompt grows by a token with each of its 101 requests, so the mean has 51. A run
    that began with new sessions would be over before any of them was old."""
    prompts = [tuple(range(size + 1)) for size in range(101)]
    logs = workload_of(prompts, [0] * 101, [50.5 * turn for turn in range(101)])
    rows = tmp_path / "rows.parquet"
    (row,) = agenttrace.simulate(logs, router="sticky", per_request=rows, **load).to_json()
    early = pl.read_parquet(rows).filter(pl.col("arrival_s").is_between(100, 1000))
    assert early["input_tokens"].mean() == pytest.approx(51, rel=0.15)
    assert row["requests_per_s"] == pytest.approx(40 * 101 / 5050, rel=0.15)


def test_sessions_with_no_clock_do_not_all_start_at_once():
    facts = [
        hashed_request(n, [n], time_s=0, clock="session", session_id=f"s{n}") for n in range(500)
    ]
    (row,) = agenttrace.simulate(store_of(facts, block_size=1), router="sticky").to_json()
    assert (row["concurrency"], row["steady"]) == (64, True)


@pytest.mark.parametrize("sessions", [3, 40])
def test_a_run_that_stops_after_its_scored_requests_measures_the_same(unseen_store, sessions):
    experiment = CapacityOptions.of({"replicas": 2, "max_gap_s": 5})
    evaluator = Evaluator.open(unseen_store, experiment)
    scenario = replace(scenarios_of(experiment)[0], load=Load(sessions, steady=True))
    whole, cut = (evaluator.simulator_for(scenario).run(scenario, end) for end in (True, False))
    assert cut.service() == whole.service()
    assert cut.is_served.sum() < whole.is_served.sum()
