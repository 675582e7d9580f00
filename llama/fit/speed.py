"""Turns the work that a plan makes into tokens a second."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from llama._native.outline import Part, Work
from llama.fit.machine import Machine
from llama.fit.rates import Rates, link_bandwidth

MICRO_BATCH = 512
# A cache's hits are its share of the experts to this power: in docs/routes.md a quarter of them had half the hits.
CACHE_SKEW = 0.5
HANDOVER_SECONDS = 10e-6  # for each matrix that the host multiplies in a GPU's layer
GUESSED_SHAPE_SPREAD = 0.75, 1.3


@dataclass(frozen=True, slots=True)
class Speed:
    """Tokens a second, and the range that they are likely to be in."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{_rounded(self.value)} ({_rounded(self.low)} to {_rounded(self.high)})"


def _rounded(rate: float) -> str:
    return f"{float(f'{rate:.2g}'):,g}" if rate < 1e5 else f"{float(f'{rate:.2g}'):,.0f}"


@dataclass(frozen=True, slots=True)
class Timer:
    """For one plan. Devices take turns, so their times add up."""

    machine: Machine
    rates: Sequence[Rates]
    parts: Sequence[Part]
    n_experts: int
    is_shape_guessed: bool

    def speed(self, works: Sequence[Work], n_tokens: int) -> Speed:
        seconds = fastest = slowest = 0.0
        for index, rates in enumerate(self.rates):
            own = sum(rates.seconds(work) for work in works if work.part == index and not work.hosted)
            seconds += own
            slowest += own / rates.spread[0]
            fastest += own / rates.spread[1]
            if hosted := [work for work in works if work.part == index and work.hosted]:
                likely = self._hosted_seconds(index, hosted, n_tokens, CACHE_SKEW)
                seconds += likely
                slowest += self._hosted_seconds(index, hosted, n_tokens, 1) / self.rates[0].spread[0]
                fastest += likely / self.rates[0].spread[1]
        low, high = GUESSED_SHAPE_SPREAD if self.is_shape_guessed else (1, 1)
        return Speed(n_tokens / seconds, low * n_tokens / slowest, high * n_tokens / fastest)

    def _hosted_seconds(self, index: int, works: Sequence[Work], n_tokens: int, skew: float) -> float:
        """Hits and misses run side by side, and so do a stream's uploads and its products."""
        part, host, gpu = self.parts[index], self.rates[0], self.rates[index]
        hits = math.pow(part.n_cached_experts / self.n_experts, skew) if self.n_experts else 0
        seconds = 0.0
        for work in works:
            share = hits if work.kind == "experts" else 0
            seconds += max(share * gpu.seconds(work), (1 - share) * host.seconds(work)) + work.calls * HANDOVER_SECONDS
        if n_tokens == 1 or not part.n_segment:
            return seconds
        segment_bytes = sum(work.bytes for work in works) / math.ceil(n_tokens / MICRO_BATCH)
        uploads = math.ceil(n_tokens / part.n_segment) * segment_bytes / link_bandwidth(self.machine.gpus[index - 1])
        return min(seconds, max(uploads, sum(map(gpu.seconds, works))))
