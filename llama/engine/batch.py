"""One call's requests, whose replies are wanted whole."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

from llama.engine.worker import Job, Worker
from llama.generation.request import Request
from llama.generation.results import Chunk, Completion, join_chunks
from llama.generation.stepper import Outcome

Done = tuple[int, Outcome]
"""A request's index, and all that came of it."""


@dataclass
class Order:
    requests: deque[Request]
    is_list: bool
    """Whether the caller gave a list of prompts, rather than one."""
    shows_progress: bool


class Batch:
    """Feeds a list in a few at a time, so that it is never refused and others get their turns.

    The worker calls `post`, and the caller hands what was posted to take(), until nothing is left. Leaving the `with`
    block early cancels the rest.
    """

    def __init__(self, worker: Worker, order: Order, post: Callable[[Done], None]) -> None:
        self.n_left = self._total = len(order.requests)
        self._worker = worker
        self._order = order
        self._post = post
        self._jobs: dict[int, Job] = {}
        self._completions: dict[int, Completion] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self._leave)
            self._advance = stack.enter_context(_progress(self._total, shown=self._order.shows_progress))
            self._feed()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def take(self, done: Done) -> None:
        index, outcome = done
        del self._jobs[index]
        if isinstance(error := outcome[-1], BaseException):
            raise error
        completion = self._completions[index] = join_chunks(item for item in outcome if isinstance(item, Chunk))
        self.n_left -= 1
        self._advance(completion.usage.completion_tokens)
        self._feed()

    def result(self) -> Completion | list[Completion]:
        completions = [self._completions[index] for index in range(self._total)]
        return completions if self._order.is_list else completions[0]

    def _feed(self) -> None:
        requests = self._order.requests
        while requests and len(self._jobs) < 2 * self._worker.n_parallel:
            self._submit(self._total - len(requests), requests.popleft())

    def _submit(self, index: int, request: Request) -> None:
        post = self._post
        self._jobs[index] = Job(request, lambda outcome: post((index, outcome)), streams=False)
        self._worker.submit(self._jobs[index], may_refuse=not self._order.is_list)

    def _leave(self) -> None:
        for job in self._jobs.values():
            job.is_cancelled = True
        # An error's traceback keeps this object, which must not keep a closed engine's memory.
        self._jobs.clear()
        self._order.requests.clear()
        del self._worker


@contextmanager
def _progress(total: int, *, shown: bool) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal or in a notebook. Gives a function to call with each finished reply's length."""
    if not shown or not ((sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules):
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("Generating"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[tokens]} tokens"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task("", total=total, tokens=0)
        yield lambda count: bar.update(task, advance=1, tokens=bar.tasks[0].fields["tokens"] + count)
