"""Runs a trace through the engine's own cache policies."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from llama._arguments import flag, integer, real
from llama._native import routes
from llama.tools.routes.trace import Trace

Policy: TypeAlias = Literal["frequency", "lru", "static", "optimum"]
POLICIES: tuple[Policy, ...] = get_args(Policy)  # In the order of llama_expert_policy.

_MEMORY, _MARGIN = routes.default_constants()


@dataclass(frozen=True, slots=True, kw_only=True)
class Cache:
    """How a cache is run. The defaults are the engine's."""

    policy: Policy = "frequency"
    shared: bool = False
    """Whether the layers pool their slots."""
    budget: int | None = None
    """The most promotions after a step, over all layers. The optimum has no budget."""
    prompt_budget: int | None = None
    """The same after a prompt."""
    memory: float = _MEMORY
    """For "frequency": a use loses 1 / memory of its worth with each later token."""
    margin: float = _MARGIN
    """For "frequency": the uses by which an expert must lead another to take its slot."""


DEFAULT_CACHE = Cache()


@dataclass(frozen=True, slots=True, eq=False)
class Replay:
    """Each is [steps, layers]. An expert counts once in a step, and prompts have neither hits nor misses."""

    hits: NDArray[np.int32]
    misses: NDArray[np.int32]
    promotions: NDArray[np.int32]

    @property
    def hit_rate(self) -> float:
        hits = int(self.hits.sum())
        return hits / max(hits + int(self.misses.sum()), 1)


def replay(trace: Trace, n_slots: int, cache: Cache = DEFAULT_CACHE) -> Replay:
    """With `n_slots` for each layer, empty at first. Promotions take effect between steps."""
    if cache.policy not in POLICIES:
        raise ValueError(f"the policy must be one of {', '.join(POLICIES)}, not {cache.policy!r}")
    settings = {
        "policy": POLICIES.index(cache.policy),
        "n_slots": integer("n_slots", n_slots, 0, trace.n_experts),
        "shared": flag("shared", cache.shared),
        "budget": -1 if cache.budget is None else integer("budget", cache.budget, 0),
        "prompt_budget": -1 if cache.prompt_budget is None else integer("prompt_budget", cache.prompt_budget, 0),
        "memory": real("memory", cache.memory, 1),
        "margin": real("margin", cache.margin, 0),
    }
    counts = routes.replay(trace.experts, trace.n_experts, trace.step_sizes, trace.is_prompt, settings)
    return Replay(counts[..., 0], counts[..., 1], counts[..., 2])
