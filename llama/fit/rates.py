"""How long each kind of work takes a device, and what its specifications suggest."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from llama._native.outline import Work
from llama.fit.cards import Card
from llama.fit.machine import Gpu, Machine

Basis = Literal["calibrated", "specifications"]
Cost = tuple[float, float]
"""The seconds for each of the two `amounts` of some work."""


def key_of(work: Work) -> str:
    """A weight type for products, and else the kind."""
    return work.type if work.kind in ("products", "experts") else work.kind


def amounts(work: Work) -> tuple[float, float]:
    return (work.calls, work.values) if work.kind == "rest" else (work.bytes, work.multiply_adds)


@dataclass(frozen=True, slots=True)
class Rates:
    cost_of: Callable[[str], Cost]
    basis: Basis
    spread: tuple[float, float]
    """The least and the most that the true speed is likely to be, as multiples of the predicted one."""

    def seconds(self, work: Work) -> float:
        (first, second), (per_first, per_second) = amounts(work), self.cost_of(key_of(work))
        return first * per_first + second * per_second


# All that was ever measured on a GPU is one model on this one, in docs/gpus.md. These rates reproduce those figures,
# given that decoding reads at this share of the published bandwidth, which is an assumption.
_H100_BANDWIDTH, _H100_FLOPS_32, _H100_FLOPS_16 = 3360e9, 66.91e12, 267.6e12
_SHARE_OF_BANDWIDTH = 0.85
_CUDA = {"call": 2.12e-6, "products": 169e12, "attention": 40.6e12}
_SHARED_KERNELS = {"call": 16e-6, "products": 15.7e12, "attention": 3.76e12}

# A core with AVX-512 and VNNI, as docs/performance.md has it. The host's bandwidth is an assumption.
_CORE_BANDWIDTH, _CORE_INTEGER_RATE, _CORE_FLOAT_RATE = 14e9, 220e9, 70e9
_HOST_BANDWIDTH = 50e9
_TIER_SHARES = {"avx512": 1.0, "baseline": 0.1}
_OTHER_TIERS_SHARE = 0.4

_USUAL_LINK = 3, 16  # the generation of PCIe, and its lanes
_LANE_BYTES = 1e9  # a second, in the third generation
_SHARE_OF_LINK = 0.8


def rates_of_card(card: Card, backend: str) -> Rates:
    bandwidth = card.bandwidth * _SHARE_OF_BANDWIDTH
    if backend == "cuda" and card.flops_16:
        # Some cards' figures for halves count their tensor cores, and the H100's does not.
        anchor, spread = _CUDA, (0.6, 1.4)
        power = min(card.flops_16 / _H100_FLOPS_16, (card.flops_32 or card.flops_16) / _H100_FLOPS_32)
    else:
        anchor, spread = _SHARED_KERNELS, (0.4, 1.6)
        power = card.flops_32 / _H100_FLOPS_32 if card.flops_32 else card.bandwidth / _H100_BANDWIDTH

    def cost_of(key: str) -> Cost:
        if key == "rest":
            return anchor["call"], 0
        if key == "scans":  # They pass over a state for each token, with no matrix units.
            return 1 / bandwidth, 1 / (_SHARED_KERNELS["attention"] * power)
        return 1 / bandwidth, 1 / (anchor["attention" if key == "attention" else "products"] * power)

    return Rates(cost_of, "specifications", spread)


def assumed_host_bandwidth(machine: Machine) -> float:
    return machine.ram_bandwidth or min(machine.n_cores * _CORE_BANDWIDTH, _HOST_BANDWIDTH)


def assumed_host_cost(machine: Machine, key: str) -> Cost:
    bandwidth = assumed_host_bandwidth(machine)
    cores = machine.n_cores * _TIER_SHARES.get(machine.tier, _OTHER_TIERS_SHARE)
    if key == "rest":
        return 1e-6, 0.4e-9 / machine.n_cores
    is_float = key in ("attention", "scans", "F16", "BF16", "F32")
    return 1 / bandwidth, 1 / (cores * (_CORE_FLOAT_RATE if is_float else _CORE_INTEGER_RATE))


def link_bandwidth(gpu: Gpu) -> float:
    """Bytes a second, from the host."""
    bus = re.fullmatch(r"PCIe (\d)\.\d x(\d+)", gpu.card.bus) if gpu.card else None
    generation, n_lanes = (int(bus[1]), int(bus[2])) if bus else _USUAL_LINK
    return _SHARE_OF_LINK * n_lanes * _LANE_BYTES * 2.0 ** (generation - 3)
