"""Each kind of result cut down to a few lines, for the screen. The report has the rest."""

import polars as pl

from agenttrace.analysis.api import Analysis
from agenttrace.base.results import Result, Section
from agenttrace.base.wording import short_count
from agenttrace.studies.replay.scoreboard import Scoreboard
from agenttrace.studies.simulate.simulation import SETTINGS, Simulation
from agenttrace.training.evaluation import Evaluation

_FINDINGS_SHOWN = 4
_UNSUPPORTED_NAMED = 5
_POLICIES_SHOWN = 4
_SIMULATED_ROWS_SHOWN = 12


def digest(result: Result) -> list[Section]:
    match result:
        case Analysis():
            return [_analysis(result)]
        case Evaluation():
            return [_predictors(result)]
        case Scoreboard():
            return [_policies(result)]
        case Simulation():
            return [_cluster(result)]
    return result._sections()


def _analysis(analysis: Analysis) -> Section:
    findings = analysis._findings()[analysis._is_synthetic :]
    notes = [f"{finding.figure} {finding.text}" for finding in findings[:_FINDINGS_SHOWN]]
    if unsupported := list(analysis.unsupported):
        more = len(unsupported) - _UNSUPPORTED_NAMED
        names = ", ".join(unsupported[:_UNSUPPORTED_NAMED]) + f" and {more} more" * (more > 0)
        notes.append(f"These logs cannot show {names}. The report says why.")
    title = "A synthetic workload" if analysis._is_synthetic else "Workload"
    overview = analysis.tables.get("overview")
    if overview is None or overview.height > 1:
        return Section(title, None, notes)
    counts = ("sessions", "requests", "tool_calls", "input_tokens", "output_tokens")
    return Section(title, overview.select(counts), notes)


def _predictors(evaluation: Evaluation) -> Section:
    (section,) = evaluation._sections()
    table = evaluation.table.unique("predictor", keep="first", maintain_order=True)
    shown = table.select("predictor", "metric", "value", "baseline", "baseline_value")
    notes = [note for note in section.notes if "synthetic" not in note and "95%" not in note]
    return Section(section.title, shown if shown.height else None, notes)


def _policies(board: Scoreboard) -> Section:
    """The best few, and the two that they are measured against, with a column a capacity."""
    notes = [*board._verdict(), *board._not_run()]
    if not board.eviction_matters:
        return Section(board._title, None, notes)
    ranked = (
        board.table.group_by("policy", "oracle", maintain_order=True)
        .agg(pl.col("hit_rate", "gap_closed").mean())
        .sort("gap_closed", "hit_rate", descending=True, nulls_last=True, maintain_order=True)
    )
    best = ranked.filter(~pl.col("oracle"))["policy"].head(_POLICIES_SHOWN)
    kept = ranked.filter(pl.col("policy").is_in([*best, "lru", "learned", "belady"]))
    name = pl.when("oracle").then(pl.col("policy") + " (oracle)").otherwise("policy")
    shown = kept.select(name.alias("policy"), "gap_closed")
    for (tokens,), rows in board.table.group_by("capacity_tokens", maintain_order=True):
        rates = dict(rows.select("policy", "hit_rate").iter_rows())
        label = f"hit at {short_count(tokens)}"
        label = f"hit at {tokens:,}" if label in shown.columns else label
        shown = shown.with_columns(pl.Series(label, [rates[p] for p in kept["policy"]]))
    if hidden := ranked.height - kept.height:
        notes.append(f"The report has {hidden} more policies.")
    return Section(board._title, shown, notes)


def _cluster(simulation: Simulation) -> Section:
    """The best few designs on each cluster and load, and the first, which is the usual baseline."""
    runs, varying = simulation._means, simulation._varying
    settings = runs.select(SETTINGS).n_unique()
    order = pl.struct(-pl.col("slo_share"), "session_mean_s").rank("ordinal").over(SETTINGS)
    is_baseline = pl.col("run") == runs["run"][0]
    kept = runs.filter((order < max(_SIMULATED_ROWS_SHOWN // settings, 2)) | is_baseline)
    figures = ("hit_rate", "ttft_p50_s", "ttft_p99_s", "session_mean_s", "slo_share")
    shown = kept.select(pl.col("run").alias("design"), *varying, *figures)
    not_run: dict[str, list[str]] = {}
    for name, why in simulation.unsupported.items():
        not_run.setdefault(why, []).append(name)
    notes = [
        *(note for note in simulation._caveats if "synthetic" not in note),
        *simulation._verdict(),
        *(f"Not run: {', '.join(names)}, because {why}." for why, names in not_run.items()),
    ]
    if hidden := runs.height - kept.height:
        notes.append(f"The report has {hidden} more runs.")
    title = "Routing on a simulated cluster"
    if "concurrency" not in varying and (slots := runs["concurrency"][0]):
        title += f", at {slots} concurrent sessions"
    return Section(title, shown, notes)
