"""The tuned `learned` router against the published ones, on held-out sessions at two loads.

    python benchmarks/learned_router.py DATA

DATA has the folders weka/train, weka/test and mooncake. Prints the table of docs/tuning.md.
"""

# Smoke run: {data}

import sys
import tempfile
from pathlib import Path

import polars as pl

import agenttrace
from agenttrace.experiment.cluster.routers import ROUTERS
from agenttrace.training.split import split
from agenttrace.workload.source import load_workload

PUBLISHED = [name for name, router in ROUTERS.items() if not router.summary.startswith("ours")]
# So that the comparison is not only with other people's defaults.
ALSO_TUNED = ("llm-d", "dynamo", "gorgo")
HOLDOUT = 0.4
OTHER_ORDERS = (1, 2, 3)


def compare(name, train, test, models, load, setting):
    options = {"test_logs": test, "models": models, "replicas": 8, **setting}
    own = agenttrace.tune(train, router="learned", against=PUBLISHED, **options)
    specs = {design: design for design in own.table["design"]} | {"tuned": own.tuned["router"]}
    tables = [own.table]
    for router in ALSO_TUNED:
        rival = agenttrace.tune(train, router=router, trials=30, **options)
        specs[f"{router}, tuned"] = rival.tuned["router"]
        tuned = rival.table.filter(design="tuned")
        tables.append(tuned.with_columns(design=pl.lit(f"{router}, tuned")))
    blind = agenttrace.simulate(test, router=specs["tuned"], replicas=8, **setting).table
    tables.append(blind.with_columns(design=pl.lit("tuned, no models")))
    columns = ["design", load, "goodput_per_s", "slo_share", "ttft_p99_s"]
    table = pl.concat(each.select(columns) for each in tables)
    is_ours = pl.col("design").is_in(["default", "tuned", "tuned, no models"])

    print(f"\n{name}: {specs['tuned']}")
    for (level,), rows in table.group_by(load, maintain_order=True):
        rivals = rows.filter(~is_ours).sort("goodput_per_s", descending=True)
        shown = pl.concat([rows.filter(is_ours), rivals.head(3)])
        print(shown.with_columns(ratio=pl.col("goodput_per_s") / rivals["goodput_per_s"][0]))
        if load == "concurrency":
            routers = [specs[design] for design in ("tuned", *rivals["design"].head(3))]
            at_level = {"models": models, "replicas": 8, **setting, load: level}
            runs = agenttrace.simulate(test, router=routers, seed=OTHER_ORDERS, **at_level).table
            goodput = pl.col("goodput_per_s")
            ratios = runs.group_by("seed").agg(goodput.first() / goodput.slice(1).max())
            print("In other orders of the sessions:", sorted(ratios["goodput_per_s"].round(3)))


def main(data):
    with tempfile.TemporaryDirectory() as folder:

        def fitted(store, name):
            predictors, out = "return-time,output-length", Path(folder, name)
            return agenttrace.fit(store, predictor=predictors, holdout=HOLDOUT, out=out).models

        mooncake = agenttrace.open(data / "mooncake")
        hour = split(load_workload(mooncake), HOLDOUT, seed=0)
        models = fitted(mooncake, "mooncake")
        compare("Mooncake", hour.train, hour.held_out, models, "speedup", {"speedup": "1,1.5"})

        train, test = (agenttrace.open(data / "weka" / side) for side in ("train", "test"))
        setting = {"concurrency": "16,32", "max_gap_s": 300}
        compare("Weka", train, test, fitted(train, "weka"), "concurrency", setting)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
