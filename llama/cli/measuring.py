"""What the commands that run a model over a text have in common."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option

from llama.cli.options import MAX_THREADS
from llama.cli.streams import note

ChunkSize = Annotated[int, Option("-c", "--ctx-size", metavar="N", help="The tokens in a chunk.")]
Chunks = Annotated[int | None, Option("--chunks", metavar="N", min=1, help="The most chunks to use. [default: all]")]
Threads = Annotated[int, Option("-t", "--threads", metavar="N", min=0, max=MAX_THREADS, help="0: the usable cores.")]

_SECONDS_BETWEEN_LINES = 10


def refuse_to_overwrite(output: Path, texts: Iterable[Path], models: Iterable[Path | str | None]) -> None:
    from llama.convert import files
    from llama.convert.resolve import own_files

    inputs = [file for model in models if model is not None for file in own_files(model)]
    files.refuse_to_overwrite(output, [*texts, *inputs], "also an input, and would be lost")


@contextmanager
def chunk_progress() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and a line now and then anywhere else."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        yield _progress_lines()
        return
    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), "chunks", progress.TimeRemainingColumn())
    # A note on stderr, such as where a model went, goes above the bar.
    bar = progress.Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=True)
    task = bar.add_task("")

    def show(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()  # No sooner, because a download or a conversion may have a bar of its own.

    try:
        yield show
    finally:
        bar.stop()


def _progress_lines() -> Callable[[int, int], None]:
    last_shown = 0.0

    def show(done: int, total: int) -> None:
        nonlocal last_shown
        if done in (0, total) or time.monotonic() - last_shown >= _SECONDS_BETWEEN_LINES:
            last_shown = time.monotonic()
            note(f"{done}/{total} chunks")

    return show
