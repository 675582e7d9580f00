"""Writes the part of a checkpoint that reads images or audio as an mmproj file."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from llama._native.gguf import Header, projector_type_for
from llama.convert.config import Config, flatten
from llama.convert.conversion import write_plan
from llama.convert.files import read_json_object
from llama.convert.packed import join_scales
from llama.convert.plan import match_tensors, renamed
from llama.convert.repository import PROCESSOR_FILES, Repository
from llama.convert.weights import list_tensors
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
    label, config_path = repository.label, repository.fetch("config.json")
    language = Config(config_path, label).metadata
    width = int(language[f"{language['general.architecture']}.embedding_length"])
    stated = read_json_object(config_path) | {"processor": _processor_settings(repository), "projection_width": width}
    settings = Header()
    try:
        for name, value in flatten(dict(_with_flat_lists(stated))):
            settings.set(name, value)
        metadata, layout = settings.convert()
    except ModelFormatError as error:
        raise type(error)(f"the projector of '{label}' cannot be converted: {error}") from error

    del metadata["checkpoint.tied"]
    ignored, prefixes = metadata.pop("checkpoint.ignored"), metadata.pop("checkpoint.renames")
    renames = dict(zip(prefixes[::2], prefixes[1::2], strict=True))
    stored = {}
    for name, tensor in join_scales(list_tensors(list(map(repository.fetch, repository.weight_files())))).items():
        usual = renamed(bare := name.removeprefix("model."), renames)
        if bare.startswith(tuple(renames)) and not any(fnmatchcase(usual, pattern) for pattern in ignored):
            stored[usual] = tensor
    plan = match_tensors(stored, layout, weight_type, label)
    write_plan([metadata, {"general.type": "mmproj"}], plan, repository, output, weight_type, progress=progress)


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
