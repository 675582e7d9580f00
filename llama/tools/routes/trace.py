"""The experts that tokens chose."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

MOST_CHOICES = 1 << 28
MOST_EXPERTS = 4096
MOST_LAYERS = 4096


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Trace:
    """Layers are those that have experts. A step is the tokens that ran together, such as a prompt or one new token."""

    model: str
    n_experts: int
    tokens: NDArray[np.int32]
    experts: NDArray[np.int16]
    """[tokens, layers, used], best first. All -1 where a layer did not run, as the last need not in a prompt."""
    early: NDArray[np.int16] | None
    """Likewise, what each layer's router makes of the input of the one before."""
    step_sizes: NDArray[np.int32]
    is_prompt: NDArray[np.bool_]
    """For each step. The tokens of the others are called decoded."""
    expert_bytes: NDArray[np.int64]
    """Of one expert, in each layer."""
    other_bytes: int
    """Of the matrices that every token is multiplied by."""

    def __post_init__(self) -> None:
        if self.experts.ndim != 3 or not 0 < self.experts.size <= MOST_CHOICES:
            raise ValueError(f"a trace must hold from 1 to {MOST_CHOICES} choices, as [tokens, layers, used]")
        if not self.n_used <= self.n_experts <= MOST_EXPERTS or self.n_layers > MOST_LAYERS:
            raise ValueError(f"{self.n_layers} layers cannot use {self.n_used} of {self.n_experts} experts")
        if self.tokens.shape != self.experts.shape[:1] or self.expert_bytes.shape != (self.n_layers,):
            raise ValueError("its arrays disagree on the number of tokens or of layers")
        if self.step_sizes.ndim != 1 or self.is_prompt.shape != self.step_sizes.shape:
            raise ValueError("it must say of each step whether it is a prompt")
        if (self.step_sizes < 1).any() or self.step_sizes.sum(dtype=np.int64) != len(self.tokens):
            raise ValueError("its steps do not add up to its tokens")
        if (self.expert_bytes < 1).any() or self.other_bytes < 0:
            raise ValueError("its sizes of weights are not above 0")
        self._check_choices(self.experts)
        if self.early is not None:
            self._check_choices(self.early)

    def _check_choices(self, choices: NDArray[np.int16]) -> None:
        if choices.shape != self.experts.shape:
            raise ValueError("its early choices do not match the real ones in shape")
        ran = choices[(choices != -1).any(axis=-1)]
        if ((ran < 0) | (ran >= self.n_experts)).any():
            raise ValueError(f"it names an expert that is not one of the {self.n_experts}")
        ran.sort()
        if (ran[:, 1:] == ran[:, :-1]).any():
            raise ValueError("a token chooses the same expert twice in one layer")

    @property
    def n_layers(self) -> int:
        return int(self.experts.shape[1])

    @property
    def n_used(self) -> int:
        return int(self.experts.shape[2])

    @property
    def is_decoded(self) -> NDArray[np.bool_]:
        """For each token."""
        return np.repeat(~self.is_prompt, self.step_sizes)

    def in_steps_of(self, size: int) -> Self:
        """With each stretch of decoded tokens run `size` at a time, as when guesses are checked."""
        if size < 1:
            raise ValueError(f"a step must have at least 1 token, not {size}")
        sizes: list[int] = []
        prompts: list[bool] = []
        for count, is_prompt in zip(self.step_sizes.tolist(), self.is_prompt.tolist(), strict=True):
            if is_prompt:
                pieces = [count]
            else:
                if prompts and not prompts[-1]:
                    prompts.pop()
                    count += sizes.pop()  # noqa: PLW2901
                pieces = [min(size, count - start) for start in range(0, count, size)]
            sizes += pieces
            prompts += [is_prompt] * len(pieces)
        return replace(self, step_sizes=np.array(sizes, np.int32), is_prompt=np.array(prompts))
