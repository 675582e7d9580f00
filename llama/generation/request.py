"""One generation, apart from the context that computes it."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterable, Mapping
from time import perf_counter
from typing import TYPE_CHECKING, SupportsIndex

from llama._arguments import integer
from llama._native import sampler
from llama._native.calls import token_array
from llama.chat.calls import Delta
from llama.errors import ContextFullError
from llama.generation.options import MAX_TOP_LOGPROBS
from llama.generation.results import Chunk, FinishReason, TokenLogprob, Usage
from llama.generation.transcript import Transcript

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from llama._native.media import MediaHandle
    from llama._native.model import ModelHandle
    from llama.chat.parser import ReplyParser


class Request:
    """Whoever drives it gives step() the logits that follow `tokens`, until it is finished.

    Before that, while `n_scored` is not None, score() needs those that follow each of the prompt's tokens but the last.

    Args:
        n_ctx: The most tokens that its sequence can hold.
        parser: For the reply to a chat.
        is_constrained: A constraint sees each token's whole piece, so the text must have all of the first one too.
        decoder_start: With this, `tokens` begins as that alone, and the prompt is the `source` for an encoder.
        media: The images and sounds whose tokens are in the prompt, by the index of each one's first.
    """

    def __init__(
        self,
        model: ModelHandle,
        prompt: Iterable[SupportsIndex],
        chain: sampler.SamplerHandle,
        *,
        n_ctx: int,
        max_tokens: int | None = None,
        stop: str | Iterable[str] | None = None,
        logprobs: int | None = None,
        prompt_logprobs: int | None = None,
        parser: ReplyParser | None = None,
        is_constrained: bool = False,
        decoder_start: int | None = None,
        media: Mapping[int, MediaHandle] | None = None,
    ) -> None:
        self.media = dict(media or {})
        self.tokens = _checked_prompt(prompt, self.media, model.n_vocab)
        self.n_prompt = len(self.tokens)
        if self.n_prompt == 0:
            raise ValueError("the prompt is empty")
        if self.n_prompt > n_ctx:
            n_media = sum(len(item.tokens) for item in self.media.values())
            share = f", of which images or audio take {n_media}" if n_media else ""
            raise ContextFullError(f"the prompt has {self.n_prompt} tokens{share}, and the context holds {n_ctx}")
        if media and prompt_logprobs is not None:
            raise ValueError("a prompt with images or audio has no prompt_logprobs")
        self.source = None
        if decoder_start is not None:
            if prompt_logprobs is not None:
                raise ValueError("an encoder does not predict its input, so this model has no prompt_logprobs")
            self.source, self.tokens = self.tokens, token_array([decoder_start], model.n_vocab)
        self.tokens_left = n_ctx - len(self.tokens) + 1  # The last token is never decoded, so it needs no room.
        self._room = self.tokens_left
        if max_tokens is not None:
            self.tokens_left = min(self.tokens_left, integer("max_tokens", max_tokens, 0, sys.maxsize))
        self.n_cached: int | None = None
        self.n_written = 0
        self.is_finished = False
        self.has_met_end = False
        """Whether the model chose a token that ends generation."""
        self.end_logprob: TokenLogprob | None = None
        """That token's, if logprobs were asked for. No chunk has it."""
        self.started_at: float | None = None
        """When it was first given a sequence, by `perf_counter`. The next two are for its first and latest chunks."""
        self.answered_at: float | None = None
        self.continued_at: float | None = None

        self._n_top = _checked_top("logprobs", logprobs)
        self._n_prompt_top = _checked_top("prompt_logprobs", prompt_logprobs)
        self._prompt_logprobs: list[TokenLogprob | None] | None = None if prompt_logprobs is None else [None]
        self.needs_model = self.tokens_left > 0 or self.n_scored is not None
        self._model = model
        self._chain = chain
        words = [token for token in self.tokens if token >= 0] if media else self.tokens
        self._chain.prime(words)
        self._parser = parser
        self._forced: list[int] = []
        self._has_called = False
        begins_text = parser is not None or self.source is not None or not any(map(model.piece, words))
        self._transcript = Transcript(model, stop, parser, begins_text=begins_text and not is_constrained)

    @property
    def n_scored(self) -> int | None:
        """How many of the prompt's tokens have had their logits seen, or None if no more need to."""
        scores = self._prompt_logprobs
        return None if scores is None or len(scores) == self.n_prompt else len(scores) - 1

    @property
    def has_filled_context(self) -> bool:
        return self.n_written == self._room

    @property
    def stop_text(self) -> str | None:
        """The stop string that ended it."""
        return self._transcript.stop_text

    def next_cut(self, length: int) -> int:
        """The least count of its tokens, from `length` up, after which a batch may end."""
        return max((first + item.next_cut(length - first) for first, item in self.media.items()), default=length)

    def score(self, logits: NDArray[np.float32]) -> None:
        assert self._prompt_logprobs is not None
        assert self._n_prompt_top is not None
        self._prompt_logprobs.append(self._logprob(logits, self.tokens[len(self._prompt_logprobs)], self._n_prompt_top))

    def step(self, logits: NDArray[np.float32]) -> Chunk:
        if self.tokens_left == 0:
            return self.finish("length")
        self._forced = self._forced or self._transcript.forced()
        if self._forced:
            self._chain.accept(token := self._forced.pop(0))
        elif self._model.is_eog(token := self._chain.sample(logits)):
            self.has_met_end = True
            self.end_logprob = None if self._n_top is None else self._logprob(logits, token, self._n_top)
            return self.finish("stop")
        self.tokens.append(token)
        self.n_written += 1
        self.tokens_left -= 1
        scores = [] if self._n_top is None else [self._logprob(logits, token, self._n_top)]
        delta = self._transcript.add(token)
        if self._transcript.stopped or self.tokens_left == 0:
            return self._chunk(delta + self._transcript.end(is_cut=True), [token], scores, "length")
        return self._chunk(delta, [token], scores, None)

    def finish(self, reason: FinishReason) -> Chunk:
        """End here, and deliver whatever was held back."""
        return self._chunk(self._transcript.end(is_cut=reason == "length"), [], [], reason)

    def _chunk(self, delta: Delta, tokens: list[int], scores: list[TokenLogprob], reason: FinishReason | None) -> Chunk:
        self._has_called |= bool(delta.tool_calls)
        if reason == "stop" or self._transcript.stopped:
            reason = "tool_calls" if self._has_called else "stop"
        self.is_finished = reason is not None
        self.continued_at = perf_counter()
        self.answered_at = self.answered_at or self.continued_at
        prompt_logprobs, self._prompt_logprobs = self._prompt_logprobs, None
        return Chunk(
            text=delta.text,
            tokens=tokens,
            finish_reason=reason,
            usage=self.usage() if self.is_finished else None,
            reasoning=delta.reasoning,
            tool_calls=delta.tool_calls,
            logprobs=None if self._n_top is None else scores,
            prompt_logprobs=prompt_logprobs,
        )

    def _logprob(self, logits: NDArray[np.float32], token: int, n_top: int) -> TokenLogprob:
        logprob, best = sampler.logprobs(logits, token, n_top)
        top = tuple(TokenLogprob(other, self._model.piece(other, True), value) for other, value in best)
        return TokenLogprob(token, self._model.piece(token, True), logprob, top)

    def usage(self) -> Usage:
        """So far."""
        return Usage(
            prompt_tokens=self.n_prompt,
            completion_tokens=self.n_written,
            cached_tokens=self.n_cached or 0,
            reasoning_tokens=self._parser.n_reasoning_tokens if self._parser else 0,
        )


def _checked_prompt(prompt: Iterable[SupportsIndex], media: Mapping[int, MediaHandle], n_vocab: int) -> array[int]:
    if not media:
        return token_array(prompt, n_vocab)
    ids, tokens = list(prompt), array("i")
    for first, item in sorted(media.items()):
        tokens += token_array(ids[len(tokens) : first], n_vocab) + item.tokens
    return tokens + token_array(ids[len(tokens) :], n_vocab)


def _checked_top(name: str, count: int | None) -> int | None:
    if isinstance(count, bool):
        raise TypeError(f"{name} must say how many of the best tokens to list: 0 gives only each token's own")
    return None if count is None else integer(name, count, 0, MAX_TOP_LOGPROBS)
