"""Matches a checkpoint's tensors with those that the architecture needs, and says how to make each."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from llama._native.gguf import LayoutTensor, block_size
from llama.convert.config import Config
from llama.convert.files import quote, quote_some
from llama.convert.weights import FLOAT_SIZES, StoredTensor
from llama.errors import ModelFormatError, UnsupportedModelError

logger = logging.getLogger(__name__)

PIECE_WEIGHTS = 2**18  # small enough to stay in the processor's cache from reading to encoding

# What some checkpoints store although it follows from config.json.
BUFFERS = ("rotary_emb.inv_freq", "rotary_emb.original_inv_freq", "rotary_emb.cos_cached", "rotary_emb.sin_cached")
# The setting that gives biases to the projections of each module.
BIAS_SETTINGS = {".self_attn.": "attention_bias", ".mlp.": "mlp_bias"}

Piece = Callable[[], NDArray[np.float32]]


@dataclass(frozen=True)
class PlannedTensor:
    """A tensor of the GGUF file, and where its values come from."""

    role: LayoutTensor
    type: str
    source: StoredTensor | NDArray[np.float32]

    def pieces(self) -> Iterator[Piece]:
        """Calls that give the values, in order and in whole rows. They may run on any thread."""
        if not isinstance(self.source, StoredTensor):
            yield self.source.copy
            return
        shape, transform = self.role.shape, self.role.transform
        width = shape[0] if len(shape) > 1 else 1
        if transform == "pair_rotary":
            for start, count in _split(0, self.source.count, width * self.role.group_rows):
                yield partial(_read_paired, self.source, start, count, self.role.group_rows, width)
            return
        if transform == "none":
            run, starts = self.source.count, range(1)
        else:
            run = shape[0] * shape[1]
            starts = range(run if transform == "second_half" else 0, self.source.count, 2 * run)
        for first in starts:
            for start, count in _split(first, run, width):
                yield partial(self.source.read, start, count)


def _split(first: int, count: int, unit: int) -> Iterator[tuple[int, int]]:
    step = max(PIECE_WEIGHTS // unit, 1) * unit
    for done in range(0, count, step):
        yield first + done, min(step, count - done)


def _read_paired(source: StoredTensor, start: int, count: int, group_rows: int, width: int) -> NDArray[np.float32]:
    return source.read(start, count).reshape(-1, 2, group_rows // 2, width).swapaxes(1, 2).ravel()


def plan_tensors(
    layout: list[LayoutTensor], stored: dict[str, StoredTensor], config: Config, weight_type: str, label: str
) -> list[PlannedTensor]:
    stored = {name: tensor for name, tensor in stored.items() if not name.endswith(BUFFERS)}
    if config.flag("tie_word_embeddings"):
        _tie_embeddings(layout, stored, label)

    roles = [role for role in layout if _is_expected(role, stored, config)]
    if config.rope_factors is not None and all(role.transform != "rope_factors" for role in roles):
        raise UnsupportedModelError(f"'{label}' has Llama 3 RoPE scaling, which its architecture does not support")
    needed = dict.fromkeys(role.source for role in roles if role.transform != "rope_factors")
    if missing := [name for name in needed if name not in stored]:
        raise ModelFormatError(f"'{label}' lacks the tensor {quote_some(missing)}, which its config.json calls for")
    if unused := [name for name in stored if name not in needed]:
        raise UnsupportedModelError(
            f"'{label}' has the tensor {quote_some(unused)}, which the model in its config.json does not use"
        )

    plan = []
    for role in roles:
        if role.transform == "rope_factors" and config.rope_factors is not None:
            plan.append(PlannedTensor(role, "F32", config.rope_factors))
        else:
            _check_source(role, stored[role.source], label)
            plan.append(PlannedTensor(role, _type_for(role, weight_type), stored[role.source]))
    return plan


def _tie_embeddings(layout: list[LayoutTensor], stored: dict[str, StoredTensor], label: str) -> None:
    """Leaves one copy of a shared matrix, under the embedding's name. Checkpoints store it under either or both."""
    sources = {role.quant_class: role.source for role in layout}
    embedding, output = sources["embedding"], sources["output"]
    if output not in stored:
        return
    if embedding not in stored or _are_equal(stored[embedding], stored[output]):
        stored.setdefault(embedding, stored.pop(output))
    else:
        logger.warning("'%s' ties its embeddings, but %s differs from them, so both are kept", label, output)


def _are_equal(first: StoredTensor, second: StoredTensor) -> bool:
    if first.shape != second.shape or not {first.dtype, second.dtype} <= FLOAT_SIZES.keys():
        return False
    return all(np.array_equal(first.read(*piece), second.read(*piece)) for piece in _split(0, first.count, 1))


def _is_expected(role: LayoutTensor, stored: dict[str, StoredTensor], config: Config) -> bool:
    if role.transform == "rope_factors":
        return config.rope_factors is not None
    if not role.optional:
        return True
    if role.quant_class == "output" and not config.flag("tie_word_embeddings"):
        return True
    for module, setting in BIAS_SETTINGS.items():
        if module in role.source and role.source.endswith(".bias"):
            return config.flag(setting)
    return role.source in stored


def _check_source(role: LayoutTensor, source: StoredTensor, label: str) -> None:
    shape = list(reversed(role.shape))
    if role.transform in ("first_half", "second_half"):
        shape[-2] *= 2
    subject = f"the tensor {quote(source.name)} of '{label}'"
    if source.dtype not in FLOAT_SIZES:
        raise UnsupportedModelError(f"{subject} is {source.dtype}; only {', '.join(FLOAT_SIZES)} can be converted")
    if list(source.shape) != shape:
        raise ModelFormatError(f"{subject} has the shape {quote(list(source.shape))}, but config.json implies {shape}")


def _type_for(role: LayoutTensor, weight_type: str) -> str:
    if role.quant_class == "exact":
        return "F32"
    return weight_type if role.shape[0] % block_size(weight_type) == 0 else "F16"
