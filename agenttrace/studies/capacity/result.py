"""The result of ``capacity``."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from agenttrace.base.charts import Chart
from agenttrace.base.results import Finding, Result, Section, json_rows
from agenttrace.base.sections import not_run_notes
from agenttrace.base.wording import counted, duration
from agenttrace.experiment.cluster.scenario import PARTS
from agenttrace.experiment.evaluator import Row
from agenttrace.studies.capacity.charts import latency_against_load

_HARDWARE = ("replicas", "prefill_replicas", "capacity_tokens", "noise")
_LIMITS = {
    None: "The search reached the heaviest load that can be simulated, so the limit is unknown.",
    "KV memory": "KV memory is the limit.",
    "prefill": "Prefill is the limit, so more memory would add little.",
    "decode": "The pace of decoding is the limit, so more memory would add little.",
}
_RULES = {
    "slo_share": "too many requests miss the SLO",
    "hit_rate": "too few tokens hit",
    "ttft_mean_s": "the mean time to first token is too long",
    "ttft_p99_s": "the p99 time to first token is too long",
    "ttft_max_s": "some request waits too long",
    "peak": "they crowd the cache, and fewer requests are served",
}


def rate_range(row: Row) -> str:
    if row["at_least"]:
        return "or more"
    return f"{row['requests_per_hour_low']:,.0f} to {row['requests_per_hour_high']:,.0f}"


def carried(row: Row) -> str:
    """What a row means, in plain sentences that follow its subject."""
    if not row["requests_per_hour"]:
        missing = "misses the SLO even with one session at a time"
        if row["reachable_ttft_s"] is None:
            return f"{missing}, since too many requests are rejected."
        return (
            f"{missing}. It would meet --slo-ttft-s {row['reachable_ttft_s']:g} --slo-tpot-s "
            f"{row['reachable_tpot_s']:g}."
        )
    beyond = f"With more, {_RULES[row['binding_rule']]}. " if row["binding_rule"] else ""
    limit = _LIMITS[row["limit"]]
    if row["limit"] == "KV memory" and (ceiling := row["ceiling_requests_per_hour"]):
        # It comes from short runs, so further digits would be noise.
        rounded = float(f"{ceiling:.2g}")
        limit += f" With enough of it, the same GPUs would carry about {rounded:,.0f}."
    return (
        f"carries {row['requests_per_hour']:,.0f} requests an hour ({rate_range(row)}): about "
        f"{counted(round(row['concurrent_sessions']), 'open session')}. A request then takes "
        f"{duration(row['request_mean_s'])} on average, and one in a hundred waits "
        f"{duration(row['ttft_p99_s'])} or more for its first token. {beyond}{limit}"
    )


@dataclass(frozen=True, repr=False)
class Capacity(Result):
    """``table`` has a row for each design. ``runs`` has every load that was tried, where
    ``design`` is the row of ``table``. ``unsupported`` says why something that ``all`` stood for
    has no row."""

    table: pl.DataFrame
    runs: pl.DataFrame
    unsupported: dict[str, str]
    _caveats: list[str]

    def to_json(self) -> list[dict[str, Any]]:
        return self._with_caveats(json_rows(self.table))

    def _names(self) -> list[str]:
        """What tells the rows apart: a system, the parts that it does not settle, the hardware."""
        table, rows = self.table, self.table.iter_rows(named=True)
        by_system = table.group_by("system").agg(pl.col(PARTS).n_unique())
        parts = [part for part in PARTS if (by_system[part] > 1).any()]
        shown = parts or ["router"] if table["system"].has_nulls() else ["system", *parts]
        sizes = [name for name in _HARDWARE if table[name].n_unique() > 1]
        return [
            " + ".join(row[name] for name in shown)
            + "".join(f", {name} {row[name]:,}" for name in sizes)
            + (" (oracle)" if row["oracle"] else "")
            for row in rows
        ]

    def _best(self) -> tuple[str, Row]:
        ranked = self.table.with_row_index().sort("oracle", -pl.col("requests_per_hour"), "index")
        return self._names()[ranked["index"][0]], ranked.row(0, named=True)

    def _findings(self) -> list[Finding]:
        name, row = self._best()
        text = f"requests an hour within the SLO, with {name} on {counted(row['gpus'], 'GPU')}."
        return [
            Finding(f"{row['requests_per_hour']:,.0f}" + ("+" if row["at_least"] else ""), text)
        ]

    def _sections(self) -> list[Section]:
        names, (best, row) = self._names(), self._best()
        shown = self.table.select(
            pl.Series("design", names),
            "requests_per_hour",
            pl.Series("range", map(rate_range, self.table.iter_rows(named=True))),
            pl.col("concurrent_sessions").round().alias("sessions"),
            *("hit_rate", "request_mean_s", "ttft_p99_s", "binding_rule", "limit"),
            ceiling="ceiling_requests_per_hour",
        )
        draw = partial(latency_against_load, self.runs, names, row["slo_ttft_s"])
        return [
            Section(
                "Capacity",
                shown,
                [*not_run_notes(self.unsupported), f"With {best}, the cluster {carried(row)}"],
                charts=[Chart("load", "Time to first token against load", draw)],
                caveats=self._caveats,
            )
        ]
