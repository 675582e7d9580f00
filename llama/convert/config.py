"""Turns a checkpoint's config.json into GGUF metadata and a list of tensors. What it means is up to its family."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from llama._native.gguf import Header, architecture_for
from llama.convert.files import quote, read_json_object
from llama.convert.sentence_modules import read_modules
from llama.errors import ModelFormatError, UnsupportedModelError

MAX_DEPTH = 4  # of the settings that a family may read
# These describe the head, which is the outer model's. A nested config may be saved with defaults for them.
OUTER_SETTINGS = ("architectures", "id2label")
SAVED_INFINITY = {"__float__": "Infinity"}  # as transformers writes it


class Blueprint:
    """What a family makes of a checkpoint's settings: the file's metadata, its tensors, and where to find those."""

    def __init__(self, settings: Header) -> None:
        self.metadata, self.layout = settings.convert()
        self.tied = bool(self.metadata.pop("checkpoint.tied"))
        self.ignored: list[str] = self.metadata.pop("checkpoint.ignored")
        renames: list[str] = self.metadata.pop("checkpoint.renames")
        self.renames = dict(zip(renames[::2], renames[1::2], strict=True))

    def size(self, name: str) -> int:
        """Such as "block_count". 0 if the model has no such thing."""
        return int(self.metadata.get(f"{self.metadata['general.architecture']}.{name}", 0))


class Config(Blueprint):
    """A config.json that has been checked to describe a model that this version runs."""

    def __init__(self, path: Path, label: str, *, reads_weights: bool = True, keeps_draft_head: bool = False) -> None:
        modules = read_modules(path.parent, label)
        try:
            stated = _language_settings(read_json_object(path))
            if reads_weights:
                _check_quantization(stated.get("quantization_config"))
            super().__init__(flattened(stated | modules | {"keep_draft_head": keeps_draft_head}))
        except ModelFormatError as error:
            raise type(error)(f"the config.json of '{label}' cannot be used: {error}") from error
        self.n_vocab = self.size("vocab_size")
        self.draft_layer = self.size("block_count") - 1 if self.size("nextn_predict_layers") else None


def settings_of(config: dict[str, Any]) -> Header:
    """The language model's part of a config.json, as the library takes it."""
    return flattened(_language_settings(config) | {"keep_draft_head": False})


def flattened(settings: dict[str, Any]) -> Header:
    """With dots between the names of nested settings."""
    header = Header()
    for name, value in _entries(settings):
        header.set(name, value)
    return header


def _language_settings(stated: dict[str, Any]) -> dict[str, Any]:
    """Those of the language model, which a multimodal checkpoint nests, with RoPE's under one name."""
    settings = dict(stated)
    if isinstance(inner := settings.pop("text_config", None), dict):
        settings |= {name: value for name, value in inner.items() if name not in OUTER_SETTINGS or name not in stated}
        if not (isinstance(inner.get("model_type"), str) and architecture_for(inner["model_type"])):
            settings["model_type"] = stated.get("model_type")

    name = "rope_scaling" if settings.get("rope_scaling") else "rope_parameters"
    rope = settings.pop(name, None) or {}
    if not isinstance(rope, dict):
        raise ModelFormatError(f"{name} is {quote(rope)}, but must be an object")
    return settings | {"rope": rope}


def _check_quantization(quantization: object) -> None:
    if quantization and not (isinstance(quantization, dict) and quantization.get("quant_method") in ("fp8", "mxfp4")):
        raise UnsupportedModelError(
            "it has a quantization_config other than fp8 and mxfp4: convert the model's unquantized checkpoint"
        )


def _entries(settings: dict[str, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    for name, value in settings.items():
        if not name.isascii() or not name.isprintable() or not 0 < len(name) < 256:
            continue
        if not isinstance(value, dict):
            yield prefix + name, _as_entry(value)
        elif depth < MAX_DEPTH:
            yield from _entries(value, f"{prefix}{name}.", depth + 1)


def _as_entry(value: Any) -> object:
    if value is None:
        return []
    items = value if isinstance(value, list) else [value]
    if isinstance(value, list) and SAVED_INFINITY in items:
        value = items = [np.inf if item == SAVED_INFINITY else item for item in items]
    kinds = {type(item) for item in items}
    if kinds <= {str}:
        texts = [item.encode(errors="replace").decode() for item in items]
        return texts if isinstance(value, list) else texts[0]
    if kinds <= {bool, int, float} and all(type(item) is float or abs(item) < 2**63 for item in items):
        dtype = np.float64 if float in kinds else bool if isinstance(value, bool) else np.int64
        return np.array(value, dtype)[()]
    return json.dumps(value)  # No family reads such a value, but an error can show it.
