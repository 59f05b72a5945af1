import contextlib
import json
import re
from unittest import mock

import numpy as np
import pytest

import agenttrace
from agenttrace import InputError
from agenttrace.engines.registry import ENGINES
from agenttrace.experiment.cluster import steady
from agenttrace.experiment.cluster.scenario import Design
from agenttrace.experiment.description import scenarios_of
from agenttrace.experiment.evaluator import Evaluator
from agenttrace.studies.advise import api, halves, race, search
from agenttrace.studies.advise.changes import changes_to
from agenttrace.studies.options import AdviseOptions
from support.command import run_command
from support.stores import hashed_request, store_of

PRESENT = {
    "model": "llama-3-70b",
    "gpu": "h100",
    "max_gap_s": 5,
    "replicas": 2,
    "capacity": "200k",
    "seed": "0,1",
    "slo_ttft_s": 8,
    "slo_tpot_s": 0.1,
}
TIER = {"max_host_gib_per_gpu": 128}


@pytest.fixture(scope="module")
def advice(unseen_store):
    return agenttrace.advise(unseen_store, gpu_usd_per_hour=2, memory_usd_per_gb_month=1, **PRESENT)


def row_of(advice, change):
    return advice.table.filter(change=change).row(0, named=True)


@pytest.mark.parametrize(
    ("change", "options"),
    [
        # The stated capacity is of 16-bit KV, so the same memory holds twice the tokens.
        ("FP8 KV", {"kv_dtype": "fp8", "capacity": "400k"}),
        ("3 replicas", {"replicas": 3}),
    ],
)
def test_a_change_carries_what_capacity_says_of_it(advice, unseen_store, change, options):
    row, now = row_of(advice, change), advice.current["requests_per_hour"]
    alone = agenttrace.capacity(unseen_store, **PRESENT | options).table.row(0, named=True)
    assert row["capacity_tokens"] == pytest.approx(alone["capacity_tokens"], abs=1)
    assert row["requests_per_hour"] == pytest.approx(alone["requests_per_hour"], rel=0.1)
    assert row["gain"] == row["requests_per_hour"] / now


def test_the_best_deployment_is_whole_keeps_the_gpus_and_risks_no_quality(advice):
    best, safe = advice.best, advice.table.filter(risks_quality=False, gpus=8)
    assert (best["gpus"], best["kv_dtype"], best["risks_quality"]) == (8, "bf16", False)
    assert best["requests_per_hour"] > 0.9 * safe["requests_per_hour"].max()
    assert best["gain"] > 1.2
    command = next(iter(best["settings"].values()))
    assert command.startswith("vllm serve meta-llama/Llama-3.1-70B-Instruct ")
    assert f"--tensor-parallel-size {best['tensor_parallel']} " in command
    assert command in repr(advice)
    assert advice.to_json()["best"]["settings"] == best["settings"]
    risky = advice.table.filter("risks_quality")["change"]
    assert {"FP8 KV", "compaction at 80k tokens"} <= set(risky)


def test_capacity_gives_the_best_deployments_figure_from_its_options(unseen_store):
    present = PRESENT | {"capacity": None}
    best = agenttrace.advise(unseen_store, **present).best
    again = agenttrace.capacity(unseen_store, **present | best["options"]).table
    assert best["options"]
    assert again["requests_per_hour"].item() == best["requests_per_hour"]


@pytest.mark.parametrize(("given", "seeds"), [({}, "1 seed"), ({"seed": "3,4"}, "2 seeds")])
def test_a_heavy_load_gets_one_seed_unless_more_are_given(given, seeds, unseen_store, monkeypatch):
    monkeypatch.setattr(api, "is_heavy", lambda *_: True)
    monkeypatch.setattr(api, "changes_to", lambda *each: changes_to(*each)[:1])
    present = {name: value for name, value in PRESENT.items() if name != "seed"}
    advice = agenttrace.advise(unseen_store, **present, **given)
    assert f"A range is that of {seeds}" in str(advice)


