"""A model's tokens as llguidance takes them."""

from __future__ import annotations

import weakref
from typing import ClassVar

from llguidance import LLTokenizer, TokenizerWrapper

from llama._forks import Lock
from llama._native.constraints import control_tokens, token_pieces
from llama._native.model import ModelHandle
from llama._native.sampler import ending_tokens
from llama.errors import GrammarError


class Vocabulary:
    """Made once for each model, which it does not keep alive."""

    _made: ClassVar[weakref.WeakKeyDictionary[ModelHandle, Vocabulary]] = weakref.WeakKeyDictionary()
    _lock = Lock()

    def __init__(self, model: ModelHandle) -> None:
        encoder = _Encoder(model)
        self.endings = frozenset(encoder.endings)
        self.tokenizer = LLTokenizer(TokenizerWrapper(encoder), eos_token=encoder.endings)

    @classmethod
    def of(cls, model: ModelHandle) -> Vocabulary:
        with cls._lock:
            if model not in cls._made:
                cls._made[model] = cls(model)
            return cls._made[model]


class _Encoder:
    """Tokenizes the text that a grammar forces, so that the model sees it cut up as it was in training."""

    bos_token_id = None

    def __init__(self, model: ModelHandle) -> None:
        self._model = weakref.ref(model)
        self._ids: dict[bytes, int] = {}
        # To llguidance a first byte of 0xFF marks a control token. No text holds that byte.
        self.tokens = [b"" if piece[:1] == b"\xff" else piece for piece in token_pieces(model)]
        self.endings = ending_tokens(model)
        if not self.endings:
            raise GrammarError("the model has no token that ends generation, so it cannot finish a constrained text")
        self.eos_token_id = self.endings[0]
        self.special_token_ids = sorted({*control_tokens(model), *self.endings})
        for token in self.special_token_ids:
            self.tokens[token] = b"\xff" + model.name(token).encode()

    def __call__(self, text: bytes) -> list[int]:
        """Tokens whose bytes are exactly these, whatever the model's tokenizer would add or normalize."""
        if model := self._model():
            for lead in b"", b"\n":  # The line break takes the space that SentencePiece puts before a text.
                tokens = model.tokenize(lead + text, False, None)
                if (ending := self._ending(tokens, text)) is not None:
                    return ending
        return self._longest_first(text)

    def _ending(self, tokens: list[int], text: bytes) -> list[int] | None:
        """The last of the tokens, if they spell the text."""
        first, length = len(tokens), 0
        while first and length < len(text):
            first -= 1
            length += len(self.tokens[tokens[first]])
        return tokens[first:] if b"".join(self.tokens[token] for token in tokens[first:]) == text else None

    def _longest_first(self, text: bytes) -> list[int]:
        """It stops at a byte that no token has."""
        if not self._ids:
            self._ids = {piece: token for token, piece in enumerate(self.tokens)}
        tokens, start = [], 0
        while ends := [end for end in range(start + 1, min(start + 32, len(text)) + 1) if text[start:end] in self._ids]:
            tokens.append(self._ids[text[start : ends[-1]]])
            start = ends[-1]
        return tokens
