"""One run's outcome, and the measures taken from it. Each is worked out when first asked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from agenttrace.core import Array
from agenttrace.experiment.cluster.causes import Bounds, find_bounds
from agenttrace.experiment.cluster.scenario import Scenario
from agenttrace.experiment.cluster.trace import Trace
from agenttrace.workload.compiled import Compiled

# In the order of the core's Fate.
FATES = ("served", "too_large", "turned_away")
_MOVES = ("loaded", "stored", "prefetched", "transferred")
_LOADED_SHARE = 0.95
_TIMELINE_POINTS = 120


def _spread(name: str, seconds: Array) -> dict[str, float | None]:
    known = seconds[~np.isnan(seconds)]
    keys = [f"{name}_{measure}_s" for measure in ("mean", "p50", "p90", "p99")]
    if not len(known):
        return dict.fromkeys(keys)
    values = [known.mean(), *np.quantile(known, (0.5, 0.9, 0.99))]
    return dict(zip(keys, map(float, values), strict=True))


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _mean(values: Array) -> float | None:
    return _ratio(values.sum(), len(values))


@dataclass(frozen=True)
class Steady:
    # The sessions that opened the run in their midst.
    under_way: Array
    warm_up_s: float
    # The start of this session ends the scoring. After the last whole one's, the load falls away.
    closing: int


@dataclass(frozen=True)
class ClusterOutcome:
    scenario: Scenario
    compiled: Compiled
    trace: Trace
    allowed_s: Array
    # The core's Outcome, with NaN and -1 for what did not happen to a request.
    outcome: dict[str, Array]
    seconds: float
    steady: Steady | None = None

    @cached_property
    def is_served(self) -> Array:
        return np.asarray(self.outcome["fate"] == 0)

    @cached_property
    def ttft_s(self) -> Array:
        return np.asarray(self.outcome["first_token_s"] - self.outcome["arrival_s"])

    @cached_property
    def tpot_s(self) -> Array:
        later_tokens = np.where(self.trace.output_tokens > 1, self.trace.output_tokens - 1, np.nan)
        return np.asarray((self.outcome["finish_s"] - self.outcome["first_token_s"]) / later_tokens)

    @cached_property
    def meets_slo(self) -> Array:
        slo = self.scenario.slo
        return np.asarray((self.ttft_s <= slo.ttft_s) & ~(self.tpot_s > slo.tpot_s))

    @cached_property
    def makespan_s(self) -> float:
        return float(self.outcome["finish_s"].max())

    @cached_property
    def window_s(self) -> tuple[float, float]:
        """The stretch that rates are taken over. Unless the load is steady, it lasts until most
        requests have ended: the rest can be a few sessions that idle for hours on an empty cluster.
        """
        if self.steady:
            is_closing = self.trace.session == self.steady.closing
            end_s = float(np.fmin.reduce(self.outcome["arrival_s"][is_closing]))
            if np.isnan(end_s):
                # It collapsed, and was stopped before then.
                end_s = float(np.nanmax(self.outcome["finish_s"]))
            return min(self.steady.warm_up_s, end_s / 2), end_s
        return 0.0, float(np.quantile(self.outcome["finish_s"], _LOADED_SHARE, method="higher"))

    @property
    def loaded_s(self) -> float:
        return self.window_s[1] - self.window_s[0]

    @cached_property
    def is_scored(self) -> Array:
        """Under a steady load, the requests that were in flight during the window. One that waits
        right through it counts, so that a design gains nothing by starving it."""
        start_s, end_s = self.window_s if self.steady else (-np.inf, np.inf)
        return np.asarray(
            (self.outcome["finish_s"] > start_s) & (self.outcome["arrival_s"] <= end_s)
        )

    def _per_second(self, amounts: Array) -> float | None:
        (start_s, end_s), finish_s = self.window_s, self.outcome["finish_s"]
        in_time = (finish_s <= end_s) & self.is_scored
        return _ratio(amounts[in_time].sum(dtype=np.int64), end_s - start_s)

    def _hit_rate(self, among: Array) -> float | None:
        input_tokens = self.trace.input_tokens[among].sum(dtype=np.int64)
        return _ratio(self._hit_tokens()[among].sum(), input_tokens)

    def service(self) -> dict[str, Any]:
        """The measures that say whether the SLO is kept, and at what rate of requests. A summary
        call is held to the SLO like any other, but it is no work of the user's."""
        scored, outcome = self.is_scored, self.outcome
        served = scored & self.is_served
        return {
            **_spread("ttft", self.ttft_s[scored]),
            "ttft_max_s": float(self.ttft_s[served].max()) if served.any() else None,
            **_spread("tpot", self.tpot_s[scored]),
            "request_mean_s": _mean((outcome["finish_s"] - outcome["arrival_s"])[served]),
            "requests_per_s": self._per_second(self.is_served & ~self.compiled.workload.is_summary),
            "slo_share": _mean(self.meets_slo[scored]),
            "hit_rate": self._hit_rate(served),
            "offered_hit_rate": self._hit_rate(scored),
        }

    @cached_property
    def _sessions(self) -> pl.DataFrame:
        finish_s = pl.col("finish_s")
        names = ("arrival_s", "finish_s", "idle_before_s", "fate")
        return (
            pl.DataFrame({"session": self.trace.session, **{n: self.outcome[n] for n in names}})
            .group_by("session")
            .agg(
                total_s=finish_s.max() - pl.col("arrival_s").min(),
                idle_s=pl.col("idle_before_s").get(finish_s.arg_max()),
                is_whole=pl.col("fate").max() == 0,
            )
            .sort("session")
        )

    @property
    def session_s(self) -> Array:
        """From first arrival to last finish. NaN for a session that had a request rejected, or
        that the run opened in the midst of."""
        total_s = np.where(self._sessions["is_whole"], self._sessions["total_s"], np.nan)
        if self.steady:
            total_s[self.steady.under_way] = np.nan
        return total_s

    @cached_property
    def bounds(self) -> Bounds:
        cluster, block_size = self.scenario.cluster, self.compiled.block_size
        rank = self.outcome["admission_rank"]
        order = np.argsort(rank)[np.count_nonzero(rank < 0) :]
        prompts = self.compiled.workload.prompts.take(order)
        tier_blocks = cluster.tier_blocks(block_size)
        is_shared = np.array([tier.shared for tier in cluster.plan.tiers], bool)
        replica_blocks = cluster.gpu_blocks(block_size) + tier_blocks[~is_shared].sum(axis=0)
        if self.scenario.eviction().entry.name == "infinite":
            replica_blocks += prompts.blocks.sum(dtype=np.int64)
        return find_bounds(
            prompts,
            self.outcome["replica"][order],
            self.outcome["hit_blocks"][order],
            replica_blocks=replica_blocks,
            shared_blocks=int(tier_blocks[is_shared, 0].sum()),
            moves_kv=cluster.moves_kv,
            recomputed=bool(self.outcome["recomputed_tokens"][0]),
        )

    def _hit_tokens(self) -> Array:
        return self.compiled.hit_tokens(self.outcome["hit_blocks"])

    def _stays(self) -> tuple[Array, Array, Array]:
        """Each stay of a served request on a replica: the replica, its start and its end."""
        outcome = {name: self.outcome[name][self.is_served] for name in self._request_columns()}
        moved = outcome["decoder"] >= 0
        left_s = np.where(moved, outcome["first_token_s"], outcome["finish_s"])
        return (
            np.concatenate([outcome["replica"], outcome["decoder"][moved]]),
            np.concatenate([outcome["arrival_s"], left_s[moved]]),
            np.concatenate([left_s, outcome["finish_s"][moved]]),
        )

    @staticmethod
    def _request_columns() -> tuple[str, ...]:
        times = ("arrival_s", "admitted_s", "first_token_s", "transferred_s", "finish_s")
        return ("replica", "decoder", "admission_rank", *times, "hit_blocks", "preemptions")

    def _imbalance(self) -> float | None:
        """The busiest replica's mean load over its pool's, in the pool where that is highest."""
        cluster = self.scenario.cluster
        replica, start_s, end_s = self._stays()
        load = np.bincount(replica, end_s - start_s, cluster.ranks)
        decodes = cluster.by_rank(lambda group: group.plan.role == "decode") > 0
        pools = [pool for pool in (load[decodes], load[~decodes]) if pool.sum()]
        return max((float(pool.max() / pool.mean()) for pool in pools), default=None)

    def measures(self) -> dict[str, Any]:
        """All but the causes of misses, which cost about as much as the run."""
        outcome, served, cluster = self.outcome, self.is_served, self.scenario.cluster
        input_tokens = int(self.trace.input_tokens[served].sum())
        hit_tokens = int(self._hit_tokens().sum())
        levels = ["gpu", *(tier.name for tier in cluster.plan.tiers)]
        gpus = cluster.by_rank(lambda group: group.gpus / group.ranks)
        serving_s = self.session_s - self._sessions["idle_s"].to_numpy()
        has_deadline = np.isfinite(self.allowed_s)
        if self.steady:
            has_deadline[self.steady.under_way] = False
        slack_s = self.scenario.slo.ttft_s - (outcome["transferred_s"] - outcome["arrival_s"])
        slack_s = slack_s[outcome["decoder"] >= 0]
        return {
            "requests": len(served),
            "rejected": int(np.count_nonzero(~served)),
            "input_tokens": input_tokens,
            "hit_tokens": hit_tokens,
            "tier_hit_tokens": dict(zip(levels, outcome["level_hit_tokens"].tolist(), strict=True)),
            **self.service(),
            **_spread("queue", (outcome["admitted_s"] - outcome["arrival_s"])[self.is_scored]),
            **_spread("session", self.session_s),
            "session_serving_mean_s": _mean(serving_s[~np.isnan(serving_s)]),
            "makespan_s": self.makespan_s,
            "loaded_s": self.loaded_s,
            "output_tokens_per_s": self._per_second(self.trace.output_tokens * served),
            "goodput_per_s": self._per_second(self.meets_slo & ~self.compiled.workload.is_summary),
            "deadline_share": _mean((self.session_s <= self.allowed_s)[has_deadline]),
            "preemptions": int(outcome["preemptions"].sum()),
            "recomputed_tokens": int(outcome["recomputed_tokens"][0]),
            **{f"{move}_bytes": int(outcome[f"{move}_bytes"][0]) for move in _MOVES},
            "transfer_slack_mean_s": _mean(slack_s),
            "transfer_late_share": _mean(slack_s < 0),
            "imbalance": self._imbalance(),
            "gpu_hours": float(gpus.sum() * self.makespan_s / 3600),
            "busy_gpu_hours": float(gpus @ outcome["busy_s"] / 3600),
        }

    def row(self) -> dict[str, Any]:
        return {
            **self.scenario.labels(),
            "oracle": self.scenario.is_oracle,
            **self.measures(),
            "input_blocks": self.bounds.input_blocks,
            "hit_blocks": self.bounds.achieved,
            "missed_blocks": self.bounds.missed_blocks(),
            "imputed_output_share": self.trace.imputed_share,
            "seconds": self.seconds,
        }

    def requests(self) -> pl.DataFrame:
        """A row for each request, in the workload's order."""
        sessions = self.trace.sessions.select("session_id", "tenant")[self.trace.session]
        columns = {
            "fate": pl.Series(FATES).gather(self.outcome["fate"]),
            **{name: self.outcome[name] for name in self._request_columns()},
            "input_tokens": self.trace.input_tokens,
            "hit_tokens": self._hit_tokens(),
            "output_tokens": self.trace.output_tokens,
            "ttft_s": self.ttft_s,
            "tpot_s": self.tpot_s,
            "meets_slo": self.meets_slo,
        }
        numbers = pl.col("replica", "decoder", "admission_rank")
        return sessions.hstack(pl.DataFrame(columns, nan_to_null=True)).with_columns(
            pl.when(numbers >= 0).then(numbers).name.keep()
        )

    def tenants(self) -> pl.DataFrame:
        served = pl.col("fate") == FATES[0]
        return (
            self.requests()
            .group_by("tenant", maintain_order=True)
            .agg(
                pl.col("input_tokens", "output_tokens").filter(served).cast(pl.Int64).sum(),
                requests=pl.len().cast(pl.Int64),
                rejected=(~served).sum().cast(pl.Int64),
                ttft_mean_s=pl.col("ttft_s").mean(),
                ttft_p99_s=pl.col("ttft_s").quantile(0.99, "linear"),
                slo_share=pl.col("meets_slo").mean(),
            )
        )

    def timeline(self) -> Array:
        """Replicas x equal stretches of ``loaded_s``: the mean number of requests there."""
        replica, start_s, end_s = self._stays()
        shape = self.scenario.cluster.ranks, _TIMELINE_POINTS + 1
        steps, parts = np.zeros(shape), np.zeros(shape)
        for moment_s, change in ((start_s, 1), (end_s, -1)):
            part, whole = np.modf(
                ((moment_s - self.window_s[0]) / (self.loaded_s or 1)).clip(0, 1) * _TIMELINE_POINTS
            )
            np.add.at(steps, (replica, whole.astype(np.intp)), change)
            np.add.at(parts, (replica, whole.astype(np.intp)), change * part)
        return np.asarray((steps.cumsum(axis=1) - parts)[:, :-1].clip(0), np.float32)
