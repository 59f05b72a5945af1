"""The hardware, load and SLO that ``tune`` and ``plan`` simulate under, checked before any log is
read."""

from dataclasses import dataclass
from typing import Any

import msgspec

from agenttrace.experiment.cluster.cluster import Cluster, build_cluster
from agenttrace.experiment.cluster.cluster_file import ClusterPlan, GroupPlan, Size, standard_tiers
from agenttrace.experiment.cluster.load import Load
from agenttrace.experiment.cluster.scenario import Scenario, Slo
from agenttrace.hardware.calibration import Calibration, calibrate
from agenttrace.hardware.tables import TableSource
from agenttrace.studies.simulate import grid


@dataclass(frozen=True)
class Conditions:
    model: str | None
    gpu: str | None
    calibration: Calibration | None
    loads: list[Load]
    max_gap_s: float | None
    slo: Slo

    @classmethod
    def checked(
        cls,
        *,
        model: str | None,
        gpu: str | None,
        calibration: TableSource | None,
        concurrency: Any,
        rate: Any,
        speedup: Any,
        max_gap_s: float | None,
        slo_ttft_s: float,
        slo_tpot_s: float,
    ) -> "Conditions":
        return cls(
            model,
            gpu,
            None if calibration is None else calibrate(calibration, GroupPlan().step_tokens),
            grid.loads(concurrency, rate, speedup),
            grid.one_number("max_gap_s", max_gap_s, 0, 1e9),
            Slo(
                grid.one_number("slo_ttft_s", slo_ttft_s, 1e-6, 1e9),
                grid.one_number("slo_tpot_s", slo_tpot_s, 1e-6, 1e9),
            ),
        )

    def cluster(
        self,
        plan: ClusterPlan,
        tensor_parallel: int | None = None,
        capacity: Size | None = None,
        host_capacity: Size | None = None,
    ) -> Cluster:
        return build_cluster(
            msgspec.structs.replace(plan, tiers=plan.tiers + standard_tiers(host_capacity)),
            model=self.model,
            gpu=self.gpu,
            tensor_parallel=grid.one_number(
                "tensor_parallel", tensor_parallel, 1, 1024, whole=True
            ),
            capacity=capacity,
            calibration=self.calibration,
        )

    def scenarios(self, cluster: Cluster) -> list[Scenario]:
        """One for each load, with the router that ``simulate`` uses when none is named."""
        return [Scenario(cluster, load, "dynamo", slo=self.slo) for load in self.loads]