def best_changes_given(most_sessions, loads=None, power=6, **options):
    """The search's choice, where a made-up function of the scenario is its capacity."""

    def run(candidate, sessions, length):
        if loads is not None:
            loads.append(sessions)
        return {
            "concurrent_sessions": sessions,
            "requests_per_hour": sessions,
            "strain": (sessions / most_sessions(candidate[1])) ** power,
            "rule": "slo_share",
        }

    experiment = AdviseOptions.of(options)
    logs = store_of([hashed_request(n, [n], session_id=f"s{n}") for n in range(9)], block_size=1)
    (base,), evaluator = scenarios_of(experiment), Evaluator.open(logs, experiment)
    deployments = search.Deployments(evaluator, Design(), base, ENGINES["vllm"])
    changes = changes_to(base, ENGINES["vllm"], experiment, np.array([2]))
    changes = [change for change in changes if change.name != "tensor parallelism 1"]
    with mock.patch.object(race, "short_run", run):
        return search.best_changes(deployments, changes, 100)[0]


@pytest.mark.parametrize(
    ("plugin_gain", "kinds"), [(1.3, ["layout", "speculation"]), (1.6, ["queue"])]
)
def test_the_plugin_is_weighed_against_speculation_and_ranks_but_never_joins_them(
    plugin_gain, kinds
):
    """Speculation and data parallelism gain 1.2 times each, and so 1.44 together."""

    def most_sessions(scenario):
        group = scenario.cluster.groups[0]
        others = 1.2 ** (bool(group.speculation) + (group.ranks > 1))
        return 100 * others * (plugin_gain if scenario.queue == "slack" else 1)

    chosen = best_changes_given(most_sessions, model="qwen3.5-397b-a17b", gpu="b200")
    assert [change.kind for change in chosen] == kinds


def test_a_large_cluster_races_on_a_part_of_itself(monkeypatch):
    """A GPU carries 10 sessions, or 12 with short steps, and 100 sessions are a heavy load."""

    def most_sessions(scenario):
        cluster = scenario.cluster
        return cluster.gpus * (12 if cluster.groups[0].plan.step_tokens == 2048 else 10)

    monkeypatch.setattr(halves, "is_nearly_heavy", lambda evaluator, sessions: sessions >= 100)
    chosen = best_changes_given(most_sessions, loads := [], model="qwen3-32b", replicas=32)
    assert [change.name for change in chosen] == ["steps of 2,048 tokens"]
    assert np.median(loads) < 200 < 320 <= max(loads)


def test_split_pools_are_tried_with_the_steps_and_the_cap_that_suit_them():
    def most_sessions(scenario):
        plan = scenario.cluster.groups[0].plan
        suits = plan.step_tokens > 8192 and plan.long_prefill_tokens == 4096
        return (120 if suits else 95) if scenario.cluster.is_split else 100

    chosen = best_changes_given(most_sessions, model="qwen3-32b")
    assert [change.kind for change in chosen] == ["pools", "step", "cap"]


def test_split_pools_are_found_under_the_layout_that_is_worst_without_them():
    def most_sessions(scenario):
        cluster = scenario.cluster
        if cluster.groups[0].gpus == 2:
            return 160 if cluster.is_split else 60
        return 50 if cluster.is_split else 100

    chosen = best_changes_given(most_sessions, model="qwen3-32b", tensor_parallel=4, replicas=2)
    assert [change.name for change in chosen][:2] == [
        "tensor parallelism 2",
        "split pools (about 50% for prefill)",
    ]


def test_the_plugin_is_found_under_the_layout_that_is_worst_without_it():
    def most_sessions(scenario):
        has_plugin = scenario.queue == "slack"
        return (140 if has_plugin else 60) if scenario.cluster.groups[0].gpus == 8 else 100

    chosen = best_changes_given(most_sessions, model="qwen3-32b", tensor_parallel=4, replicas=2)
    assert [change.name for change in chosen] == ["tensor parallelism 8", "the vLLM plug-in"]


