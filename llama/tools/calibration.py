"""What the quantizer is given to calibrate with: chunks of a text, and a size to fit."""

import logging
import math
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from llama._arguments import integer, real
from llama._native.gguf import Header
from llama._native.quantize import Recipe
from llama._sizes import parse_size
from llama.convert.files import expand_home, refuse_to_overwrite
from llama.model import Model
from llama.tools.corpus import MIN_CHUNK_SIZE, cut_into_chunks, read_corpus

_USUAL_CHUNK_SIZE = 512
_USUAL_TOKENS = 16384
_FEW_TOKENS = 2048
_LARGEST_SIZE = 2**63
_LONGEST_NAME = 255


class Calibration:
    """Checks its arguments and reads the text at once, as the model may be a long download away."""

    def __init__(
        self,
        text_file: str | os.PathLike[str],
        output: Path | None,
        size: float | str | None,
        bpw: float | None,
        n_ctx: int | None,
        n_chunks: int | None,
    ) -> None:
        if size is not None and bpw is not None:
            raise ValueError("give a size or the bits for each weight, not both")
        size = parse_size(size) if isinstance(size, str) else size
        size = int(size) if isinstance(size, float) and math.isfinite(size) else size
        self._size = 0 if size is None else integer("size", size, 1, _LARGEST_SIZE)
        self._bpw = None if bpw is None else real("bpw", bpw, 1, 32)
        self._n_ctx = None if n_ctx is None else integer("n_ctx", n_ctx, MIN_CHUNK_SIZE)
        self._n_chunks = None if n_chunks is None else integer("n_chunks", n_chunks, 1)
        self._path = expand_home(text_file)
        if _is_prose(text_file) and not os.path.exists(self._path):  # noqa: PTH110 (Path's own may raise)
            raise ValueError("calibrate takes the path of a text file, not the text itself")
        self._text = read_corpus(self._path)
        if output:
            refuse_to_overwrite(output, [self._path], "the text to calibrate with")

    def add_to(self, recipe: Recipe, model_file: Path) -> None:
        chunks = self._chunks(model_file)
        recipe.set_metadata({"quantize.imatrix.dataset": self._path.name, "quantize.imatrix.chunks_count": len(chunks)})
        recipe.calibrate(chunks, self._size if self._bpw is None else _size_at(self._bpw, recipe.plan(model_file)))

    def _chunks(self, model_file: Path) -> NDArray[np.int32]:
        with Model(model_file, vocab_only=True) as model:
            n_ctx = self._n_ctx or min(_USUAL_CHUNK_SIZE, model.n_ctx_train or _USUAL_CHUNK_SIZE)
            chunks = cut_into_chunks(model, self._text, n_ctx, self._n_chunks)
        if self._n_chunks is None:
            count = min(max(_USUAL_TOKENS // n_ctx, 2), len(chunks))
            chunks = chunks[np.arange(count) * len(chunks) // count]
        if chunks.size < _FEW_TOKENS:
            logging.getLogger("llama").warning(
                "%d tokens are few to calibrate with: %d would give a better file", chunks.size, _USUAL_TOKENS
            )
        return chunks


def _is_prose(name: object) -> bool:
    return isinstance(name, str) and ("\n" in name or len(os.fsencode(name)) > _LONGEST_NAME)


def _size_at(bits_per_weight: float, planned: Header) -> int:
    """The bytes of such a file if its tensors, with their padding, had that many bits for each weight."""
    tensors = planned.tensors()
    alignment = int(np.asarray(planned.metadata().get("general.alignment", 32)))
    header = planned.file_size() - sum(tensor.size + -tensor.size % alignment for tensor in tensors)
    return header + int(bits_per_weight * sum(math.prod(tensor.shape) for tensor in tensors) / 8)
