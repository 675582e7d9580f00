"""Writes a checkpoint as a GGUF file, a slice of a tensor at a time."""

import logging
import os
from collections import deque
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llama._native.gguf import Header, Writer, encode
from llama.convert.config import Config
from llama.convert.files import quote, refuse_to_overwrite
from llama.convert.packed import FP8, MXFP4, join_scales
from llama.convert.plan import PlannedTensor, has_draft_head, plan_tensors
from llama.convert.progress import byte_progress
from llama.convert.quants import FILE_TYPES
from llama.convert.recipes import Piece
from llama.convert.repository import Repository
from llama.convert.sampling import read_sampling
from llama.convert.sentence_modules import MODULE_FILES
from llama.convert.vocabulary import read_vocabulary
from llama.convert.weights import FLOAT_SIZES, StoredTensor, list_tensors
from llama.errors import ModelFormatError, UnsupportedModelError

logger = logging.getLogger(__name__)

QUANTIZATION_VERSION = 2  # of GGUF's block formats
MAX_THREADS = 8  # more would only wait for the disk


def write_gguf(repository: Repository, output: Path, weight_type: str | None, *, progress: bool) -> None:
    """With no `weight_type`, it takes the smallest that holds the checkpoint exactly."""
    label = repository.label
    # The settings are checked first, so that an unsupported model costs no large download.
    config_path = repository.fetch("config.json")
    for name in set(MODULE_FILES) & set(repository.files):
        repository.fetch(name)
    config = Config(config_path, label)
    inputs = [repository.fetch(name) for name in repository.settings_files()]
    other_keys = read_sampling(config_path.parent) | read_vocabulary(config_path.parent, config.n_vocab)

    weights = [repository.fetch(name) for name in repository.weight_files()]
    refuse_to_overwrite(output, inputs + weights, "one of the checkpoint's own files")
    stored = join_scales(list_tensors(weights))
    weight_type = weight_type or _exact_type(stored.values())
    config, plan = _plan(stored, config, Config(config_path, label, keeps_draft_head=True), weight_type, label)
    write_plan(repository.name, [config.metadata, other_keys], plan, repository, output, weight_type, progress=progress)


def write_plan(
    subject: str,
    metadata: Sequence[Mapping[str, Any]],
    plan: list[PlannedTensor],
    repository: Repository,
    output: Path,
    weight_type: str,
    *,
    progress: bool,
) -> None:
    """`subject` is what the progress calls it. The general keys go after the first of the groups of metadata."""
    header = Header()
    general = {"general.name": repository.name, "general.quantization_version": np.uint32(QUANTIZATION_VERSION)}
    for keys in metadata[0], general, *metadata[1:]:
        for key, value in keys.items():
            header.set(key, value)
    header.set("general.file_type", np.uint32(FILE_TYPES[weight_type]))
    for tensor in plan:
        header.add_tensor(tensor.role.name, tensor.type, tensor.role.shape)

    total = sum(tensor.size for tensor in header.tensors())
    with (
        Writer(header, output) as writer,
        byte_progress(f"Converting {subject} to {weight_type}", total, shown=progress) as advance,
        closing(_encode_in_order(plan, repository.label)) as pieces,
    ):
        for data in pieces:
            writer.write(data)
            advance(data.size)


def _plan(
    stored: dict[str, StoredTensor], plain: Config, drafting: Config, weight_type: str, label: str
) -> tuple[Config, list[PlannedTensor]]:
    """Only the tensors tell whether there is a multi-token head: fine-tunes lose it, and keep its settings."""
    if not has_draft_head(stored, drafting):
        return plain, plan_tensors(stored, plain, weight_type, label)
    try:
        return drafting, plan_tensors(stored, drafting, weight_type, label)
    except ModelFormatError as error:
        plan = plan_tensors(stored, plain, weight_type, label)
        logger.warning("the multi-token head is left out: %s", error)
        return plain, plan


def _exact_type(tensors: Iterable[StoredTensor]) -> str:
    """MXFP4 stays as it is. BF16 holds FP8 times its scale far more closely than FP8 held the original."""
    types = {"BF16" if each.dtype == FP8 else each.dtype for each in tensors if len(each.shape) > 1}
    types &= FLOAT_SIZES.keys()  # Masks and positions are stored too, but never converted.
    return types.pop() if types in ({"F16"}, {"BF16"}) else "F32"


def _encode_in_order(plan: list[PlannedTensor], label: str) -> Generator[NDArray[np.uint8], None, None]:
    """Encodes on several threads, only a few pieces ahead of the writer."""
    threads = min(os.cpu_count() or 1, MAX_THREADS)
    pending: deque[Future[NDArray[np.uint8]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for tensor in plan:
            for piece in tensor.pieces(label):
                pending.append(pool.submit(_encode, tensor, piece, label))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _encode(tensor: PlannedTensor, piece: Piece, label: str) -> NDArray[np.uint8]:
    values = piece()
    if tensor.type == MXFP4:
        return values.view(np.uint8)
    try:
        return encode(tensor.type, values)
    except ValueError as error:
        subject = f"the tensor {quote(tensor.sources[0].name if tensor.sources else tensor.role.name)} of '{label}'"
        if not np.isfinite(values).all():
            raise ModelFormatError(f"{subject} holds {'NaN' if np.isnan(values).any() else 'infinity'}") from error
        raise UnsupportedModelError(f"in {subject}, {error}: convert to BF16 or F32") from error