def race_winner(sessions, **designs):
    """Each design is its requests an hour at a load, the load at its limit, and strain's power.
    The shortcuts of a heavy load must not change who wins."""

    def run(candidate, load, length):
        rate, limit, power = designs[candidate[1].design]
        measures = {"requests_per_hour": rate(load), "strain": (load / limit) ** power}
        return {"concurrent_sessions": load, "rule": "slo_share", **measures}

    evaluator, cluster = (
        mock.Mock(pace=mock.Mock(most_sessions=10**6, cycle_s=3600)),
        mock.Mock(replicas=1),
    )
    entrants = [(evaluator, mock.Mock(cluster=cluster, design=name)) for name in designs]

    def winner(is_heavy):
        with (
            mock.patch.object(race, "short_run", run),
            mock.patch.object(race, "half_of", return_value=None),
            mock.patch.object(race, "is_heavy", return_value=is_heavy),
            mock.patch("agenttrace.studies.capacity.search.is_heavy", return_value=is_heavy),
        ):
            return race.winner(race.Races().run(entrants, sessions)[0])[1].design

    found = winner(is_heavy=False)
    assert winner(is_heavy=True) == found
    return found


@pytest.mark.parametrize("sessions", [60, 100])
def test_under_a_loose_slo_the_higher_peak_wins_and_not_the_higher_rate_in_collapse(sessions):
    early = lambda load: load if load <= 100 else 50, 900, 2
    late = lambda load: load if load <= 150 else 30, 900, 2
    assert race_winner(sessions, early=early, late=late) == "late"


@pytest.mark.parametrize("limit", [70, 110, 120, 400])
def test_short_runs_alone_find_a_heavy_rows_cliff_within_seven_percent(limit, monkeypatch):
    def run(candidate, load, length):
        strain = 0.1 if load <= limit else 9
        return {"concurrent_sessions": load, "requests_per_hour": load, "strain": strain}

    monkeypatch.setattr(race, "short_run", run)
    monkeypatch.setattr(race, "is_nearly_heavy", lambda *_: True)
    monkeypatch.setattr("agenttrace.studies.capacity.search.is_heavy", lambda *_: True)
    candidate = mock.Mock(pace=mock.Mock(most_sessions=10**6)), mock.MagicMock()
    (rate,) = race.Races().quick_limit(candidate, 100, may_halve=False).rates
    assert limit / 1.07 <= rate <= limit


def test_more_requests_beat_more_room_for_sessions():
    """Both have filled their GPUs, so no load brings the first up to the second."""
    roomy, faster = (lambda load: 100, 1020, 25), (lambda load: 104, 975, 25)
    assert race_winner(1000, roomy=roomy, faster=faster) == "faster"


def test_one_that_just_misses_stays_in_while_the_load_rises_if_it_carries_more():
    roomy, faster = (lambda load: 100, 1100, 15), (lambda load: 104, 995, 15)
    assert race_winner(1000, roomy=roomy, faster=faster) == "faster"


@pytest.mark.parametrize("sessions", [80, 91, 100])
def test_a_slower_entrant_with_twice_the_room_wins(sessions):
    slower, faster = (lambda load: load, 200, 8), (lambda load: 1.2 * load, 100, 8)
    assert race_winner(sessions, faster=faster, slower=slower) == "slower"


def test_what_an_entrant_carried_before_it_collapsed_still_counts():
    """The second has room for far more sessions, but never carries as much as the first did."""
    first = (lambda load: load if load <= 100 else 20, 100, 30)
    assert race_winner(99, second=(lambda load: 90, 200, 8), first=first) == "first"


