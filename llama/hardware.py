"""The devices that models can run on."""

from dataclasses import dataclass
from typing import Literal

from llama._native.library import backend_remarks, list_devices

__all__ = ["Device", "backend_remarks", "devices"]


@dataclass(frozen=True)
class Device:
    name: str
    """What `Model` takes as its `device`, such as "cpu" or "cuda:0"."""
    description: str
    kind: Literal["cpu", "discrete", "integrated", "software"]
    total_bytes: int
    free_bytes: int
    """For both, 0 if unknown."""
    is_default: bool
    """A model is put there when no device is named."""
    tier: str | None
    """The CPU's kernels, such as "avx2"."""
    n_cores: int | None
    """Those of the CPU that the process may use."""


def devices() -> list[Device]:
    """The CPU, and then the GPUs of each backend. A card that two backends can drive is listed by both."""
    return [Device(**fields) for fields in list_devices()]
