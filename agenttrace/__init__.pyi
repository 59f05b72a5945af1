# The public API. `__init__.py` reads this file to learn where each name lives.

from .analysis.api import Analysis as Analysis
from .analysis.api import analyze as analyze
from .analysis.questions import analyses as analyses
from .base.errors import AgenttraceWarning as AgenttraceWarning
from .base.errors import InputError as InputError
from .experiment.cache.curve_policy import CurvePolicy as CurvePolicy
from .experiment.cache.python_policy import CachedRun as CachedRun
from .experiment.cache.python_policy import EvictionPolicy as EvictionPolicy
from .experiment.cache.python_policy import SeenRequest as SeenRequest
from .experiment.cluster.python_router import ReplicaState as ReplicaState
from .experiment.cluster.python_router import RouteRequest as RouteRequest
from .ingestion.api import IngestSummary as IngestSummary
from .ingestion.api import clean as clean
from .ingestion.api import ingest as ingest
from .ingestion.download import fetch as fetch
from .pipeline.result import PipelineResult as PipelineResult
from .pipeline.run import run as run
from .report.page import write_report as write_report
from .store.reading import Store as Store
from .studies.capacity.api import capacity as capacity
from .studies.capacity.result import Capacity as Capacity
from .studies.catalog import Catalog as Catalog
from .studies.catalog import catalog as catalog
from .studies.compare import Comparison as Comparison
from .studies.compare import compare as compare
from .studies.plan.api import plan as plan
from .studies.plan.result import Plan as Plan
from .studies.policy_check import PolicyCheck as PolicyCheck
from .studies.policy_check import check_policy as check_policy
from .studies.replay.api import replay as replay
from .studies.replay.scoreboard import Scoreboard as Scoreboard
from .studies.simulate.api import simulate as simulate
from .studies.simulate.simulation import Simulation as Simulation
from .studies.tune.api import tune as tune
from .studies.tune.tuning import Tuning as Tuning
from .training.api import evaluate as evaluate
from .training.api import fit as fit
from .training.evaluation import Evaluation as Evaluation
from .workload.exporting import ExportSummary as ExportSummary
from .workload.exporting import export as export
from .workload.source import open as open
from .workload.source import sql as sql
from .workload.synthetic_store import synthetic_store as synthetic_store

__version__: str
