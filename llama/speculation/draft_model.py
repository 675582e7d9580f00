"""Guesses from a smaller model, in a context of its own."""

from array import array
from collections.abc import Iterator, Sequence

from llama._native.calls import common_prefix
from llama._native.context import ContextHandle
from llama._native.draft import first_difference
from llama._native.model import ModelHandle
from llama.errors import ContextFullError
from llama.speculation.drafter import Drafter, Guess, best_guess

CATCH_UP = 128
"""The most tokens that are read in one step, so that a long prompt stalls no stream."""
USUAL_LAG = 2
"""The last guess, and the token that the target added to it."""


class DraftModel(Drafter):
    kind = "model"

    def __init__(self, model: ModelHandle, target: ContextHandle) -> None:
        _require_fit(model, target.model)
        self._n_vocab = min(model.n_vocab, target.model.n_vocab)
        self._longest = min(model.n_ctx_train, target.n_ctx)
        self._context = ContextHandle(
            model,
            n_ctx=min(target.n_ctx, model.n_ctx_train * target.n_seq_max),
            n_threads=target.n_threads,
            n_ubatch=CATCH_UP,
            n_seq_max=target.n_seq_max,
            settings={"n_checkpoints": 2},
        )
        # What each sequence of the context starts with. It outlasts a request, for the next that starts alike.
        self._held = [array("i") for _ in range(target.n_seq_max)]
        self._n_confirmed: dict[int, int] = {}  # of those tokens, for the sequences in use

    def catch_up(self, seq: int, tokens: Sequence[int]) -> bool:
        if len(tokens) >= self._longest:
            return False
        if seq not in self._n_confirmed:
            self._borrow_start(seq, self._readable(tokens))
        held, start = self._held[seq], self._n_confirmed.get(seq, 0)
        start += common_prefix(held[start:], self._readable(tokens[start : min(len(held), len(tokens) - 1)]))
        self._cut(seq, start)
        if len(tokens) - start > USUAL_LAG:
            self._decode(seq, self._readable(tokens[start : min(start + CATCH_UP, len(tokens) - 1)]))
        self._n_confirmed[seq] = len(held)
        return len(tokens) - len(held) <= USUAL_LAG

    def guesses(self, seq: int, tokens: Sequence[int]) -> Iterator[Guess]:
        held = self._held[seq]
        guess = self._decode(seq, self._readable(tokens[len(held) :]))
        if guess and self._context.model.has_state:
            self._context.checkpoint(seq)
        while guess:
            yield guess
            guess = self._decode(seq, array("i", [guess.token])) if len(held) < self._longest else None

    def forget(self, seq: int) -> None:
        self._n_confirmed.pop(seq, None)

    def _readable(self, tokens: Sequence[int]) -> "array[int]":
        """The target may have control tokens that the draft lacks, and the vectors of media."""
        return array("i", [token if 0 <= token < self._n_vocab else 0 for token in tokens])

    def _borrow_start(self, seq: int, tokens: "array[int]") -> None:
        lengths = [common_prefix(held, tokens) for held in self._held]
        if max(lengths) > lengths[seq]:
            source = lengths.index(max(lengths))
            self._cut(seq, 0)
            self._context.copy(source, seq)
            self._held[seq].extend(self._held[source])

    def _cut(self, seq: int, length: int) -> None:
        del self._held[seq][length:]
        self._context.truncate(seq, length)

    def _decode(self, seq: int, tokens: "array[int]") -> Guess | None:
        """None if there is no room, even without what earlier requests left."""
        try:
            logits = self._context.decode({seq: tokens}, False)[0]
        except ContextFullError:
            idle = [other for other, held in enumerate(self._held) if held and other not in {seq, *self._n_confirmed}]
            for other in idle:
                self._cut(other, 0)
            return self._decode(seq, tokens) if idle else None
        self._held[seq].extend(tokens)
        return best_guess(logits[: self._n_vocab])


def _require_fit(draft: ModelHandle, target: ModelHandle) -> None:
    if draft.has_encoder:
        raise ValueError("the draft model has an encoder: only a plain decoder can draft")
    if (token := first_difference(draft, target)) is not None:
        ours, theirs = (repr(model.name(token)) if token < model.n_vocab else "absent" for model in (draft, target))
        raise ValueError(
            f"the draft model has another vocabulary: token {token} is {ours} in it, and {theirs} in the model"
        )
