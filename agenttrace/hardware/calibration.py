"""Corrects the estimated costs by latencies that the user measured, and keeps the correction."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np
import polars as pl

from agenttrace.base.errors import InputError, located
from agenttrace.base.results import Result, Section
from agenttrace.base.wording import counted
from agenttrace.hardware.cost import Cost
from agenttrace.hardware.cost_fit import TERMS, Fit, fit_cost, scaled
from agenttrace.hardware.deployment import Deployment, deploy
from agenttrace.hardware.estimate import LatencyError, estimate_cost
from agenttrace.hardware.latency_logs import as_file, read_latencies
from agenttrace.hardware.measurements import (
    Measurements,
    measurements_of,
    prefill_columns,
    tpot_s,
    ttft_s,
)
from agenttrace.hardware.models import find_model
from agenttrace.hardware.precision import WEIGHT_BITS
from agenttrace.workload.source import Source

# A calibration is judged by four latencies, at about an agent's context length.
AGENT_TOKENS = 64_000
_BATCH, _TURN_TOKENS = 16, 1000
# One of them counts as measured if this many rows are like it: with prompts of over a ninth of
# that length, and with at most or at least this many decodes.
_LIKE_ROWS, _LONG_SHARE, _LONE_DECODES, _BATCH_DECODES = 3, 0.11, 2.5, 3.5
_WANTED = {
    "prefill": "long uncached prompts that did not queue",
    "cached turn": "long cached prompts that did not queue",
    "lone stream": "replies that decoded alone or in pairs",
    "batch": "replies to long prompts that decoded four or more at once",
}
# An overloaded log explains its stalls by a slow step. So a lone stream that was not measured is
# not believed to take more than this many times its estimate.
_MAX_UNMEASURED_FACTOR = 2
_MAX_TPOT_ERROR = 0.3
# For a GPU that we did not expect to pad its batches.
_USUAL_SLOTS = 128
# Another way of reading a batch is believed if it leaves less than this of the TPOTs' error,
# by more than rounding.
_BETTER_SHARE, _LEAST_GAIN = 0.7, 0.001


class _Case(msgspec.Struct, frozen=True):
    name: str
    tokens: int
    estimated_s: float
    calibrated_s: float
    measured_rows: int


class _Record(msgspec.Struct, frozen=True, kw_only=True):
    """A calibration's file. It has costs, not factors, so that it outlives a change of estimate."""

    agenttrace_calibration: Literal[1]
    model: str
    parameters: int
    gpu: str
    weight_dtype: str
    kv_dtype: str
    tensor_parallel: int
    data_parallel: int
    expert_parallel: int
    engine: str
    cost: Cost
    ttft_error: float | None
    tpot_error: float | None
    cases: tuple[_Case, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Calibration(Result):
    """Costs that were fitted to a real server. They carry over to other layouts and precisions, as
    a factor for each term of the estimate."""

    _record: _Record
    _measured_on: Deployment

    @property
    def error(self) -> LatencyError:
        """The median errors of TTFT and TPOT, on rows held out of the fit."""
        return LatencyError(self._record.ttft_error, self._record.tpot_error)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was measured, and what the measurements do not show."""
        return self._record.notes

    @property
    def table(self) -> pl.DataFrame:
        """Four typical latencies, as estimated and as calibrated."""
        return pl.DataFrame(msgspec.to_builtins(list(self._record.cases)))

    def cost(self, deployment: Deployment, engine: str = "vllm") -> Cost:
        """The calibrated costs of the measured model, however it is served.

        Parameters
        ----------
        deployment, engine
            The model on one replica, and the name of the engine that serves it.
        """
        fitted, estimate = self._record.cost, estimate_cost(deployment, engine=engine)
        was = estimate_cost(self._measured_on, engine=self._record.engine)
        factors = [getattr(fitted, t) / getattr(was, t) if getattr(was, t) else 1 for t in TERMS]
        for name in ("attention_slots", "even_decodes"):
            if getattr(fitted, name) != getattr(was, name):
                estimate = msgspec.structs.replace(estimate, **{name: getattr(fitted, name)})
        return scaled(estimate, np.array(factors))

    def to_json(self) -> Any:
        """What its file holds."""
        return msgspec.to_builtins(self._record)

    def _sections(self) -> list[Section]:
        legend = (
            f"The first two are TTFTs, where a turn adds {_TURN_TOKENS:,} tokens. The others are "
            f"TPOTs, where a batch has {_BATCH} requests."
        )
        return [Section("Calibration", self.table, [legend, *self.notes])]


def calibrate(
    source: Source | Calibration, stated: Deployment, step_tokens: int, engine: str = "vllm"
) -> Calibration:
    """What a study makes of its ``calibration``. Measurements are taken to be of ``stated``."""
    if isinstance(source, Calibration):
        return _on(source.to_json(), stated)
    if (file := as_file(source)) and file.head_has_keys("agenttrace_calibration"):
        with located(file.location):
            return _on(msgspec.json.decode(file.read() or b""), stated)
    return fit_calibration(source, stated, step_tokens, engine, is_strict=False)


def _on(saved: Any, stated: Deployment) -> Calibration:
    record = msgspec.convert(saved, _Record)
    if (record.parameters, record.gpu) != (stated.model.parameters, stated.gpu.name):
        raise InputError(
            f"the calibration is of {record.model} on {record.gpu}, not of {stated.model.name} on "
            f"{stated.gpu.name}. Give the same --model and --gpu."
        )
    # Weights in a format that only a checkpoint can declare are that checkpoint's.
    weight_dtype = record.weight_dtype if record.weight_dtype in WEIGHT_BITS else None
    model = find_model(stated.model.name, weight_dtype, record.kv_dtype)
    degrees = record.tensor_parallel, record.data_parallel, record.expert_parallel
    return Calibration(record, deploy(model, stated.gpu, *degrees))


def fit_calibration(
    source: Source,
    measured_on: Deployment,
    step_tokens: int,
    engine: str,
    *,
    is_strict: bool = True,
    tokens: int = AGENT_TOKENS,
) -> Calibration:
    """Fits the costs to measured latencies, and checks the fit at a context of ``tokens``.

    ``is_strict`` refuses measurements that lack a latency, or that the fit predicts badly.
    Otherwise the notes say so.
    """
    latencies, estimate = read_latencies(source), estimate_cost(measured_on, engine=engine)

    def fitted(slots: int, even_decodes: int) -> Fit:
        cost = msgspec.structs.replace(estimate, attention_slots=slots, even_decodes=even_decodes)
        return fit_cost(cost, measurements_of(latencies, step_tokens, cost))

    # A kernel pads a batch, spreads a large one unevenly, or does neither.
    expected = estimate.attention_slots, estimate.even_decodes
    others = {(0, 0), (estimate.attention_slots or _USUAL_SLOTS, 0)} - {expected}
    fit = fitted(*expected)
    other = min((fitted(*each) for each in sorted(others)), key=lambda each: each.mean_tpot_error)
    if other.mean_tpot_error + _LEAST_GAIN < _BETTER_SHARE * fit.mean_tpot_error:
        fit = other

    tokens = min(tokens, measured_on.model.context_tokens or tokens)
    cases, error = _cases(fit, tokens, step_tokens), fit.held_out_error()
    notes = _notes(fit.measured, measured_on, error)
    for case in (case for case in cases if case.measured_rows < _LIKE_ROWS):
        doubt = (
            f"The measurements do not determine the time of a {case.name}: they have "
            f"{case.measured_rows} {_WANTED[case.name]}, and need {_LIKE_ROWS}."
        )
        is_far = case.calibrated_s > _MAX_UNMEASURED_FACTOR * case.estimated_s
        # Benchmarks seldom hit the cache, and their whole prefills bound a cached turn's time.
        if (is_strict and case.name != "cached turn") or (case.name == "lone stream" and is_far):
            raise InputError(f"{doubt} `agenttrace calibrate URL` measures all that is needed.")
        notes.append(doubt)
    if is_strict and (error.tpot or 0) > _MAX_TPOT_ERROR:
        raise InputError(
            f"no step cost explains the measurements: on rows held out of the fit, {error}. The "
            "server may have stalled, or served requests that they lack."
        )
    record = _Record(
        agenttrace_calibration=1,
        **measured_on.labels(),  # type: ignore[arg-type]
        parameters=measured_on.model.parameters,
        engine=engine,
        cost=fit.cost,
        ttft_error=error.ttft,
        tpot_error=error.tpot,
        cases=cases,
        notes=tuple(notes),
    )
    return Calibration(record, measured_on)


def _cases(fit: Fit, tokens: int, step_tokens: int) -> tuple[_Case, ...]:
    prompts = pl.DataFrame(
        {"input_tokens": tokens, "cached_tokens": [0, max(0, tokens - _TURN_TOKENS)]}
    )
    prefills = prompts.with_columns(**prefill_columns(step_tokens), decodes=0, read_tokens=0)
    counts = np.array([1, _BATCH])
    decodes = pl.DataFrame(
        {"decodes": counts, "read_tokens": fit.cost.read_tokens(counts, counts * tokens, tokens)}
    ).with_columns(**dict.fromkeys(prefill_columns(step_tokens), 0))
    estimated_s, calibrated_s = (
        np.append(ttft_s(cost, prefills), tpot_s(cost, decodes)).tolist()
        for cost in (fit.estimate, fit.cost)
    )
    new, count, long_tokens = pl.col("new_tokens"), pl.col("decodes"), _LONG_SHARE * tokens
    ttfts, tpots = fit.measured.ttfts, fit.measured.tpots
    alike = (
        ttfts.filter(new > long_tokens),
        ttfts.filter(pl.col("input_tokens") - new > long_tokens),
        tpots.filter(count < _LONE_DECODES, ~pl.col("is_queued")),
        tpots.filter(count > _BATCH_DECODES, pl.col("read_tokens") > count * long_tokens),
    )
    cases = zip(_WANTED, estimated_s, calibrated_s, alike, strict=True)
    return tuple(_Case(name, tokens, was_s, s, rows.height) for name, was_s, s, rows in cases)


def _notes(measured: Measurements, measured_on: Deployment, error: LatencyError) -> list[str]:
    notes = [
        f"Latencies are calibrated on {counted(measured.ttfts.height, 'TTFT')} and "
        f"{counted(measured.tpots.height, 'TPOT')}, taken to be of {measured_on}. On rows held "
        f"out of the fit, {error}."
    ]
    if measured.unusable:
        notes.append(
            f"It leaves out {counted(measured.unusable, 'row')} with no length or latency."
        )
    if measured.queued:
        notes.append(f"It leaves out {counted(measured.queued, 'TTFT')} with queueing.")
    if not measured.knows_cached_tokens:
        notes.append(
            "The measurements have no cached_tokens, so a prompt was taken to hit all of its "
            "reusable_tokens, or nothing where those are unknown. Check that it did."
        )
    return notes
