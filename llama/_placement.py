"""A model's options for where it runs, checked and named as the fields of llama_model_params."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from llama._arguments import flag, integer, real
from llama._native.library import max_devices, max_sequences
from llama._settings import DEFAULT_CHECKPOINTS, choice, memory_settings
from llama._sizes import parse_size

SplitMode = Literal["none", "layer", "row", "tensor"]
ExpertCache = Literal["on", "off", "repeatable", "frozen"]

_EXPERT_CACHES = {"on": 0, "off": 1, "repeatable": 2, "frozen": 3}
_SPLIT_MODES = {"none": 0, "layer": 1, "row": 2, "tensor": 3}
_USUAL_MEMORY = {"type_k": "f16", "type_v": "f16", "swa_full": False, "n_checkpoints": DEFAULT_CHECKPOINTS}
_ROOM_KEYS = "n_ctx", "n_ubatch", "n_seq_max", *_USUAL_MEMORY, "speculation", "all_logits"


def placement_settings(
    device: object,
    n_gpu_layers: object,
    split_mode: object,
    main_gpu: object,
    tensor_split: Iterable[float] | None,
    vram_budget: object,
    cpu_moe: object,
    expert_cache: object,
    stream_from: object,
    room_for: object,
) -> dict[str, Any]:
    return {
        "device": device_name(device),
        "n_gpu_layers": _most_layers(n_gpu_layers),
        "split_mode": choice("split_mode", split_mode, _SPLIT_MODES),
        "main_gpu": integer("main_gpu", main_gpu, 0),
        "tensor_split": [] if tensor_split is None else shares(tensor_split),
        "vram_budget": 0 if vram_budget is None else budget_in_bytes(vram_budget),
        "n_cpu_moe": -cpu_moe if isinstance(cpu_moe, bool) else integer("cpu_moe", cpu_moe, 0),
        "expert_cache": choice("expert_cache", expert_cache, _EXPERT_CACHES),
        "stream_from": shortest_streamed(stream_from),
        "room_for": _context_fields(room_for),
    }


def sizes_among(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a context's keywords that `room_for` takes."""
    return {name: value for name, value in options.items() if name in _ROOM_KEYS}


def shares(tensor_split: Iterable[float]) -> list[float]:
    if not isinstance(tensor_split, Iterable) or isinstance(tensor_split, (str, bytes)):
        raise TypeError(f"tensor_split must be a list of numbers, not {type(tensor_split).__name__}")
    numbers = [real("a share in tensor_split", share, 0) for share in tensor_split]
    if len(numbers) > max_devices():
        raise ValueError(f"tensor_split has {len(numbers)} shares, and a model can use {max_devices()} GPUs")
    return numbers


def shortest_streamed(stream_from: object) -> int:
    if isinstance(stream_from, str):
        return choice("stream_from", stream_from, {"auto": 0, "off": -1})
    return integer("stream_from", stream_from, 1)


def budget_in_bytes(budget: object) -> int:
    if isinstance(budget, str):
        try:
            budget = parse_size(budget)
        except ValueError:
            raise ValueError(f"vram_budget must be bytes, or a size such as 6G or 5.5GiB, not {budget!r}") from None
    size = integer("vram_budget", budget, 0, 2**63 - 1)
    if size == 0:
        raise ValueError("vram_budget must be above 0: to use no GPU, ask for the device 'cpu'")
    return size


def device_name(device: object) -> bytes | None:
    if device is None:
        return None
    if not isinstance(device, str):
        raise TypeError(f"device must be a str or None, not {type(device).__name__}")
    if "\0" in device:
        raise ValueError("the device's name holds a NUL character")
    return device.encode()


def _most_layers(n_gpu_layers: object) -> int:
    if isinstance(n_gpu_layers, str) and n_gpu_layers in {"auto", "all"}:
        return -1
    return integer("n_gpu_layers", n_gpu_layers, -1)


def _context_fields(room_for: object) -> dict[str, float]:
    given: Mapping[str, Any] = room_for if isinstance(room_for, Mapping) else {"n_ctx": room_for}
    if unknown := given.keys() - sizes_among(given).keys():
        raise TypeError(f"room_for takes {', '.join(_ROOM_KEYS)}, not {unknown.pop()!r}")
    memory: dict[str, Any] = {name: given.get(name, usual) for name, usual in _USUAL_MEMORY.items()}
    fields = memory_settings(**memory)
    for name in "n_ctx", "n_ubatch":
        if given.get(name) is not None:
            fields[name] = integer(f"room_for's {name}", given[name], 1)
    return fields | {
        "n_seq_max": integer("room_for's n_seq_max", given.get("n_seq_max", 1), 1, max_sequences()),
        "all_logits": flag("room_for's all_logits", given.get("all_logits", False)),
        "nextn": _uses_head(given.get("speculation")),
    }


def _uses_head(speculation: object) -> bool:
    source = getattr(speculation, "source", speculation)
    if isinstance(source, str) and source not in {"lookup", "head"}:
        raise ValueError(f'room_for\'s speculation must come from "lookup", "head" or a llama.Model, not {source!r}')
    return source == "head"
