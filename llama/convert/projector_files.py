"""Finds the projector that goes with a model."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from llama.convert import cache, quants
from llama.convert.files import quote_some
from llama.convert.repository import Folder, Repository
from llama.convert.resolve import open_repository
from llama.convert.source import parse_source
from llama.errors import LlamaError, ModelNotFoundError, UnsupportedModelError

logger = logging.getLogger(__name__)

PREFERRED = ("F16", "BF16", "Q8_0", "F32")
_NAME_IT = "name it with mmproj= or --mmproj"


class Search(NamedTuple):
    path: Path | None
    why_none: str
    """What to say if the model then has no projector."""


def search_projector(source: str | os.PathLike[str], model: Path, *, progress: bool) -> Search:
    """For that of a source, whose model is at this path. The model is of use without it, so a failure is a warning."""
    place, _ = parse_source(source)
    try:
        if isinstance(place, Path) and not place.is_dir():
            path = _beside(place)
        else:
            path = _of_repository(place, model.name, progress=progress)
    except LlamaError as error:
        logger.warning("the model takes only text: %s", error)
        return Search(None, str(error))
    if path is None:
        return Search(None, f"none of a supported family was found. If it has one, {_NAME_IT}")
    return Search(path, f"'{path}' could not be used. To be told why, {_NAME_IT}")


def find_projector(source: str | os.PathLike[str], model: Path, *, progress: bool) -> Path | None:
    return search_projector(source, model, progress=progress).path


def named_projector(source: str | os.PathLike[str], *, progress: bool) -> Path:
    """For a projector's file, or a folder or repository that has one."""
    place, quant = parse_source(source)
    if isinstance(place, Path) and not place.is_dir():
        return place
    if quant is not None:
        raise ValueError("a projector's source takes no type after a colon: name its file")
    if (path := _of_repository(place, "", progress=progress)) is None:
        raise ModelNotFoundError(f"'{place}' has no projector")
    return path


def _beside(model: Path) -> Path | None:
    """A folder may hold many models, so only a file that is named after this one counts."""
    with suppress(OSError):
        if own := _named_after(model.name, quants.projector_files(file.name for file in model.parent.iterdir())):
            exact = quants.projector_path(model)
            return exact if exact.name in own else model.with_name(_best(own))
    return None


def _of_repository(place: Path | str, model: str, *, progress: bool) -> Path | None:
    if isinstance(place, Path):
        return _choose(Folder(place), model, progress=progress)
    if known := cache.recall(place, _record_for(model)):
        return known
    if model and cache.lacks_projector(place):
        return None
    with open_repository(place, progress=progress) as repository:
        if repository.outage:  # A choice among part of the files holds only for now.
            return _choose(repository, model, progress=progress)
        return _choose_and_remember(repository, model, progress=progress)


def _choose_and_remember(repository: Repository, model: str, *, progress: bool) -> Path | None:
    # What is noted holds for all of a repository's models, and a file that this one cannot use may be another's.
    has_files = bool(quants.projector_files(repository.files))
    try:
        path = _choose(repository, model, progress=progress)
    except UnsupportedModelError:
        cache.note_projector(repository.label, is_possible=has_files)
        raise
    cache.note_projector(repository.label, is_possible=has_files or path is not None)
    if path:
        cache.remember(repository.label, _record_for(model), path)
    return path


def _record_for(model: str) -> str:
    return f"{cache.PROJECTOR}-{_core(model)}"


def _choose(repository: Repository, model: str, *, progress: bool) -> Path | None:
    if files := quants.projector_files(repository.files):
        if own := _named_after(model, files):
            return repository.fetch(_best(own))
        # A folder's other models may have projectors where this one has none.
        others = {_core(file) for file in quants.model_files(repository.files)} - {_core(model)} if model else set()
        files = [file for file in files if _core(file) not in others]
    if len(set(map(_core, files))) > 1:
        raise ModelNotFoundError(f"'{repository.label}' has several projectors; name one: {quote_some(files)}")
    if files:
        return repository.fetch(_best(files))
    if not repository.has_checkpoint():
        return None
    from llama.convert.projector import has_projector

    return cache.converted(repository, cache.PROJECTOR, progress=progress) if has_projector(repository) else None


def _named_after(model: str, files: Sequence[str]) -> list[str]:
    return [file for file in files if _core(file) == _core(model)]


def _core(file: str) -> str:
    """A file's name, less what differs between the files of one model."""
    stem = quants.without_quant(PurePosixPath(file).name)
    return re.sub(r"MMPROJ|[-_. ]", "", stem)


def _best(files: Sequence[str]) -> str:
    rank = {quant: i for i, quant in enumerate(PREFERRED)}
    return min(files, key=lambda file: (rank.get(quants.quant_of(file) or "", len(rank)), file))
