"""Choosing a token from logits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self, SupportsIndex

from llama._arguments import integer, positive, real
from llama._native.sampler import SamplerHandle
from llama._owner import Owner
from llama.model import Model, handle_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_SEED = 2**32 - 2  # The next is the library's request for a random seed.


class Sampler(Owner[SamplerHandle]):
    """Applies penalties, top-k, top-p, min-p and temperature, in that order, and draws a token.

    Args:
        model: The model whose logits it will see.
        temperature: Divides the logits. 0 always takes the best token.
        top_k: Keep this many of the best tokens. 0 keeps all.
        top_p: Keep the fewest tokens whose probabilities add up to this. 1 keeps all.
        min_p: Keep the tokens that are at least this fraction as likely as the best. 0 keeps all.
        repeat_penalty: Divides the positive logits of recent tokens, and multiplies the negative ones.
        frequency_penalty: Taken off a token's logit for each time that it is among the recent ones.
        presence_penalty: Taken off once if it is there at all.
        penalty_last_n: How many tokens are recent. -1: all.
        seed: Makes the draws repeatable. With None they differ each time.
    """

    def __init__(
        self,
        model: Model,
        *,
        temperature: float = 0.8,
        top_k: int = 40,
        top_p: float = 0.95,
        min_p: float = 0.05,
        repeat_penalty: float = 1.0,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        penalty_last_n: int = 64,
        seed: int | None = None,
    ) -> None:
        temperature = real("temperature", temperature, 0)
        top_k = integer("top_k", top_k, 0)
        top_p = real("top_p", top_p, 0, 1)
        min_p = real("min_p", min_p, 0, 1)
        seed = None if seed is None else integer("seed", seed, 0, MAX_SEED)

        chain = SamplerHandle(handle_of(model).n_vocab)
        chain.add_penalties(
            integer("penalty_last_n", penalty_last_n, -1),
            positive("repeat_penalty", repeat_penalty),
            real("frequency_penalty", frequency_penalty),
            real("presence_penalty", presence_penalty),
        )
        if temperature == 0:
            chain.add_greedy()
        else:
            chain.add_top_k(top_k)
            chain.add_top_p(top_p)
            chain.add_min_p(min_p)
            chain.add_temperature(temperature)
            chain.add_draw(seed)
        self._reference = chain

    def sample(self, logits: ArrayLike) -> int:
        """Choose a token from `n_vocab` logits, which are left as they are, and accept it."""
        return self._handle.sample(logits)

    def accept(self, token: SupportsIndex) -> None:
        """Count a token that was chosen some other way."""
        self._handle.accept(token)

    def reset(self) -> None:
        """Forget the accepted tokens. With a seed, the draws start over."""
        self._handle.reset()

    def clone(self) -> Self:
        """An independent sampler in the same state."""
        twin = object.__new__(type(self))
        twin._reference = self._handle.clone()
        return twin


def fresh_chain(sampler: object, n_vocab: int) -> SamplerHandle:
    """A clone of the sampler's chain that has accepted nothing."""
    if not isinstance(sampler, Sampler):
        raise TypeError(f"sampler must be a llama.Sampler or None, not {type(sampler).__name__}")
    chain = sampler._handle.clone()
    if chain.n_vocab != n_vocab:
        raise ValueError(f"the sampler is for a vocabulary of {chain.n_vocab} tokens, not one of {n_vocab}")
    chain.reset()
    return chain
