"""The plug-in's rules: by hand, and the core's beside their twins in agenttrace_predictors."""

import random
from dataclasses import replace

import numpy as np
import pytest

from agenttrace.experiment.cluster.scenario import Slo
from agenttrace.hardware.cost import Cost
from agenttrace.training.belady_share import claims_of
from agenttrace_predictors.plugin import contexts, pacing, retention, turns
from agenttrace_predictors.plugin.contexts import Claims, Context
from agenttrace_predictors.plugin.costs import StepCosts
from agenttrace_predictors.plugin.history import declared
from agenttrace_predictors.plugin.settings import Settings
from support.clusters import Call, blocks, cluster_of, group, run, simulator_of


def times(calls, cost, settings, capacity=10**5, step_tokens=64):
    queue = "slack" + "".join(
        f":{name}={getattr(settings, name)}"
        for name in ("burst", "backlog", "late", "max_wait", "max_rest", "pin_wait", "aging")
    )
    cluster = cluster_of(group(cost=cost, capacity=capacity, step_tokens=step_tokens))
    slo = Slo(settings.slo_ttft_s, settings.slo_tpot_s)
    outcome = run(calls, cluster, queue=queue, policy="reuse", slo=slo).outcome
    return outcome["first_token_s"].tolist(), outcome["finish_s"].tolist()


def test_a_prefill_waits_until_the_stream_has_the_lead_to_spare():
    """A step takes 1 s and a prompt's token 1 s more. The stream starts at 2, and each of its steps
    puts it 2 s further ahead of a target of 3. At 5 it leads by the burst of 6, of which the second
    prompt takes 4. Its last two tokens follow that step."""
    calls = [Call(0, "a", output=7), Call(2.5, "wxyz")]
    settings = Settings(slo_ttft_s=100, slo_tpot_s=3, burst=0.06)
    assert times(calls, Cost(1, 1, decode_s=0), settings) == ([2, 10], [12, 10])


def test_a_long_prompt_goes_first_once_it_has_waited_for_the_bound():
    """Each step has room for one of the short prompts, which never run out."""
    shorts = [Call(n, blocks(100 + 8 * n, 8)) for n in range(60)]
    calls, settings = (
        [shorts[0], Call(0, blocks(0, 24)), *shorts[1:]],
        Settings(1, max_wait=20, aging=0),
    )
    first_token_s, _ = times(calls, Cost(0.5, 0.0625), settings, step_tokens=8)
    assert first_token_s[1] == 20 + 3


def test_a_cold_prompt_waits_rather_than_evict_a_pinned_context():
    """There is room for the stream and one of the other two."""
    calls = [
        Call(0, blocks(0, 39), session="a"),
        Call(0, "s", output=30),
        Call(0.5, blocks(0, 40), session="a"),
        Call(5, blocks(100, 40)),
        Call(10, blocks(0, 41), session="a"),
    ]
    cluster, slo = cluster_of(group(capacity=85)), Slo(10, 1000)

    def hit_blocks(queue):
        return run(calls, cluster, queue=queue, policy="reuse", slo=slo).outcome["hit_blocks"][4]

    assert hit_blocks("slack") == 40 > hit_blocks("slack:pin_rate=10")


@pytest.mark.parametrize(
    ("max_rest", "finish_s"), [(1, [2001, 2001, 2001, 2001, 2501]), (0, [4001] * 5)]
)
def test_a_fifth_stream_rests_rather_than_have_the_batch_padded_to_eight(max_rest, finish_s):
    """A step's only cost to speak of is 50 s for each stream that the batch is padded to. All five
    have ten tokens to go at 1 s. Four take 200 s a token, five 400 s, and the last alone 50 s."""
    calls = [Call(0, blocks(10**5 * n, 50_000), output=11) for n in range(5)]
    cost = Cost(1e-9, 4e-6, kv_read_s=1e-3, decode_s=0, attention_slots=8)
    settings = Settings(10**4, 1000, max_rest=max_rest)
    assert times(calls, cost, settings, 10**6, 10**6)[1] == pytest.approx(finish_s, rel=1e-3)


def best_size(cost, contexts):
    def rate(size):
        read = cost.read_tokens(size, size * np.mean(contexts), max(contexts))
        return size / cost.step_time_s(size, read) * (1.03 if size == len(contexts) else 1)

    return max(range(len(contexts), 0, -1), key=rate, default=0)


