"""Traces on disk, as GGUF files."""

import math
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llama import gguf
from llama._native.gguf import Header, Writer
from llama.convert.files import accessing, expand_home
from llama.errors import LlamaError, ModelFormatError, UnsupportedModelError
from llama.tools.routes.trace import MOST_CHOICES, Trace

VERSION = 1
_TYPES = {
    "tokens": "I32",
    "experts": "I16",
    "early": "I16",
    "step_sizes": "I32",
    "is_prompt": "I8",
    "expert_bytes": "I64",
}


def write_trace(trace: Trace, path: str | os.PathLike[str]) -> None:
    """The file appears whole or not at all, and replaces only a trace or an empty file."""
    _refuse_to_replace_other_file(expand_home(path))
    arrays = {
        name: np.ascontiguousarray(array, f"<i{int(kind[1:]) // 8}")
        for name, kind in _TYPES.items()
        if (array := getattr(trace, name)) is not None
    }
    metadata = {
        "general.type": "routes",
        "routes.version": VERSION,
        "routes.model": trace.model,
        "routes.expert_count": trace.n_experts,
        "routes.other_bytes": np.uint64(trace.other_bytes),
        "routes.checksum": _checksum(arrays),
    }
    gguf.write(path, metadata, arrays)


def check_can_write(path: str | os.PathLike[str]) -> None:
    """Raise now what `write_trace` would raise after a long recording."""
    _refuse_to_replace_other_file(expand_home(path))
    Writer(Header(), expand_home(path))  # A writer that is dropped leaves nothing behind.


def read_trace(path: str | os.PathLike[str]) -> Trace:
    path = expand_home(path)
    advice = "make one with `llama routes record`"
    try:
        file = gguf.read(path, all_parts=False)
    except ModelFormatError as error:
        # The reader's own advice is for models.
        fault = str(error).replace(f"'{path}'", "it", 1).removesuffix(" download it again").rstrip(":;")
        raise ModelFormatError(f"'{path}' is not a sound trace of routes ({fault}): {advice}") from None
    if str(file.metadata.get("general.type")) != "routes":
        raise ModelFormatError(f"'{path}' is a GGUF file, but not a trace of routes: {advice}")
    try:
        if (version := _number(file, "routes.version")) != VERSION:
            raise UnsupportedModelError(f"'{path}' is a trace of version {version}, and only {VERSION} can be read")
        return _trace_in(file)
    except ValueError as error:
        raise ModelFormatError(f"'{path}' is a damaged trace: {error}") from None


def _trace_in(file: gguf.File) -> Trace:
    arrays = {name: _array(file, name) for name in _TYPES if name != "early" or name in file.tensors}
    if _checksum(arrays) != _number(file, "routes.checksum"):
        raise ValueError("its checksum is wrong")
    return Trace(
        model=str(file.metadata.get("routes.model", "")),
        n_experts=_number(file, "routes.expert_count"),
        other_bytes=_number(file, "routes.other_bytes"),
        is_prompt=arrays.pop("is_prompt") != 0,
        early=arrays.pop("early", None),
        **arrays,
    )


def _array(file: gguf.File, name: str) -> NDArray[Any]:
    tensor = file.tensors.get(name)
    if tensor is None or tensor.type != _TYPES[name]:
        raise ValueError(f"it has no {_TYPES[name]} tensor '{name}'")
    if math.prod(tensor.shape) > MOST_CHOICES:
        raise ValueError(f"'{name}' is over the limit of {MOST_CHOICES} choices")
    return tensor.decode()


def _number(file: gguf.File, key: str) -> int:
    if not isinstance(value := file.metadata.get(key), np.integer):
        raise ValueError(f"it has no integer '{key}'")
    return int(value)


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> int:
    checksum = 0
    for array in arrays.values():
        checksum = zlib.crc32(array.data, checksum)
    return checksum


def _refuse_to_replace_other_file(output: Path) -> None:
    with accessing(output, "write"):
        if not output.is_file() or output.stat().st_size == 0:
            return
    with suppress(LlamaError):
        if str(Header(output).metadata().get("general.type")) == "routes":
            return
    raise ValueError(f"the output '{output}' exists and is not a trace of routes: choose another name, or remove it")
