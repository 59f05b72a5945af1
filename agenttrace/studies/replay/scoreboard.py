"""The result of a replay."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from agenttrace.base.results import Finding, Result, Section, json_rows
from agenttrace.base.sections import not_run_notes
from agenttrace.base.wording import short_count
from agenttrace.experiment.cache.lru_curve import LruCurve
from agenttrace.studies.replay.charts import charts
from agenttrace.workload.compiled import MAX_OVERFLOW_SHARE

# Where Belady leads LRU by less than this share of input tokens, no policy can matter.
MIN_HEADROOM = 0.01
# A winner by less than this share of the gap is not worth naming.
_LEAST_GAP_CLOSED = 0.01
_SUMMARY_POLICIES = 4
_POLICY_LABEL = pl.col("policy") + pl.when("oracle").then(pl.lit(" (oracle)")).otherwise(pl.lit(""))
FORMATS = {"prefill_saved": ".1%", "gap_closed": "z,.2f", "lru_memory": "z,.2f"}
_WITH_INTERVALS = ("hit_rate", "gap_closed", "lru_memory")


def with_intervals(tables: list[pl.DataFrame]) -> pl.DataFrame:
    """The first table; of several, with the 5th and 95th percentiles over them all."""
    if len(tables) == 1:
        return tables[0]
    row = ["policy", "capacity_tokens"]
    ends = (
        pl.col(name).quantile(level, "linear").alias(f"{name}_{end}")
        for name in _WITH_INTERVALS
        for end, level in (("low", 0.05), ("high", 0.95))
    )
    return tables[0].join(pl.concat(tables).group_by(row).agg(ends), row, maintain_order="left")


@dataclass(frozen=True, repr=False)
class Scoreboard(Result):
    """``table`` has a row for each capacity and policy. ``unsupported`` says why a policy has none.

    A row's ``seconds`` is its own CPU time; ``setup_seconds`` has loading, compiling and inference.
    """

    table: pl.DataFrame
    unsupported: dict[str, str]
    concurrency: int | None
    setup_seconds: dict[str, float]
    # For each capacity, Belady's hit rate less LRU's.
    _headroom: dict[int, float]
    _caveats: list[str]
    _curve: LruCurve

    @cached_property
    def lru_curve(self) -> pl.DataFrame:
        """LRU's exact hits at every capacity: a row for each corner, and straight lines between."""
        return self._curve.table()

    @property
    def eviction_matters(self) -> bool:
        """Whether Belady leads LRU by a point of hit rate or more at some capacity that is not
        overloaded."""
        return bool(self._contested)

    @property
    def _overloaded(self) -> dict[int, float]:
        """The ``overflow_share`` at each capacity that no server could have."""
        if "overloaded" not in self.table.columns:
            return {}
        rows = self.table.filter("overloaded").select("capacity_tokens", "overflow_share")
        return dict(rows.iter_rows())

    @property
    def _contested(self) -> list[int]:
        """The capacities at which policies are ranked."""
        sizes = (size for size, lead in self._headroom.items() if lead >= MIN_HEADROOM)
        return [size for size in sizes if size not in self._overloaded]

    def _pooled(self) -> pl.DataFrame:
        """Each policy over the contested capacities, best first. Gains and gaps are summed before
        they are divided, so that a cell with a small gap has a small say."""
        gap, weight = pl.col("gap_closed"), pl.col("capacity_tokens").replace_strict(self._headroom)
        return (
            self.table.filter(pl.col("capacity_tokens").is_in(self._contested))
            .with_columns(weight=weight)
            .group_by("policy", "oracle", maintain_order=True)
            .agg(
                (gap * pl.col("weight")).sum() / pl.col("weight").sum(),
                pl.col("lru_memory").mean(),
                least=gap.min(),
                most=gap.max(),
            )
            .sort("gap_closed", descending=True, maintain_order=True)
        )

    @property
    def _title(self) -> str:
        title = "Eviction policies"
        if "overloaded" in self.table.columns:
            title += " with requests in flight"
        if self.concurrency is None:
            return f"{title} at recorded times"
        return f"{title}, re-timed to {self.concurrency} concurrent sessions"

    def to_json(self) -> list[dict[str, Any]]:
        return self._with_caveats(json_rows(self.table))

    def _tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "lru_curve": self.lru_curve}

    def _verdict(self) -> list[str]:
        notes = [
            f"At {size:,} tokens, running prompts alone do not fit at {share:.0%} of arrivals. A "
            f"server would queue them, so past {MAX_OVERFLOW_SHARE:.0%} a size is not ranked."
            for size, share in self._overloaded.items()
        ]
        idle = [
            size for size in self._headroom if size not in [*self._contested, *self._overloaded]
        ]
        if not self.eviction_matters:
            verdict = "Eviction does not matter at this load: Belady leads LRU by under a point."
            return [*notes, verdict if idle else "Raise the capacity, or lower the concurrency."]
        online = self._pooled().filter(~pl.col("oracle"), ~pl.col("policy").str.contains(":noise="))
        if online.height > 1:
            name, gap_closed, memory = online.select("policy", "gap_closed", "lru_memory").row(0)
            if gap_closed >= _LEAST_GAP_CLOSED:
                notes.append(
                    f"Best online policy: {name}. In all it closes {gap_closed:.0%} of the gap "
                    f"from LRU to Belady, and LRU needs {memory:.2f} times the memory to match it."
                )
            elif gap_closed > 0:
                notes.append("None of these online policies closes 1% of the gap to Belady.")
            else:
                notes.append("None of these online policies beats LRU in all.")
        if idle:
            sizes = " or ".join(f"{size:,}" for size in idle)
            notes.append(
                f"Eviction does not matter at {sizes} tokens: Belady leads by under a point."
            )
        return notes

    def _shown_table(self) -> pl.DataFrame:
        """Each capacity's best first."""
        table = self.table.sort(
            pl.col("capacity_tokens").rle_id(), -pl.col("hit_tokens"), maintain_order=True
        )
        columns = [pl.col("capacity_tokens"), _POLICY_LABEL, pl.col("hit_rate", "prefill_saved")]
        if "host_hit_tokens" in table.columns:
            from_host = pl.col("host_hit_tokens") / pl.col("input_tokens").clip(1)
            columns.append(from_host.alias("host_hit_rate"))
        for name in ("gap_closed", "lru_memory"):
            columns.append(pl.col(name))
            if f"{name}_low" in table.columns:
                ends = table.select(f"{name}_low", f"{name}_high").iter_rows()
                text = [None if low is None else f"{low:z.2f} to {high:z.2f}" for low, high in ends]
                columns.append(pl.lit(pl.Series(text, dtype=pl.String)).alias(f"{name}_range"))
        return table.select(*columns, ms=pl.col("seconds") * 1000)

    def _findings(self) -> list[Finding]:
        load = (
            "at recorded times"
            if self.concurrency is None
            else f"when re-timed to {self.concurrency} concurrent sessions"
        )
        if len(self._overloaded) == len(self._headroom):
            return []
        if not self.eviction_matters:
            return [Finding("< 1 pt", f"separates LRU from Belady {load}, so no policy can gain.")]
        missed = pl.col("input_tokens") - pl.col("hit_tokens")
        online = self.table.filter(
            ~pl.col("oracle"), ~pl.col("capacity_tokens").is_in(list(self._overloaded))
        ).with_columns(missed=missed)
        lru = online.filter(policy="lru").select("capacity_tokens", lru_missed="missed")
        savings = (
            online.join(lru, on="capacity_tokens")
            .group_by("policy")
            .agg(saved=1 - pl.col("missed").sum() / pl.col("lru_missed").sum())
            .sort("saved", "policy", descending=[True, False])
        )
        if savings.height < 2:
            return []
        policy, saved = savings.row(0)
        sizes = ", ".join(short_count(size) for size in lru["capacity_tokens"])
        where = f"with caches of {sizes} tokens, {load}"
        if saved <= 0:
            return [Finding("LRU", f"is not beaten by any online policy tried, {where}.")]
        return [Finding(f"{saved:.1%}", f"less prefill with {policy} than with LRU, {where}.")]

    def _summary(self) -> list[Section]:
        """The best few, and the two that they are measured against, with a column a capacity."""
        notes, not_run = self._verdict(), not_run_notes(self.unsupported)
        if not self.eviction_matters:
            return [Section(self._title, None, notes, caveats=not_run)]
        ranked = self._pooled()
        best = ranked.filter(~pl.col("oracle"))["policy"].head(_SUMMARY_POLICIES)
        kept = ranked.filter(pl.col("policy").is_in([*best, "lru", "learned", "belady"]))
        shown = kept.select(_POLICY_LABEL, "gap_closed")
        for (tokens,), rows in self.table.group_by("capacity_tokens", maintain_order=True):
            if tokens in self._overloaded:
                continue
            rates = dict(rows.select("policy", "hit_rate").iter_rows())
            label = f"hit at {short_count(tokens)}"
            label = f"hit at {tokens:,}" if label in shown.columns else label
            shown = shown.with_columns(pl.Series(label, [rates[p] for p in kept["policy"]]))
        if hidden := ranked.height - kept.height:
            notes.append(f"The report has {hidden} more policies.")
        formats = dict.fromkeys(shown.columns, ".1%") | FORMATS
        return [Section(self._title, shown, notes, caveats=not_run, formats=formats)]

    def _sections(self) -> list[Section]:
        legend = (
            "prefill_saved is the share of prefill time that the hits save. "
            "gap_closed is 0 for LRU and 1 for Belady. "
            "lru_memory is how many times the memory LRU needs to hit as much."
        )
        if "gap_closed_low" in self.table.columns:
            legend += " A range is the 5th to 95th percentile over the session orders."
        setup = ", ".join(f"{step} {seconds:.2f} s" for step, seconds in self.setup_seconds.items())
        section = Section(
            self._title,
            self._shown_table(),
            [*self._verdict(), legend, f"Before the runs: {setup}."],
            charts=charts(self.table, self._pooled()),
            caveats=[*self._caveats, *not_run_notes(self.unsupported)],
            formats=FORMATS,
        )
        return [section]


def best_online_policy(board: Scoreboard) -> tuple[str | None, float | None]:
    """With its pooled ``gap_closed``; None where eviction does not matter."""
    online = board._pooled().filter(~pl.col("oracle")).select("policy", "gap_closed")  # noqa: SLF001
    return online.row(0) if online.height else (None, None)