def test_short_steps_are_tried_though_split_pools_brought_a_longer_cap():
    def most_sessions(scenario):
        step_tokens = scenario.cluster.groups[0].plan.step_tokens
        return (200 if step_tokens == 2048 else 100) * (1.2 if scenario.cluster.is_split else 1)

    chosen = best_changes_given(most_sessions, model="qwen3-32b")
    assert [change.name for change in chosen][1:] == ["steps of 2,048 tokens"]


@pytest.mark.parametrize(("pools_gain", "kinds"), [(0.98, ["step"]), (1.3, ["pools", "step"])])
def test_one_round_names_only_the_changes_that_gain(pools_gain, kinds, monkeypatch):
    """Long steps gain a tenth, and come with split pools. The present layout is the best."""

    def most_sessions(scenario):
        cluster, group = scenario.cluster, scenario.cluster.groups[0]
        steps = 110 if group.plan.step_tokens == 16384 else 100
        return steps * (pools_gain if cluster.is_split else 1) * (1 if group.gpus == 4 else 0.5)

    monkeypatch.setattr(search, "is_nearly_heavy", lambda *_: True)
    chosen = best_changes_given(most_sessions, model="qwen3-32b", tensor_parallel=4, replicas=2)
    assert [change.kind for change in chosen] == kinds


def test_values_are_told_apart_where_the_first_load_that_might_do_so_is_too_heavy():
    """A sheer cliff: three drafts reach furthest, and no run below it shows any strain."""

    def most_sessions(scenario):
        return 100 + 14 * (scenario.cluster.groups[0].plan.speculative_tokens or 0)

    chosen = best_changes_given(most_sessions, power=400, model="qwen3.5-397b-a17b", gpu="b200")
    assert [change.name for change in chosen] == ["speculation (3 drafts a step)"]


def test_the_search_finds_two_changes_that_gain_only_together():
    """The layout with least memory is the worst alone and the best with a tier, and then it prefers
    short steps."""

    def most_sessions(scenario):
        cluster = scenario.cluster
        group, has_tier = cluster.groups[0], cluster.tier_tokens("host") > 0
        if group.gpus == 2:
            return (300 if group.plan.step_tokens == 2048 else 200) if has_tier else 40
        return {4: 100, 8: 120}[group.gpus] - 30 * cluster.is_split

    chosen = best_changes_given(most_sessions, model="qwen3-32b", tensor_parallel=4, replicas=2)
    assert [change.name for change in chosen] == [
        "tensor parallelism 2",
        "a KV tier in host memory",
        "steps of 2,048 tokens",
    ]
    assert chosen[1].asks.startswith("56 GiB")


def names_of_possible_changes(kind, **options):
    experiment = AdviseOptions.of(options)
    (present,) = scenarios_of(experiment)
    for change in changes_to(present, ENGINES[experiment.engine or "vllm"], experiment, np.ones(1)):
        with contextlib.suppress(InputError):
            if change.kind == kind and change.options(present.cluster):
                yield change.name


def test_only_layouts_that_would_start_are_tried():
    """One H100 leaves 13 GB beside the weights, and a context of 262,144 tokens takes 26 GB. Two
    ranks of one GPU share the experts, and so have room."""
    found = set(names_of_possible_changes("layout", model="qwen3-coder-30b", gpu="h100"))
    assert "tensor parallelism 1" not in found
    assert {"tensor parallelism 4", "data-parallel attention (2 ranks of 1 GPU)"} < found
    dense = names_of_possible_changes("layout", model="llama-3-8b", gpu="h100", replicas=6)
    assert list(dense) == ["tensor parallelism 2"]


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"model": "glm-5"}, 3),
        ({"model": "kimi-k2.5"}, 0),
        ({"model": "glm-5", "draft_acceptance": 0}, 0),
    ],
)
def test_only_a_model_with_draft_layers_speculates(options, count):
    assert len(list(names_of_possible_changes("speculation", **options))) == count


