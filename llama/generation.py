"""What generation returns, and the state of one request."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, SupportsIndex

from llama._arguments import integer
from llama._native.calls import token_array
from llama.errors import ContextFullError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from llama._native.model import ModelHandle
    from llama._native.sampler import SamplerHandle

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = field(compare=False)
    """How many of the prompt's tokens the context already held. That changes the time taken and nothing else."""

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass(frozen=True, slots=True, kw_only=True)
class Completion:
    text: str
    """What the model wrote, up to any stop string."""
    tokens: list[int]
    """Its ids, with those of a stop string but without the token that ends generation."""
    finish_reason: FinishReason
    """Either "stop" (the model ended, or wrote a stop string) or "length" (`max_tokens` or the context ran out)."""
    usage: Usage


@dataclass(frozen=True, slots=True, kw_only=True)
class Chunk:
    """One step of a stream. The last alone has a `finish_reason` and a `usage`."""

    text: str
    """Whole characters. It is empty while a character is unfinished, or the text may be the start of a stop string."""
    tokens: list[int]
    finish_reason: FinishReason | None = None
    usage: Usage | None = None


class StopFilter:
    """Passes text on up to the first stop string, holding back what may be the start of one."""

    def __init__(self, stop: str | Iterable[str] | None) -> None:
        self._stops = (stop,) if isinstance(stop, str) else tuple(() if stop is None else stop)
        if not all(isinstance(text, str) for text in self._stops):
            raise TypeError("stop must be a str, or a sequence of them")
        if "" in self._stops:
            raise ValueError("a stop string cannot be empty")
        self._held = ""
        self.stopped = False

    def __contains__(self, text: str) -> bool:
        return text in self._stops

    def feed(self, text: str, *, final: bool = False) -> str:
        text, self._held = self._held + text, ""
        # The stop string that is complete first wins, so that the result does not depend on where tokens end.
        if matches := [(start + len(stop), start) for stop in self._stops if (start := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(matches)[1]]
        if final:
            return text
        for start in range(len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                self._held = text[start:]
                return text[:start]
        return text


class Request:
    """One generation, apart from the context that computes it.

    Whoever drives it gives step() the logits that follow `tokens`, until a chunk has a finish reason. With a
    `decoder_start`, `tokens` begins as that alone, and the prompt is the `source` for an encoder.
    """

    def __init__(
        self,
        model: ModelHandle,
        prompt: Iterable[SupportsIndex],
        chain: SamplerHandle,
        *,
        n_ctx: int,
        max_tokens: int | None,
        stop: str | Iterable[str] | None,
        is_reply: bool,
        decoder_start: int | None = None,
    ) -> None:
        self.tokens = token_array(prompt, model.n_vocab)
        self.n_prompt = len(self.tokens)
        if self.n_prompt == 0:
            raise ValueError("the prompt is empty")
        if self.n_prompt > n_ctx:
            raise ContextFullError(f"the prompt has {self.n_prompt} tokens, and the context holds {n_ctx}")
        self.n_cached = 0
        self.source = None
        if decoder_start is not None:
            self.source, self.tokens = self.tokens, token_array([decoder_start], model.n_vocab)
        self._n_given = len(self.tokens)
        self.tokens_left = n_ctx - self._n_given + 1  # The last token is never decoded, so it needs no room.
        if max_tokens is not None:
            self.tokens_left = min(self.tokens_left, integer("max_tokens", max_tokens, 0, sys.maxsize))

        self._model = model
        self._chain = chain
        self._chain.prime(self.tokens)
        self._stop = StopFilter(stop)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._begins_text = is_reply or self.source is not None or not any(model.piece(token) for token in self.tokens)

    def step(self, logits: ArrayLike) -> Chunk:
        token = self._chain.sample(logits)
        if self._model.is_eog(token):
            return self.finish("stop")
        self.tokens.append(token)
        self.tokens_left -= 1
        piece = self._bytes_of(token)
        if not piece and self._model.name(token) in self._stop:  # A control token has no text in which to find it.
            return replace(self.finish("stop"), tokens=[token])
        text = self._stop.feed(self._decoder.decode(piece))
        if self._stop.stopped:
            return Chunk(text=text, tokens=[token], finish_reason="stop", usage=self._usage())
        if self.tokens_left == 0:
            last = self.finish("length")
            return replace(last, text=text + last.text, tokens=[token])
        return Chunk(text=text, tokens=[token])

    def finish(self, reason: FinishReason) -> Chunk:
        """End here, and deliver whatever was held back."""
        text = self._stop.feed(self._decoder.decode(b"", final=True), final=True)
        return Chunk(text=text, tokens=[], finish_reason="stop" if self._stop.stopped else reason, usage=self._usage())

    def _bytes_of(self, token: int) -> bytes:
        piece = self._model.piece(token)
        if piece and self._begins_text:
            # SentencePiece puts a space before the first word of a text, which detokenizing takes off again.
            self._begins_text = False
            return self._model.detokenize([token], False)
        return piece

    def _usage(self) -> Usage:
        n_written = len(self.tokens) - self._n_given
        return Usage(prompt_tokens=self.n_prompt, completion_tokens=n_written, cached_tokens=self.n_cached)


def join_chunks(chunks: Iterable[Chunk]) -> Completion:
    parts = list(chunks)
    reason, usage = parts[-1].finish_reason, parts[-1].usage
    assert reason is not None
    assert usage is not None
    tokens = [token for part in parts for token in part.tokens]
    return Completion(text="".join(part.text for part in parts), tokens=tokens, finish_reason=reason, usage=usage)


def tokenize_prompt(model: ModelHandle, text: str, plain: Sequence[int] = ()) -> list[int]:
    """Tokenize with markers parsed outside `plain`. A model that wants BOS gets one, unless the text has it."""
    tokens = model.tokenize(text.encode(), False, plain)
    bos = model.special_tokens().get("bos")
    return [bos, *tokens] if model.add_bos and bos is not None and tokens[:1] != [bos] else tokens


def tokenize_source(model: ModelHandle, text: str, plain: Sequence[int] = ()) -> list[int]:
    """Likewise for an encoder, whose input is whole, and so also gets the EOS that the model wants."""
    tokens = model.tokenize(text.encode(), True, plain)
    eos = model.special_tokens().get("eos")
    return tokens[:-1] if tokens[-2:] == [eos, eos] else tokens
