"""The generation loop's one step: a batch through the model, and each request's share of the logits."""

from __future__ import annotations

from array import array
from bisect import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING

from llama._native.context import ContextHandle
from llama.generation.checkpoints import checkpoint_places, fill_gaps
from llama.generation.request import Request
from llama.generation.results import Chunk
from llama.speculation import Speculator

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

SCORED_ROWS = 64
"""The most of a prompt's tokens whose logits exist at once."""
MOST_AT_STAKE = 4
"""One wrong guess takes a recurrent state back a whole step. With more tokens than this pending, it makes none."""

Outcome = list[Chunk | BaseException]
"""What a step gave one request. An exception comes last, and is the end of that request alone."""


@dataclass(eq=False, slots=True)
class Run:
    """A request in a sequence. It reads the tokens that it came with, in pieces, and then writes."""

    seq: int
    request: Request
    n_computed: int
    n_to_read: int
    checkpoints: list[int]
    """The lengths at which the sequence is to have one."""

    @property
    def is_reading(self) -> bool:
        return self.n_computed < self.n_to_read

    @property
    def is_scoring(self) -> bool:
        return self.request.n_scored is not None

    @property
    def n_pending(self) -> int:
        return len(self.request.tokens) - self.n_computed

    def reads_media(self, count: int) -> bool:
        """Whether its next `count` tokens have vectors of an image or a sound among them."""
        return min(self.request.tokens[self.n_computed : self.n_computed + count], default=0) < 0

    def n_rows(self, count: int) -> int:
        """How many of its next `count` tokens need logits. They are the last ones."""
        n_scored = self.request.n_scored
        return int(count == self.n_pending) if n_scored is None else max(self.n_computed + count - n_scored, 0)

    def piece(self, limit: int) -> int:
        """How many tokens to compute next: about `limit`, or as far as the next checkpoint."""
        if not self.is_reading:
            return self.n_pending  # Guesses follow the last.
        return self.request.next_cut(self.n_computed + self._usual_piece(limit)) - self.n_computed

    def _usual_piece(self, limit: int) -> int:
        if self.is_scoring:
            limit = min(limit, SCORED_ROWS)
        if not self.checkpoints:
            return min(limit, self.n_pending)
        later = self.checkpoints[bisect(self.checkpoints, self.n_computed) :]
        left = later[0] - self.n_computed if later else self.n_pending
        limit = max(limit, 2)  # The library takes no checkpoint beside a single token.
        return left if left <= limit + 1 else limit