def times_by_pacing(calls, cost, settings, step_tokens=64):
    """One replica with memory to spare, stepped under the plug-in's own function."""
    computed, generated = ([0] * len(calls) for _ in range(2))
    first_token_s, finish_s, now_s = [np.nan] * len(calls), [np.nan] * len(calls), 0.0
    resting, turn_streams, turn_steps = {}, 0, 0
    while unfinished := [n for n in range(len(calls)) if np.isnan(finish_s[n])]:
        now_s = max(now_s, calls[unfinished[0]].at_s)
        streams = [n for n in unfinished if generated[n]]
        prefills = [
            pacing.Prefill(
                str(n),
                len(calls[n].prompt) - computed[n],
                float(cost.prefill_work_s(computed[n], len(calls[n].prompt))),
                now_s - calls[n].at_s,
                computed[n] > 0,
            )
            for n in unfinished
            if not generated[n] and calls[n].at_s <= now_s
        ]
        leads_s = {
            n: settings.slo_tpot_s * (generated[n] - 1) - (now_s - first_token_s[n])
            for n in streams
        }
        tokens_of = {n: len(calls[n].prompt) + generated[n] for n in streams}
        if len(streams) - len(resting) != turn_streams or (resting and turn_steps <= 0):
            size = best_size(cost, [*tokens_of.values()])
            max_rest_s = settings.max_rest * settings.slo_ttft_s
            resting = turns.resting(leads_s, resting, size, max_rest_s, now_s)
            turn_streams, turn_steps = len(streams) - len(resting), turns.TURN_STEPS
        batch, turn_steps = [tokens_of[n] for n in streams if n not in resting], turn_steps - 1
        slack_s = pacing.slack_s(leads_s.values(), sum(each.work_s for each in prefills), settings)
        plan = pacing.chunks(prefills, slack_s, step_tokens - len(streams), 10**6, bool, settings)
        read = cost.read_tokens(len(batch), sum(batch), max(batch, default=0))
        now_s += float(cost.step_time_s(len(batch), read))
        for n, tokens in ((int(key), tokens) for key, tokens in plan.items()):
            now_s += float(cost.prefill_work_s(computed[n], computed[n] + tokens))
            computed[n] += tokens
        for n in unfinished:
            if computed[n] == len(calls[n].prompt) and n not in resting:
                first_token_s[n] = first_token_s[n] if generated[n] else now_s
                generated[n] += 1
                finish_s[n] = now_s if generated[n] == calls[n].output else np.nan
    return first_token_s, finish_s


@pytest.mark.parametrize("seed", range(6))
def test_the_core_paces_and_takes_turns_as_the_plugin_does(seed):
    draw, kernel = random.Random(seed), [{}, {"even_decodes": 2}, {"attention_slots": 16}][seed % 3]
    starts_s = sorted(round(draw.uniform(0, 25), 3) for _ in range(60))
    calls = [
        Call(
            at_s - starts_s[0], blocks(1000 * n, draw.choice([3, 20, 300]) + n), draw.randint(1, 80)
        )
        for n, at_s in enumerate(starts_s)
    ]
    cost = Cost(0.0031, 0.00171, 1.3e-6, 1.7e-5, decode_s=0, **kernel)
    burst, backlog = draw.uniform(0, 0.1), draw.uniform(0.3, 2)
    settings = Settings(1.7, 0.0291, burst, backlog, max_wait=1000, max_rest=0.23)
    expected = times_by_pacing(calls, cost, settings)
    assert np.allclose(times(calls, cost, settings), expected, rtol=0, atol=1e-5)
    assert np.allclose(times(calls, cost, replace(settings, max_rest=0)), expected) == (not kernel)
    assert not np.allclose(
        run(calls, cluster_of(group(cost=cost, capacity=10**5))).outcome["finish_s"], expected[1]
    )


def session_prompts(draw):
    """Twelve sessions share a system prompt. Each has a head of its own, which a rewrite keeps."""
    latest, fresh = {}, iter(range(100, 10**6))
    for _ in range(300):
        session = min(draw.randrange(12), draw.randrange(12))
        head = (1, 2, 10 + session)
        before = latest.get(session, head) if draw.random() < 0.85 else head
        latest[session] = before = before[:40] + tuple(
            next(fresh) for _ in range(draw.randint(1, 5))
        )
        yield before


