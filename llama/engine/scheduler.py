"""Which requests run, and how many tokens each puts into the next batch. It sees no tensor."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from time import perf_counter

from llama._native.calls import common_prefix
from llama.engine.pacing import Pacer
from llama.engine.prefixes import PrefixCache
from llama.generation.request import Request
from llama.generation.stepper import Outcome, Run, Stepper

HEADROOM = 16
"""A request is let in only if each could then write this many tokens, or it would soon be put out again."""
WORTH_WAITING = 16
"""The fewest tokens for which a request waits, if another is about to compute them."""


class Scheduler:
    def __init__(self, stepper: Stepper, n_parallel: int, prefill_chunk: int | None) -> None:
        self.waiting: deque[Request] = deque()
        self.running: dict[Request, Run] = {}  # oldest first
        self.n_steps = self.n_preempted = 0
        self._stepper = stepper
        self._context = stepper.context
        self._cache = PrefixCache(stepper)
        self._n_parallel = self._n_places = n_parallel
        self._prefill_chunk = prefill_chunk
        self._pacer = Pacer()

    def remove(self, request: Request) -> None:
        if run := self.running.pop(request, None):
            self._release(run)
            self._n_places = self._n_parallel
        elif request in self.waiting:
            self.waiting.remove(request)

    def step(self) -> dict[Request, Outcome]:
        """Runs one batch. Requests that it ends are for the caller to remove."""
        for request in self._admissible():
            seq = self._cache.take(request)
            try:
                self.running[request] = self._stepper.start(seq, request)
            except Exception as error:  # noqa: BLE001  It is raised to the request's caller.
                self._cache.give_back(seq, request)
                return {request: [error]}
            self.waiting.remove(request)

        shares = self._plan()
        while not self._make_room(shares):
            self._preempt()
            shares = self._plan()
        read = {run: count for run, count in shares.items() if run.is_reading}
        start = perf_counter()
        try:
            outcomes = self._stepper.step(shares)
        except Exception as error:  # noqa: BLE001  Likewise.
            if isinstance(error, MemoryError) and self._shed_memory():
                return {}
            # The projector may be what failed, so the others try again without it.
            suspects = [run for run, count in read.items() if run.reads_media(count)]
            return {run.request: [error] for run in suspects or shares}
        if len(read) < len(shares):
            self._pacer.record(read, perf_counter() - start)
        self.n_steps += 1
        return {run.request: outcome for run, outcome in outcomes.items()}

    def _admissible(self) -> Iterator[Request]:
        """In order of arrival. One that lacks room holds up the rest, so that it gets its turn."""
        for request in list(islice(self.waiting, self._n_places - len(self.running))):
            if self.running and not self._fits(request):
                return
            if not self._gains_by_waiting(request):
                yield request

    def _fits(self, request: Request) -> bool:
        runs = self.running.values()
        promised = sum(run.n_pending + _headroom(run.request) for run in runs)
        shared = max(self._stepper.reusable(run.seq, request)[0] for run in runs)
        needed = len(request.tokens) - shared + _headroom(request)
        return self._context.n_tokens([run.seq for run in runs]) + promised + needed <= self._context.n_ctx

    def _gains_by_waiting(self, request: Request) -> bool:
        if request.n_scored is not None:
            return False
        for run in self.running.values():
            n_same = common_prefix(run.request.tokens, request.tokens) if run.is_reading else 0
            if n_same - run.n_computed >= WORTH_WAITING and n_same - self._cache.best(request)[0] >= WORTH_WAITING:
                return True
        return False

    def _plan(self) -> dict[Run, int]:
        """Every writer moves on. Readers share what is left: at least half for the oldest, then the shortest first."""
        runs = self.running.values()
        shares = {run: run.n_pending for run in runs if not run.is_reading}
        scorer = next((run for run in runs if run.is_scoring), None)  # One at a time bounds the logits in memory.
        if not (readers := [run for run in runs if run.is_reading and (run is scorer or not run.is_scoring)]):
            return shares
        oldest, *others = readers
        left = self._context.n_segment
        if shares and not (left := min(left, self._prefill_chunk or self._pacer.chunk(readers))):
            return shares
        reserved = oldest.piece((left + 1) // 2)
        for run in sorted(others, key=lambda run: run.n_pending):
            if left > reserved:
                shares[run] = run.piece(left - reserved)
                left -= shares[run]
        shares[oldest] = oldest.piece(max(left, reserved))
        return shares

    def _make_room(self, shares: dict[Run, int]) -> bool:
        needed = sum(shares.values())
        for_guesses = HEADROOM * len(shares) if self._stepper.speculator else 0
        return self._cache.make_room(needed + for_guesses) >= needed

    def _preempt(self) -> None:
        """The youngest waits again, first in line. Whatever the cache cannot keep of it is computed again."""
        request, run = self.running.popitem()
        self._release(run)
        self.waiting.appendleft(request)
        self.n_preempted += 1

    def _release(self, run: Run) -> None:
        self._cache.give_back(run.seq, run.request)
        if run.n_computed > run.n_to_read:
            self._pacer.writer_left()

    def _shed_memory(self) -> bool:
        """For when the host or a GPU runs out before `n_ctx` does. Fewer requests then run, until one has ended."""
        if self._cache.clear():
            return True
        if len(self.running) == 1:
            return False
        self._preempt()
        self._n_places = len(self.running)
        return True


def _headroom(request: Request) -> int:
    return max(min(HEADROOM, request.tokens_left - 1), 0)
