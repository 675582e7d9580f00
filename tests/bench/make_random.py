"""Makes a model with a well-known shape and random weights, in seconds and with numpy alone.

Matrices keep the size of what passes through them, so the logits are fit for comparing devices. It has no tokenizer.
"""

import argparse
import math
import struct
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

POOL = 1 << 14  # A matrix draws its blocks from this many.
ALIGNMENT = 32
random = np.random.default_rng(0)


class Shape(NamedTuple):
    architecture: str
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int
    rope_base: float
    head_size: int = 128
    experts: int = 0
    experts_used: int = 0
    skew: float | None = None


SHAPES = {
    "llama-8b": Shape("llama", 32, 4096, 14336, 32, 8, 128256, 5e5),
    "qwen3-30b-a3b": Shape("qwen3moe", 48, 2048, 768, 32, 4, 151936, 1e6, experts=128, experts_used=8),
    "tiny": Shape("llama", 2, 512, 768, 4, 2, 1024, 1e4),
}
MIXES = {"Q4_K_M": 15, "Q4_0": 2, "Q8_0": 7, "F16": 1}  # with their values of general.file_type


def codes(count):
    return random.integers(0, 256, (POOL, count), dtype=np.uint8)


def halves(values):
    return values.astype("<f2").view(np.uint8)


def scales(size):
    """Either sign, so that codes that are not centred still give weights that are."""
    return size * random.uniform(0.7, 1.3, (POOL, 1)) * random.choice([-1, 1], (POOL, 1))


def deviation_of(bits):
    return 2**bits / math.sqrt(12)


def q4_k(deviation):
    groups = random.integers(24, 60, (POOL, 8))
    minima = groups + random.integers(-4, 5, groups.shape)
    firsts = [six[:, :4] | six[:, 4:] >> 4 << 6 for six in (groups, minima)]
    packed = np.hstack([*firsts, groups[:, 4:] & 15 | (minima[:, 4:] & 15) << 4]).astype(np.uint8)
    scale = np.abs(scales(deviation / deviation_of(4) / 43))
    return [halves(scale), halves(7.5 * scale), packed, codes(128)]


class Type(NamedTuple):
    id: int
    block_size: int
    block_bytes: int
    fields: object  # of POOL blocks whose weights have a given standard deviation


TYPES = {
    "F32": Type(0, 32, 128, lambda size: [random.normal(0, size, (POOL, 32)).astype("<f4").view(np.uint8)]),
    "F16": Type(1, 256, 512, lambda size: [halves(random.normal(0, size, (POOL, 256)))]),
    "Q4_0": Type(2, 32, 18, lambda size: [halves(scales(size / deviation_of(4))), codes(16)]),
    "Q8_0": Type(8, 32, 34, lambda size: [halves(scales(size / deviation_of(8))), codes(32)]),
    "Q4_K": Type(12, 256, 144, q4_k),
    "Q6_K": Type(14, 256, 210, lambda size: [codes(208), halves(scales(size / deviation_of(6) / deviation_of(8)))]),
}


@cache
def pool(type_name, deviation):
    return np.hstack(TYPES[type_name].fields(deviation))


