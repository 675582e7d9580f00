"""Writes the part of a checkpoint that reads images or audio as an mmproj file."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from llama._native.gguf import projector_type_for
from llama.convert.config import Blueprint, flattened, settings_of
from llama.convert.conversion import write_plan
from llama.convert.files import read_json_object
from llama.convert.packed import join_scales
from llama.convert.plan import match_tensors, renamed
from llama.convert.repository import PROCESSOR_FILES, Repository
from llama.convert.weights import StoredTensor, list_tensors
from llama.errors import ModelFormatError

ENCODER_SETTINGS = ("vision_config", "audio_config")


def has_projector(repository: Repository) -> bool:
    """Whether a checkpoint states one of a family that is supported."""
    stated = read_json_object(repository.fetch("config.json"))
    model_type = stated.get("model_type")
    return isinstance(model_type, str) and bool(
        projector_type_for(model_type) and any(map(stated.get, ENCODER_SETTINGS))
    )


def write_projector(repository: Repository, output: Path, weight_type: str, *, progress: bool) -> None:
    blueprint = _blueprint(repository)
    stored = join_scales(list_tensors(list(map(repository.fetch, repository.weight_files()))))
    plan = match_tensors(dict(_own_tensors(stored, blueprint)), blueprint.layout, weight_type, repository.label)
    metadata = [blueprint.metadata, {"general.type": "mmproj"}]
    write_plan("the projector", metadata, plan, repository, output, weight_type, progress=progress)


def _blueprint(repository: Repository) -> Blueprint:
    stated, processor = read_json_object(repository.fetch("config.json")), _processor_settings(repository)
    try:
        width = Blueprint(settings_of(stated)).size("embedding_length")  # A config may leave it to its family.
        return Blueprint(
            flattened(dict(_with_flat_lists(stated | {"processor": processor, "projection_width": width})))
        )
    except ModelFormatError as error:
        raise type(error)(f"the projector of '{repository.label}' cannot be converted: {error}") from error


def _own_tensors(stored: dict[str, StoredTensor], blueprint: Blueprint) -> Iterator[tuple[str, StoredTensor]]:
    """Those under a prefix that the family renames, by their usual names. The rest are the language model's."""
    for name, tensor in stored.items():
        usual = renamed(bare := name.removeprefix("model."), blueprint.renames)
        if bare.startswith(tuple(blueprint.renames)) and not any(
            fnmatchcase(usual, each) for each in blueprint.ignored
        ):
            yield usual, tensor


def _processor_settings(repository: Repository) -> dict[str, Any]:
    """Newer checkpoints nest the preprocessor's in the processor's."""
    settings: dict[str, Any] = {}
    for file in PROCESSOR_FILES:
        if file in repository.files:
            settings |= read_json_object(repository.fetch(file))
    for nested in map(settings.get, ("image_processor", "feature_extractor")):
        settings |= nested if isinstance(nested, dict) else {}
    return settings


def _with_flat_lists(settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        is_table = isinstance(value, list) and all(isinstance(row, list) for row in value)
        yield name, [item for row in value for item in row] if is_table else value
