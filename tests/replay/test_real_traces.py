import json

import numpy as np
import pytest

import agenttrace
import agenttrace_predictors
from agenttrace.workload.snapshot import Workload
from support.replaying import hits

pytestmark = pytest.mark.filterwarnings("ignore:concurrency 128 is over half")


def test_every_expected_row_is_reproduced(real_data, real_store):
    expected_rows = json.loads((real_data / "expected_replay.json").read_text())
    assert len(expected_rows) == 24
    for expected in expected_rows:
        (row,) = agenttrace.replay(
            real_store(expected.pop("trace")),
            policy=expected["policy"],
            capacity=expected["capacity_tokens"],
            concurrency=expected["concurrency"],
        ).to_json()
        assert {key: row[key] for key in expected} == expected


def test_learned_closes_half_the_gap_on_weka(real_store, real_models):
    gaps = [
        agenttrace.replay(
            real_store("weka/test"),
            policy="learned",
            capacity="1M,2M,4M",
            concurrency=concurrency,
            models=real_models("weka/train", "return-time"),
        ).table["gap_closed"]
        for concurrency in (32, 128)
    ]
    assert np.mean(gaps) >= 0.54


def test_learned_sees_no_future_on_weka(real_store, real_models):
    models = agenttrace_predictors.load(real_models("weka/train", "return-time"), threads=0)
    workload = Workload.from_store(real_store("weka/test")).retime(32)
    whole = hits(workload, "learned", 1_000_000 // 64, models)
    for moment_us in np.quantile(workload.time_us, [0.1, 0.4]):
        earlier = hits(workload.known_at(int(moment_us)), "learned", 1_000_000 // 64, models)
        assert earlier == whole[: len(earlier)]
