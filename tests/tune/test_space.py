import pytest

from agenttrace.base.errors import InputError
from agenttrace.base.options import parse_spec
from agenttrace.experiment.cluster.scenario import REGISTRIES
from agenttrace.studies.tune.objectives import Objective
from agenttrace.studies.tune.space import search_space

optuna = pytest.importorskip("optuna")
TUNABLE = [
    (part, name)
    for part, registry in REGISTRIES.items()
    for name, entry in registry.items()
    if {parameter.name for parameter in entry.parameters} - {"seed", "noise"}
]


@pytest.mark.parametrize(("part", "name"), TUNABLE)
def test_every_draw_is_a_valid_spec_and_the_search_starts_at_the_defaults(part, name):
    space = search_space({part: name}, REGISTRIES)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.enqueue_trial({each.key: each.first_draw() for each in space.dimensions})
    trials = [study.ask() for _ in range(4)]
    for trial in trials:
        values = {each.key: each.draw(trial) for each in space.dimensions}
        parsed = parse_spec(part, space.specs(values)[part], REGISTRIES[part]).values
        assert {key: parsed[key.partition(".")[2]] for key in values} == values
    for each in space.dimensions:
        if each.parameter.default:
            assert each.draw(trials[0]) == pytest.approx(each.parameter.default, rel=0.005)


def test_a_value_fixes_a_parameter_and_a_range_bounds_it():
    space = search_space({"router": "dynamo:host_credit=0.5:prefill_weight=1..100"}, REGISTRIES)
    weight, credit = space.dimensions
    assert (weight.low, weight.high) == (1, 100)
    assert space.specs({weight.key: 10.0, credit.key: 0.25}) == {
        "router": "dynamo:host_credit=0.5:prefill_weight=10:disk_credit=0.25"
    }


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("lmetric", "no parameter to tune in lmetric"),
        ("dynamo:prefill_weight=5..2", "not a range of rising numbers"),
        ("dynamo:prefill_weight=1..5000", "must be a number from 0 to 100"),
        ("dynamo:prefil_weight=1..2", "Did you mean 'prefill_weight'"),
    ],
)
def test_a_bad_space_is_explained(spec, message):
    with pytest.raises(InputError, match=message):
        search_space({"router": spec}, REGISTRIES)


def test_a_latency_cannot_be_won_by_rejecting_more():
    default, harsher = [{"rejected": 3}], [{"rejected": 4}]
    assert Objective("ttft_p99_s").is_fair(default, default)
    assert not Objective("ttft_p99_s").is_fair(harsher, default)
    assert Objective("goodput_per_s").is_fair(harsher, default)
