"""Progress on stderr: a bar on a terminal, and one line anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def announce(description: str) -> None:
    print(description, file=sys.stderr, flush=True)


@contextmanager
def byte_progress(description: str, total: int, *, shown: bool) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with each count of bytes done."""
    if not shown:
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        announce(description)
        yield lambda _: None
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda size: bar.advance(task, size)
