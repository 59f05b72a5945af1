"""The result of a plan for a headcount, worded for whoever signs the order."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from agenttrace.base.charts import COLORS, GREY, INK, Axes, Chart, legend_above
from agenttrace.base.results import Finding, Section, json_rows
from agenttrace.base.sections import not_run_notes
from agenttrace.base.wording import counted, dollars, duration, short_count
from agenttrace.studies.capacity.result import carried
from agenttrace.studies.plan.result import Plan
from agenttrace.studies.plan.team import Team, people_text

_about = partial(dollars, is_estimate=True)


@dataclass(frozen=True, repr=False)
class Purchase(Plan):
    """``table`` has a row for each model on each GPU, the cheapest first. For that one, ``hours``
    has a typical working day, and ``costs`` the monthly costs at ``times`` this load."""

    hours: pl.DataFrame
    # None where no fleet meets the target.
    costs: pl.DataFrame | None
    _team: Team

    @property
    def api_monthly_usd(self) -> float | None:
        """The same traffic at the logged models' prices, or None where those are unknown."""
        return self._team.api_monthly_usd

    @property
    def break_even_people(self) -> int | None:
        """From this headcount on, the fleet costs less. None if it never does, or is unknown."""
        people = self.recommended["break_even_people"]
        return None if people is None else int(people)

    def _api_range(self) -> tuple[float | None, float | None]:
        usd, ratio = self.api_monthly_usd, 1 + self._team.error
        return (None, None) if usd is None else (usd / ratio, usd * ratio)

    def to_json(self) -> dict[str, Any]:
        team = self._team
        return super().to_json() | {
            "people": team.people,
            "requests_per_day": team.requests_per_day,
            "working_days_per_month": team.days_per_month,
            "api_monthly_usd": self.api_monthly_usd,
            **dict(
                zip(("api_monthly_usd_low", "api_monthly_usd_high"), self._api_range(), strict=True)
            ),
            "break_even_people": self.break_even_people,
            "hours": json_rows(self.hours),
        }

    def _findings(self) -> list[Finding]:
        return []

    def _summary(self) -> list[Section]:
        return [self._opening(), self._basis()]

    def _opening(self) -> Section:
        row, title = self.recommended, f"Own GPUs or the API, for {self._team}"
        warnings = self._team.data_caveats
        if not row["meets_target"]:
            why = "falls short, and more replicas add little."
            why = why if row["requests_per_hour"] else carried(row)
            lines = [f"No fleet meets the target: {row['model']} on {row['gpu']} {why}"]
            return Section(title, None, [*warnings, *lines, self._verdict()], opens_page=True)
        spares = f", {row['spare_replicas']} of them spare" if row["spare_replicas"] else ""
        fleet = f"{counted(row['replicas'], 'replica')} of the model {row['model']}{spares}"
        likely = _between(row["monthly_usd_low"], row["monthly_usd_high"])
        figures = [
            Finding(counted(row["gpus"], "GPU"), f"of type {row['gpu'].upper()}, for {fleet}."),
            Finding(_about(row["monthly_usd"]), f"a month to rent them{likely}."),
        ]
        if (api_usd := self.api_monthly_usd) is not None:
            text = f"a month through the API, on the models used now{_between(*self._api_range())}."
            figures.append(Finding(_about(api_usd), text))
        if people := self.break_even_people:
            figures.append(
                Finding(
                    people_text(people), "is the break-even: from there on, the GPUs cost less."
                )
            )
        lines = [
            *warnings,
            self._verdict() + self._night_saving(),
            self._sureness(),
            f"We cannot judge a model's answers. Try {row['model']} on your own work first: it may "
            "do worse than what you use now, or need more steps.",
        ]
        charts = [
            Chart("day", "A typical working day", self._day),
            Chart("cost", "Monthly cost against headcount", self._cost),
        ]
        return Section(title, None, lines, charts=charts, opens_page=True, findings=figures)

    def _verdict(self) -> str:
        row, api_usd, (api_low, api_high) = (
            self.recommended,
            self.api_monthly_usd,
            self._api_range(),
        )
        if api_usd is None:
            return "The API bill is unknown, since the logged models have no list price."
        if (own_usd := row["monthly_usd"]) is None:
            return f"The API bill is {_about(api_usd)} a month."
        cheaper = "Running your own GPUs is" if own_usd <= api_usd else "The API is"
        is_clear = row["monthly_usd_high"] < api_low or row["monthly_usd_low"] > api_high
        sure = (
            "It is cheaper across both ranges"
            if is_clear
            else "The ranges overlap, so it could go either way"
        )
        # Of the figures as they are shown, so that a reader's own subtraction agrees.
        saving = _about(abs(float(f"{api_usd:.3g}") - float(f"{own_usd:.3g}")))
        return f"{cheaper} cheaper by {saving} a month, before the cost of staff. {sure}."

    def _night_saving(self) -> str:
        if not (usd := self.recommended["night_saving_monthly_usd"]):
            return ""
        return (
            " If GPUs can be handed back at night and on days off, and had again, that saves up to "
            f"{_about(usd)} of their rent."
        )

    def _sureness(self) -> str:
        speeds = {
            "estimated": "estimated from data sheets",
            "calibrated": "fitted to your own server",
            "given": "as you gave them",
        }
        team = self._team
        each = f"{team.requests_per_day / (team.people or 1):,.0f} requests a day"
        return (
            f"This is a simulation of {each}{' for each person' if team.people else ''}, as in the "
            f"logs, with speeds {speeds[self.recommended['cost_model']]}. Even without spares, the "
            "GPUs are sized for a day as busy as the busiest in ten. The ranges cover the known "
            "error of such speeds, and how much the logged days differ. They do not cover prices, "
            "or a change in how people work. We have not tuned the servers' settings, which can "
            "cut the GPUs by half or more: have an engineer run `agenttrace advise` before you buy."
        )

    def _service(self) -> Section:
        row, hours = self.recommended, self.hours
        busiest = hours.row(hours["requests_per_hour"].arg_max() or 0, named=True)
        notes = [
            f"A request is on time if its reply starts within {duration(row['slo_ttft_s'])} and "
            f"then comes at {1 / row['slo_tpot_s']:.3g} tokens a second or more. The target is "
            f"{100 * self.target['slo_share']:g}% on time.",
            f"A typical day's busiest hour has {busiest['requests_per_hour']:,} requests: "
            f"{_percent(busiest['slo_share'])} are on time, and "
            f"{_percent(busiest['slo_share_one_lost'])} with one replica lost. On one day in ten "
            f"it has over {row['peak_requests_per_hour_high']:,}, and the whole fleet can serve "
            f"about {self._fleet_rate():,.0f}.",
        ]
        missed = hours.filter(pl.col("slo_share") < self.target["slo_share"]).height
        if missed and row["meets_target"]:
            notes.append(
                f"The target is missed in {counted(missed, 'hour')}, by requests that are slow "
                "for another reason than load, such as a long prompt that is not cached."
            )
        names = {"slo_share": "on time", "slo_share_one_lost": "with one replica lost"}
        shown = hours.with_columns(pl.col("hour").cast(pl.String).str.zfill(2) + ":00").rename(
            lambda name: names.get(name, name.replace("_", " "))
        )
        formats = dict.fromkeys(names.values(), ".1%")
        return Section("Service, hour by hour", shown, notes, formats=formats)

    def _fleet_rate(self, with_spares: bool = True) -> float:
        """Requests in its busiest hour, with each spare adding as much as the others do."""
        row = self.recommended
        shown = row["peak_requests_per_hour_high"] if row["meets_target"] else 0
        share = row["replicas"] / (row["replicas"] - row["spare_replicas"]) if with_spares else 1
        return float(max(row["requests_per_hour"], shown) * share)

    def _basis(self) -> Section:
        row = self.recommended
        memory = f", and host memory ${row['memory_usd_per_gb_month']:g} a GB a month"
        rent = (
            f"One {row['gpu'].upper()} is taken to cost ${row['gpu_usd_per_hour']:.2f} an hour, "
            f"around the clock{memory if row['host_memory_bytes'] else ''}. Give your own quote "
            "as --gpu-usd-per-hour. Staff, storage and networking are left out."
        )
        return Section("What this rests on", caveats=[*self._team.notes, rent])

    def _choices(self) -> Section:
        rows = [
            {
                "model": f"{row['model']} ({row['weight_dtype']}, KV in {row['kv_dtype']})",
                "GPU": f"{row['gpu'].upper()} at ${row['gpu_usd_per_hour']:.2f}",
                "how many": row["gpus"] if row["meets_target"] else None,
                "a month": _about(row["monthly_usd"])
                + _between(row["monthly_usd_low"], row["monthly_usd_high"])
                if row["meets_target"]
                else "cannot meet the target",
                "people to break even": row["break_even_people"],
            }
            for row in self.table.iter_rows(named=True)
        ]
        note = "The cheapest comes first, whatever the quality of its model's answers."
        return Section("The choices", pl.DataFrame(rows), [note])

    def _sections(self) -> list[Section]:
        router = self.recommended["router"]
        design = f"Capacity was measured without the spares, behind the {router} router."
        caveats = [*self._caveats, *not_run_notes(self.unsupported)]
        return [
            self._opening(),
            *([self._choices()] if self.table.height > 1 else []),
            self._basis(),
            self._service(),
            Section("For engineers", None, [design], caveats=caveats),
            *self._settings(),
        ]

    def _day(self, axes: Axes) -> None:
        row, hours = self.recommended, self.hours
        axes.bar(range(24), hours["requests_per_hour"], 0.8, color=COLORS[0], label="requests")
        axes.axhline(self._fleet_rate(), color=INK, lw=1.2, label="the fleet's limit")
        if row["spare_replicas"]:
            axes.axhline(
                self._fleet_rate(False), color=INK, lw=1.2, ls="--", label="without spares"
            )
        axes.set_xticks(range(0, 24, 4), [f"{hour:02}:00" for hour in hours["hour"][::4]])
        axes.set(
            xlabel="time of day, UTC" if self._team.is_utc else "time since the logs began",
            ylabel="requests an hour",
        )
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.grid(False, axis="x")
        legend_above(axes)

    def _cost(self, axes: Axes) -> None:
        assert self.costs is not None
        costs, team = self.costs, self._team
        now = team.people or team.traffic or 1
        size = costs["times"] * now
        low, high = costs["monthly_usd_low"], costs["monthly_usd_high"]
        axes.fill_between(size, low, high, step="post", color=COLORS[0], alpha=0.13, linewidth=0)
        axes.step(size, costs["monthly_usd"], where="post", label="own GPUs, and their range")
        if self.api_monthly_usd is not None:
            axes.plot(size, costs["api_monthly_usd"], color=COLORS[1], label="API")
            axes.plot(now, self.api_monthly_usd, "o", color=COLORS[1])
        axes.plot(now, self.recommended["monthly_usd"], "o", color=COLORS[0])
        axes.axvline(now, color=GREY, linewidth=1, linestyle=":")
        axes.set(xlabel="people" if team.people else "times the logged traffic")
        axes.set(xlim=(0, size[-1]), ylim=(0, None), ylabel="cost a month")
        axes.yaxis.set_major_formatter(lambda usd, _: f"${short_count(usd)}")
        legend_above(axes, 2)


def _between(low_usd: float | None, high_usd: float | None) -> str:
    if low_usd is None or high_usd is None or low_usd == high_usd:
        return ""
    return f" (likely {_about(low_usd)} to {_about(high_usd)})"


def _percent(share: float | None) -> str:
    return "none" if share is None else f"{share:.1%}"
