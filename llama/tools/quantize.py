"""Writes a model in a smaller mix of weight types."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from llama._arguments import flag, integer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from llama._native.gguf import Header
    from llama._native.quantize import Recipe

_MAIN_TYPES = {"IQ2_M": "IQ2_S", "IQ3_XS": "IQ3_S", "IQ3_M": "IQ3_S", "MXFP4_MOE": "MXFP4"}


@dataclass(frozen=True)
class Quantization:
    """What `quantize` wrote, or would write."""

    path: Path | None  # of the first part, if there are several; None after a dry run
    mix: str  # after fitting a size, the named mix that comes nearest to it
    file_bytes: int
    bits_per_weight: float
    tensor_types: dict[str, str] = field(repr=False)
    tensor_bytes: dict[str, int] = field(repr=False)


def quantize(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str] | None,
    type: str | None = None,  # noqa: A002 (as in `convert`)
    *,
    size: float | str | None = None,
    bpw: float | None = None,
    calibrate: str | os.PathLike[str] | None = None,
    n_ctx: int | None = None,
    n_chunks: int | None = None,
    imatrix: str | os.PathLike[str] | None = None,
    tensor_types: Mapping[str, str] | None = None,
    output_type: str | None = None,
    embedding_type: str | None = None,
    pure: bool = False,
    allow_requantize: bool = False,
    leave_output: bool = False,
    keep_split: bool = False,
    dry_run: bool = False,
    n_threads: int | None = None,
    progress: bool = True,
) -> Quantization:
    """Quantize a model. The output appears whole or not at all.

    Args:
        source: Whatever `Model` takes. A checkpoint is quantized from its exact weights.
        output: The GGUF file to write. It may be None for a dry run.
        type: The mix, such as "IQ3_M" or "Q8_0". By default "Q4_K_M", unless there is a size to fit.
        size: The most bytes that the file may take, as a number or such as "700MB". It needs `calibrate`.
        bpw: The same, as bits for each weight.
        calibrate: A text file for the model to read. It does all that an importance matrix does, and more.
        n_ctx: The tokens in a chunk of that text: 512, or the model's context if that is shorter.
        n_chunks: Use its first chunks. By default, up to 16,384 tokens are taken from all over it.
        imatrix: A file from `llama imatrix`. Every mix gains from one, and the smallest need it.
        tensor_types: Types by tensor, such as {"blk.[0-3].ffn_down": "Q6_K"}. The first glob found in a name wins.
        output_type: The type of the output matrix.
        embedding_type: The type of the embedding table.
        pure: Give every matrix the mix's main type.
        allow_requantize: Accept tensors that are quantized already, at a cost in quality.
        leave_output: Copy `output.weight` as it is.
        keep_split: Write as many parts as the source has.
        dry_run: Only work out the types and sizes.
        n_threads: By default, the cores that the process may use.
        progress: Show progress on stderr.
    """
    from llama._native.gguf import Header, Writer
    from llama._native.quantize import Recipe, file_types
    from llama.convert import mixes
    from llama.convert.cache import total_size
    from llama.convert.files import expand_home, refuse_to_overwrite, refuse_to_replace_other_format
    from llama.convert.resolve import check_output, unquantized
    from llama.tools.calibration import Calibration
    from llama.tools.doubts import warn_of_shadowed_patterns, warn_of_unsuited_mix
    from llama.tools.imatrix_file import refuse_imatrix_as_model

    # Mistakes are found before what may be a long download.
    mix = "Q4_K_M" if type is None else mixes.usual_name(_text("type", type))
    if mix not in mixes.known():
        raise ValueError(f"there is no mix named {type!r}; these are: {', '.join(sorted(mixes.known()))}")
    if not isinstance(tensor_types, Mapping | None):
        raise TypeError("tensor_types must map patterns to types")
    target = None if flag("dry_run", dry_run) else _output_path(output)
    if target and imatrix is None and calibrate is None and mixes.known()[mix] and not (pure or tensor_types):
        raise ValueError(f"{mix} is useless without an importance matrix: make one with `llama imatrix`, or calibrate")
    fits_size = size is not None or bpw is not None
    if fits_size:
        _refuse_with("a size", {"a named mix": type, "pure": pure, "keeping the split": keep_split})
    if calibrate is None and (fits_size or n_ctx is not None or n_chunks is not None):
        raise ValueError(f"{'fitting a size' if fits_size else 'a choice of chunks'} needs a text to calibrate with")
    if calibrate is not None:
        _refuse_with("a text to calibrate with", {"an importance matrix": imatrix})
    refuse_imatrix_as_model(source)
    if target and imatrix is not None:
        refuse_to_overwrite(target, [expand_home(imatrix)], "the importance matrix")
    if target and not keep_split:
        check_output(target, source)
        Writer(Header(), target)  # This raises if it cannot be written, and leaves nothing behind.
    importance, provenance = ({}, {}) if imatrix is None else _read_imatrix(expand_home(imatrix))
    calibration = None if calibrate is None else Calibration(calibrate, target, size, bpw, n_ctx, n_chunks)
    recipe = Recipe(
        mix,
        importance=importance,
        metadata=provenance,
        tensor_types=[(_text("a pattern", key), _type_name(value)) for key, value in (tensor_types or {}).items()],
        output_type=None if output_type is None else _type_name(output_type),
        embedding_type=None if embedding_type is None else _type_name(embedding_type),
        pure=flag("pure", pure),
        allow_requantize=flag("allow_requantize", allow_requantize),
        quantize_output=not flag("leave_output", leave_output),
        keep_split=flag("keep_split", keep_split),
        n_threads=0 if n_threads is None else integer("n_threads", n_threads, 1),
    )

    with unquantized(source, progress=flag("progress", progress)) as (path, name):
        if calibration:
            calibration.add_to(recipe, path)
        is_split = keep_split and Header(path).is_part()
        outputs = [] if not target else _parts(path, target) if is_split else [target]
        for each in outputs:
            refuse_to_replace_other_format(each)
        header = _fit(recipe, path, target, name, progress=progress) if fits_size else recipe.plan(path)
        warn_of_shadowed_patterns(tensor_types or {}, header)
        if fits_size:
            mix = next(key for key, number in file_types().items() if number == header.metadata()["general.file_type"])
        else:
            warn_of_unsuited_mix(mix, path, header)
            if target:
                mixes.write_quantized(recipe, path, target, name, progress=progress)
            else:
                recipe.rehearse(path)
    target = outputs[0] if outputs else None
    tensors = header.tensors()
    return Quantization(
        path=target,
        mix=mix,
        file_bytes=total_size(target) if target and is_split else header.file_size(),
        bits_per_weight=8 * sum(t.size for t in tensors) / max(sum(math.prod(t.shape) for t in tensors), 1),
        tensor_types={tensor.name: tensor.type for tensor in tensors},
        tensor_bytes={tensor.name: tensor.size for tensor in tensors},
    )


def _fit(recipe: "Recipe", source: Path, output: Path | None, name: str, *, progress: bool) -> "Header":
    """Planning takes measuring, so what was written is read back instead."""
    from llama._native.gguf import Header
    from llama.convert.progress import share_progress

    with share_progress(f"Measuring {'and quantizing ' if output else ''}{name}", shown=progress) as report:
        if output is None:
            return recipe.plan(source, report)
        recipe.run(source, output, report)
    return Header(output)


def _refuse_with(subject: str, others: Mapping[str, object]) -> None:
    for name, value in others.items():
        if value:
            raise ValueError(f"{subject} cannot be combined with {name}")


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    return value


def _type_name(value: object) -> str:
    from llama.convert.mixes import known

    name = _text("a weight type", value).upper()
    main_type = _MAIN_TYPES.get(name) or re.sub(r"_K_[SML]$", "_K", name)
    if name in known() and main_type != name:
        raise ValueError(f"{name} is a mix, not a weight type: did you mean {main_type}?")
    return name


def _output_path(output: str | os.PathLike[str] | None) -> Path:
    from llama.convert.files import output_file

    if output is None:
        raise ValueError("name an output file, or ask for a dry run")
    return output_file(output)


def _parts(source: Path, output: Path) -> list[Path]:
    from llama.convert.quants import part_name, parts_of

    count = len(parts_of(str(source)))
    return [Path(part_name(str(output).removesuffix(".gguf"), index, count)) for index in range(count)]


def _read_imatrix(path: Path) -> tuple[Mapping[str, "ArrayLike"], dict[str, str | int]]:
    """Its values, and the keys that say where they came from. Those leave out folders, as the file may be shared."""
    from llama.tools.imatrix_file import read_imatrix

    imatrix = read_imatrix(path)
    keys: dict[str, str | int] = {"quantize.imatrix.file": path.name}
    if imatrix.datasets:
        keys["quantize.imatrix.dataset"] = Path(imatrix.datasets[0]).name
    if imatrix.n_chunks > 0:
        keys["quantize.imatrix.chunks_count"] = imatrix.n_chunks
    return imatrix.importance, keys
