from dataclasses import replace

from agenttrace.replay.compile import compile_workload
from agenttrace.replay.inputs import PolicyContext
from agenttrace.replay.policies import find_policies, policy_arguments


def hits(workload, name, capacity_blocks, models=None, inputs=None):
    """Each request's hit in blocks. `inputs` replaces what the policy would be given."""
    compiled = compile_workload(workload)
    (spec,) = find_policies(name)
    if inputs is not None:
        spec = replace(spec, entry=replace(spec.entry, inputs=lambda context: inputs))
    arguments = policy_arguments(spec, PolicyContext(compiled, models))
    return compiled.run(arguments, capacity_blocks)["hit_blocks"].tolist()
