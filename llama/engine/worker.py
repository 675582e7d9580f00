"""The thread that runs an engine's batches. It exists only while there are requests."""

import atexit
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import llama._exit  # noqa: F401  Its handler is to run after ours, and after any of the user's.
from llama._forks import watch_forks
from llama.engine.scheduler import Scheduler
from llama.errors import ClosedError, QueueFullError
from llama.generation.request import Request
from llama.generation.results import Chunk
from llama.generation.stepper import Outcome, Stepper
from llama.traffic import WeightTraffic


@dataclass(frozen=True, slots=True, kw_only=True)
class EngineCounters:
    """The first three say how things stand. The rest count from the engine's start."""

    running: int = 0
    waiting: int = 0
    held_tokens: int = 0
    """How much of `n_ctx` is in use, by requests and by what is kept for later ones."""
    finished: int = 0
    cancelled: int = 0
    failed: int = 0
    refused: int = 0
    """The requests that met a full queue."""
    preempted: int = 0
    """How often a running request had to wait again for memory."""
    steps: int = 0
    """Batches through the model."""
    prompt_tokens: int = 0
    """Of the requests that have begun to answer."""
    cached_tokens: int = 0
    """Those of them that were not computed again."""
    completion_tokens: int = 0
    traffic: WeightTraffic = field(default_factory=WeightTraffic)


@dataclass(eq=False, slots=True)
class Job:
    """A request and its way back to the caller. To cancel it, set the flag, from anywhere."""

    request: Request
    deliver: Callable[[Outcome], None]
    """Called on the worker's thread: after each step if `streams`, or else once, with everything."""
    streams: bool
    is_cancelled: bool = False
    has_begun: bool = False
    held: Outcome = field(default_factory=list)


class Worker:
    def __init__(self, stepper: Stepper, n_parallel: int, max_queued: int, prefill_chunk: int | None) -> None:
        self.stepper = stepper
        self.n_parallel = n_parallel
        self._max_queued = max_queued
        self._scheduler = Scheduler(stepper, n_parallel, prefill_chunk)  # Only the thread changes it.
        self._why_closed: str | None = None
        self._is_abandoned = False
        self._lock = threading.Lock()  # for the rest
        self._jobs: dict[Request, Job] = {}
        self._arrivals: list[Request] = []
        self._counts: Counter[str] = Counter()
        self._traffic = WeightTraffic()
        self._thread: threading.Thread | None = None
        self._latest_thread: threading.Thread | None = None  # It holds the model for a moment after it is let go.
        _workers.add(self)
        watch_forks(self)

    def submit(self, job: Job, *, may_refuse: bool = True) -> None:
        if threading.current_thread() is self._thread:
            raise RuntimeError("a sampler's function cannot use the engine that runs it")
        with self._lock:
            if not self._why_closed:
                self._take_in(job, may_refuse)
                return
        # It ends as a job does that came just in time. Were it raised here, its traceback would keep the model.
        job.deliver([ClosedError(self._why_closed)])

    def counters(self) -> EngineCounters:
        scheduler = self._scheduler
        with self._lock:
            running = len(scheduler.running)
            return EngineCounters(
                running=running,
                waiting=len(self._jobs) - running,
                preempted=scheduler.n_preempted,
                steps=scheduler.n_steps,
                traffic=self._traffic,
                **self._counts,
            )

    def close(self) -> None:
        """It neither locks nor waits, so a signal handler may call it."""
        self._why_closed = "the engine is closed"

    def join(self) -> None:
        if (thread := self._latest_thread) and thread is not threading.current_thread():
            thread.join()

    def abandon(self) -> None:
        """Stops, and leaves the callers waiting."""
        self._is_abandoned = True
        self.close()
        self.join()

    def _after_fork(self) -> None:
        """The child lacks the thread, which may have been in the middle of a batch if there were requests."""
        self._lock, self._thread, self._latest_thread = threading.Lock(), None, None
        if self._jobs:
            self._why_closed = "the engine had requests when this process was forked: make another"
            for job in self._jobs.values():
                job.deliver([ClosedError(self._why_closed)])

    def _take_in(self, job: Job, may_refuse: bool) -> None:
        if may_refuse and self._is_full():
            self._counts["refused"] += 1
            raise QueueFullError(
                f"the engine is full: it takes {self.n_parallel} requests to run and {self._max_queued} to wait"
            )
        if self._thread is None or not self._thread.is_alive():
            thread = threading.Thread(target=self._work, name="llama-engine", daemon=True)
            thread.start()
            self._thread = self._latest_thread = thread
        self._jobs[job.request] = job
        self._arrivals.append(job.request)

    def _is_full(self) -> bool:
        most = self.n_parallel + self._max_queued
        return len(self._jobs) >= most and sum(not job.is_cancelled for job in self._jobs.values()) >= most

    def _work(self) -> None:
        while not self._is_abandoned and (requests := self._refresh()):
            try:
                outcomes = self._step(requests)
            except BaseException as error:  # noqa: BLE001  Nobody may be left waiting.
                outcomes = {request: [error] for request in requests}
            if not self._is_abandoned:
                self._report(outcomes)

    def _refresh(self) -> list[Request]:
        """Takes in arrivals and cancellations, and returns the requests. If there are none, the thread is let go."""
        with self._lock:
            if self._thread is not threading.current_thread():  # Ctrl-C came while submit() was starting it.
                return []
            self._scheduler.waiting.extend(self._arrivals)
            self._arrivals.clear()
            for job in [job for job in self._jobs.values() if job.is_cancelled]:
                self._end(job, "cancelled")
            if not self._jobs:
                self._thread = None
            return list(self._jobs)

    def _step(self, requests: list[Request]) -> dict[Request, Outcome]:
        if self._why_closed:
            return {request: [ClosedError(self._why_closed)] for request in requests}
        idle = [request for request in requests if not request.needs_model]
        return {request: [request.finish("length")] for request in idle} or self._scheduler.step()

    def _report(self, outcomes: dict[Request, Outcome]) -> None:
        """The counters come first, so that they include whatever a caller has seen."""
        due = []
        with self._lock:
            self._counts["held_tokens"] = self.stepper.context.n_tokens()
            self._traffic = WeightTraffic(*self.stepper.context.traffic)
            for request, outcome in outcomes.items():
                if outcome and self._note(job := self._jobs[request], outcome):
                    due.append(job)
        for job in due:
            outcome, job.held = job.held, []
            job.deliver(outcome)

    def _note(self, job: Job, outcome: Outcome) -> bool:
        """Returns whether the caller is to hear of it now."""
        request, has_failed = job.request, isinstance(outcome[-1], BaseException)
        job.held += outcome
        if not job.has_begun and isinstance(outcome[0], Chunk):
            job.has_begun = True
            self._counts.update(prompt_tokens=request.n_prompt, cached_tokens=request.n_cached or 0)
        self._counts["completion_tokens"] += sum(len(item.tokens) for item in outcome if isinstance(item, Chunk))
        if has_failed or request.is_finished:
            self._end(job, "failed" if has_failed else "finished")
            return True
        return job.streams

    def _end(self, job: Job, fate: str) -> None:
        self._scheduler.remove(job.request)
        del self._jobs[job.request]
        self._counts[fate] += 1


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


@atexit.register
def _stop_workers() -> None:
    """Python would end a thread in the middle of a user's sampler stage, which may not survive that."""
    for worker in list(_workers):
        worker.abandon()
