"""What a fit does to the bundle that is already in its folder."""

import contextlib
import json
import os
import shutil

import polars as pl
import pytest

import agenttrace
import agenttrace_predictors
from agenttrace.training.bundle_folder import install, sole_writer
from support.nightly_logs import day_of_calls
from support.stores import workload_of


@pytest.fixture
def bundle(synthetic_models, tmp_path):
    return shutil.copytree(synthetic_models, tmp_path / "models")


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("predictor", ["tool-latency", None])
def test_a_failed_fit_leaves_the_bundle(bundle, predictor):
    before = files(bundle)
    with pytest.raises(agenttrace.InputError, match="tool-latency: the logs name no tool calls"):
        agenttrace.fit(workload_of("abcd").store, predictor=predictor, out=bundle)
    assert files(bundle) == before


def test_fit_does_not_replace_other_files(bundle, synthetic_store):
    (bundle / "notes.txt").write_text("mine")
    with pytest.raises(agenttrace.InputError, match=r"holds notes\.txt"):
        agenttrace.fit(synthetic_store, out=bundle)


def test_a_fit_of_one_predictor_keeps_the_others_and_can_be_undone(
    bundle, synthetic_store, unseen_store
):
    (bundle / "learned.toml").write_text('queue = "learned:price=2"')
    before, old = files(bundle), agenttrace_predictors.load(bundle)
    agenttrace.fit(unseen_store, predictor="tool-intent", out=bundle)
    after, new = files(bundle), agenttrace_predictors.load(bundle)
    assert after.keys() == before.keys()
    changed = {name for name in before if before[name] != after[name]}
    assert changed == {
        "tool-intent.onnx",
        "manifest.json",
        "MODEL_CARD.md",
        "calibration.png",
        "test-vectors.json",
    }
    figures = [each.manifest["predictors"]["return-time"]["metrics"] for each in (old, new)]
    assert figures[0] == figures[1]
    assert b"`return-time` is from an earlier fit" in after["MODEL_CARD.md"]
    # What the other predictors were trained on still counts as seen.
    assert "without 32 seen" in repr(agenttrace.evaluate(bundle, synthetic_store))
    for expected in (before, after):
        agenttrace.restore(bundle)
        assert files(bundle) == expected


def test_a_damaged_bundle_is_replaced_only_by_a_fit_that_loses_nothing(bundle, unseen_store):
    (bundle / "tool-intent.onnx").write_bytes(b"cut")
    with pytest.raises(agenttrace.InputError, match="checksum"):
        agenttrace.fit(unseen_store, predictor="tool-intent", out=bundle, holdout=0)
    alone = agenttrace.fit(
        unseen_store, predictor="tool-intent", out=bundle.with_name("alone"), holdout=0
    ).models
    whole = files(alone)
    (alone / "tool-intent.onnx").write_bytes(b"cut")
    agenttrace.fit(unseen_store, predictor="tool-intent", out=alone, holdout=0)
    assert files(alone) == whole


def test_there_is_nothing_to_restore_at_first(bundle):
    with pytest.raises(agenttrace.InputError, match="no earlier bundle"):
        agenttrace.restore(bundle)


def test_plain_words_do_not_stay_in_a_hashed_bundle(bundle, synthetic_store):
    with pytest.raises(agenttrace.InputError, match=r"return-time .* in plain text"):
        agenttrace.fit(synthetic_store, predictor="tool-intent", out=bundle, hash_vocabulary=True)


def named(model):
    return day_of_calls(1, 20).with_columns(model=pl.lit(model))


def test_the_words_of_a_replaced_predictor_go_with_it(tmp_path):
    for predictor, is_hashed in (
        ("return-time", True),
        ("output-length", False),
        ("output-length", True),
    ):
        options = {"predictor": predictor, "hash_vocabulary": is_hashed, "holdout": 0}
        agenttrace.fit(named("orchid"), out=tmp_path / "live", **options)
        assert (b"orchid" in b"".join(files(tmp_path / "live").values())) == (not is_hashed)


def test_a_model_that_is_named_by_its_folder_stays_out_of_the_bundle(tmp_path):
    agenttrace.fit(named("/home/orchid/models/llama"), out=tmp_path / "live", holdout=0)
    assert b"orchid" not in b"".join(files(tmp_path / "live").values())


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_leaves_a_whole_bundle_and_the_one_before(
    synthetic_models, tmp_path, monkeypatch
):
    source = json.loads((synthetic_models / "manifest.json").read_text())

    def only(name):
        entry = source["predictors"][name] | {"methods": {}}
        manifest = source | {"predictors": {name: entry}, "files": [entry["file"]]}
        graph = (synthetic_models / entry["file"]).read_bytes()
        return {entry["file"]: graph, "manifest.json": json.dumps(manifest).encode()}

    def put(folder, name):
        with sole_writer(folder):
            install(folder, only(name))

    def dying(call, steps):
        def step(*arguments, **keywords):
            # Nothing runs after a kill, so every later step fails too.
            if not steps or not steps.pop():
                raise Killed
            return call(*arguments, **keywords)

        return step

    names, found = ["tool-intent", "return-time", "output-length"], []
    for count in range(40):
        folder, steps = tmp_path / str(count), [True] * count
        put(folder, names[0])
        (folder / "learned.toml").write_text("tuned")
        put(folder, names[1])
        with monkeypatch.context() as patch:
            for call in ("rename", "replace", "unlink", "rmdir", "mkdir", "fsync"):
                patch.setattr(os, call, dying(getattr(os, call), steps))
            with contextlib.suppress(Killed):
                put(folder, names[2])
        (live,) = agenttrace_predictors.load(folder)
        found.append(live)
        agenttrace.restore(folder)
        assert files(folder) == only(names[names.index(live) - 1]) | {"learned.toml": b"tuned"}
    assert steps, "the last attempt must have run to its end"
    assert found == sorted(found, key=names.index)
    assert set(found) == set(names[1:])
