"""Progress on stderr: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LINES = 30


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


@contextmanager
def share_progress(description: str, *, shown: bool) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share that is done: a bar on a terminal, and a few lines anywhere else."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not shown:
        yield lambda _: None
    elif console.is_terminal or console.is_jupyter:
        label = progress.TextColumn("{task.description}", markup=False)
        columns = (label, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn())
        with progress.Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as bar:
            task = bar.add_task(description, total=1)
            yield lambda share: bar.update(task, completed=share)
    else:
        announce(description)
        last_shown = time.monotonic()

        def show(share: float) -> None:
            nonlocal last_shown
            if time.monotonic() - last_shown >= _SECONDS_BETWEEN_LINES:
                last_shown = time.monotonic()
                announce(f"{share:.0%}")

        yield show
