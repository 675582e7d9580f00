"""Registers the commands, and turns a user's mistake into one line."""

import importlib.util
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
from llama.cli.inspect import inspect
from llama.cli.streams import NoteHandler, note, prepare_streams
from llama.cli.tokenize import tokenize

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (cli, convert, inspect, tokenize, bench, config):
    app.command()(command)
for name in ("quantize", "imatrix", "perplexity", "split"):
    if importlib.util.find_spec(f"llama.cli.{name}"):
        app.command()(getattr(importlib.import_module(f"llama.cli.{name}"), name))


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
        status = app(prog_name="llama", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        status = 1
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    except typer.TyperException as error:
        status = _complain(error.format_message(), error.exit_code)
    except (llama.LlamaError, ValueError, OSError, MemoryError) as error:
        status = _complain(str(error) or "out of memory", 1)
    _drop_unwritable_output()
    sys.exit(status)


def _complain(message: str, status: int) -> int:
    note(f"llama: error: {' '.join(message.splitlines())}")
    return status


def _drop_unwritable_output() -> None:
    """Or Python would try again as it ends, and report the failure with a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
