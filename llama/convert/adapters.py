"""From whatever names a LoRA adapter to a GGUF file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from llama.convert.files import output_file, quote, quote_some, refuse_to_replace_other_format
from llama.convert.repository import Repository
from llama.convert.resolve import open_repository, resolve_model
from llama.convert.source import parse_source
from llama.errors import ModelNotFoundError, UnsupportedModelError

SETTINGS = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"


@contextmanager
def adapter_file(source: str | os.PathLike[str], base: Path, *, progress: bool) -> Iterator[tuple[Path, str]]:
    """Gives a GGUF adapter for the model in `base`, and what to call it. A conversion is not kept."""
    place, wanted = parse_source(source)
    if isinstance(place, Path) and not place.is_dir():
        if place.name not in (SETTINGS, WEIGHTS):
            yield place, str(place)
            return
        place = place.parent
    with open_repository(place, progress=progress) as repository, TemporaryDirectory() as folder:
        if SETTINGS in repository.files and wanted is None:
            path = Path(folder) / "adapter.gguf"
            _convert(repository, base, path, progress=progress)
            yield path, repository.label
        else:
            path = repository.fetch(_only_gguf(repository, wanted))
            yield path, str(path)


def convert_adapter(
    source: str | os.PathLike[str],
    base: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    progress: bool = True,
) -> Path:
    """Writes a PEFT adapter as a GGUF file and returns its path. `base` is its model, named as `Model` takes it."""
    place, _ = parse_source(source)
    if isinstance(place, Path) and not place.is_dir():
        raise ValueError(f"'{place}' is a file: name the folder that holds {SETTINGS}")
    path, model = output_file(output), resolve_model(base, progress=progress)
    refuse_to_replace_other_format(path)
    if path.exists() and path.samefile(model):
        raise ValueError(f"'{path}' is the base model, which the adapter must not replace")
    with open_repository(place, progress=progress) as repository:
        _convert(repository, model, path, progress=progress)
    return path


def _convert(repository: Repository, base: Path, output: Path, *, progress: bool) -> None:
    from llama.convert.peft import write_adapter

    if "adapter_model.bin" in repository.files and WEIGHTS not in repository.files:
        raise UnsupportedModelError(f"'{repository.label}' has only PyTorch weights: save them as safetensors first")
    for file in (SETTINGS, WEIGHTS):
        if file not in repository.files:
            raise ModelNotFoundError(f"'{repository.label}' is not a PEFT adapter: it has no {file}")
    write_adapter(repository, repository.fetch(SETTINGS), repository.fetch(WEIGHTS), base, output, progress=progress)


def _only_gguf(repository: Repository, wanted: str | None) -> str:
    files = [file for file in repository.files if file.lower().endswith(".gguf") and (wanted or "") in file.upper()]
    if len(files) > 1:
        raise ModelNotFoundError(
            f"'{repository.label}' has several files; put one's name after a colon: {quote_some(files, 20)}"
        )
    if not files:
        lack = f"no GGUF file named like {quote(wanted)}" if wanted else f"neither an {SETTINGS} nor a GGUF file"
        raise ModelNotFoundError(f"'{repository.label}' holds no adapter: it has {lack}")
    return files[0]
