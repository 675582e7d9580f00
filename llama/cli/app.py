"""Registers the commands, and turns a user's mistake into one line."""

import contextlib
import logging
import os
import sys
from typing import Annotated, NoReturn

import typer

import llama
from llama.cli.bench import bench
from llama.cli.cli import cli
from llama.cli.config import config
from llama.cli.convert import convert
from llama.cli.embed import embed
from llama.cli.hardware import hardware
from llama.cli.imatrix import imatrix
from llama.cli.inspect import inspect
from llama.cli.parsing import Command, Group
from llama.cli.perplexity import perplexity
from llama.cli.plan import plan
from llama.cli.quantize import quantize
from llama.cli.routes import routes
from llama.cli.serve import serve
from llama.cli.snippet import snippet
from llama.cli.split import split
from llama.cli.streams import NoteHandler, note, prepare_streams
from llama.cli.tokenize import tokenize
from llama.cli.upgrade import upgrade
from llama.cli.which import which

# As a shell reports a program that SIGINT or SIGPIPE has ended.
INTERRUPTED = 130
PIPE_CLOSED = 141

app = typer.Typer(
    cls=Group,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_FOR_MODELS = cli, serve, embed, convert, quantize, imatrix, perplexity, inspect, split, tokenize, bench
for command in (*_FOR_MODELS, which, upgrade, snippet, plan, hardware, config):
    app.command(cls=Command)(command)
app.add_typer(routes, name="routes")


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Run language models on your own machine."""
    if version:
        print(f"llama-engine {llama.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main() -> NoReturn:
    prepare_streams()
    logging.getLogger("llama").addHandler(NoteHandler())  # Not the root: the Hub's client prints its own.
    try:
        status = _run()
        sys.stdout.flush()
    except BrokenPipeError:
        status = PIPE_CLOSED
    except (KeyboardInterrupt, typer.Abort):
        status = INTERRUPTED
    except typer.TyperException as error:
        status = _complain(error.format_message(), error.exit_code)
    except (llama.LlamaError, ValueError, OSError, MemoryError) as error:
        status = _complain(_describe(error), 1)
    _drop_unwritable_output()
    sys.exit(status)


def _run() -> int:
    """Not app(), which makes status 1 of a closed pipe."""
    group = typer.main.get_command(app)
    try:
        with group.make_context("llama", sys.argv[1:]) as context:
            group.invoke(context)
    except typer.Exit as request:
        return request.exit_code
    return 0


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror if error.filename is None else f"{error.strerror}: '{error.filename}'"
    return str(error) or "out of memory"


def _complain(message: str, status: int) -> int:
    with contextlib.suppress(OSError):  # If stderr is gone too, the status is all that can tell.
        note(f"llama: error: {' '.join(message.splitlines())}")
    return status


def _drop_unwritable_output() -> None:
    """Or Python would try again as it ends, and report the failure with a traceback."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
