"""Compares our encoders' error and speed with ggml's, on the tensors of a GGUF file."""

import argparse
import ctypes
import time
from pathlib import Path

import gguf
import numpy as np

from llama._native import errors as extension
from llama.tools.imatrix_file import read_imatrix

POINTER, INT64 = ctypes.c_void_p, ctypes.c_int64


def address(array):
    return None if array is None else array.ctypes.data


class Ours:
    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.library.llama_type_encode_weighted.argtypes = [ctypes.c_int, POINTER, POINTER, POINTER, ctypes.c_size_t]
        self.library.llama_type_decode.argtypes = [ctypes.c_int, POINTER, POINTER, ctypes.c_size_t]

    def can_encode(self, kind):
        return self.library.llama_type_encode_weighted(kind, None, None, None, 0) == 0

    def prepare(self, kind, rows, importance, out):
        tiled = None if importance is None else np.tile(importance, len(rows))

        def encode():
            if self.library.llama_type_encode_weighted(kind, address(rows), address(tiled), address(out), rows.size):
                raise ValueError(f"the tensor cannot be stored as {kind.name}")

        return encode

    def decode(self, kind, blocks, shape):
        rows = np.empty(shape, np.float32)
        if self.library.llama_type_decode(kind, address(blocks), address(rows), rows.size):
            raise ValueError(f"cannot decode {kind.name}")
        return rows


class Ggml:
    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.library.ggml_quantize_chunk.argtypes = [ctypes.c_int, POINTER, POINTER, INT64, INT64, INT64, POINTER]
        self.library.ggml_quantize_requires_imatrix.restype = ctypes.c_bool

    def needs_importance(self, kind):
        return self.library.ggml_quantize_requires_imatrix(int(kind))

    def prepare(self, kind, rows, importance, out):
        self.library.ggml_quantize_init(int(kind))
        arguments = (kind, address(rows), address(out), 0, *rows.shape, address(importance))
        return lambda: self.library.ggml_quantize_chunk(*arguments)


def samples(model, imatrix, n_tensors, n_weights):
    """Rows of evenly spaced matrices, each with its columns' importance: measured if given, else log-normal."""
    tensors = [t for t in gguf.GGUFReader(model).tensors if len(t.shape) > 1 and t.shape[0] % 256 == 0]
    tensors = [t for t in tensors if t.n_elements >= n_weights and (imatrix is None or t.name in imatrix)]
    if not tensors:
        raise SystemExit(f"{model} has no matrix of {n_weights} weights whose width is a multiple of 256")
    random = np.random.default_rng(0)
    for index in np.unique(np.linspace(0, len(tensors) - 1, n_tensors).astype(int)):
        tensor = tensors[index]
        width = int(tensor.shape[0])
        stored = tensor.data.reshape(-1, tensor.data.shape[-1])[: max(n_weights // width, 1)]
        importance = random.lognormal(size=width) if imatrix is None else imatrix[tensor.name][0]
        yield np.array(gguf.dequantize(stored, tensor.tensor_type), np.float32), np.array(importance, np.float32)


def seconds_of(call):
    start = time.thread_time()
    call()
    return time.thread_time() - start


def measure(engine, decode, kind, cases, rounds):
    """The mean over tensors of squared error as a share of the squared weights, and nanoseconds for each weight."""
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    errors, seconds = [], 0
    for rows, importance in cases:
        out = np.empty(rows.size // block_size * block_bytes, np.uint8)
        encode = engine.prepare(kind, rows, importance, out)
        seconds += min(seconds_of(encode) for _ in range(rounds))
        weights = 1 if importance is None else importance
        errors.append((weights * (decode(kind, out, rows.shape) - rows) ** 2).sum() / (weights * rows**2).sum())
    return np.mean(errors), seconds * 1e9 / sum(rows.size for rows, _ in cases)


def print_table(ours, ggml, kinds, weighted, rounds):
    plain = [(rows, None) for rows, _ in weighted]
    print("| Type | Importance | Error | ggml's | Ratio | ns/weight | ggml's | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for kind in kinds:
        for label, cases in (("no", plain), ("yes", weighted)):
            if cases is plain and ggml.needs_importance(kind):
                continue
            (error, cost), (peer_error, peer_cost) = (
                measure(e, ours.decode, kind, cases, rounds) for e in (ours, ggml)
            )
            errors = f"{error:.3g} | {peer_error:.3g} | {error / peer_error:.3f}"
            print(f"| {kind.name} | {label} | {errors} | {cost:.1f} | {peer_cost:.1f} | {cost / peer_cost:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file, best unquantized")
    parser.add_argument("ggml", type=Path, help="libggml-base, compiled for this machine")
    parser.add_argument("--imatrix", type=Path, help="the model's importance matrix (default: log-normal importance)")
    parser.add_argument("--types", nargs="+", choices=gguf.GGMLQuantizationType.__members__, metavar="TYPE")
    parser.add_argument("--tensors", type=int, default=12, help="how many matrices to sample")
    parser.add_argument("--weights", type=int, default=1 << 16, help="how many weights to take from each")
    parser.add_argument("--rounds", type=int, default=3, help="the best of this many timings counts")
    args = parser.parse_args()

    ours = Ours(extension.__file__)  # Symbols are also looked up in the engine, which this module links.
    kinds = [kind for kind in gguf.GGMLQuantizationType if gguf.GGML_QUANT_SIZES[kind][0] > 1 and ours.can_encode(kind)]
    kinds = [kind for kind in kinds if not args.types or kind.name in args.types]
    imatrix = read_imatrix(args.imatrix).importance if args.imatrix else None
    cases = list(samples(args.model, imatrix, args.tensors, args.weights))
    print_table(ours, Ggml(args.ggml), kinds, cases, args.rounds)


if __name__ == "__main__":
    main()
