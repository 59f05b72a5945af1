"""The result of ``advise``."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from agenttrace.base.charts import COLORS, GREY, INK, PALE, Axes, Chart
from agenttrace.base.results import Result, Section, json_rows, json_value
from agenttrace.base.sections import Finding, not_run_notes
from agenttrace.base.wording import counted, duration
from agenttrace.experiment.evaluator import Row
from agenttrace.studies.capacity.result import carried, rate_range

# The answer names this many changes of each sort.
_NAMED = 3
_WIDTH_IN = 11


@dataclass(frozen=True, repr=False)
class Advice(Result):
    """``current`` is the present deployment, as a row of ``capacity``. ``table`` has such a row
    for each change, best first, with its ``gain`` as a ratio and ``how`` to make it. ``best`` is
    the best whole deployment on the same GPUs that risks no quality, with its engine's
    ``settings`` and the ``options`` that differ from the present ones.
    ``combination`` is that with FP8 KV too, if it gains more.
    ``unsupported`` says why a change has no row."""

    current: dict[str, Any]
    table: pl.DataFrame
    best: dict[str, Any]
    combination: dict[str, Any] | None
    unsupported: dict[str, str]
    _workload: str
    # What the answer must not be read without.
    _data_caveats: list[str]
    _caveats: list[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "current": json_value(self.current),
            "changes": json_rows(self.table),
            "best": json_value(self.best),
            "combination": json_value(self.combination),
            "unsupported": self.unsupported,
            "caveats": [*self._data_caveats, *self._said_caveats()],
        }

    def _gaining(self, risks_quality: bool) -> list[Row]:
        """Of each kind of router or layout, only the best: the others are its rivals."""
        is_higher = pl.col("requests_per_hour") > self.current["requests_per_hour"]
        gains = self.table.filter(is_higher, within_noise=False, risks_quality=risks_quality)
        return gains.unique("kind", maintain_order=True, keep="first").head(_NAMED).to_dicts()

    def _headlines(self) -> list[Finding]:
        now, best = self.current, self.best
        if not best["requests_per_hour"]:
            return []
        gpus = f"these {counted(now['gpus'], 'GPU')}"
        rate = (
            f"requests an hour ({rate_range(best)}) is what the best deployment of {gpus} carries."
        )
        found = [Finding(f"{best['requests_per_hour']:,.0f}", rate)]
        if best["within_noise"] or best["gain"] is None:
            return found
        found.append(Finding(f"{best['gain']:.1f} times", "as much as the present one."))
        if best["million_requests_usd"] is not None:
            cost = best["million_requests_usd"] / now["million_requests_usd"] - 1
            before, after = (f"${each['monthly_usd']:,.0f}" for each in (now, best))
            usd = f"{after} a month" + (", as now" if after == before else f" in place of {before}")
            change = f"{abs(cost):.0%} {'more' if cost > 0 else 'less'}"
            found.append(Finding(change, f"for each request at capacity, at {usd}."))
        return found

    def _answer(self) -> Section:
        now, best = self.current, self.best
        lines = [
            "The best deployment is the present one: no other gains more than the noise."
            if best["within_noise"]
            else f"The best deployment has {_joined(best['change'].split(' + '))}. "
            f"It needs {_joined(best['asks'].split('; '))}.",
            f"The present one, simulated as {counted(now['replicas'], 'replica')} of "
            f"{now['model']} on {now['gpu']} behind a {now['router']} router, with the first token "
            f"due in {duration(now['slo_ttft_s'])}, {carried(now)}",
        ]
        for opening, risks_quality in (
            ("The changes that gain most alone", False),
            ("Left out of the best, since we cannot judge what they do to answers", True),
        ):
            if rows := self._gaining(risks_quality):
                lines.append(f"{opening}: {'; '.join(map(_named_gain, rows))}.")
        if more := self.combination:
            rate = f"{more['requests_per_hour']:,.0f} requests an hour ({rate_range(more)})"
            lines.append(f"With FP8 KV too, the best carries {rate}.")
        if now["cost_model"] == "estimated":
            lines.append(
                "Latencies are estimated, so trust the order of the changes more than their size."
            )
        notes = [*lines, self._workload, *self._data_caveats]
        return Section("The answer", None, notes, opens_page=True, findings=self._headlines())

    def _summary(self) -> list[Section]:
        return [self._answer()]

    def _sections(self) -> list[Section]:
        now = self.current | {"change": "as it is", "gain": None, "asks": "", "within_noise": False}
        best = self.best | {"change": "the best deployment", "asks": ""}
        safe, risky = (self.table.filter(risks_quality=is_so).to_dicts() for is_so in (False, True))
        if self.combination:
            risky.insert(0, self.combination | {"change": "the best, with FP8 KV", "asks": ""})
        rows = [now, best, *safe]
        draw = partial(_bars, rows)
        chart = Chart("changes", "Capacity with each change", draw, 1 + len(rows) / 5, _WIDTH_IN)
        caveats = [note for note in self._caveats if note not in self._data_caveats]
        commands = [f"{where}: {text}" for where, text in self.best["settings"].items()]
        return [
            self._answer(),
            Section("Start the best deployment", None, commands, has_commands=True),
            replace(_tabled("Each change alone", rows), charts=[chart]),
            _tabled("Changes that risk the quality of answers", risky),
            Section("Notes", None, not_run_notes(self.unsupported), caveats=caveats),
        ]


def _joined(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _named_gain(row: Row) -> str:
    if row["gain"] is None:
        return f"{row['change']}, {row['requests_per_hour']:,.0f} requests an hour"
    return f"{row['change']}, {row['gain']:.2f} times"


def _tabled(title: str, rows: list[Row]) -> Section:
    table = pl.DataFrame(
        {
            "change": row["change"] + (" (noise)" if row["within_noise"] else ""),
            "gain": row["gain"],
            "requests an hour": float(row["requests_per_hour"]),
            "$ a million": row["million_requests_usd"],
            "$ a month": row["monthly_usd"],
            "needs": row["asks"],
        }
        for row in rows
    )
    formats = {"gain": ".2f"} | dict.fromkeys(
        ("requests an hour", "$ a million", "$ a month"), ",.0f"
    )
    return Section(title, table if rows else None, formats=formats)


def _bars(rows: list[Row], axes: Axes) -> None:
    now = rows[0]["requests_per_hour"]
    for place, row in enumerate(rows):
        rate = row["requests_per_hour"]
        color = COLORS[0] if rate > now and not row["within_noise"] else PALE if place else GREY
        axes.barh(place, rate, 0.7, color=color)
    axes.axvline(now, color=INK, linewidth=1)
    axes.set_yticks(range(len(rows)), [row["change"] for row in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="requests an hour")
    axes.grid(False, axis="y")
