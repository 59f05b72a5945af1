import random

import pytest

import agenttrace
import agenttrace_predictors
from support.stores import hashed_request, store_of


def sessions(seed):
    """A reply that calls no tool ends its session. After one of 4,000 tokens, the context keeps
    only its first block. Any other is followed in 3 s by a prompt that extends it."""
    draw, facts = random.Random(seed), []
    for session in range(80):
        prompt, time_s, calls_tool = [10**6 * (100 * seed + session + 1)], 0, True
        while calls_tool:
            prompt += [prompt[0] + 10 * len(facts) + n + 1 for n in range(9 - seed)]
            calls_tool, output = draw.random() < 0.9, 4000 if draw.random() < 0.15 else 100
            fields = {"calls_tool": calls_tool, "output_tokens": output, "output_exact": True}
            fields |= {
                "session_id": f"{seed}-{session}",
                "clock": "session",
                "end_us": 10**6 * (time_s + 1),
            }
            facts.append(hashed_request(len(facts), prompt, time_s=time_s, **fields))
            prompt, time_s = prompt[:1] if output == 4000 else prompt, time_s + 4
    return store_of(facts)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    out = tmp_path_factory.mktemp("models")
    return agenttrace.fit(sessions(0), predictor="reuse", holdout=0, out=out).models


def test_it_tells_an_extended_prompt_from_a_rewritten_and_an_ended_one(models):
    def answer(**inputs):
        usual = {"input_tokens": 28, "output_tokens": 100, "tool_count": 1, "turn": 2}
        return agenttrace_predictors.load(models)["reuse"].predict(**usual | inputs)

    extended, rewritten = answer(), answer(output_tokens=4000)
    assert extended["reused_share"] > 0.9 and rewritten["chance"] > 0.9
    assert rewritten["reused_share"] < 0.25
    assert rewritten["retention"][0] < extended["retention"][0] / 3
    assert answer(tool_count=0)["chance"] < 0.4
    assert answer(declared_end=True)["chance"] <= 0.02 + 1e-6


def test_knowing_which_prompts_are_dead_wins_more_of_beladys_gain_than_waiting_to_see(models):
    metrics = agenttrace.evaluate(models, sessions(1)).metrics["reuse"]
    assert 1 >= metrics["belady_share"] > metrics["belady_share_stale_first"] + 0.1
    assert metrics["share_loss"] < metrics["share_loss_one_value"] / 2


def test_on_real_sessions_it_wins_a_share_that_stale_first_does_not(real_store, real_models):
    found = agenttrace.evaluate(real_models("weka/train", "reuse"), real_store("weka/test"))
    assert (
        found.metrics["reuse"]["belady_share"]
        > 0.3
        > found.metrics["reuse"]["belady_share_stale_first"]
    )
