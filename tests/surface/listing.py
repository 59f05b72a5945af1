"""The public surface as lines of text. Run this file to add the present ones to released.txt.

agenttrace.sql(2: query)      the second argument, by position or by name
agenttrace.replay(policy=)    an argument by name
agenttrace.sql needs ...      all the arguments without a default
$ replay --policy             the same three for a command
$ replay > [].hit_tokens      a key of its JSON; * stands for any name
$ agenttrace-gateway --port   a flag of the proxy
policies ttl:seconds          a name that a flag takes, and its parameter
"""

import ast
import contextlib
import dataclasses
import inspect
import io
import json
import tarfile
import tempfile
import typing
import warnings
from pathlib import Path
from unittest import mock

import typer

import agenttrace
import agenttrace_predictors.gateway
from agenttrace.cli.main import app, main
from agenttrace.experiment.cluster import steady
from agenttrace_predictors.gateway.command import _parser as gateway_parser

RELEASED = Path(__file__).with_name("released.txt")
_ARCHIVE = Path(__file__).parents[1] / "formats" / "format-1.tar.xz"
# Objects of the other classes come from functions, so their constructors are private.
_MADE_BY_USERS = ("CurvePolicy", "Gateway", "Hints", "Settings", "Tracker")
# The rest of a call is the gateway's own bookkeeping.
_ONLY_PUBLIC = {"Call": {"arm", "replica"}}
# The keys of these objects are names from the data.
_KEYED_BY_DATA = ("formats", "settings", "unsupported", "workloads", "advice")
# A pipeline repeats these from `analyze` and `evaluate`.
_LISTED_ELSEWHERE = ("analysis", "evaluation")
_OPERATORS = ("__getitem__", "__contains__", "__iter__")
_PIPELINE = '[workloads.only]\nlogs = "store"\n'
_SMALL_SEARCH = "store --replicas 1 --capacity 200k --max-gap-s 5 --seed 0 --slo-ttft-s 8"
_RUNS = (
    "export store --out trace.jsonl",
    "ingest trace.jsonl --store new-store",
    "analyze store",
    "analyze store --format claude-code",
    "compare store --what-if share-kv --capacity 100k",
    "evaluate bundle store",
    "replay store --policy lru --capacity 100k",
    "simulate store --router round-robin --replicas 2",
    "tune store --router dynamo --replicas 2 --trials 2 --against round-robin",
    "plan store --router round-robin --policy lru",
    f"capacity {_SMALL_SEARCH}",
    f"advise {_SMALL_SEARCH}",
    "evaluate bundle store --against bundle",
    "fit store --predictor tool-intent --out gated --promote-if-better",
    "list served-models --model llama-3-70b",
    "run pipeline.toml --out out",
    "fetch",
    "list",
)


def present_lines():
    return {*_python_lines(), *_command_lines(), *_json_lines(), *_catalog_lines()}


def _python_lines():
    for package in (agenttrace, agenttrace_predictors, agenttrace_predictors.gateway):
        for name in package.__all__:
            yield from _named(f"{package.__name__}.{name}", getattr(package, name))


def _named(path, value):
    yield path
    if inspect.isclass(value):
        if value.__name__ in _MADE_BY_USERS:
            yield from _parameters(path, value)
        for name in _attributes(value):
            yield f"{path}.{name}"
            if inspect.isfunction(method := getattr(value, name, None)):
                yield from _parameters(f"{path}.{name}", method)
    elif callable(value):
        yield from _parameters(path, value)
    else:
        yield from (f"{path}.{name}" for name in _attributes(type(value)))


def _attributes(kind):
    if kind.__name__ in _ONLY_PUBLIC:
        return _ONLY_PUBLIC[kind.__name__] & set(dir(kind))
    names = set()
    for base in kind.__mro__:
        if base.__module__.startswith("agenttrace"):
            names |= vars(base).keys()
            names |= {
                node.attr
                for node in ast.walk(ast.parse(inspect.getsource(base)))
                if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
                if isinstance(node.ctx, ast.Store)
            }
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return {name for name in names if name[0] != "_" or name in _OPERATORS}


def _parameters(path, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    needed = []
    for place, parameter in enumerate(parameters, 1):
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield f"{path}(*)"
        elif parameter.kind is not parameter.VAR_KEYWORD:
            is_named = parameter.kind is parameter.KEYWORD_ONLY
            yield f"{path}({parameter.name}=)" if is_named else f"{path}({place}: {parameter.name})"
            needed += [parameter.name] * (parameter.default is parameter.empty)
        elif typing.get_origin(parameter.annotation) is typing.Unpack:
            (options,) = typing.get_args(parameter.annotation)
            yield from (f"{path}({name}=)" for name in options.__annotations__)
        else:
            yield f"{path}(**)"
    yield f"{path} needs {', '.join(needed) or 'nothing'}"


def _command_lines():
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        yield from (f"$ {name} {place}: {p.name}" for place, p in enumerate(arguments, 1))
        yield from (f"$ {name} {f}" for p in command.params if p not in arguments for f in p.opts)
        needed = [p.opts[0] for p in command.params if p.required]
        yield f"$ {name} needs {', '.join(needed) or 'nothing'}"
    flags = gateway_parser()._actions
    yield from (f"$ agenttrace-gateway {f}" for flag in flags for f in flag.option_strings)
    needed = [flag.option_strings[0] for flag in flags if flag.required]
    yield f"$ agenttrace-gateway needs {', '.join(needed)}"


def _catalog_lines():
    for kind, entries in agenttrace.catalog().entries.items():
        # It only rates names of the other kinds.
        if kind != "deployability":
            for entry in entries:
                line = f"{kind} {entry['name']}"
                yield line
                yield from (f"{line}:{one['name']}" for one in entry.get("parameters", ()))


def _json_lines():
    """What each command prints of a synthetic store and bundle."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with tarfile.open(_ARCHIVE) as archive:
            archive.extractall(filter="data")
        Path("pipeline.toml").write_text(_PIPELINE)
        # The keys do not depend on how long a steady run is.
        with mock.patch.object(steady, "_LEAST_REQUESTS", 1):
            printed = [(run.split()[0], _printed_json(run)) for run in _RUNS]
    for command, value in printed:
        yield from (f"$ {command} > {key}" for key in _keys(value))


def _printed_json(run):
    out, errors = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(errors),
        contextlib.suppress(SystemExit),
        warnings.catch_warnings(action="ignore"),
    ):
        main([*run.split(), "--json"])
    assert out.getvalue(), f"agenttrace {run}: {errors.getvalue()}"
    return json.loads(out.getvalue())


def _keys(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith(_LISTED_ELSEWHERE):
        for key, item in value.items():
            inner = f"{path}.{'*' if path.endswith(_KEYED_BY_DATA) else key}".removeprefix(".")
            yield inner
            yield from _keys(item, inner)


def released_lines():
    return set(RELEASED.read_text().splitlines())


if __name__ == "__main__":
    lines = released_lines() | present_lines()
    RELEASED.write_text("".join(f"{line}\n" for line in sorted(lines)))
