"""Reads slices of the tensors in safetensors files."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from llama._native.gguf import decode
from llama.convert.files import MAX_JSON_BYTES, accessing, quote, refuse_stand_in
from llama.errors import ModelFormatError

FLOAT_SIZES = {"F32": 4, "F16": 2, "BF16": 2}


@dataclass(frozen=True)
class StoredTensor:
    name: str
    dtype: str
    shape: tuple[int, ...]  # the row length last
    path: Path
    offset: int

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def read(self, start: int, count: int) -> NDArray[np.float32]:
        """Some of the values. They are read, not mapped: the library's numpy side has no BF16, and pages add up."""
        size = FLOAT_SIZES[self.dtype]
        return decode(self.dtype, self.read_bytes(start * size, count * size).data)

    def read_bytes(self, start: int, count: int) -> NDArray[np.uint8]:
        with accessing(self.path), self.path.open("rb") as file:
            file.seek(self.offset + start)
            data = file.read(count)
        if len(data) != count:
            raise ModelFormatError(f"'{self.path}' shrank while it was being read")
        return np.frombuffer(data, np.uint8)


def list_tensors(paths: Iterable[Path]) -> dict[str, StoredTensor]:
    tensors: dict[str, StoredTensor] = {}
    for path in paths:
        with accessing(path):
            found = _read_header(path)
        for tensor in found:
            first = tensors.setdefault(tensor.name, tensor)
            if first is not tensor:
                raise ModelFormatError(f"the tensor {quote(tensor.name)} is in both '{first.path}' and '{path}'")
    return tensors


def _read_header(path: Path) -> list[StoredTensor]:
    with path.open("rb") as file:
        start = file.read(256)
        refuse_stand_in(path, start)
        length = int.from_bytes(start[:8], "little")
        if length > MAX_JSON_BYTES:
            raise ModelFormatError(f"'{path}' is not a safetensors file")
        file.seek(8)
        header = file.read(length)
    try:
        # The library checks that types, shapes and offsets agree and fill the file, but does not give the offsets.
        with safe_open(path, framework="numpy"):
            entries = json.loads(header)
    except SafetensorError as error:
        _explain(path, 8 + length, header, error)
    return [
        StoredTensor(name, entry["dtype"], tuple(entry["shape"]), path, 8 + length + entry["data_offsets"][0])
        for name, entry in entries.items()
        if name != "__metadata__"
    ]


def _explain(path: Path, data_start: int, header: bytes, error: Exception) -> NoReturn:
    try:
        ends = [entry["data_offsets"][1] for name, entry in json.loads(header).items() if name != "__metadata__"]
        needed = data_start + max(ends)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        needed = data_start
    size = path.stat().st_size
    if size < needed:
        raise ModelFormatError(
            f"'{path}' is cut short (truncated): it has {size} bytes, but needs at least {needed}; download it again"
        ) from error
    raise ModelFormatError(f"'{path}' is corrupt: {quote(str(error))}") from error
