"""Reads and writes GGUF files: metadata as Python values, and tensors as numpy arrays."""

import math
import operator
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llama._native import gguf as _native
from llama.convert.files import expand_home

__all__ = ["File", "Tensor", "encode", "read", "write"]

# The types that numpy has too.
_DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "I8": "i1", "I16": "<i2", "I32": "<i4", "I64": "<i8"}
_TYPES = {np.dtype(dtype).name: name for name, dtype in _DTYPES.items()}
_PIECE_BYTES = 1 << 24  # Ctrl-C is seen between pieces


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor as it is stored. `shape` is in numpy's order, with the row length last, and `data` is its bytes."""

    type: str
    shape: tuple[int, ...]
    data: NDArray[np.uint8] = field(repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(operator.index, self.shape)))
        data = np.ascontiguousarray(self.data) if isinstance(self.data, np.ndarray) else self.data
        object.__setattr__(self, "data", np.frombuffer(data, np.uint8))
        if self.data.size != (size := _stored_size(self.type, self.shape)):
            raise ValueError(f"a {self.type} tensor of shape {self.shape} has {size} bytes, not {self.data.size}")

    def decode(self) -> NDArray[Any]:
        """The values, in a new array: float32 for every type of weights, and F64 and integers as they are."""
        if self.type in _DTYPES and self.type != "F16":
            return self.data.view(_DTYPES[self.type]).reshape(self.shape).copy()
        return _native.decode(self.type, self.data).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class File:
    """A file's contents, in its order. Numbers are numpy scalars and arrays, so they keep their stored types."""

    metadata: dict[str, Any]
    tensors: dict[str, Tensor]

    def __repr__(self) -> str:
        return f"<llama.gguf.File with {len(self.metadata)} keys and {len(self.tensors)} tensors>"


def read(path: str | os.PathLike[str], *, all_parts: bool = True) -> File:
    """Maps a file. Tensors' bytes are read-only, and come from the disk as they are used.

    The first part of a split model gives the whole model, without the `split.*` keys, unless `all_parts` is false.
    """
    header = _native.Header(expand_home(path), all_parts=all_parts)
    metadata = {key: value for key, value in header.metadata().items() if not (all_parts and key.startswith("split."))}
    tensors = {
        tensor.name: Tensor(tensor.type, tensor.shape[::-1], np.frombuffer(header.tensor_data(index), np.uint8))
        for index, tensor in enumerate(header.tensors())
    }
    return File(metadata, tensors)


def write(
    path: str | os.PathLike[str], metadata: Mapping[str, Any], tensors: Mapping[str, Tensor | NDArray[Any]]
) -> None:
    """Writes a file, which appears whole or not at all. It may replace the one that the tensors were read from.

    An array is stored in its own dtype. As is usual in GGUF, a Python int is stored as uint32, a list of them as int32
    and a float as float32, unless they do not fit.
    """
    header = _native.Header()
    for key, value in metadata.items():
        header.set(key, _typed(key, value))
    stored = {name: _as_tensor(name, tensor) for name, tensor in tensors.items()}
    for name, tensor in stored.items():
        header.add_tensor(name, tensor.type, tensor.shape[::-1])
    with _native.Writer(header, expand_home(path)) as writer:
        for tensor in stored.values():
            for start in range(0, tensor.data.size, _PIECE_BYTES):
                writer.write(tensor.data[start : start + _PIECE_BYTES])


def encode(values: ArrayLike, type: str, *, importance: ArrayLike | None = None) -> Tensor:  # noqa: A002
    """Stores floats as a type, such as "Q4_K" or "BF16", whose blocks must divide their rows.

    `importance` is the mean square of the input that meets each weight. It is broadcast to the shape of `values`, so
    one value for each column will do.
    """
    array = np.asarray(values)
    type_name = str.upper(type)
    _stored_size(type_name, array.shape)
    if importance is not None:
        weights = np.asarray(importance)
        try:
            importance = np.broadcast_to(weights, array.shape)
        except ValueError:
            raise ValueError(
                f"importance of shape {weights.shape} cannot be broadcast to values of shape {array.shape}: "
                "give one for each column"
            ) from None
    return Tensor(type_name, array.shape, _native.encode(type_name, array, importance))


def _stored_size(type_name: str, shape: tuple[int, ...]) -> int:
    block = _native.block_size(type_name)
    if (columns := shape[-1] if shape else 1) % block:
        raise ValueError(f"{type_name}'s blocks of {block} do not divide rows of {columns}")
    return math.prod(shape) // block * _native.block_bytes(type_name)


def _as_tensor(name: str, tensor: object) -> Tensor:
    if isinstance(tensor, Tensor):
        return tensor
    if not isinstance(tensor, np.ndarray) or tensor.dtype.name not in _TYPES:
        raise TypeError(f"the tensor {name!r} must be a Tensor, or an array of {', '.join(_TYPES)}")
    type_name = _TYPES[tensor.dtype.name]
    return Tensor(type_name, tensor.shape, np.ascontiguousarray(tensor, _DTYPES[type_name]))


def _typed(key: str, value: object) -> object:
    """A value with the type that it is to be stored in."""
    if isinstance(value, str | np.generic | np.ndarray):
        return value
    is_list = isinstance(value, list | tuple)
    items: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, str) for item in items):
        return items
    if all(isinstance(item, bool | np.bool_) for item in items):
        return np.array(value)[()]
    if all(isinstance(item, int | np.integer) for item in items):
        low, high = min(map(int, items)), max(map(int, items))
        for name in ("int32", "uint32", "int64", "uint64") if is_list else ("uint32", "int32", "int64", "uint64"):
            if np.iinfo(name).min <= low and high <= np.iinfo(name).max:
                return np.array(value, name)[()]
        raise ValueError(f"{key!r} holds an integer that does not fit in 64 bits")
    if all(isinstance(item, int | float | np.integer | np.floating) for item in items):
        wide = np.array(value, np.float64)
        fits = (np.abs(wide[np.isfinite(wide)]) <= np.finfo(np.float32).max).all()
        return (wide.astype(np.float32) if fits else wide)[()]
    raise TypeError(f"{key!r} takes a str, a number, a bool, or a flat list of one of those")