@pytest.mark.parametrize(
    ("options", "limits"),
    [
        # Each GPU has two KV heads, and the kernel spreads 23 evenly.
        ({"model": "qwen3-coder-30b", "gpu": "h100", "tensor_parallel": 2}, [11]),
        # Batches are padded to a multiple of 8, and 32 of these contexts miss the target.
        ({"model": "kimi-k2.5", "gpu": "b200", "tensor_parallel": 8}, [24, 16, 8]),
        ({"model": "qwen3-coder-30b", "gpu": "a100", "tensor_parallel": 2}, []),
    ],
)
def test_limits_on_running_requests_are_tried_where_one_more_slows_every_step(options, limits):
    experiment = AdviseOptions.of(options | {"kv_dtype": "fp8", "slo_tpot_s": 0.035})
    (present,) = scenarios_of(experiment)
    changes = changes_to(present, ENGINES["vllm"], experiment, np.array([10_000, 210_000]))
    tried = [one.options(present.cluster) for one in changes if one.kind == "batch"]
    assert [each["max_running"] for each in tried if each] == [1024, *limits]


def test_a_limit_that_holds_the_present_deployment_back_is_lifted():
    def most_sessions(scenario):
        return 100 if scenario.cluster.groups[0].plan.max_running == 2 else 150

    (chosen,) = best_changes_given(most_sessions, model="llama-3-8b", gpu="a100", max_running=2)
    assert chosen.name == "no limit on running requests"


def test_changes_are_ranked_and_those_within_the_noise_are_called_so(advice):
    table, now = advice.table, advice.current
    assert table["requests_per_hour"].is_sorted(descending=True)
    assert not row_of(advice, "FP8 KV")["within_noise"]
    for row in table.filter("within_noise").iter_rows(named=True):
        assert row["seed_low"] <= 1.05 * now["seed_high"]
        assert (
            f"{row['change']}, "
            not in repr(advice).partition("Start the")[0].partition("alone:")[2]
        )
    assert "(noise)" in repr(advice)
    assert advice.combination["requests_per_hour"] > advice.best["requests_per_hour"]
    assert (advice.combination["gpus"], advice.combination["kv_dtype"]) == (8, "fp8")


def test_costs_follow_the_prices(advice):
    host = row_of(advice, "a KV tier in host memory")
    assert advice.current["monthly_usd"] == 8 * 2 * 730
    assert host["monthly_usd"] == pytest.approx(8 * 2 * 730 + 2 * host["host_memory_bytes"] / 1e9)
    assert host["million_requests_usd"] == pytest.approx(
        1e6 * host["monthly_usd"] / (730 * host["requests_per_hour"])
    )


@pytest.mark.parametrize(
    ("gpus", "usd_per_hour"), [(["b200"], 5), (["h100", "h200"], 2.5 + 3), (["own.toml"], None)]
)
def test_each_gpu_costs_its_usual_rent(gpus, usd_per_hour, unseen_store, tmp_path, monkeypatch):
    def only_fp8(*arguments):
        return [one for one in changes_to(*arguments) if one.kind == "precision"]

    monkeypatch.setattr(api, "changes_to", only_fp8)
    monkeypatch.chdir(tmp_path)
    figures = "memory_gib = 80\nmemory_gb_per_s = 3000\nlink_gb_per_s = 400\nbf16_tflops = 900"
    (tmp_path / "own.toml").write_text(f'name = "own"\n{figures}')
    replicas = (f'[[replicas]]\ngpu = "{gpu}"\ncapacity = "200k"\n' for gpu in gpus)
    (tmp_path / "cluster.toml").write_text("".join(replicas))
    advice = agenttrace.advise(
        unseen_store, cluster_file="cluster.toml", model="llama-3-8b", seed=0, max_gap_s=1
    )
    assert advice.current["gpus"] == len(gpus)
    assert advice.current["monthly_usd"] == (usd_per_hour and 730 * usd_per_hour)
    assert ("own has no usual rent" in repr(advice)) == (usd_per_hour is None)
    assert "With FP8 KV too, the best carries" in repr(advice)


