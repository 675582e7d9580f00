"""The ratio of two rates that were measured in pairs, and how sure it is."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

CONFIDENCE = 0.95
METHOD = f"geometric means, with {CONFIDENCE:.0%} intervals by Student's t on the logarithms of each round's ratio"


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, rates: Sequence[float], base_rates: Sequence[float]) -> Self:
        """It takes two pairs or more. Whatever slows both of a pair alike cancels."""
        logarithms = [math.log(rate / base) for rate, base in zip(rates, base_rates, strict=True)]
        mean, count = statistics.fmean(logarithms), len(logarithms)
        margin = critical_t(count - 1) * statistics.stdev(logarithms) / math.sqrt(count)
        return cls(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))


def critical_t(degrees: int) -> float:
    """Student's t with so many degrees of freedom is no further than this from 0, with the chance CONFIDENCE."""
    # With t = sqrt(degrees) * tan(angle), the density is in proportion to cos(angle) ** (degrees - 1).
    whole = _integral_of_cosine(degrees - 1, math.pi / 2)
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _integral_of_cosine(degrees - 1, angle) < CONFIDENCE * whole else (low, angle)
    return math.sqrt(degrees) * math.tan(low)


def _integral_of_cosine(power: int, end: float) -> float:
    """Of cos(x) ** power from 0, by parts."""
    integral = math.sin(end) if power % 2 else end
    for n in range(2 + power % 2, power + 1, 2):
        integral = (math.cos(end) ** (n - 1) * math.sin(end) + (n - 1) * integral) / n
    return integral
