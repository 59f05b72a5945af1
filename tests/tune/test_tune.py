import json
import re
import shutil

import pytest

import agenttrace
from agenttrace import InputError
from agenttrace.experiment.cluster import steady
from agenttrace.training.split import split
from agenttrace.workload.source import load_workload
from agenttrace_predictors import Predictor
from agenttrace_predictors.plugin.settings import tuned_values
from support.command import run_command
from support.stores import workload_of

pytest.importorskip("optuna")

CLUSTER = {"replicas": 3, "capacity": "150k", "concurrency": 10, "max_gap_s": 20}


def returning_after(gap_s, first_session):
    """Four one-block prompts, each used twice: half of the input can hit."""
    times_s = [1000 * turn + gap for turn in range(4) for gap in (0, gap_s)]
    sessions = [first_session + turn // 2 for turn in range(8)]
    return workload_of(list("aabbccdd"), sessions, times_s)


def test_it_finds_a_ttl_that_outlasts_the_training_gaps_and_scores_it_on_others():
    train = returning_after(500, 0)
    found = [
        agenttrace.tune(
            train, test_logs=returning_after(gap_s, 10), policy="ttl", capacity=9, trials=12
        )
        for gap_s in (400, 10**6)
    ]
    assert float(found[0].tuned["policy"].removeprefix("ttl:seconds=")) >= 500
    assert found[0].trials["hit_rate"][0] == 0
    assert found[0].table.select("design", "hit_rate").rows() == [("default", 0), ("tuned", 0.5)]
    # The held-out sessions have no say in the search.
    assert found[1].trials.equals(found[0].trials)
    assert found[1].table["hit_rate"].to_list() == [0, 0]
    assert "is the same as with the defaults" in repr(found[1])


def test_a_search_for_capacity_sets_the_load_itself():
    with pytest.raises(InputError, match="sets the load, so give none"):
        agenttrace.tune("no-logs", queue="pin", objective="requests_per_hour", concurrency=4)


def test_a_capacity_of_nothing_is_not_tuned(synthetic_store):
    options = {"objective": "requests_per_hour", "slo_ttft_s": 0.001, "max_gap_s": 5, "seed": 0}
    with pytest.raises(InputError, match="even with one session at a time"):
        agenttrace.tune(synthetic_store, queue="pin", trials=2, **options)


def test_the_config_gives_simulate_the_held_out_figures(synthetic_store, unseen_store, tmp_path):
    config = tmp_path / "tuned.toml"
    tuning = agenttrace.tune(
        synthetic_store,
        test_logs=unseen_store,
        router="learned",
        objective="ttft_mean_s",
        against="lmetric,ppd",
        trials=8,
        out=config,
        **CLUSTER,
    )
    again = agenttrace.simulate(unseen_store, config=config, router="lmetric", **CLUSTER).table
    assert again["router"].to_list() == [tuning.tuned["router"], "lmetric"]
    assert tuning.table["ttft_mean_s"][1:].to_list() == again["ttft_mean_s"].to_list()
    on_training = agenttrace.simulate(synthetic_store, **tuning.tuned, **CLUSTER).table
    assert on_training["ttft_mean_s"][0] == tuning.trials["ttft_mean_s"].min()
    assert list(tuning.unsupported) == ["ppd"]
    assert len(tuning.plot().get_axes()) == 2


@pytest.mark.parametrize(
    "options",
    [
        {"policy": "learned-hints", "concurrency": 10},
        {"policy": "continuum", "router": "learned", **CLUSTER},
    ],
)
def test_more_trials_make_no_more_predictions(
    options, synthetic_store, unseen_store, synthetic_models, monkeypatch
):
    calls, predict = [], Predictor.predict_batch
    monkeypatch.setattr(Predictor, "predict_batch", lambda *a: calls.append(1) or predict(*a))
    counts = []
    for trials in (2, 5):
        agenttrace.tune(
            synthetic_store,
            test_logs=unseen_store,
            models=synthetic_models,
            trials=trials,
            **options,
        )
        counts.append(len(calls) - sum(counts))
    assert counts[0] == counts[1] > 0


def test_by_default_it_holds_out_what_fit_does(synthetic_store, synthetic_models):
    options = {"policy": "ttl", "trials": 2, "models": synthetic_models}
    assert "Tuned on 32 sessions, and scored on 8 " in repr(
        agenttrace.tune(synthetic_store, **options)
    )
    # The models were trained on 16 of these 24.
    wider = agenttrace.tune(synthetic_store, holdout=0.6, **options)
    assert "Tuned on 16 sessions, and scored on 8 " in repr(wider)


def test_what_a_model_or_a_tuning_has_seen_is_not_scored(
    synthetic_store, synthetic_models, tmp_path
):
    config, unseen = tmp_path / "tuned.toml", split(load_workload(synthetic_store), 0.2, 0).held_out
    agenttrace.tune(synthetic_store, policy="ttl", trials=2, out=config)
    for study in (agenttrace.replay, agenttrace.simulate):
        for seen_by in ({"config": config}, {"models": synthetic_models}):
            row = study(synthetic_store, policy="lru", **seen_by).to_json()[0]
            assert row["input_tokens"] == unseen.requests["input_tokens"].sum()
            assert any("Left out: 32 of 40 sessions" in note for note in row["caveats"])
    with pytest.raises(InputError, match="none is left to score"):
        agenttrace.tune(synthetic_store, policy="ttl", trials=2, test_logs=synthetic_store)


def test_the_commands_pass_a_tuned_policy_on(synthetic_store, tmp_path, capsys):
    config, store = tmp_path / "tuned.toml", synthetic_store.path
    setting = ("--capacity", "200k", "--concurrency", 4, "--json")
    code, out, _ = run_command(
        capsys, "tune", store, "--policy", "saga", "--trials", 4, "--out", config, *setting
    )
    tuned = json.loads(out)["tuned"]["policy"]
    assert code == 0
    assert tuned.startswith("saga:idle_weight=")
    for command in ("replay", "simulate"):
        _, out, _ = run_command(capsys, command, store, "--config", config, *setting)
        assert [row["policy"] for row in json.loads(out)] == [tuned]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('polcy = "lru"', "Did you mean 'policy'"),
        ("policy = 3", "policy must be text"),
        ('policy = "ttl:seconds=-1"', "seconds must be a number"),
        ('router = "dynamo"', "sets no policy"),
        ("policy = ", "Invalid value"),
    ],
)
def test_a_bad_config_is_named_before_any_log_is_read(text, message, tmp_path):
    config = tmp_path / "tuned.toml"
    config.write_text(text)
    with pytest.raises(InputError, match=f"tuned.toml.*{message}"):
        agenttrace.replay(tmp_path / "no-logs", config=config)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "name what to tune"),
        ({"router": "dynamo,llm-d"}, "takes one router"),
        ({"router": "dynamo", "objective": "goodput"}, "Did you mean 'goodput_per_s'"),
        ({"router": "dynamo", "trials": 1}, "trials must be"),
        ({"router": "dynamo", "against": "lmetrc"}, "Did you mean 'lmetric'"),
    ],
)
def test_bad_options_are_refused_before_any_log_is_read(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        agenttrace.tune(tmp_path / "no-logs", **options)


def test_the_plugins_tuning_is_kept_with_the_bundle_and_used_from_there(
    synthetic_models, unseen_store, tmp_path, monkeypatch
):
    monkeypatch.setattr(steady, "SCORED_REQUESTS", 200)
    monkeypatch.setattr(steady.Pace, "most_sessions", 20)
    models = shutil.copytree(synthetic_models, tmp_path / "models")
    options = {"system": "plugin", "models": models, "replicas": 1, "max_gap_s": 10, "seed": 0}
    tuning = agenttrace.tune(unseen_store, trials=2, **options)
    assert (tuning.objective, tuning.config) == ("requests_per_hour", models / "plugin.toml")
    assert set(tuning.tuned) == {"queue", "policy"} and tuned_values(models)["max_wait"]

    text = tuning.config.read_text()
    tuning.config.write_text(re.sub(r"burst=[\d.]+", "burst=0.123", text))
    simulation = agenttrace.simulate(unseen_store, concurrency=2, **options)
    assert "burst=0.123" in simulation.table["queue"][0]
    assert "which a model or a tuning has seen" in " ".join(repr(simulation).split())
