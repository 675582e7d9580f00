"""Predicts the speed of decoding from the bytes that it must read. docs/routes.md has the formula and its limits."""

from dataclasses import dataclass

import numpy as np

from llama._arguments import positive, real
from llama.tools.routes.replays import Replay
from llama.tools.routes.trace import Trace


@dataclass(frozen=True, slots=True, kw_only=True)
class Machine:
    """Rates are bytes a second, as reached and not as advertised."""

    card: float
    """Of the GPU, reading its own memory."""
    host: float
    """Of the CPU, reading the host's."""
    link: float
    """From the host to the GPU."""
    handover: float = 30e-6
    """The seconds that a layer loses by passing values to the CPU and back."""

    def __post_init__(self) -> None:
        for name in ("card", "host", "link"):
            positive(name, getattr(self, name))
        real("handover", self.handover, 0)


def seconds_with_cache(trace: Trace, counts: Replay, machine: Machine) -> float:
    """For all the decoded steps. Hits and misses run side by side, and promotions behind them."""
    sizes, decoded = trace.expert_bytes.astype(np.float64), ~trace.is_prompt
    hit, missed, promoted = (each[decoded] * sizes for each in (counts.hits, counts.misses, counts.promotions))
    layers = np.maximum(hit / machine.card, missed / machine.host) + machine.handover
    computing = layers.sum() + len(layers) * trace.other_bytes / machine.card
    return float(max(computing, promoted.sum() / machine.link, (missed.sum() + promoted.sum()) / machine.host))


def seconds_by_layers(trace: Trace, counts: Replay, n_slots: int, machine: Machine) -> float:
    """The same with no cache, and that room given to all the experts of the last layers."""
    sizes, decoded = trace.expert_bytes.astype(np.float64), ~trace.is_prompt
    on_card = np.cumsum(sizes[::-1])[::-1] * trace.n_experts <= sizes.sum() * n_slots
    used = (counts.hits + counts.misses)[decoded] * sizes
    layers = np.where(on_card, used / machine.card, used / machine.host + machine.handover)
    return float(layers.sum() + len(layers) * trace.other_bytes / machine.card)


def tokens_gained(trace: Trace, acceptance: float) -> float:
    """By the decoded steps, if each token of a step but its first is a guess, and holds with this chance."""
    sizes = trace.step_sizes[~trace.is_prompt]
    return float(np.cumsum(acceptance ** np.arange(sizes.max()))[sizes - 1].sum())