@pytest.mark.parametrize("seed", range(6))
def test_the_core_evicts_as_the_plugin_does(seed):
    draw, capacity = random.Random(seed), 160
    prompts = list(session_prompts(draw))
    worth = np.random.default_rng(seed).uniform(1, 2, (len(prompts), len(retention.IDLE_EDGES_S)))
    cached, hits = set(), []
    claims = Claims(lambda block, states_only: [block] * (block in cached))
    for number, prompt in enumerate(prompts):
        hashes, now_s = (
            [bytes(str(prompt[: n + 1]), "ascii") for n in range(len(prompt))],
            1.7 * number,
        )
        claims.arrive(context := Context(hashes))
        hits.append(len(cached.intersection(hashes)))
        cached.difference_update(claims.victims(len(cached.union(hashes)) - capacity, now_s))
        cached.update(hashes)
        claims.deepen(context, len(hashes))
        context.idle_since_s, context.worth = now_s, worth[number].tolist()

    compiled = simulator_of([Call(1.7 * n, prompt) for n, prompt in enumerate(prompts)]).compiled
    in_core = compiled.hit_blocks("reuse", claims_of(compiled, worth), capacity)
    assert in_core.tolist() == hits
    assert np.mean(compiled.hit_blocks("lru", {}, capacity) == hits) < 0.9


def test_contexts_past_the_limit_are_forgotten_and_their_blocks_still_go_oldest_first(monkeypatch):
    monkeypatch.setattr(contexts, "_MOST_CONTEXTS", 3)
    claims = Claims(lambda block, states_only: [block])
    for number in range(9):
        claims.add(Context([b"system", b"%d" % number], idle_since_s=2 * number, worth=[1] * 13), 2)
    assert len(claims.depths) == 3
    assert claims.victims(20, 20) == [*(b"%d" % number for number in range(9)), b"system"]


def test_step_costs_are_learned_in_spite_of_steps_that_stall():
    true, costs, draw = np.array([0.006, 2e-4, 1e-5, 2e-9]), StepCosts(), random.Random(0)
    for number in range(200):
        tokens = draw.randint(100, 8000)
        step = 1, draw.randint(0, 30), tokens, tokens * draw.uniform(0, 1e5)
        costs.observe(step, true @ step * draw.uniform(0.95, 1.05) + 30 * (number % 50 == 0))
    assert costs.work_s(50_000, 60_000) == pytest.approx(0.1 + 1.1, rel=0.05)
    assert costs.work_s(0, 4000) == pytest.approx(0.04 + 0.016, rel=0.15)


def sizes_chosen(sizes, draw, step_s):
    """Streams of uneven lengths come and go, between 6 and 16 at a time, and timing jitters."""
    contexts, chosen = [draw.uniform(0.2, 1.8) for _ in range(10)], []
    for _ in range(3000):
        if draw.random() < (16 - len(contexts)) / 10:
            contexts.append(draw.uniform(0.2, 1.8))
        else:
            contexts.pop(draw.randrange(len(contexts)))
        chosen.append((len(contexts), size := sizes.best(len(contexts))))
        for _ in range(draw.randint(1, 30)):
            stall = 50 * (draw.random() < 0.02)
            sizes.observe(size, step_s(contexts[:size]) * draw.uniform(0.9, 1.1) + stall)
    return np.transpose(chosen[-1000:])


@pytest.mark.parametrize("seed", range(3))
def test_a_costly_size_is_learned_from_the_steps_and_unlearned_once_it_is_cheap(seed):
    sizes, draw = turns.BatchSizes(), random.Random(seed)
    streams, size = sizes_chosen(sizes, draw, lambda c: 7 + sum(c) * (1.5 if len(c) > 11 else 1))
    assert np.mean(size == np.minimum(streams, 11)) > 0.95 > np.mean(streams <= 11) + 0.2
    for _ in range(2):
        streams, size = sizes_chosen(sizes, draw, lambda contexts: 7 + sum(contexts))
    assert np.mean(size == streams) > 0.99


@pytest.mark.parametrize(
    ("session_id", "expected"),
    [
        ("agenttrace:1f;end", (True, None)),
        ("agenttrace:1f;compacting", (True, None)),
        ("agenttrace:1f;compacted;wait=2.5", (False, 2.5)),
        ("agenttrace:1f;wait=²", (False, None)),
        ("mine;end", (False, None)),
        (None, (False, None)),
    ],
)
def test_only_the_gateways_words_are_believed(session_id, expected):
    assert declared(session_id) == expected