@cache
def router_scales(n_experts, n_used, share):
    """For a router's rows, so that the most popular quarter of the experts gets this share of the choices.

    Logits are independent and normal, so an expert whose row is longer is more often among the highest.
    """
    logits, ranks = random.normal(size=(4096, n_experts)), np.linspace(0, 1, n_experts)
    low, high = 0, 32
    for _ in range(16):
        steepness = (low + high) / 2
        lengths = np.exp(-steepness * ranks)
        chosen = np.argpartition(-logits * lengths, n_used)[:, :n_used]
        low, high = (steepness, high) if np.mean(chosen < n_experts // 4) < share else (low, steepness)
    return lengths


class Tensor(NamedTuple):
    name: str
    type_name: str
    sizes: tuple  # the columns first, as in the file
    gain: float = 1  # the size of its outputs, for inputs of size 1
    row_scales: object = None  # of a matrix of floats, in any order

    @property
    def n_blocks(self):
        return math.prod(self.sizes) // TYPES[self.type_name].block_size

    def pieces(self):
        if len(self.sizes) == 1:
            yield random.uniform(0.8, 1.2, self.sizes).astype("<f4")
            return
        if self.row_scales is not None:
            deviations = random.permutation(self.row_scales)[:, None] * self.gain / math.sqrt(self.sizes[0])
            yield random.normal(0, deviations, self.sizes[::-1]).astype("<f4")
            return
        blocks = pool(self.type_name, self.gain / math.sqrt(self.sizes[0]))
        for start in range(0, self.n_blocks, POOL):
            yield blocks.take(random.integers(0, POOL, min(POOL, self.n_blocks - start)), axis=0)


def has_more_bits(layer, n_layers):
    """Half of them: the first and last eighths, and every third between."""
    eighth = n_layers // 8
    return layer < eighth or layer >= 7 * n_layers // 8 or (layer - eighth) % 3 == 2


def layer_tensors(shape, usual, finer):
    width, queries, keys = shape.width, shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    yield Tensor("attn_norm", "F32", (width,))
    yield Tensor("attn_q", usual, (width, queries), 1.5)
    yield Tensor("attn_k", usual, (width, keys))
    yield Tensor("attn_v", finer, (width, keys))
    yield Tensor("attn_output", usual, (queries, width))
    yield Tensor("ffn_norm", "F32", (width,))
    suffix, bank = ("_exps", (shape.experts,)) if shape.experts else ("", ())
    if shape.experts:
        yield Tensor("attn_q_norm", "F32", (shape.head_size,))
        yield Tensor("attn_k_norm", "F32", (shape.head_size,))
        skew = router_scales(shape.experts, shape.experts_used, shape.skew) if shape.skew else None
        yield Tensor("ffn_gate_inp", "F32", (width, shape.experts), 2, skew)
    yield Tensor(f"ffn_gate{suffix}", usual, (width, shape.hidden, *bank))
    yield Tensor(f"ffn_up{suffix}", usual, (width, shape.hidden, *bank))
    yield Tensor(f"ffn_down{suffix}", finer, (shape.hidden, width, *bank))


def tensors_of(shape, mix):
    usual = mix.removesuffix("_M")
    # About as large as all that the layers add, or each would magnify the rounding errors of those before it.
    yield Tensor("token_embd", usual, (shape.width, shape.vocabulary), math.sqrt(shape.width * shape.layers / 2))
    for layer in range(shape.layers):
        finer = "Q6_K" if mix == "Q4_K_M" and has_more_bits(layer, shape.layers) else usual
        for tensor in layer_tensors(shape, usual, finer):
            yield tensor._replace(name=f"blk.{layer}.{tensor.name}")
    yield Tensor("output_norm", "F32", (shape.width,))
    yield Tensor("output", "Q6_K" if mix.startswith("Q4") else usual, (shape.width, shape.vocabulary), 2.5)


def metadata_of(shape, mix):
    sizes = {
        "block_count": shape.layers,
        "context_length": 131072,
        "vocab_size": shape.vocabulary,
        "embedding_length": shape.width,
        "feed_forward_length": shape.hidden * (shape.experts_used or 1),
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": shape.rope_base,
    }
    if shape.experts:
        sizes["expert_count"] = shape.experts
        sizes["expert_used_count"] = shape.experts_used
        sizes["expert_feed_forward_length"] = shape.hidden
    return {
        "general.architecture": shape.architecture,
        "general.file_type": MIXES[mix],
        "general.quantization_version": 2,
        "tokenizer.ggml.model": "none",
    } | {f"{shape.architecture}.{key}": value for key, value in sizes.items()}


def text(string):
    return struct.pack("<Q", len(string)) + string.encode()


def typed(value):
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    return struct.pack("<If", 6, value) if isinstance(value, float) else struct.pack("<II", 4, value)


def write(path, metadata, tensors):
    with path.open("wb") as file:
        file.write(b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)))
        file.writelines(text(key) + typed(value) for key, value in metadata.items())
        offset = 0
        for tensor in tensors:
            kind, rank = TYPES[tensor.type_name], len(tensor.sizes)
            file.write(
                text(f"{tensor.name}.weight") + struct.pack(f"<I{rank}QIQ", rank, *tensor.sizes, kind.id, offset)
            )
            offset += tensor.n_blocks * kind.block_bytes
            offset += -offset % ALIGNMENT
        for tensor in tensors:
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.writelines(piece.data for piece in tensor.pieces())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    parser.add_argument("--shape", choices=SHAPES, default="llama-8b")
    parser.add_argument("--type", choices=MIXES, default="Q4_K_M")
    parser.add_argument("--layers", type=int, help="instead of the shape's own number")
    parser.add_argument(
        "--skew",
        type=float,
        metavar="SHARE",
        help="of all choices, that go to the most popular quarter of each layer's experts: 0.25 (uniform) to 0.95",
    )
    options = parser.parse_args()
    shape = SHAPES[options.shape]
    if options.layers is not None:
        if options.layers < 1:
            parser.error("--layers must be 1 or more")
        shape = shape._replace(layers=options.layers)
    if options.skew is not None:
        if not shape.experts or not 0.25 <= options.skew <= 0.95:
            parser.error("--skew must be 0.25 to 0.95, and needs a shape with experts")
        shape = shape._replace(skew=options.skew)
    # Renamed at the end, so that a file that exists is whole.
    partial = options.output.with_name(f"{options.output.name}.part")
    try:
        write(partial, metadata_of(shape, options.type), list(tensors_of(shape, options.type)))
        partial.replace(options.output)
    except OSError as error:
        partial.unlink(missing_ok=True)
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
