"""Joins the weights of a quantized checkpoint with their scales, so that each pair reads as one tensor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llama.convert.files import quote
from llama.convert.weights import FLOAT_SIZES, StoredTensor
from llama.errors import ModelFormatError

FP8, MXFP4 = "FP8", "MXFP4"
MXFP4_WEIGHTS = 32  # in a block, which is one byte of scale and 16 of codes


def _e4m3_values() -> NDArray[np.float32]:
    exponents, mantissas = np.divmod(np.arange(128), 8)
    sizes = np.ldexp(mantissas + 8 * (exponents > 0), np.maximum(exponents, 1) - 10).astype(np.float32)
    sizes[-1] = np.nan
    return np.concatenate([sizes, -sizes])


E4M3_VALUES = _e4m3_values()


@dataclass(frozen=True)
class Fp8Tensor(StoredTensor):
    """A matrix of bytes, with a scale for each tile."""

    scales: StoredTensor
    tile: tuple[int, int]

    def read(self, start: int, count: int) -> NDArray[np.float32]:
        width, (tile_rows, tile_columns) = self.shape[1], self.tile
        across = -(-width // tile_columns)
        bands = np.arange(start // width, -(-(start + count) // width)) // tile_rows
        first, n_bands = int(bands[0]), int(bands[-1] - bands[0]) + 1
        scales = self.scales.read(first * across, n_bands * across).reshape(n_bands, across)
        of_each = scales.repeat(tile_columns, axis=1)[bands - first, :width].ravel()
        values: NDArray[np.float32] = E4M3_VALUES[self.read_bytes(start, count)] * of_each[start % width :][:count]
        return values


@dataclass(frozen=True)
class Mxfp4Tensor(StoredTensor):
    """It is never decoded: it reads as GGUF's blocks, each of which is one element of the array."""

    scales: StoredTensor

    def read(self, start: int, count: int) -> NDArray[Any]:
        scales = self.scales.read_bytes(start // MXFP4_WEIGHTS, count // MXFP4_WEIGHTS)
        if (scales == 255).any():
            raise ModelFormatError(f"the tensor {quote(self.scales.name)} in '{self.scales.path}' holds NaN")
        # A checkpoint's byte holds two neighbours. GGUF's holds one weight from each half of the block.
        first, second = self.read_bytes(start // 2, count // 2).reshape(-1, 2, 8).swapaxes(0, 1)
        blocks = np.empty((len(scales), 17), np.uint8)
        blocks[:, 0] = scales
        blocks[:, 1::2] = first & 0x0F | second << 4
        blocks[:, 2::2] = first >> 4 | second & 0xF0
        return blocks.view("V17").ravel()


def join_scales(stored: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    joined = dict(stored)
    for name, tensor in stored.items():
        if tensor.dtype == "F8_E4M3" and f"{name}_scale_inv" in stored:
            joined[name] = _fp8(tensor, joined.pop(f"{name}_scale_inv"))
            for for_activations in ("activation_scale", "input_scale"):
                joined.pop(name.removesuffix("weight") + for_activations, None)
        elif name.endswith("_blocks") and (scales := joined.pop(name.removesuffix("blocks") + "scales", None)):
            joined[name] = _mxfp4(tensor, scales)
    return joined


def _fp8(codes: StoredTensor, scales: StoredTensor) -> Fp8Tensor:
    counts = (1, 1) if scales.count == 1 else scales.shape
    if len(codes.shape) == len(counts) == 2 and codes.count and scales.count and scales.dtype in FLOAT_SIZES:
        rows, columns = map(_tile_side, codes.shape, counts)
        if rows and columns:
            return Fp8Tensor(codes.name, FP8, codes.shape, codes.path, codes.offset, scales, (rows, columns))
    raise _mismatch(codes, scales)


def _tile_side(extent: int, count: int) -> int | None:
    """The power of two that cuts `extent` into `count` pieces, of which the last may be short."""
    return next((2**power for power in range(64) if -(-extent // 2**power) == count), None)


def _mxfp4(codes: StoredTensor, scales: StoredTensor) -> Mxfp4Tensor:
    if {codes.dtype, scales.dtype} != {"U8"} or not scales.shape or codes.shape != (*scales.shape, 16):
        raise _mismatch(codes, scales)
    shape = (*scales.shape[:-1], scales.shape[-1] * MXFP4_WEIGHTS)
    return Mxfp4Tensor(codes.name, MXFP4, shape, codes.path, codes.offset, scales)


def _mismatch(codes: StoredTensor, scales: StoredTensor) -> ModelFormatError:
    first, second = (f"{quote(each.name)} ({each.dtype}, {quote(list(each.shape))})" for each in (scales, codes))
    return ModelFormatError(f"in '{scales.path}', the scales {first} do not fit the weights {second}")
