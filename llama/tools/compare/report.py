"""The figures of a comparison."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from llama.hardware import Device
from llama.tools.compare.ratios import METHOD, Ratio
from llama.tools.compare.subject import Sample
from llama.tools.profile import Probe


@dataclass(frozen=True)
class Figure:
    mean: float
    """Geometric, so that the ratio is that of two means."""
    ratio: Ratio | None
    """To the first configuration's."""

    @classmethod
    def of(cls, name: str, samples: Sequence[Sample], base: Sequence[Sample]) -> Self | None:
        """None unless every round has the figure."""
        values, base_values = ([getattr(sample, name) for sample in each] for each in (samples, base))
        if None in values:
            return None
        has_ratio = samples is not base and None not in base_values
        return cls(statistics.geometric_mean(values), Ratio.of(values, base_values) if has_ratio else None)


@dataclass(frozen=True, kw_only=True)
class Row:
    test: str
    config: str
    prefill: Figure | None
    decode: Figure | None
    first_token_seconds: Figure | None
    hit_rate: float | None
    """Of the expert cache, over all rounds."""
    promoted_bytes: float | None
    streamed_bytes: float | None
    """Both for each request: uploaded into that cache, and for the prompt."""
    samples: list[Sample]


def rows_of(test: str, by_config: Mapping[str, list[Sample]]) -> Iterator[Row]:
    base = next(iter(by_config.values()))
    for config, samples in by_config.items():
        counts = [sample.traffic for sample in samples if sample.traffic is not None]
        hits, misses = sum(each.expert_hits for each in counts), sum(each.expert_misses for each in counts)
        yield Row(
            test=test,
            config=config,
            prefill=Figure.of("prefill", samples, base),
            decode=Figure.of("decode", samples, base),
            first_token_seconds=Figure.of("first_token_seconds", samples, base),
            hit_rate=hits / (hits + misses) if hits + misses else None,
            promoted_bytes=statistics.fmean(each.promoted_bytes for each in counts) if counts else None,
            streamed_bytes=statistics.fmean(each.streamed_bytes for each in counts) if counts else None,
            samples=samples,
        )


@dataclass(frozen=True)
class DeviceProbe:
    model: str
    device: str
    n_threads: int | None
    """Of the CPU."""
    found: Probe


@dataclass(frozen=True, kw_only=True)
class Comparison:
    version: int = 1
    """Of this layout, as JSON."""
    build: str
    system: str
    hardware: list[Device]
    """Of this machine, which a server need not be on."""
    rounds: int
    seed: int
    method: str = METHOD
    configs: dict[str, dict[str, Any]]
    rows: list[Row]
    probes: list[DeviceProbe]
