"""A group of like replicas, with every figure settled and checked."""

import math
from dataclasses import dataclass, replace

import msgspec
from msgspec.structs import asdict

from agenttrace.base.errors import InputError
from agenttrace.base.options import byte_count, capacity_tokens, token_count
from agenttrace.base.wording import byte_size
from agenttrace.experiment.cluster.cluster_file import GroupPlan
from agenttrace.experiment.options import DRAFT_TOKENS, EXCLUSIVE, Size
from agenttrace.hardware.calibration import Calibration
from agenttrace.hardware.cost import Cost, Speculation
from agenttrace.hardware.deployment import Deployment, deploy
from agenttrace.hardware.estimate import estimate_cost, shared_token_share
from agenttrace.hardware.gpus import Gpu, find_gpu
from agenttrace.hardware.model import ServedModel
from agenttrace.hardware.models import served_model
from agenttrace.hardware.options import DEFAULT_GPU

_LINK_BYTES_PER_S_PER_GPU = 25e9
# The link of a GB200 rack joins many machines of four GPUs each.
_GPUS_PER_MACHINE = {"gb200": 4}


@dataclass(frozen=True)
class Group:
    plan: GroupPlan
    deployment: Deployment
    capacity_tokens: int
    cost: Cost
    # The longest prompt that is served.
    context_limit: int | None
    speculation: Speculation | None

    @property
    def model(self) -> ServedModel:
        return self.deployment.model

    @property
    def gpu(self) -> Gpu:
        return self.deployment.gpu

    @property
    def gpus(self) -> int:
        return self.deployment.gpus

    @property
    def ranks(self) -> int:
        return self.deployment.data_parallel

    @property
    def machine_gpus(self) -> int:
        return _GPUS_PER_MACHINE.get(self.gpu.name, self.gpu.gpus_per_node)

    @property
    def machines(self) -> int:
        return math.ceil(self.gpus / self.machine_gpus)

    @property
    def holds_a_context(self) -> bool:
        """Whether one rank has the KV for the longest request. vLLM starts only if it has."""
        longest_tokens = self.context_limit or self.model.context_tokens or 0
        return self.capacity_tokens // self.ranks >= longest_tokens

    @property
    def host_bytes_per_token(self) -> int:
        """Each GPU offloads all that it holds, its copies of others' KV included. Only vLLM lets
        the GPUs of one machine share a single copy, and only of latent KV."""
        is_vllm = self.plan.runtime == "vllm"
        shares_a_copy = is_vllm and self.model.is_latent and self.machines == 1
        copies = 1 if shares_a_copy else self.deployment.tensor_parallel
        return self.deployment.kv_bytes_per_token_per_gpu * copies

    def host_bytes(self, size: Size) -> int:
        """The physical memory of a replica's tier, in the steps that its engine can be given:
        SGLang takes whole gigabytes for each GPU."""
        step_bytes = self.gpus * (10**9 if self.plan.engine == "sglang" else 1)
        if (stated_bytes := byte_count(size)) is not None:
            return stated_bytes // step_bytes * step_bytes
        return -(-token_count(size) * self.host_bytes_per_token // step_bytes) * step_bytes

    def link_bytes_per_s(self, gb_per_s: float | None = None) -> float:
        return self.gpus * _LINK_BYTES_PER_S_PER_GPU if gb_per_s is None else gb_per_s * 1e9

    @property
    def activation_s(self) -> float:
        loading_s = self.model.weight_bytes / self.link_bytes_per_s()
        return loading_s if self.plan.activation_s is None else self.plan.activation_s

    def cost_terms(self) -> dict[str, float]:
        """The fields of the core's Cost."""
        cost, drafts = self.cost, self.speculation or Speculation(0, 0)
        on_gpu = ("step_s", "token_s", "attention_s", "kv_read_s", "expert_s", "prefix_token_s")
        others = ("prompt_token_s", "launch_s", "expert_share", "attention_slots", "even_decodes")
        return {
            **{name: getattr(cost, name) / self.plan.speed for name in on_gpu},
            **{name: getattr(cost, name) for name in others},
            "shared_token_s": shared_token_share(self.deployment) * cost.token_s / self.plan.speed,
            "decode_s": cost.each_decode_s / self.plan.speed,
            "draft_tokens": drafts.draft_tokens,
            "steps_per_token": drafts.steps_per_token(self.model.shape.layers),
        }


def deployment_of(plan: GroupPlan) -> Deployment:
    """The model on one replica of ``plan``, whether or not it fits."""
    model = served_model(plan.model, plan.weight_dtype, plan.kv_dtype)
    gpu = find_gpu(plan.gpu or DEFAULT_GPU)
    return deploy(model, gpu, plan.tensor_parallel, plan.data_parallel, plan.expert_parallel)


def usual_cost(model: str | None, weight_dtype: str | None, kv_dtype: str | None) -> Cost:
    """The estimated costs of a served model, or of the default one, on the default GPU."""
    plan = GroupPlan(1, model=model, weight_dtype=weight_dtype, kv_dtype=kv_dtype)
    return estimate_cost(deployment_of(plan))


def settle_group(plan: GroupPlan, calibration: Calibration | None) -> Group:
    """Costs are those of ``plan``, or else the estimates, as ``calibration`` corrects them."""
    deployment = deployment_of(plan)
    model, tokens = deployment.model, deployment.spare_kv_tokens
    if tokens < 1:
        raise InputError(
            f"the {byte_size(model.weight_bytes)} of {model.name}'s weights leave no room for KV "
            f"on {deployment.gpus} x {deployment.gpu.name}. Raise the tensor parallelism."
        )
    if plan.host_mode == EXCLUSIVE and (plan.engine != "sglang" or model.state_bytes_per_sequence):
        raise InputError(
            f"{model.name} on {plan.engine} cannot have an exclusive host tier. Only SGLang frees "
            "host copies of what the GPU holds, and only for models whose layers keep every token."
        )
    if plan.capacity is not None:
        tokens = capacity_tokens(plan.capacity, model.kv_bytes_per_token)
    cost = plan.cost or (calibration.cost if calibration else estimate_cost)(
        deployment, engine=plan.runtime
    )
    return Group(plan, deployment, tokens, cost, _context_limit(plan, model), _speculation(plan))


def in_proportion(group: Group, stated: Group) -> Group:
    """A capacity or cost that the user stated is of one layout and precision. For another, it
    changes by as much as our own estimate does."""
    old, new = stated.deployment, group.deployment
    if group.plan.capacity is not None:
        tokens = stated.capacity_tokens * new.spare_kv_tokens // old.spare_kv_tokens
        group = replace(group, capacity_tokens=tokens)
    if group.plan.cost is not None:
        was, becomes = (asdict(estimate_cost(each)) for each in (old, new))
        terms = {name: s for name, s in asdict(stated.cost).items() if s and was[name]}
        scaled = {name: seconds * (becomes[name] / was[name]) for name, seconds in terms.items()}
        for name in ("attention_slots", "even_decodes"):
            given = getattr(stated.cost, name)
            scaled[name] = becomes[name] if given == was[name] else round(scaled.get(name, given))
        group = replace(group, cost=msgspec.structs.replace(stated.cost, **scaled))
    return group


def _context_limit(plan: GroupPlan, model: ServedModel) -> int | None:
    if plan.context_limit is None:
        return None
    if plan.context_limit == "model":
        if model.context_tokens is None:
            raise InputError(f"{model.name} states no context length. Give the limit in tokens.")
        return model.context_tokens
    try:
        return capacity_tokens(plan.context_limit, None)
    except InputError:
        raise InputError(
            f"the context limit is tokens, as 128k, or model, not {plan.context_limit!r}"
        ) from None


def _speculation(plan: GroupPlan) -> Speculation | None:
    if plan.speculative_acceptance is not None:
        return Speculation(plan.speculative_tokens or DRAFT_TOKENS, plan.speculative_acceptance)
    if plan.speculative_tokens is not None:
        raise InputError("speculative_tokens needs a speculative_acceptance")
    return None
