"""The ``agenttrace`` command. Each subcommand parses, calls the Python API and prints."""

import contextlib
import logging
import signal
import sys
import warnings
from typing import Annotated

import typer

from agenttrace.base import progress
from agenttrace.base.errors import AgenttraceWarning, InputError
from agenttrace.base.memory_cap import in_a_watched_child, memory_cap_bytes
from agenttrace.base.version import __version__
from agenttrace.cli import fit, logs, run, studies
from agenttrace.cli.grouped_help import GroupedHelp
from agenttrace.cli.shared import show_warning, shown_warnings, tell

BAD_INPUT = 2

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(run.demo, logs.ingest, studies.analyze, studies.session, studies.compare),
    *(studies.plan, studies.advise, studies.capacity, studies.calibrate),
    *(studies.simulate, studies.replay, studies.tune, fit.fit, fit.evaluate, fit.restore),
    *(run.run, logs.sql, logs.export, logs.fetch, logs.clean, studies.catalog),
):
    # The list of commands would cut a summary off at the end of its line.
    summary = str(command.__doc__).partition("\n")[0]
    name = "list" if command is studies.catalog else None
    app.command(name, cls=GroupedHelp, short_help=summary)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"agenttrace {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Analyze the logs of LLM agents, size a cluster to serve them, and train predictors on them.

    Start with `agenttrace demo`. `agenttrace COMMAND --help` lists a command's options.
    """


class _ProgressLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


def _exit_on_signal(number: int, frame: object) -> None:
    """Unwind, so that temporary files go first. A second signal ends the process at once."""
    signal.signal(number, signal.SIG_DFL)
    sys.exit(128 + number)


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        signal.signal(signal.SIGTERM, _exit_on_signal)
    progress.logger.handlers = [_ProgressLines()]
    progress.logger.setLevel(logging.INFO)
    progress.logger.propagate = False
    shown_warnings.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("default", AgenttraceWarning)
        warnings.showwarning = show_warning
        try:
            cap = memory_cap_bytes() if arguments is None and sys.platform == "linux" else None
            with in_a_watched_child(cap) if cap else contextlib.nullcontext():
                app(arguments, prog_name="agenttrace")
        except InputError as error:
            tell(f"error: {error}", "red")
            sys.exit(BAD_INPUT)
        except MemoryError:
            tell("error: out of memory. Take fewer logs at a time.", "red")
            sys.exit(BAD_INPUT)
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            tell(f"error: {where}{error.strerror or error}", "red")
            sys.exit(BAD_INPUT)
