"""Cuts a GGUF model into parts, and joins parts into one file."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np

from llama._arguments import flag, integer
from llama._native.gguf import Header, Tensor, Writer, finish_parts
from llama.convert.files import expand_home, output_file, quote, refuse_to_overwrite, refuse_to_replace_other_format
from llama.convert.progress import byte_progress
from llama.convert.quants import part_name, parts_of
from llama.convert.resolve import resolve_unquantized
from llama.errors import FileAccessError

DEFAULT_MAX_TENSORS = 128
MAX_PARTS = 65535  # split.count has 16 bits
DEFAULT_ALIGNMENT = 32
PIECE_BYTES = 1 << 24  # Ctrl-C is seen between pieces


def split(
    source: str | os.PathLike[str],
    prefix: str | os.PathLike[str],
    *,
    max_bytes: int | None = None,
    max_tensors: int | None = None,
    metadata_first: bool = False,
    dry_run: bool = False,
    progress: bool = True,
) -> dict[Path, int]:
    """Writes PREFIX-00001-of-0000N.gguf and so on, and returns each part's size. None appears until all are written.

    Each part keeps within both limits; with neither, it has up to 128 tensors. With `metadata_first`, the first part
    has no tensors.
    """
    if max_bytes is None and max_tensors is None:
        max_tensors = DEFAULT_MAX_TENSORS
    byte_limit = float("inf") if max_bytes is None else integer("max_bytes", max_bytes, 1, 2**63)
    tensor_limit = float("inf") if max_tensors is None else integer("max_tensors", max_tensors, 1)
    stem = _stem_of(prefix)
    original = _Original(resolve_unquantized(source, progress=progress))
    model = original.model
    shares = _share_out(model, byte_limit, tensor_limit, flag("metadata_first", metadata_first))
    if len(shares) > MAX_PARTS:
        raise ValueError(f"that makes {len(shares)} parts, and the limit is {MAX_PARTS}")

    n_tensors = sum(map(len, shares))
    parts = {
        Path(part_name(stem, index, len(shares))): _part_header(model, share, index, len(shares), n_tensors)
        for index, share in enumerate(shares)
    }
    if not flag("dry_run", dry_run):
        _copy(original, parts, f"Splitting {original.path.name}", progress=progress)
    return {part: header.file_size() for part, header in parts.items()}


def merge(
    source: str | os.PathLike[str], output: str | os.PathLike[str], *, dry_run: bool = False, progress: bool = True
) -> dict[Path, int]:
    """Writes a split model, named by its first part, as one file. Returns that file and its size."""
    original = _Original(resolve_unquantized(source, progress=progress))
    model = original.model
    header = _header(model, model.tensors(), with_metadata=True)
    target = output_file(output)
    if not flag("dry_run", dry_run):
        _copy(original, {target: header}, f"Merging {original.path.name}", progress=progress)
    return {target: header.file_size()}


class _Original:
    """The model that is read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamps = self._stamp_parts()  # before the header is read, so that no change falls between
        self.model = Header(path, all_parts=True)
        self.files = list(map(Path, parts_of(str(path)))) if self.model.is_part() else [path]

    def require_unchanged(self) -> None:
        stamps = self._stamp_parts()
        for file in self.files:
            if stamps.get(file) != self._stamps.get(file):
                raise FileAccessError(f"'{file}' has changed on disk while it was being read")

    def _stamp_parts(self) -> dict[Path, tuple[int, int]]:
        stamps = {}
        for file in map(Path, parts_of(str(self.path))):
            with suppress(OSError):
                status = file.stat()
                stamps[file] = status.st_size, status.st_mtime_ns
        return stamps


def _stem_of(prefix: str | os.PathLike[str]) -> str:
    path = expand_home(prefix)
    if os.fspath(prefix).endswith(os.sep) or os.path.isdir(path):  # noqa: PTH112 (Path's own may raise)
        raise ValueError(f"'{path}' is a folder: give the start of the parts' names, such as '{path / 'model'}'")
    return str(path).removesuffix(".gguf")


def _share_out(model: Header, max_bytes: float, max_tensors: float, metadata_first: bool) -> list[list[Tensor]]:
    # Only the first part has the metadata, and so its alignment. A header may need almost that much more padding.
    alignment = model.metadata().get("general.alignment")
    padding = int(alignment) if isinstance(alignment, np.integer) else DEFAULT_ALIGNMENT
    used = _part_header(model, [], 0, 2, 0).file_size()
    if used > max_bytes:
        raise ValueError(f"the metadata alone needs a part of {used:,} bytes, and the limit is {max_bytes:,}")
    used += padding
    empty_part = _part_header(model, [], 1, 2, 0).file_size() + DEFAULT_ALIGNMENT

    shares: list[list[Tensor]] = [[]]
    for tensor in model.tensors():
        closed = len(shares[-1]) >= max_tensors or (metadata_first and len(shares) == 1)
        if closed or used + _room_for(tensor, padding) > max_bytes:
            shares.append([])
            used, padding = empty_part, DEFAULT_ALIGNMENT
        shares[-1].append(tensor)
        used += _room_for(tensor, padding)
        if used > max_bytes:
            raise ValueError(
                f"the tensor {quote(tensor.name)} needs a part of {used:,} bytes, and the limit is {max_bytes:,}"
            )
    return shares


def _room_for(tensor: Tensor, alignment: int) -> int:
    """Its padded data, and its line in the header: a name's length, the name, a rank, a shape, a type and an offset."""
    listing = 8 + len(tensor.name.encode("utf-8", "surrogateescape")) + 4 + 8 * len(tensor.shape) + 4 + 8
    return listing + tensor.size + -tensor.size % alignment


def _header(model: Header, tensors: Iterable[Tensor], *, with_metadata: bool) -> Header:
    header = Header()
    for key, value in model.metadata().items() if with_metadata else ():
        if not key.startswith("split."):
            header.set(key, value)
    for tensor in tensors:
        header.add_tensor(tensor.name, tensor.type, tensor.shape)
    return header


def _part_header(model: Header, tensors: Iterable[Tensor], index: int, count: int, n_tensors: int) -> Header:
    header = _header(model, tensors, with_metadata=index == 0)
    header.set("split.no", np.uint16(index))
    header.set("split.count", np.uint16(count))
    header.set("split.tensors.count", np.int32(n_tensors))
    return header


def _copy(original: _Original, outputs: dict[Path, Header], description: str, *, progress: bool) -> None:
    """Deals the model's tensors out, in order, to the files whose headers list them."""
    for output in outputs:
        refuse_to_overwrite(output, original.files, "the same file as the input")
        refuse_to_replace_other_format(output)
    tensors = original.model.tensors()
    data = map(original.model.tensor_data, range(len(tensors)))
    with byte_progress(description, sum(t.size for t in tensors), shown=progress) as advance, ExitStack() as stack:
        writers = [stack.enter_context(closing(Writer(header, output))) for output, header in outputs.items()]
        try:
            for writer, header in zip(writers, outputs.values(), strict=True):
                for tensor, stored in zip(header.tensors(), data, strict=False):
                    for start in range(0, tensor.size, PIECE_BYTES):
                        piece = stored[start : start + PIECE_BYTES]
                        writer.write(piece)
                        advance(len(piece))
        finally:
            original.require_unchanged()  # An input that is cut short shows first as a failure to write.
        finish_parts(writers)