class Stepper:
    """Moves requests on in one context, from one thread at a time."""

    def __init__(self, context: ContextHandle, speculator: Speculator | None) -> None:
        self.context = context
        self.speculator = speculator

    def reusable(self, seq: int, request: Request) -> tuple[int, int]:
        """How many of a request's tokens a sequence would save computing, and how many it agrees with.

        The second also counts an encoder's input.
        """
        if request.source is not None and not self.context.has_encoded(seq, request.source):
            return 0, 0
        n_same = self.context.match(seq, request.tokens)
        return self.context.reach(seq, _to_keep(request, n_same)), n_same + len(request.source or ())

    def start(self, seq: int, request: Request) -> Run:
        """Gives a request a sequence, of which it keeps what it can."""
        context, tokens, source = self.context, request.tokens, request.source
        is_encoded = source is not None and context.has_encoded(seq, source)
        if source is not None and not is_encoded:
            context.encode(seq, source)
        n_same = context.match(seq, tokens)
        change = n_same if n_same < context.length(seq) else None
        n_kept = context.rewind(seq, _to_keep(request, n_same))
        context.place(seq, request.media)
        if request.n_cached is None:
            request.n_cached = n_kept if source is None else len(source) * is_encoded
            request.started_at = perf_counter()

        checkpoints = []
        if context.keeps_checkpoints:
            window = None if context.model.has_state else context.window
            likely = checkpoint_places(tokens, n_kept, change, context.model.is_eog, window)
            checkpoints = fill_gaps(likely, n_kept, len(tokens), window, context.n_segment)
        self.leave(seq)
        return Run(seq, request, n_kept, len(tokens), checkpoints)

    def is_intact(self, run: Run) -> bool:
        """Whether its sequence is as its last step left it."""
        has_tokens = self.context.length(run.seq) == run.n_computed == self.reusable(run.seq, run.request)[0]
        return has_tokens and self.context.has_placed(run.seq, run.request.media)

    def leave(self, seq: int) -> None:
        if self.speculator:
            self.speculator.forget(seq)

    def step(self, shares: Mapping[Run, int]) -> dict[Run, Outcome]:
        """Computes so many of each run's pending tokens, with any guesses at what follows, in one batch.

        If this raises, no request has changed, though a run may have more to read than before.
        """
        context = self.context
        guesses = self._guess(shares) if self.speculator else {}
        batch, wanted = {}, {}
        try:
            for run, count in shares.items():
                ahead = guesses.get(run, ())
                batch[run.seq] = run.request.tokens[run.n_computed : run.n_computed + count] + array("i", ahead)
                wanted[run.seq] = run.n_rows(count) + len(ahead)
                if len(batch[run.seq]) > 1 and not self._wants_checkpoint(run, count):
                    context.begin_draft(run.seq)
            start = perf_counter()
            results = context.advance(batch, wanted)
            seconds = perf_counter() - start
        except BaseException:
            for run in shares:
                self._keep(run, run.n_computed)
                run.n_to_read = len(run.request.tokens)
            raise

        outcomes = {}
        n_batch_tokens = sum(map(len, batch.values()))
        for (run, count), rows in zip(shares.items(), results, strict=True):
            ahead, was_reading = guesses.get(run, []), run.is_reading
            outcomes[run] = _gather(_chunks(run.request, rows, ahead))
            n_right = min(len(ahead), len(outcomes[run][1:]))  # Each row after the first was reached by a guess.
            if len(batch[run.seq]) > 1:
                self._keep(run, run.n_computed + count + n_right)
            else:
                run.n_computed += 1
            if self.speculator and not was_reading:
                self.speculator.verified(run.seq, len(ahead), n_right, seconds, n_batch_tokens)
        return outcomes

    def _guess(self, shares: Mapping[Run, int]) -> dict[Run, list[int]]:
        assert self.speculator is not None
        room = self.context.n_ctx - self.context.n_tokens() - sum(shares.values())
        guesses = {}
        for run in shares:
            if not run.is_reading and run.n_pending <= MOST_AT_STAKE:
                limit = min(room, run.request.tokens_left - 1)
                guesses[run] = self.speculator.propose(run.seq, run.request.tokens, limit)
                room -= len(guesses[run])
        return guesses

    def _wants_checkpoint(self, run: Run, count: int) -> bool:
        """The library takes a recurrent state's before a batch, and a window's after it."""
        if not run.is_reading:
            return False
        if self.context.model.has_state:
            return run.n_computed in run.checkpoints
        return count == run.n_pending or run.n_computed + count in run.checkpoints

    def _keep(self, run: Run, length: int) -> None:
        if run.request.is_finished:  # It has no next step in which to compute again what a recurrent state loses.
            self.context.truncate(run.seq, length)
        else:
            run.n_computed = self.context.rewind(run.seq, length)


def _to_keep(request: Request, n_same: int) -> int:
    """The last token is computed for its logits, and so is any that has yet to be scored."""
    return min(n_same, len(request.tokens) - 1 if request.n_scored is None else request.n_scored)


def _chunks(request: Request, rows: NDArray[np.float32], guesses: list[int]) -> Iterator[Chunk]:
    """Each token is sampled as if nothing had been guessed. The next row counts only if the guess was that token."""
    expected = iter(guesses)
    for logits in rows:
        if request.n_scored is not None:
            request.score(logits)
            continue
        yield request.step(logits)
        if request.is_finished or request.tokens[-1] != next(expected, None):
            return


def _gather(chunks: Iterator[Chunk]) -> Outcome:
    outcome: Outcome = []
    try:
        outcome.extend(chunks)
    except BaseException as error:  # noqa: BLE001  A user's stage may raise anything, and it is raised again to them.
        outcome.append(error)
    return outcome
