"""Describes whatever names a model, reading only headers and settings."""

import logging
import os
from pathlib import Path

from llama._native.gguf import Header
from llama._native.outline import read_header
from llama.convert import quants
from llama.convert.config import Config
from llama.convert.files import quote, read_json_object
from llama.convert.repository import Repository
from llama.convert.resolve import all_parts, open_repository, require_at_most_one
from llama.convert.source import parse_source
from llama.errors import ModelFormatError, ModelNotFoundError
from llama.fit.description import Description

logger = logging.getLogger(__name__)

FIRST_READ = 1 << 16  # enough for a later part of a split model
GROWTH = 4
MAX_HEADER_BYTES = 64 << 20  # several times that of the largest vocabularies

# What families call the settings that a model's size depends on most.
_SIZE_SETTINGS = {
    "its count of layers": (
        "num_hidden_layers",
        "num_layers",
        "n_layer",
        "n_layers",
        "hybrid_override_pattern",
        "layers_block_type",
    ),
    "its width": ("hidden_size", "n_embd", "d_model", "dim"),
}


def describe(source: str | os.PathLike[str]) -> Description:
    """For a GGUF file, a config.json, a folder, "org/repo" or "org/repo:QUANT".

    A repository is described by the GGUF file that `Model` would take from it, or else by its config.json.
    """
    place, quant = parse_source(source)
    if isinstance(place, Path) and not place.is_dir():
        if place.suffix.lower() == ".json":
            return _describe_config(place, str(place))
        return Description.from_header(Header(place, all_parts=True), name=place.name)
    with open_repository(place, progress=False) as repository:
        if file := _model_file(repository, quant):
            return _describe_file(repository, file)
        if "config.json" not in repository.files:
            raise ModelNotFoundError(f"'{repository.label}' has neither a GGUF file nor a config.json")
        return _describe_config(repository.fetch("config.json"), repository.label)


def _describe_config(path: Path, name: str) -> Description:
    config = read_json_object(path)
    description = Description.from_config(config, name=name)
    stated = config | (inner if isinstance(inner := config.get("text_config"), dict) else {})
    if stated.get("quantization_config"):
        Config(path, name)  # It refuses the weights that loading would.
    if absent := [what for what, keys in _SIZE_SETTINGS.items() if stated.keys().isdisjoint(keys)]:
        logger.warning("'%s' does not state %s, so its family's defaults are planned for", name, " or ".join(absent))
    return description


def _model_file(repository: Repository, quant: str | None) -> str | None:
    """Any file shows the shape of a model that the repository lacks in this mix, if no config.json does."""
    models = quants.model_files(repository.files)
    found = quants.matching(models, quant) if quant else []
    require_at_most_one(repository, found)
    if not found and not repository.has_checkpoint():
        found = quants.preferred(models) or models
    return found[0] if found else None


def _describe_file(repository: Repository, file: str) -> Description:
    parts = all_parts(repository, file)
    description = Description.from_header(*(_header(repository, part) for part in parts), name=repository.label)
    # A publisher's own mix, such as UD-Q4_K_XL, has only the file's name to go by.
    description.stored_quant = quants.quant_of(file) or description.stored_quant
    return description


def _header(repository: Repository, file: str) -> Header:
    start = b""
    while len(start) < MAX_HEADER_BYTES:
        wanted = max(FIRST_READ, (GROWTH - 1) * len(start))
        start += (more := repository.read_range(file, len(start), wanted))
        if header := read_header(start, f"{repository.label}/{file}"):
            return header
        if len(more) < wanted:
            raise ModelFormatError(f"{quote(file)} of '{repository.label}' is cut short: it ends within its header")
    raise ModelFormatError(
        f"the header of {quote(file)} of '{repository.label}' is over the limit of {MAX_HEADER_BYTES >> 20} MiB"
    )
