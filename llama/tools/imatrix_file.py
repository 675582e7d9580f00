"""Importance matrices on disk: llama.cpp's GGUF form, and its older .dat form for reading."""

import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llama._native.gguf import Header, Writer
from llama.convert.files import accessing, expand_home, is_gguf_imatrix, quote, refuse_stand_in
from llama.errors import ModelFormatError

_SQUARES, _COUNTS = ".in_sum2", ".counts"
_DAT_CHUNK_SIZE = 512  # The old form does not record it, and this is what its writer uses by default.
_MAX_NAME_BYTES = 4096


@dataclass(frozen=True, slots=True)
class Imatrix:
    """What a quantizer needs to know of the inputs that a model's weights meet."""

    importance: dict[str, NDArray[np.float32]]
    """Mean squares, [experts, columns], by the name of the weights. An expert that saw no token has ones."""
    datasets: list[str]
    n_chunks: int


class InputSums(NamedTuple):
    """The inputs of one matrix, or of one bank of experts."""

    squares: NDArray[np.float64]
    """The sum over tokens of each column's square: [experts, columns]."""
    counts: NDArray[np.float64]
    """The tokens that each expert saw."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Statistics:
    """An importance matrix as sums, which can be added to others."""

    tensors: dict[str, InputSums]
    datasets: list[str]
    n_chunks: int
    chunk_size: int

    def imatrix(self) -> Imatrix:
        importance = {}
        for name, (squares, counts) in self.tensors.items():
            tokens = counts[:, None]
            importance[name] = np.divide(squares, tokens, np.ones_like(squares), where=tokens > 0).astype(np.float32)
        return Imatrix(importance, self.datasets, self.n_chunks)


def read_imatrix(path: str | os.PathLike[str]) -> Imatrix:
    """Read a file in either form.

    A .dat file does not say how many experts a bank has. That is worked out from the layer's router, and without one
    the experts lie end to end in one row.
    """
    return read_statistics(path).imatrix()


def read_statistics(path: str | os.PathLike[str]) -> Statistics:
    path = Path(path)
    with accessing(path), path.open("rb") as file, np.errstate(invalid="ignore"):
        start = file.read(256)
        refuse_stand_in(path, start)
        try:
            statistics = _read_gguf(Header(path)) if start.startswith(b"GGUF") else _read_dat(file)
            _check(statistics)
        except ValueError as error:
            raise ModelFormatError(f"'{path}' is not a sound importance matrix: {error}") from None
    return statistics


def write_statistics(statistics: Statistics, path: str | os.PathLike[str]) -> None:
    """Write the GGUF form. The file appears whole or not at all, and replaces only a matrix or an empty file."""
    _check(statistics)
    _refuse_to_replace_other_file(Path(path))
    header = Header()
    header.set("general.type", "imatrix")
    header.set("imatrix.datasets", statistics.datasets)
    header.set("imatrix.chunk_count", np.uint32(min(statistics.n_chunks, 2**32 - 1)))
    header.set("imatrix.chunk_size", np.uint32(statistics.chunk_size))
    arrays = []
    for name, (squares, counts) in sorted(statistics.tensors.items()):
        for suffix, values in [(_SQUARES, squares), (_COUNTS, counts[:, None])]:
            n_experts, width = values.shape
            header.add_tensor(name + suffix, "F32", (width, n_experts) if n_experts > 1 else (width,))
            arrays.append(values)
    with Writer(header, path) as writer:
        for values in arrays:
            writer.write(values.astype("<f4").tobytes())


def check_can_write(path: str | os.PathLike[str]) -> None:
    """Raise now what `write_statistics` would raise after a long measurement."""
    _refuse_to_replace_other_file(Path(path))
    Writer(Header(), path)  # A writer that is dropped leaves nothing behind.


def refuse_imatrix_as_model(source: str | os.PathLike[str]) -> None:
    if os.path.isfile(path := expand_home(source)) and _holds_imatrix(path):  # noqa: PTH113 (Path's own may raise)
        raise ModelFormatError(f"'{path}' is an importance matrix, not a model: it goes to `llama quantize --imatrix`")


def _refuse_to_replace_other_file(output: Path) -> None:
    if os.path.isfile(output) and output.stat().st_size and not _holds_imatrix(output):  # noqa: PTH113 (as above)
        raise ValueError(
            f"the output '{output}' exists and is not an importance matrix: choose another name, or remove it"
        )


def _holds_imatrix(path: Path) -> bool:
    with accessing(path), path.open("rb") as file, np.errstate(invalid="ignore"):
        if file.read(4) == b"GGUF":
            return is_gguf_imatrix(path)
        try:
            return bool(_read_dat(file).tensors)
        except ValueError:
            return False


def _check(statistics: Statistics) -> None:
    if not statistics.tensors:
        raise ValueError("it has no entries")
    for name, (squares, counts) in statistics.tensors.items():
        if not all(((values >= 0) & (values <= np.finfo(np.float32).max)).all() for values in (squares, counts)):
            raise ValueError(f"the entry for {quote(name)} has values that are negative or not finite")
        if ((counts > 0) & (counts < 1)).any():
            raise ValueError(f"the entry for {quote(name)} counts less than one token")


def _read_gguf(header: Header) -> Statistics:
    metadata = header.metadata()
    if not isinstance(kind := metadata.get("general.type", "model"), str) or kind != "imatrix":
        raise ValueError(f"it is a GGUF file of the type {quote(kind)}")
    datasets = metadata.get("imatrix.datasets", [])
    if not isinstance(datasets, list):
        raise ValueError("imatrix.datasets is not a list of strings")

    arrays = {}
    for index, tensor in enumerate(header.tensors()):
        if tensor.name.endswith((_SQUARES, _COUNTS)):
            if tensor.type != "F32" or tensor.size == 0:
                raise ValueError(f"{quote(tensor.name)} does not hold F32 values")
            values = np.frombuffer(header.tensor_data(index), "<f4")
            arrays[tensor.name] = values.astype(np.float64).reshape(-1, tensor.shape[0] if tensor.shape else 1)
    tensors = {}
    for name in dict.fromkeys(name.rpartition(".")[0] for name in arrays):
        squares, counts = arrays.get(name + _SQUARES), arrays.get(name + _COUNTS)
        if squares is None or counts is None or counts.size != len(squares):
            raise ValueError(f"the sums and the counts of {quote(name)} do not pair up")
        tensors[name] = InputSums(squares, counts.reshape(-1))
    return Statistics(
        tensors=tensors,
        datasets=datasets,
        n_chunks=_count(metadata, "imatrix.chunk_count"),
        chunk_size=_count(metadata, "imatrix.chunk_size"),
    )


def _count(metadata: Mapping[str, object], key: str) -> int:
    value = metadata.get(key)
    if not isinstance(value, np.integer) or not 0 <= int(value) < 2**32:
        raise ValueError(f"{key} is missing or is not a count")
    return int(value)


class _DatFields:
    """Little-endian fields, each checked against the size of the file before it is read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.left = file.seek(0, os.SEEK_END)
        file.seek(0)

    def take(self, size: int) -> bytes:
        if not 0 <= size <= self.left or len(data := self._file.read(size)) < size:
            raise ValueError("it is cut short, or is neither a GGUF file nor a .dat file")
        self.left -= size
        return data

    def count(self) -> int:
        return int(struct.unpack("<I", self.take(4))[0])

    def name(self) -> str:
        if (size := self.count()) > _MAX_NAME_BYTES:
            raise ValueError("it is neither a GGUF file nor a .dat file")
        return self.take(size).decode(errors="replace").replace("\0", "\ufffd")