def test_it_gives_only_the_settings_that_change(advice):
    assert "--kv-cache-dtype fp8" in row_of(advice, "FP8 KV")["how"]
    assert "router" not in row_of(advice, "FP8 KV")["how"]
    assert "--long-prefill-token-threshold" in advice.table.filter(kind="cap")["how"].item()


def test_the_answer_opens_with_the_best_deployments_figures(advice):
    best, now = advice.best, advice.current
    saving = 1 - best["monthly_usd"] / now["monthly_usd"] / best["gain"]
    _, rate, gain, cost, *_ = repr(advice).splitlines()
    assert rate.startswith(f"{best['requests_per_hour']:,.0f} requests an hour")
    assert gain.startswith(f"{best['gain']:.1f} times")
    assert cost.startswith(f"{saving:.0%} less")


def test_a_pipeline_and_its_page_open_with_the_answer(unseen_store, tmp_path, capsys):
    pipeline = tmp_path / "pipeline.toml"
    pipeline.write_text(
        f"logs = '{unseen_store.path}'\n[advise]\nreplicas = 1\nseed = 0\nmax_gap_s = 5"
    )
    _, out, _ = run_command(capsys, "run", pipeline, "--out", tmp_path / "out")
    assert out.startswith("The answer")
    assert f"agenttrace advise {unseen_store.path} --model" in out
    page = (tmp_path / "out" / "report.html").read_text()
    assert page.count("is what the best deployment") == 1
    assert page.index("The answer") < page.index("<details") < page.index("<table")
    _, out, _ = run_command(capsys, "run", pipeline, "--out", tmp_path / "out", "--json")
    assert json.loads(out)["steps_run"] == 0
    assert {"change", "gain", "how"} < json.loads(out)["advice"]["pipeline"]["changes"][0].keys()


def test_a_change_too_good_to_simulate_keeps_its_row(unseen_store, monkeypatch):
    monkeypatch.setattr(steady.Pace, "most_sessions", 6)
    advice = agenttrace.advise(unseen_store, **PRESENT | {"replicas": 1, "seed": 0})
    assert not advice.current["at_least"]
    assert advice.table["at_least"][0]
    assert "(or more)" in repr(advice)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_default_router_is_one_that_the_engine_has(engine):
    design, _ = api.present_deployment(AdviseOptions(engine=engine))
    assert design.router in ENGINES[engine].offers["router"]


def test_it_starts_from_one_deployment():
    with pytest.raises(InputError, match="one value for each option"):
        agenttrace.advise("no-logs", replicas="2,4")
    with pytest.raises(InputError, match="written in Python"):
        agenttrace.advise("no-logs", router=lambda request, replicas: 0)


def clusters_with(change, text, tmp_path):
    """The cluster of that file before and after the change."""
    (path := tmp_path / "cluster.toml").write_text(text)
    options = AdviseOptions(cluster_file=path, model="llama-3-70b", gpu="h100", **TIER)
    (present,) = scenarios_of(options)
    changes = changes_to(present, ENGINES["vllm"], options, np.array([2]))
    *_, chosen = (one for one in changes if one.name == change)
    return present.cluster, present.cluster.but(**chosen.options(present.cluster))


@pytest.mark.parametrize("other", ['gpu = "h200"', 'model = "llama-3-8b"'])
def test_unlike_replicas_each_keep_their_own_stated_capacity(other, tmp_path):
    text = f'[[replicas]]\ncapacity = "100k"\n[[replicas]]\n{other}\ncapacity = "900k"'
    before, after = clusters_with("FP8 KV", text, tmp_path)
    assert [group.capacity_tokens for group in before.groups] == [100_000, 900_000]
    assert [group.capacity_tokens for group in after.groups] == pytest.approx([2e5, 18e5], 1e-4)


