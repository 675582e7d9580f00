"""Makes importance matrices: what a model's weights are multiplied by as it reads a text."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from llama._native.context import ContextHandle
from llama.context import Context
from llama.convert.files import quote
from llama.errors import ModelFormatError
from llama.model import Model
from llama.tools.corpus import Progress, cut_into_chunks
from llama.tools.imatrix_file import InputSums, Statistics

_LOGIT_ROWS = 512  # The tokens whose logits are held at once.


def collect_statistics(
    model: Model,
    text: str,
    *,
    dataset: str = "text",
    n_ctx: int = 512,
    n_chunks: int | None = None,
    n_threads: int | None = None,
    process_output: bool = False,
    progress: Progress | None = None,
) -> Statistics:
    """Run the model over a text, and sum the squares of each matrix's inputs, for each expert apart.

    Args:
        dataset: What the file will call the text.
        n_ctx: The tokens in a chunk. Each chunk starts from an empty context.
        n_chunks: The most chunks to use. None: the whole text.
        process_output: Include the output matrix, which in many models is also the embedding table.
    """
    chunks = cut_into_chunks(model, text, n_ctx, n_chunks)
    damaged = f"'{model.path}' gives values that are not finite: its weights are damaged"
    with _advising_on_encoders(), Context(model, n_ctx, n_threads) as context:
        context._handle.collect_statistics()
        for done, chunk in enumerate(chunks):
            if progress:
                progress(done, len(chunks))
            context.reset()
            for start in range(0, n_ctx, _LOGIT_ROWS):
                # The last layer runs only for tokens whose logits are wanted.
                if not np.isfinite(context.decode(chunk[start : start + _LOGIT_ROWS].tolist(), all_logits=True)).all():
                    raise ModelFormatError(damaged)
        tensors = _sums_in(context._handle)
    if not all(np.isfinite(sums.squares).all() for sums in tensors.values()):
        raise ModelFormatError(damaged)
    if progress:
        progress(len(chunks), len(chunks))
    tensors = {name: sums for name, sums in tensors.items() if process_output or _layer_of(name)}
    return Statistics(tensors=tensors, datasets=[dataset], n_chunks=len(chunks), chunk_size=n_ctx)


def merge_statistics(first: Statistics, second: Statistics) -> Statistics:
    """As if one run had read both texts. An entry that only one of them has is kept."""
    _require_one_model(first.tensors, second.tensors)
    tensors = first.tensors | second.tensors
    for name in first.tensors.keys() & second.tensors.keys():
        one, other = first.tensors[name], second.tensors[name]
        tensors[name] = InputSums(one.squares + other.squares, one.counts + other.counts)
    datasets, n_chunks = first.datasets + second.datasets, first.n_chunks + second.n_chunks
    return replace(second, tensors=tensors, datasets=datasets, n_chunks=n_chunks)


def require_fit(statistics: Statistics, model: Model) -> None:
    """Raise ValueError if the names or shapes show that the statistics are another model's."""
    with Context(model, n_ctx=1, n_threads=1) as context:
        context._handle.collect_statistics()
        matrices = _sums_in(context._handle)
    if strangers := sorted(statistics.tensors.keys() - matrices.keys()):
        raise ValueError(f"the model has no matrix {quote(strangers[0])}")
    _require_one_model(matrices, statistics.tensors)


def unused_experts(statistics: Statistics) -> dict[str, list[int]]:
    """The experts that saw no token, for each layer that has any, such as {"blk.3": [0, 17]}."""
    layers: dict[str, set[int]] = {}
    for name, sums in statistics.tensors.items():
        if unused := np.flatnonzero(sums.counts == 0).tolist():
            layers.setdefault(_layer_of(name) or name, set()).update(unused)
    return {layer: sorted(layers[layer]) for layer in sorted(layers, key=lambda layer: (len(layer), layer))}


@contextmanager
def _advising_on_encoders() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "cannot predict tokens" not in str(error):
            raise
        raise ValueError(f"{error}: in place of an importance matrix, use `llama quantize --calibrate TEXT`") from None


def _sums_in(handle: ContextHandle) -> dict[str, InputSums]:
    return {name: InputSums(sums, counts.astype(np.float64)) for name, (sums, counts) in handle.statistics().items()}


def _layer_of(name: str) -> str | None:
    return ".".join(name.split(".")[:2]) if name.startswith("blk.") else None


def _require_one_model(expected: Mapping[str, InputSums], found: Mapping[str, InputSums]) -> None:
    for name in sorted(expected.keys() & found.keys()):
        if (shape := found[name].squares.shape) != (wanted := expected[name].squares.shape):
            raise ValueError(f"{quote(name)} has {shape} experts and columns, not {wanted}")
    n_wanted, n_layers = (len(set(map(_layer_of, tensors)) - {None}) for tensors in (expected, found))
    if n_layers != n_wanted:
        raise ValueError(f"the number of layers is {n_layers}, not {n_wanted}")
    # Entries may be missing, but two sets that each have matrices the other lacks are of different architectures.
    missing, extra = (set(filter(_layer_of, a.keys() - b.keys())) for a, b in [(expected, found), (found, expected)])
    if missing and extra:
        raise ValueError(f"it has {quote(min(extra))} and lacks {quote(min(missing))}")
