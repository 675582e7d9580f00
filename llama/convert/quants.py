"""Chooses among GGUF files by the quantization in their names."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

# The types that a checkpoint converts to, with their general.file_type.
FILE_TYPES = {"Q8_0": 7, "F16": 1, "BF16": 32, "F32": 0}
DEFAULT_CONVERSION = "Q8_0"

# Which ready-made file to take when none is named, best first.
PREFERRED = (
    *("Q4_K_M", "Q4_K", "Q4_K_S", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_1", "MXFP4_MOE", "MXFP4"),
    *("Q5_K_M", "Q5_K", "Q5_K_S", "Q5_0", "Q5_1", "Q6_K", "Q8_0"),
    *("Q3_K_L", "Q3_K_M", "Q3_K", "IQ3_M", "IQ3_S", "Q3_K_S", "IQ3_XS", "IQ3_XXS"),
    *("F16", "BF16", "F32"),
    *("Q2_K", "IQ2_M", "Q2_K_S", "IQ2_S", "IQ2_XS", "IQ2_XXS", "TQ2_0", "TQ1_0", "IQ1_M", "IQ1_S", "Q1_0"),
    "NVFP4",  # Published files have tensors of scales, which cannot be run.
)
UNQUANTIZED = ("BF16", "F16", "F32")

_QUANT = re.compile(
    r"(?<![A-Z0-9])((?:UD-)?[IT]?Q\d(?:_(?:\d|[A-Z]{1,3}))*|BF16|FP?16|FP?32|(?:MX|NV)FP4(?:_MOE)?)(?![A-Z0-9])"
)
_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$", re.IGNORECASE)


def quant_of(file: str) -> str | None:
    """The last quantization that a path names, in capitals."""
    found: list[str] = _QUANT.findall(file.upper())
    return normal_quant(found[-1]) if found else None


def without_quant(name: str) -> str:
    """A file's name in capitals, less its quantization, its part's number and its suffix."""
    return _QUANT.sub("", _PART.sub("", name).upper().removesuffix(".GGUF"))


def normal_quant(quant: str) -> str:
    quant = quant.upper()
    return {"FP16": "F16", "FP32": "F32"}.get(quant, quant)


def is_split(file: str) -> bool:
    part = _PART.search(file)
    return part is not None and int(part[2]) > 1


def part_name(prefix: str, index: int, count: int) -> str:
    return f"{prefix}-{index + 1:05}-of-{count:05}.gguf"


def parts_of(file: str) -> list[str]:
    """The names of all the files of a model, given that of its first."""
    part = _PART.search(file)
    if part is None or int(part[1]) != 1:
        return [file]
    return [file, *(part_name(file[: part.start()], index, int(part[2])) for index in range(1, int(part[2])))]


def model_files(files: Iterable[str]) -> list[str]:
    """The GGUF files that are models. The first part of a split one stands for it."""
    return [file for file in files if file.lower().endswith(".gguf") and _is_model(file)]


def projector_files(files: Iterable[str]) -> list[str]:
    return [file for file in files if file.lower().endswith(".gguf") and "mmproj" in file.lower()]


def projector_path(model: Path) -> Path:
    """Where a model's projector is written."""
    return model.with_name(f"mmproj-{model.name}")


def _is_model(file: str) -> bool:
    stem = PurePosixPath(file).stem.lower()
    if "mmproj" in file.lower() or ((part := _PART.search(file)) and int(part[1]) != 1):
        return False
    if stem.startswith("imatrix") or stem.endswith(".imatrix"):
        return False
    # "model-Q4_K_M-imatrix" is a model that was made with an importance matrix; "model-F16-imatrix" is the matrix.
    return "imatrix" not in stem or "Q" in (quant_of(stem) or "")


def matching(models: list[str], wanted: str) -> list[str]:
    """The files with this name, or else of exactly this quantization."""
    for spelling in (str.upper, lambda file: PurePosixPath(file).name.upper(), quant_of, _plain_quant_of):
        if found := [file for file in models if spelling(file) == wanted]:
            return [file for file in found if not is_split(file)] or found
    return []


def _plain_quant_of(file: str) -> str:
    return (quant_of(file) or "").removeprefix("UD-")


def unquantized_among(models: list[str]) -> str | None:
    return next((quant for quant in UNQUANTIZED if matching(models, quant)), None)


def preferred(models: list[str]) -> list[str]:
    """The files of the best quantization on offer, or the only file."""
    for quant in PREFERRED:
        if found := matching(models, quant):
            return found
    whole = [file for file in models if not is_split(file)] or models
    return whole if len(whole) == 1 else []