@pytest.mark.parametrize(
    ("name", "change", "tiers"),
    [
        ("ssd", "a KV tier in host memory", [("host", 1_677_721, None), ("ssd", 1000, 3)]),
        ("host", "tensor parallelism 8", [("host", 2000, 3)]),
    ],
)
def test_a_files_tier_keeps_its_speed_and_stays_under_the_host(name, change, tiers, tmp_path):
    text = f'[[replicas]]\ncount = 2\n[[tiers]]\nname = "{name}"\ncapacity = 1000\ngb_per_s = 3'
    _, after = clusters_with(change, text, tmp_path)
    assert [(t.name, after.tier_tokens(t.name), t.gb_per_s) for t in after.plan.tiers] == tiers


@pytest.mark.parametrize(("short_prompts", "is_offered"), [(1, True), (4, False)])
def test_only_a_system_prompt_that_can_exist_is_shortened(short_prompts, is_offered):
    input_tokens = np.repeat([900, 20_000], [short_prompts, 10 - short_prompts])
    options = AdviseOptions.of(PRESENT)
    changes = changes_to(scenarios_of(options)[0], ENGINES["vllm"], options, input_tokens)
    assert any("system prompt" in change.name for change in changes) == is_offered


def test_no_ratio_is_given_over_a_deployment_that_misses_the_slo_when_idle(unseen_store):
    advice = agenttrace.advise(unseen_store, **PRESENT | {"slo_ttft_s": 0.05, "seed": 0})
    assert advice.current["requests_per_hour"] == 0
    assert advice.table["gain"].null_count() == advice.table.height
    assert "It would meet --slo-ttft-s" in repr(advice)
    assert "times as much" not in repr(advice)


@pytest.mark.parametrize("engine", list(ENGINES))
@pytest.mark.parametrize(
    ("model", "layout", "copies"),
    [
        # Eight KV heads on eight GPUs, two on four, and a latent that every GPU holds whole.
        ("qwen3-coder-480b", {"tensor_parallel": 8}, {}),
        ("qwen3.5-397b-a17b", {"tensor_parallel": 4}, dict.fromkeys(ENGINES, 2)),
        ("glm-5", {"tensor_parallel": 8}, {"sglang": 8, "tensorrt-llm": 8}),
        ("glm-5", {"tensor_parallel": 1, "data_parallel": 8}, {}),
    ],
)
def test_the_host_memory_of_a_command_is_what_was_simulated_and_priced(
    engine, model, layout, copies, unseen_store, monkeypatch
):
    def only_the_tier(*arguments):
        return [one for one in changes_to(*arguments) if one.kind == "tier"][-1:]

    monkeypatch.setattr(api, "changes_to", only_the_tier)
    monkeypatch.setattr(steady.Pace, "most_sessions", 1)
    setting = {"model": model, "weight_dtype": "fp8", "gpu": "b200", "replicas": 1, "seed": 0}
    advice = agenttrace.advise(
        unseen_store, engine=engine, max_gap_s=1, **setting, **layout, **TIER
    )
    row = advice.table.row(0, named=True)
    pools = {"cpu_bytes_to_use": row["data_parallel"], "host_cache_size": row["gpus"]}
    flag, amount = re.search(rf"({'|'.join(pools)}|hicache-size)\W+(\d+)", row["how"]).groups()
    printed_bytes = int(amount) * pools.get(flag, row["gpus"] * 10**9)
    assert printed_bytes == row["host_memory_bytes"] == pytest.approx(row["gpus"] * 2**37, 0.01)
    assert row["monthly_usd"] - advice.current["monthly_usd"] == pytest.approx(2e-9 * printed_bytes)

    size = {"host_capacity": f"{128 * row['gpus']}GiB", "engine": engine}
    cluster = scenarios_of(AdviseOptions(**setting, **layout, **size))[0].cluster
    token_bytes = cluster.groups[0].model.kv_bytes_per_token * copies.get(engine, 1)
    assert set(cluster.tier_blocks(1).flat) == {printed_bytes // token_bytes // cluster.ranks}
