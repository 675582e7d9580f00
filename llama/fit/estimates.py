"""A model's memory, fit and speed on a machine."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from llama._arguments import integer
from llama._native.outline import Outline, Part, Work
from llama._settings import DEFAULT_CHECKPOINTS, KV_TYPES, MAX_CHECKPOINTS, KvType, choice
from llama.fit.calibration import rates_of
from llama.fit.description import Description
from llama.fit.machine import Machine
from llama.fit.rates import Basis
from llama.fit.speed import MICRO_BATCH, Speed, Timer

Fit = Literal["gpu", "expert-cache", "partial", "cpu", "none"]

USUAL_N_CTX = 8192
MAX_N_CTX = 2**30
# What a `llama` command takes besides: Python, its modules and the library, and then the tokenizer's tables.
PROCESS_BYTES = 47 << 20
VOCABULARY_BYTES_PER_TOKEN = 290


@dataclass(frozen=True, slots=True, kw_only=True)
class Memory:
    """Bytes at the peak, with the context full. The first five add up to `total`, and so do `host` and `gpus`."""

    weights: int
    context: int
    """KV pages, recurrent states, and their checkpoints."""
    scratch: int
    expert_cache: int
    """With the room for streaming weights."""
    overhead: int
    total: int
    host: int
    gpus: tuple[int, ...]
    mapped: int
    """The part of `host` that stays in the file, and that the system may drop when memory is short."""

    @property
    def gpu(self) -> int:
        return sum(self.gpus)


@dataclass(frozen=True, slots=True, kw_only=True)
class Estimate:
    quant: str
    n_ctx: int
    file_bytes: int
    fit: Fit
    n_gpu_layers: int
    memory: Memory
    estimated: bool
    """The model's shape is a guess."""
    basis: Basis
    prefill: Speed | None
    """Of a prompt that fills the context. The speeds are None if the model does not fit, or they were not asked for."""
    decode: Speed | None
    """With the context full. None for an encoder."""
    first_decode: Speed | None
    """With it empty."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"memory": asdict(self.memory) | {"gpus": list(self.memory.gpus)}}


def estimate(
    description: Description,
    quant: str | None,
    machine: Machine,
    n_ctx: int | None = None,
    *,
    type_k: KvType = "f16",
    type_v: KvType = "f16",
    n_checkpoints: int = DEFAULT_CHECKPOINTS,
    with_speed: bool = True,
) -> Estimate:
    """Plans a model as loading it would. `quant` is a mix, or None for the model as it is stored.

    `n_ctx` defaults to 8,192, or the model's own length if that is less. The first speeds for a real machine take a
    few seconds to calibrate.
    """
    n_ctx = min(USUAL_N_CTX, description.n_ctx_train) if n_ctx is None else integer("n_ctx", n_ctx, 1, MAX_N_CTX)
    types = choice("type_k", type_k, KV_TYPES), choice("type_v", type_v, KV_TYPES)
    context = n_ctx, MICRO_BATCH, *types, integer("n_checkpoints", n_checkpoints, 0, MAX_CHECKPOINTS)
    with description.outline(quant) as (outline, file_bytes):
        parts = _plan(outline, file_bytes, description, machine, context)
        memory = _memory(parts, description)
        batches = [(n_ctx, 0), (1, n_ctx - 1), (1, 0)]
        works = [outline.count_work(*batch) for batch in batches] if _has_room(machine, memory) else []

    speeds: list[Speed | None] = [None] * len(batches)
    if works and with_speed:
        timer = Timer(machine, rates_of(machine), parts, description.n_experts, description.estimated)
        speeds = [timer.speed(work, count) if work else None for work, (count, _) in zip(works, batches, strict=True)]
    return Estimate(
        quant=description.quant_for(quant),
        n_ctx=n_ctx,
        file_bytes=file_bytes,
        fit=_fit(parts, works[0]) if works else "none",
        n_gpu_layers=sum(part.n_layers for part in parts[1:]),
        memory=memory,
        estimated=description.estimated,
        basis="specifications" if machine.simulated else "calibrated",
        prefill=speeds[0],
        decode=speeds[1],
        first_decode=speeds[2],
    )


def _plan(
    outline: Outline,
    file_bytes: int,
    description: Description,
    machine: Machine,
    context: tuple[int, int, int, int, int],
) -> list[Part]:
    """Searching for a split is slow, so it is left out for a model that no split could hold."""
    capacity = machine.usable_ram_bytes + sum(gpu.free_bytes for gpu in machine.gpus)
    if file_bytes > capacity and (on_host := outline.plan([], *context))[0].weights > capacity:
        return on_host
    gpus = [
        (gpu.total_bytes, max(gpu.free_bytes - description.extra_bytes * (i == 0), 0), gpu.shares_memory)
        for i, gpu in enumerate(machine.gpus)
    ]
    return outline.plan(gpus, *context)


def _memory(parts: Sequence[Part], description: Description) -> Memory:
    overhead = PROCESS_BYTES + description.n_vocab * VOCABULARY_BYTES_PER_TOKEN
    held = [part.weights + part.tables + part.borrowed + part.context + part.scratch for part in parts]
    held[0] += overhead
    held[1 if any(held[1:]) else 0] += description.extra_bytes
    return Memory(
        weights=sum(part.weights + part.tables for part in parts) + description.extra_bytes,
        context=sum(part.context for part in parts),
        scratch=sum(part.scratch for part in parts),
        expert_cache=sum(part.borrowed for part in parts),
        overhead=overhead,
        total=sum(held),
        host=held[0],
        gpus=tuple(held[1:]),
        mapped=parts[0].tables,
    )


def _has_room(machine: Machine, memory: Memory) -> bool:
    shared = sum(held for gpu, held in zip(machine.gpus, memory.gpus, strict=False) if gpu.shares_memory)
    return memory.host - memory.mapped + shared <= machine.usable_ram_bytes


def _fit(parts: Sequence[Part], works: Sequence[Work]) -> Fit:
    if not any(part.n_layers for part in parts[1:]):
        return "cpu"
    on_host = {work.kind for work in works if (work.part == 0 or work.hosted) and work.kind != "rest"}
    if on_host == {"experts"} and any(part.n_cached_experts for part in parts):
        return "expert-cache"
    return "partial" if on_host else "gpu"
