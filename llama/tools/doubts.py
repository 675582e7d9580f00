"""Warns of choices that the quantizer accepts, but that are unlikely to be meant."""

import logging
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from llama._native.gguf import Header, block_bytes, block_size, decode

logger = logging.getLogger(__name__)

_TRAINED_FOR = {"TQ1_0": "ternary", "TQ2_0": "ternary", "Q1_0": "one-bit"}
_SAMPLE = 128  # Weights that share a scale in each of those types.


def warn_of_shadowed_patterns(patterns: Iterable[str], planned: Header) -> None:
    matrices = [tensor.name for tensor in planned.tensors() if len(tensor.shape) > 1]
    taken: set[str] = set()
    for pattern in patterns:
        start, end = "" if pattern.startswith("^") else "*", "" if pattern.endswith("$") else "*"
        glob = start + pattern.removeprefix("^").removesuffix("$") + end
        found = {name for name in matrices if fnmatchcase(name, glob)}
        if found and found <= taken:
            logger.warning("the pattern %r has no effect: earlier ones match all of its tensors", pattern)
        taken |= found


def warn_of_unsuited_mix(mix: str, source: Path, planned: Header) -> None:
    if mix == "MXFP4_MOE" and not any(tensor.type == "MXFP4" for tensor in planned.tensors()):
        logger.warning("MXFP4_MOE is for experts, and no tensor of this model becomes MXFP4")
    if mix in _TRAINED_FOR:
        names = {tensor.name for tensor in planned.tensors() if tensor.type == mix and tensor.name.startswith("blk.")}
        if _has_ordinary_weights(Header(source, all_parts=True), names):
            logger.warning("%s is for %s weights, and is likely to ruin these", mix, _TRAINED_FOR[mix])


def _has_ordinary_weights(model: Header, names: set[str]) -> bool:
    """Goes by the start of the first of those tensors, where ternary weights have two magnitudes at most."""
    for index, tensor in enumerate(model.tensors()):
        if tensor.name in names:
            n_bytes = max(_SAMPLE // block_size(tensor.type), 1) * block_bytes(tensor.type)
            sample = decode(tensor.type, model.tensor_data(index)[:n_bytes])[:_SAMPLE]
            return np.unique(np.abs(sample)).size > 2
    return False
