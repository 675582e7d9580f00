"""llama inspect"""

import json
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from llama.cli.streams import note
from llama.errors import LlamaError, ModelFormatError, ModelNotFoundError

SHOWN_ITEMS = 6
SHOWN_CHARACTERS = 80
# The summary's sizes, by their keys under the architecture's name.
SIZES = {
    "layers": "block_count",
    "embedding_length": "embedding_length",
    "context_length": "context_length",
    "experts": "expert_count",
}
ENCODERS = {"image": "vision", "audio": "audio"}  # As a projector's keys name them.


def inspect(
    model: Annotated[
        str | None, typer.Argument(metavar="MODEL", help="A GGUF file, a checkpoint folder or org/repo[:QUANT].")
    ] = None,
    model_option: Annotated[
        str | None, typer.Option("-m", "--model", "-hf", "--hf-repo", help="The same, as a flag.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, in full, as JSON.")] = False,
) -> None:
    """Show a model's metadata and tensors, even if it cannot be run."""
    from llama.convert import find_projector, resolve_model

    sources = [source for source in (model, model_option) if source is not None]
    if len(sources) != 1:
        raise typer.BadParameter("name one model")
    path = resolve_model(sources[0])
    report = _read_report(path)
    is_projector = report["summary"]["architecture"] == "clip"
    report["summary"] |= _about_projector(path if is_projector else find_projector(sources[0], path, progress=True))
    print(json.dumps(report, allow_nan=False) if as_json else _as_text(report))


def _read_report(path: Path) -> dict[str, Any]:
    from llama._native.gguf import Header
    from llama.convert.cache import total_size

    header, file_bytes = Header(path), path.stat().st_size
    try:
        if header.is_part():
            header, file_bytes = Header(path, all_parts=True), total_size(path)
    except (ModelFormatError, ModelNotFoundError) as error:
        note(f"llama: showing this part alone: {error}")
    metadata = {_plain(key): _plain(value) for key, value in header.metadata().items()}
    tensors = header.tensors()
    architecture = metadata.get("general.architecture")
    tokens = metadata.get("tokenizer.ggml.tokens")
    parameters = sum(math.prod(tensor.shape) for tensor in tensors)
    summary = {
        "path": _plain(str(path)),
        "file_bytes": file_bytes,
        "gguf_version": header.version,
        "name": metadata.get("general.name"),
        "architecture": architecture,
        **{label: metadata.get(f"{architecture}.{key}") for label, key in SIZES.items()},
        "vocabulary": len(tokens) if isinstance(tokens, list) else None,
        "parameters": parameters,
        "bits_per_weight": round(8 * sum(tensor.size for tensor in tensors) / parameters, 2) if parameters else None,
        "tensor_types": dict(Counter(tensor.type for tensor in tensors).most_common()),
    }
    listed = [{"name": _plain(t.name), "type": t.type, "shape": list(t.shape), "bytes": t.size} for t in tensors]
    return {"summary": summary, "metadata": metadata, "tensors": listed}


def _about_projector(path: Path | None) -> dict[str, Any]:
    """Its file, and its type for each kind of input, as the file states them."""
    from llama._native.gguf import Header

    try:
        keys = {key: _plain(value) for key, value in Header(path).metadata().items()} if path else {}
    except LlamaError as error:
        note(f"llama: the projector cannot be read: {error}")
        keys = {}
    usual = keys.get("clip.projector_type", "mlp")  # The first LLaVA files state none.
    return {"projector": path and _plain(str(path))} | {
        f"{kind}_projector": keys.get(f"clip.{name}.projector_type", usual)
        if keys.get(f"clip.has_{name}_encoder")
        else None
        for kind, name in ENCODERS.items()
    }


def _plain(value: Any) -> Any:
    """A value as strict JSON can hold it: stray bytes are escaped, and floats that are not finite are strings."""
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    if isinstance(value, bool):
        return value
    if isinstance(value, list) or (value.ndim and value.dtype.kind == "f"):
        return [_plain(item) for item in value]
    if value.dtype.kind == "f":
        # By way of text, so that a 32-bit 1e-05 does not become 9.999999747378752e-06.
        return float(str(value)) if math.isfinite(value) else str(value)
    return value.tolist()


def _as_text(report: dict[str, Any]) -> str:
    summary = [(key.replace("_", " "), _summarize(v)) for key, v in report["summary"].items() if v is not None]
    metadata = [(_printable(key), _abridge(value)) for key, value in report["metadata"].items()]
    tensors = [
        (
            _printable(tensor["name"]),
            tensor["type"],
            " x ".join(map(str, tensor["shape"])),
            f"{tensor['bytes']:,} bytes",
        )
        for tensor in report["tensors"]
    ]
    sections = [
        _table("Summary", summary),
        _table(f"Metadata ({len(metadata)})", metadata),
        _table(f"Tensors ({len(tensors)})", tensors),
    ]
    return "\n\n".join(sections)


def _summarize(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{count} {name}" for name, count in value.items()) or "none"
    if isinstance(value, str):
        return _printable(value)
    return f"{value:,}" if type(value) is int else _abridge(value)


def _abridge(value: object, room: int = SHOWN_CHARACTERS) -> str:
    if isinstance(value, list):
        rest = [f"... {len(value):,} in all"] if len(value) > SHOWN_ITEMS else []
        return f"[{', '.join([_abridge(item, room // 4) for item in value[:SHOWN_ITEMS]] + rest)}]"
    if isinstance(value, str):
        return repr(value[:room]) + (f"... {len(value):,} characters" if len(value) > room else "")
    return json.dumps(value)


def _printable(text: str) -> str:
    """Keeps a file's control characters from reaching the terminal."""
    return text if text.isprintable() else repr(text)


def _table(title: str, rows: Sequence[tuple[str, ...]]) -> str:
    widths = [min(max(map(len, column)), SHOWN_CHARACTERS) for column in zip(*rows, strict=True)]
    return "\n  ".join([title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])
