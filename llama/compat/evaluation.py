"""The low-level half of `Llama`: tokens in, logits and samples out, and saved states."""

from __future__ import annotations

import random
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from llama._arguments import integer
from llama._forks import cached_property
from llama._native.sampler import SamplerHandle
from llama._sampler_options import MAX_SEED, NEUTRAL
from llama.compat.callbacks import Ids, Logits, StoppingCriteria
from llama.compat.keywords import Sampling, sampler_options, seed_of
from llama.context import Context
from llama.model import Model
from llama.sampler import Sampler, fresh_chain


@dataclass(frozen=True, eq=False)
class LlamaState:
    """It can be pickled, and loaded in another process."""

    input_ids: Ids
    llama_state: bytes
    seed: int | None

    @property
    def n_tokens(self) -> int:
        return len(self.input_ids)

    @property
    def llama_state_size(self) -> int:
        return len(self.llama_state)


class Evaluator:
    """Logits that were not kept are computed again when they are asked for, which gives the same bits."""

    def __init__(
        self,
        model: Model,
        new_context: Callable[[], Context],
        *,
        seed: int | None,
        last_n_tokens_size: int,
        logits_all: bool,
    ) -> None:
        self._model, self._new_context = model, new_context
        self._keeps_logits = logits_all
        self._rows: list[Logits] = []  # They follow the last tokens of `_scored`.
        self._scored: list[int] = []
        self.last_n_tokens_size = integer("last_n_tokens_size", last_n_tokens_size, -1)
        self.set_seed(seed)

    @cached_property
    def _context(self) -> Context:
        """Made late, since an embedder or a bare vocabulary has no use for one."""
        return self._new_context()

    def close(self) -> None:
        """Give the memory back. Closing twice is harmless."""
        if "_context" in vars(self):
            self._context.close()
        self._model.close()
        self._rows, self._scored = [], []

    @property
    def n_tokens(self) -> int:
        """How many tokens the context holds. Setting it lower takes tokens back."""
        return len(self._context.tokens())

    @n_tokens.setter
    def n_tokens(self, count: int) -> None:
        self._context.truncate(integer("n_tokens", count, 0, self.n_tokens))

    @property
    def input_ids(self) -> Ids:
        return np.array(self._context.tokens(), np.int32)

    @property
    def scores(self) -> Logits:
        """The logits after each token, float32[n_tokens, n_vocab]."""
        return np.array(self._logits_from(0), np.float32).reshape(-1, self._model.n_vocab)

    @property
    def eval_tokens(self) -> deque[int]:
        return deque(self._context.tokens())

    @property
    def eval_logits(self) -> deque[list[float]]:
        """Those after each token with `logits_all`, and otherwise only the last."""
        return deque(row.tolist() for row in self._logits_from(0 if self._keeps_logits else max(0, self.n_tokens - 1)))

    def set_seed(self, seed: int | None) -> None:
        """For the next call that samples. Each later one takes a seed that follows from it."""
        self._seed = None if seed is None else seed_of(seed)

    def reset(self) -> None:
        self._context.reset()
        self._rows, self._scored = [], []

    def eval(self, tokens: Sequence[int]) -> None:
        """Add tokens to those that the context holds."""
        if len(tokens) == 0:
            return
        continues = self._keeps_logits and self._scored == self._context.tokens()
        rows = np.atleast_2d(self._context.decode(tokens, all_logits=self._keeps_logits))
        self._rows = [*(self._rows if continues else ()), *rows]
        self._scored = self._context.tokens()

    def sample(self, *, temp: float = 0.8, idx: int | None = None, **sampling: Unpack[Sampling]) -> int:
        """Choose what follows the token at `idx`, or the last. A grammar starts anew in each call."""
        tokens = self._context.tokens()
        if not tokens:
            raise ValueError("there is nothing to sample from: call eval() first")
        last = len(tokens) - 1 if idx is None else integer("idx", idx, -len(tokens), len(tokens) - 1) % len(tokens)
        return self._chain({"temperature": temp, **sampling}, tokens[: last + 1]).sample(self._logits_from(last)[0])

    def generate(
        self,
        tokens: Sequence[int],
        *,
        temp: float = 0.8,
        reset: bool = True,
        stopping_criteria: StoppingCriteria | None = None,
        **sampling: Unpack[Sampling],
    ) -> Generator[int, Sequence[int] | None, None]:
        """Yield token ids until the caller or the criteria stop it, EOS or not. Ids that are sent in follow the last.

        With `reset` the tokens are the whole prompt, and otherwise they continue what the context holds.
        """
        held = self._context.tokens()
        prompt = [*tokens] if reset else [*held, *tokens]
        if not prompt:
            raise ValueError("the prompt is empty")
        chain = self._chain({"temperature": temp, **sampling}, prompt)
        n_kept = self.longest_token_prefix(held, prompt[:-1])
        self.n_tokens = n_kept
        pending = prompt[n_kept:]
        while True:
            self.eval(pending)
            if stopping_criteria and stopping_criteria(self.input_ids, self._rows[-1]):
                return
            token = chain.sample(self._rows[-1])
            sent = yield token
            pending = [token] if sent is None else [token, *sent]
            chain.prime(pending[1:])

    def save_state(self) -> LlamaState:
        with tempfile.TemporaryDirectory() as folder:
            self._context.save_state(path := Path(folder, "state"))
            return LlamaState(self.input_ids, path.read_bytes(), self._seed)

    def load_state(self, state: LlamaState) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "state")).write_bytes(state.llama_state)
            self._context.load_state(path)
        self._seed = state.seed

    @staticmethod
    def longest_token_prefix(a: Sequence[int], b: Sequence[int]) -> int:
        return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))

    @staticmethod
    def logits_to_logprobs(logits: Logits | Sequence[float], axis: int = -1) -> Logits:
        shifted = np.asarray(logits, np.float32) - np.max(logits, axis, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)), np.float32)

    def _sampler(self, sampling: Sampling) -> Sampler:
        options = sampler_options(sampling)
        seed = self._seed if (given := sampling.get("seed")) is None else seed_of(given)
        sampler = Sampler(
            self._model, penalty_last_n=self.last_n_tokens_size, order=list(NEUTRAL), seed=seed, **options
        )
        self._seed = None if seed is None else random.Random(seed).randint(0, MAX_SEED)
        return sampler

    def _chain(self, sampling: Sampling, prompt: Sequence[int]) -> SamplerHandle:
        chain = fresh_chain(self._sampler(sampling), self._model.n_vocab)
        chain.prime([token for token in prompt if token >= 0])  # The rest are the vectors of a chat's media.
        return chain

    def _logits_from(self, first: int) -> list[Logits]:
        tokens = self._context.tokens()
        if (count := len(tokens) - first) == 0:
            return []
        if tokens != self._scored or len(self._rows) < count:
            self._context.truncate(first)
            self._rows, self._scored = list(self._context.decode(tokens[first:], all_logits=True)), tokens
        return self._rows[-count:]
