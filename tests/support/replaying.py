from dataclasses import replace

from agenttrace.experiment.cache.compile import compile_workload
from agenttrace.experiment.cache.inputs import PolicyContext
from agenttrace.experiment.cache.policies import find_policies, policy_arguments


def hits(workload, name, capacity_blocks, models=None, inputs=None):
    """Each request's hit in blocks. `inputs` replaces what the policy would be given."""
    compiled = compile_workload(workload)
    (spec,) = find_policies(name)
    if inputs is not None:
        spec = replace(spec, entry=replace(spec.entry, inputs=lambda context: inputs))
    arguments = policy_arguments(spec, PolicyContext(compiled, models))
    return compiled.run(arguments, capacity_blocks)["hit_blocks"].tolist()
