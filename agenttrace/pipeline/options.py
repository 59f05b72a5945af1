"""What ``run`` takes."""

from typing import Any

from agenttrace.base.keywords import option
from agenttrace.ingestion.options import IngestOptions
from agenttrace.store.options import SelectionOptions
from agenttrace.studies.options import PlanOptions


class RunOptions(SelectionOptions):
    logs: Any = option("PATH", "Read these in place of the file's logs; repeatable.", repeats=True)
    test_logs: Any = option("PATH", "Score on these, not on held-out sessions.", repeats=True)
    out: str | None = option("FOLDER", "Where results go. Default: agenttrace-out/PIPELINE.")
    people: int | None = option(**vars(PlanOptions.declared()["people"]))
    logged_people: int | None = option(**vars(PlanOptions.declared()["logged_people"]))
    cluster: str | None = option(**vars(IngestOptions.declared()["cluster"]))
    mlflow: bool = option("", "Record the results in MLflow.", False)
    tracking_uri: str | None = option("URI", "Where MLflow is. Default: ./mlflow.db.")