def _read_dat(file: BinaryIO) -> Statistics:
    """Each entry is a name, a count of chunks, and mean squares times that count. Early files end with the entries."""
    fields = _DatFields(file)
    flat: dict[str, InputSums] = {}
    for _ in range(fields.count()):
        name, n_calls = fields.name(), max(fields.count(), 1)
        values = np.frombuffer(fields.take(4 * fields.count()), "<f4").astype(np.float64)
        if not name or not values.size or name in flat:
            raise ValueError(f"the entry for {quote(name)} is empty or repeated")
        flat[name] = InputSums(values[None] * _DAT_CHUNK_SIZE, np.array([float(n_calls * _DAT_CHUNK_SIZE)]))
    n_chunks = fields.count() if fields.left else 0
    dataset = fields.name() if fields.left else ""
    if fields.left:
        raise ValueError(f"{fields.left} bytes follow its end")

    tensors = {}
    for name, (squares, counts) in flat.items():
        n_experts = _experts_in(name, flat)
        tensors[name] = InputSums(squares.reshape(n_experts, -1), counts.repeat(n_experts))
    datasets = [dataset] if dataset else []
    return Statistics(tensors=tensors, datasets=datasets, n_chunks=n_chunks, chunk_size=_DAT_CHUNK_SIZE)


def _experts_in(name: str, flat: Mapping[str, InputSums]) -> int:
    """The router and each expert's up projection read the same input, so their lengths give the count."""
    layer = name.rpartition(".ffn_")[0]
    router, up = flat.get(f"{layer}.ffn_gate_inp.weight"), flat.get(f"{layer}.ffn_up_exps.weight")
    if not name.endswith("_exps.weight") or router is None or up is None:
        return 1
    n_experts, rest = divmod(up.squares.size, router.squares.size)
    return 1 if rest or flat[name].squares.size % n_experts else n_experts
