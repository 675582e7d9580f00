"""Where a context's time goes, op by op, and how near that is to what the machine can do."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from llama._native import profile
from llama._placement import device_name
from llama.context import Context


@dataclass(frozen=True, slots=True)
class Limits:
    """The most that the machine was seen to do in a second."""

    bytes: float
    integer_multiply_adds: float
    float_multiply_adds: float


@dataclass(frozen=True, slots=True)
class OpProfile:
    """The calls of one kind of op, in all layers. The work is the least that they must do, and 0 for minor ops."""

    name: str
    calls: int
    seconds: float
    bytes: float
    """Of weights, cached keys and values, and states."""
    multiply_adds: float
    integer: bool

    def least_seconds(self, limits: Limits) -> tuple[float, float]:
        """How long its reading alone would take at the limit, and its arithmetic alone."""
        rate = limits.integer_multiply_adds if self.integer else limits.float_multiply_adds
        return self.bytes / limits.bytes, self.multiply_adds / rate


@dataclass(frozen=True, slots=True, kw_only=True)
class Probe:
    """What explains a placement's speed on one device. Rates are in bytes a second, and what does not apply is 0."""

    read_rate: float
    pinned_upload_rate: float
    pageable_upload_rate: float
    launch_seconds: float
    """To hand over one token's vector, and wait for it to come back."""
    expert_bytes: float
    expert_seconds: float
    """For one token through one of the model's experts that is in no cache, without the launch."""


def probe_device(context: Context, device: str) -> Probe:
    """With the context's model and threads, wherever the model is. It takes a few seconds."""
    return Probe(**profile.probe(context._handle, device_name(device) or b""))


def measure_limits(context: Context) -> Limits:
    """With the context's threads. It takes about a second."""
    return Limits(*profile.limits(context._handle))


@contextmanager
def profiling(context: Context) -> Iterator[list[OpProfile]]:
    """Time the ops that run inside the block. The list is filled when it ends, the slowest first."""
    ops: list[OpProfile] = []
    profile.start(context._handle)
    try:
        yield ops
    finally:
        ops += sorted((OpProfile(*op) for op in profile.stop(context._handle)), key=lambda op: -op.seconds)
