"""Every command that we print for vLLM, SGLang and Dynamo passes that program's own parser."""

import argparse
import functools
import importlib
import re
import shlex
import sys
import typing
from unittest import mock

import pytest

from agenttrace.engines.registry import ENGINES
from agenttrace.engines.settings import engine_settings
from agenttrace.experiment.cluster.cluster import build_cluster
from agenttrace.experiment.cluster.cluster_file import ClusterPlan, TierPlan, uniform_plan
from agenttrace.experiment.cluster.scenario import Design
from agenttrace.hardware.models import presets

HOST = (TierPlan("host", "2M"),)
CLUSTERS = {
    "plain": build_cluster(uniform_plan(2)),
    "split, with a host tier and FP8": build_cluster(
        ClusterPlan(uniform_plan(2, 1).replicas, HOST),
        weight_dtype="fp8",
        kv_dtype="fp8",
        capacity="300k",
        context_limit="128k",
        long_prefill_tokens=512,
        max_running=16,
    ),
    "an exclusive tier": build_cluster(
        ClusterPlan(uniform_plan(2).replicas, HOST), engine="sglang", host_mode="exclusive"
    ),
    "experts on several machines": build_cluster(
        ClusterPlan(uniform_plan(2).replicas, HOST),
        model="deepseek-v3",
        tensor_parallel=4,
        data_parallel=4,
        expert_parallel=16,
    ),
}
# Each preset brings its own parsers, and some their own drafts.
MODELS = [
    build_cluster(uniform_plan(2), model=name, speculative_acceptance=0.7) for name in presets()
]


def vllm_serve():
    from vllm.config.speculative import SpeculativeMethod
    from vllm.entrypoints.common import cli_args
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = cli_args.make_arg_parser(FlexibleArgumentParser())

    def parse_and_validate(words):
        given = parser.parse_args(words)
        given.structured_outputs_config.reasoning_parser = given.reasoning_parser
        cli_args.validate_parsed_serve_args(given)
        cli_args.validate_api_server_args(given)
        if given.kv_events_config:
            assert given.kv_events_config.enable_kv_cache_events is True
            assert given.kv_events_config.topic.endswith(f":8000@{given.model_tag}")
        if given.speculative_config:
            assert given.speculative_config["method"] in typing.get_args(SpeculativeMethod)

    return parse_and_validate


def sglang_server():
    # Its arguments are declared beside GPU kernels and image code, which a parser never calls.
    # PyTorch and transformers must look for those packages before the stubs are there.
    for name in ("torch._dynamo", "transformers"):
        importlib.import_module(name)
    stubs = ("triton", "triton.language", "torchvision", "torchvision.io")
    stubs += ("torchvision.transforms", "torchvision.transforms.functional")
    sys.modules.update(dict.fromkeys(stubs, mock.MagicMock()))
    try:
        from sglang.srt.server_args import ServerArgs

        parser = argparse.ArgumentParser()
        ServerArgs.add_cli_args(parser)
    finally:
        for name in stubs:
            del sys.modules[name]
    return parser.parse_args


def dynamo_worker():
    # The public function goes on to build an engine's config.
    from dynamo.vllm.args import _parse_cli_args

    return _parse_cli_args


def dynamo_frontend():
    from dynamo.frontend.frontend_args import FrontendArgGroup, FrontendConfig

    parser = argparse.ArgumentParser()
    FrontendArgGroup().add_arguments(parser)
    return lambda words: FrontendConfig.from_cli_args(parser.parse_args(words)).validate()


def router_of(package):
    return lambda: importlib.import_module(f"{package}.launch_router").parse_router_args


PARSERS = {
    "vllm serve ": vllm_serve,
    "vllm-router ": router_of("vllm_router"),
    "python -m sglang.launch_server ": sglang_server,
    "python -m sglang_router.launch_router ": router_of("sglang_router"),
    "smg launch ": router_of("smg"),
    "python -m dynamo.vllm ": dynamo_worker,
    "python -m dynamo.frontend ": dynamo_frontend,
}


@functools.cache
def parser_of(program):
    return PARSERS[program]()


def deployments(engine):
    yield from ((Design(router="random"), cluster) for cluster in MODELS)
    for kind, offers in engine.offers.items():
        for part, offer in offers.items():
            design = Design(**{"router": "random", kind: offer.label(part)})
            yield from ((design, cluster) for cluster in CLUSTERS.values())


def printed_commands():
    """Without the variables that they set."""
    for engine in (ENGINES[name] for name in ("vllm", "sglang", "dynamo")):
        for design, cluster in deployments(engine):
            for where, text in engine_settings(engine, design, cluster).items():
                is_command = "replica" in where or where == "router"
                if is_command and not text.startswith(("printf", "agenttrace")):
                    yield re.sub(r"^(\w+=\S+ )*", "", text)


def parse(command):
    (program,) = (each for each in PARSERS if command.startswith(each))
    filled = command.replace("$HOST", "127.0.0.").replace("$RANK", "0")
    return parser_of(program)(shlex.split(filled.removeprefix(program)))


@pytest.mark.parametrize("program", PARSERS, ids=str.strip)
def test_the_program_takes_what_we_print_and_refuses_an_unknown_flag(program):
    commands = {command for command in printed_commands() if command.startswith(program)}
    for command in commands:
        parse(command)
    with pytest.raises(SystemExit):
        parse(f"{min(commands)} --no-such-flag")


@pytest.mark.parametrize("flag", ["--tool-call-parser", "--reasoning-parser"])
def test_vllm_refuses_a_parser_that_it_lacks(flag):
    with pytest.raises(KeyError, match="no_such"):
        parse(
            f"vllm serve MODEL --enable-auto-tool-choice --tool-call-parser hermes {flag} no_such"
        )


def test_every_command_has_a_parser():
    assert all(command.startswith(tuple(PARSERS)) for command in printed_commands())
