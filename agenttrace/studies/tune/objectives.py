"""What a search can aim for. Each is a column of ``simulate``'s or ``capacity``'s results."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from agenttrace.base.errors import unknown_name
from agenttrace.experiment.evaluator import Row

CAPACITY = "requests_per_hour"
_HIGHER = (
    CAPACITY,
    "goodput_per_s",
    "slo_share",
    "hit_rate",
    "requests_per_s",
    "output_tokens_per_s",
)
_LOWER = (
    *(
        f"{latency}_{measure}_s"
        for latency in ("ttft", "tpot", "queue", "session")
        for measure in ("mean", "p50", "p90", "p99")
    ),
    *("session_serving_mean_s", "busy_gpu_hours"),
)
# A rejection lowers these. Any other could be improved by turning the hard requests away.
_COUNTING_REJECTIONS = (CAPACITY, "goodput_per_s", "slo_share")


@dataclass(frozen=True)
class Objective:
    name: str

    def __post_init__(self) -> None:
        if self.name not in (*_HIGHER, *_LOWER):
            raise unknown_name("objective", self.name, (*_HIGHER, *_LOWER))

    @property
    def sign(self) -> int:
        return 1 if self.name in _HIGHER else -1

    def mean(self, rows: Sequence[Row]) -> float | None:
        values = [row[self.name] for row in rows]
        return None if None in values else fmean(values)

    def is_fair(self, rows: Sequence[Row], default_rows: Sequence[Row]) -> bool:
        rejected = [sum(row.get("rejected", 0) for row in each) for each in (rows, default_rows)]
        return self.name in _COUNTING_REJECTIONS or rejected[0] <= rejected[1]
