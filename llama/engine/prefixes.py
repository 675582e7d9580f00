"""Which sequence a request gets, and what the unused ones keep for later requests."""

from llama.generation.request import Request
from llama.generation.stepper import Stepper

LEAST_TRIM = 64
"""A page. Less would only have to be trimmed again at the next step."""


class PrefixCache:
    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._context = stepper.context
        self._all = range(self._context.n_seq_max)
        self._idle = dict.fromkeys(self._all, 0)  # The length of each one's last prompt, least recently used first.

    def best(self, request: Request) -> tuple[int, int, int]:
        """The most tokens that a sequence, in use or not, would save a request; how many agree; and that sequence."""
        seq = max(self._all, key=lambda seq: (*self._stepper.reusable(seq, request), seq in self._idle))
        return *self._stepper.reusable(seq, request), seq

    def take(self, request: Request) -> int:
        """A sequence that starts as much like the request as any does."""
        _, n_same, source = self.best(request)
        if source in self._idle and n_same >= self._idle[source] > 0 and request.n_scored is None:
            seq = source  # The same conversation goes on, so its earlier form is of no more use.
        else:
            seq = min(self._idle, key=lambda seq: self._context.length(seq) > 0)
            if n_same > 0 and seq != source:
                self._context.copy(source, seq)
                if source in self._idle:
                    self._idle[source] = self._idle.pop(source)
        del self._idle[seq]
        return seq

    def give_back(self, seq: int, request: Request) -> None:
        self._stepper.leave(seq)
        self._context.rewind(seq, self._context.length(seq))  # A copy would compute what is owed, with no room made.
        self._context.place(seq, {})  # Only the model's cache of media, which has a limit, is to keep them.
        self._idle[seq] = request.n_prompt

    def make_room(self, count: int) -> int:
        """Trims idle sequences, from their ends, until `count` more tokens fit. Returns how many do."""
        context = self._context
        room = context.n_ctx - context.n_tokens()
        for seq in self._idle:
            while room < count and (length := context.length(seq)) > 0:
                context.rewind(seq, max(length - max(count - room, LEAST_TRIM), 0))
                room = context.n_ctx - context.n_tokens()
        return room

    def clear(self) -> bool:
        """Empties the idle sequences. False if they already were."""
        in_use = [seq for seq in self._idle if self._context.length(seq) > 0]
        for seq in in_use:
            self._context.rewind(seq, 0)
        return bool(in_use)
