"""Sets each group beside a control, with an interval for every difference.

The requests of a session are alike, so the bootstrap draws whole sessions. A session with requests
in two groups, as in two periods, is drawn for both at once.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from agenttrace.core import Array

# With fewer sessions in a group, a bootstrap's intervals are far too narrow.
MIN_SESSIONS = 10
# So they are for a quantile with fewer requests beyond it.
_MIN_REQUESTS_BEYOND = 10
_RESAMPLES = 400
# A metric's column, and its quantile; None for the mean.
_METRICS = {
    "ttft_mean_s": ("ttft_s", None),
    "ttft_p50_s": ("ttft_s", 0.5),
    "ttft_p90_s": ("ttft_s", 0.9),
    "ttft_p99_s": ("ttft_s", 0.99),
    "tpot_p50_s": ("tpot_s", 0.5),
    "tpot_p90_s": ("tpot_s", 0.9),
    "duration_p50_s": ("duration_s", 0.5),
    "no_ttft_share": ("has_no_ttft", None),
    "cached_share": ("cached_share", None),
    "input_mean_tokens": ("input_tokens", None),
}
_SCHEMA = {
    **dict.fromkeys(("grp", "control", "metric"), pl.String),
    **dict.fromkeys(("value", "control_value", "difference", "low", "high"), pl.Float64),
    **dict.fromkeys(("sessions", "control_sessions"), pl.Int64),
}

# From how often each session was drawn, to the metric.
Estimator = Callable[[Array], float]


def _estimator(rows: pl.DataFrame, column: str, quantile: float | None, sessions: int) -> Estimator:
    rows = rows.sort(column)
    values, session = rows[column].to_numpy(), rows["session"].to_numpy()
    if quantile is None:
        # The cached share is one of tokens, not of requests.
        weights = (
            rows["input_tokens"].to_numpy() if column == "cached_share" else np.ones(len(values))
        )
        sums, totals = (
            np.bincount(session, each, sessions) for each in (values * weights, weights)
        )
        return lambda draws: float(draws @ sums / (draws @ totals))

    def weighted_quantile(draws: Array) -> float:
        ranks = np.cumsum(draws[session])
        return float(values[np.searchsorted(ranks, quantile * ranks[-1])]) if ranks[-1] else np.nan

    return weighted_quantile


def _standard_error(own: Estimator, control: Estimator, sessions: int) -> float:
    random = np.random.default_rng(0)
    draws = (
        np.bincount(random.integers(sessions, size=sessions), minlength=sessions)
        for _ in range(_RESAMPLES)
    )
    with np.errstate(invalid="ignore"):
        return float(np.nanstd([own(draw) - control(draw) for draw in draws]))


def _errors_in_a_margin(sides: list[pl.DataFrame], quantile: float | None) -> float | None:
    """How many standard errors make a 95% margin; None where the data is too thin for one.

    A few long sessions hold most requests, so the bootstrap's own percentiles are too narrow.
    This is Student's t for Kish's effective number of sessions in the thinner group.
    """
    from scipy.special import stdtrit

    sizes = [side["session"].unique_counts().to_numpy().astype(float) for side in sides]
    effective = min(size.sum() ** 2 / (size**2).sum() for size in sizes)
    beyond = min(side.height for side in sides) * (1 - (quantile or 0))
    if min(map(len, sizes)) < MIN_SESSIONS or beyond < _MIN_REQUESTS_BEYOND or effective < 2:
        return None
    return float(stdtrit(effective - 1, 0.975) * np.sqrt(effective / (effective - 1)))


def side_by_side(requests: pl.DataFrame, control: str) -> pl.DataFrame:
    """``requests`` has the columns of sql/side_by_side.sql."""
    rows = []
    for group in requests.filter(~pl.col("grp").is_in([control, ""]))["grp"].unique().sort():
        pair = requests.filter(pl.col("grp").is_in([group, control]))
        pair = pair.with_columns(session=pl.col("session_index").rank("dense") - 1)
        sessions = pair["session"].n_unique()
        for metric, (column, quantile) in _METRICS.items():
            sides = [pair.filter(grp=name).drop_nulls(column) for name in (group, control)]
            counts = [side["session"].n_unique() for side in sides]
            if not min(counts):
                continue
            own, other = (_estimator(side, column, quantile, sessions) for side in sides)
            value, base = own(np.ones(sessions)), other(np.ones(sessions))
            difference = value - base
            ends: tuple[float | None, ...] = (None, None)
            if errors := _errors_in_a_margin(sides, quantile):
                margin = errors * _standard_error(own, other, sessions)
                ends = difference - margin, difference + margin
            rows.append((group, control, metric, value, base, difference, *ends, *counts))
    verdict = (
        pl.when(pl.col("low") > 0)
        .then(pl.lit("higher"))
        .when(pl.col("high") < 0)
        .then(pl.lit("lower"))
        .when(pl.col("low").is_not_null())
        .then(pl.lit("unclear"))
    )
    return pl.DataFrame(rows, _SCHEMA, orient="row").with_columns(
        relative_change=pl.col("difference") / pl.col("control_value").replace(0, None),
        verdict=verdict,
    )
