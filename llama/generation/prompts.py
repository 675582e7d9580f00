"""From a prompt's text to its tokens."""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from llama._native.media import MediaHandle, media_marker
from llama._native.model import ModelHandle
from llama.errors import ContextFullError

if TYPE_CHECKING:
    from llama.chat.turn import Turn
    from llama.media.cache import MediaCache
    from llama.media.parts import Kind


class Tokens(NamedTuple):
    ids: list[int]
    media: dict[int, MediaHandle]
    """By the index of each one's first token."""


class _Edge(NamedTuple):
    """A marker, as the text on either side meets it."""

    length: int = 0
    padding: bytes = b""
    context: bytes = b""
    """The marker if it is made of special tokens, beside which some vocabularies treat spaces in their own way."""
    n_tokens: int = 0

    @classmethod
    def of(cls, model: ModelHandle, kind: Kind) -> _Edge:
        texts = media_marker(model, kind)
        assert texts is not None
        marker, padding = (text.encode() for text in texts)
        tokens = model.tokenize(marker, False, ())
        is_special = all(model.piece(token, True) and not model.piece(token) for token in tokens)
        return cls(len(marker), padding, marker, len(tokens)) if is_special else cls(len(marker), padding)


def tokenize_prompt(model: ModelHandle, text: str, plain: Sequence[int] = ()) -> list[int]:
    """Tokenize with markers parsed outside `plain`. A model that wants BOS gets one, unless the text has it."""
    return _with_bos(model, model.tokenize(text.encode(), False, plain))


def tokenize_source(model: ModelHandle, text: str, plain: Sequence[int] = ()) -> list[int]:
    """Likewise for an encoder, whose input is whole, and so also gets the EOS that the model wants."""
    tokens = model.tokenize(text.encode(), True, plain)
    eos = model.special_tokens().get("eos")
    return tokens[:-1] if tokens[-2:] == [eos, eos] else tokens


def tokenize_turn(cache: MediaCache, turn: Turn, limit: int = sys.maxsize) -> Tokens:
    """With the tokens of each image and recording in place of its marker. None is read after `limit` is passed."""
    if not turn.media:
        return Tokens(tokenize_prompt(cache.model, *turn.prompt), {})
    first, *rest = _tokens_around_media(cache.model, turn)
    ids, media = _with_bos(cache.model, first), {}
    for item, after in zip(turn.media, rest, strict=True):
        if len(ids) > limit:
            raise ContextFullError(
                f"the prompt has {len(ids)} tokens before {item.attachment.where}, and the context holds {limit}"
            )
        media[len(ids)] = handle = cache.handle(item.attachment, limit)
        ids += [*handle.tokens, *after]
    return Tokens(ids, media)


def _with_bos(model: ModelHandle, tokens: list[int]) -> list[int]:
    bos = model.special_tokens().get("bos")
    return [bos, *tokens] if model.add_bos and bos is not None and tokens[:1] != [bos] else tokens


def _tokens_around_media(model: ModelHandle, turn: Turn) -> Iterator[list[int]]:
    """Those before the first marker, between each two, and after the last."""
    text, plain = turn.prompt.text.encode(), turn.prompt.plain
    start, left = 0, _Edge()
    for item in [*turn.media, None]:
        end, right = (item.start, _Edge.of(model, item.attachment.kind)) if item else (len(text), _Edge())
        before, after = left.context + left.padding, right.padding + right.context
        inside = plain[bisect_right(plain, start) // 2 * 2 : bisect_right(plain, end) // 2 * 2]
        spans = [offset - start + len(before) for offset in inside]
        tokens = model.tokenize(before + text[start:end] + after, False, spans)
        yield tokens[left.n_tokens : len(tokens) - right.n_tokens]
        start, left = end + right.length, right
