from dataclasses import replace

import numpy as np

from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.policies import find_policies, policy_arguments
from agenttrace.workload.compiled import compile_workload


class Table:
    """A predictor that looks its outputs up by one input."""

    def __init__(self, key, rows, **settings):
        self.input_names, self.rows, self.settings = (key,), rows, settings
        self.methods = {"per-command": self, "clusters": self}

    def predict_batch(self, inputs, outputs):
        keys = inputs[self.input_names[0]]
        return {name: np.array([self.rows[key][name] for key in keys]) for name in outputs}

    def predict(self):
        return self.rows[""]


def hits(workload, name, capacity_blocks, models=None, inputs=None, cost=None):
    """Each request's hit in blocks. `inputs` replaces what the policy would be given."""
    compiled = compile_workload(workload)
    (spec,) = find_policies(name)
    if inputs is not None:
        spec = replace(spec, entry=replace(spec.entry, inputs=lambda context: inputs))
    arguments = policy_arguments(spec, PolicyContext(compiled, models, cost=cost))
    if inputs is not None:
        del arguments["settings"]
    return compiled.run(arguments, capacity_blocks)["hit_blocks"].tolist()
