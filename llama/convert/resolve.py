"""From whatever names a model to a GGUF file."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from llama.convert import cache, mixes, quants
from llama.convert.files import output_file, quote, quote_some, refuse_to_overwrite, refuse_to_replace_other_format
from llama.convert.repository import PROCESSOR_FILES, Folder, Repository
from llama.convert.source import parse_source
from llama.errors import ModelFormatError, ModelNotFoundError, UnsupportedModelError

logger = logging.getLogger(__name__)


def resolve_model(source: str | os.PathLike[str], *, progress: bool = True) -> Path:
    """Returns a local GGUF file for a GGUF path, a folder, "org/repo" or "org/repo:QUANT".

    A checkpoint is converted once, to Q8_0 unless the name ends in another type, such as ":F16" or ":Q4_K_M". A name
    that has been resolved before needs no network. With `progress`, downloads and conversions report on stderr. A
    split model's first part stands for it.
    """
    place, quant = parse_source(source)
    if isinstance(place, Path):
        return _choose(Folder(place), quant, progress=progress)[0] if place.is_dir() else place
    if known := cache.recall(place, quant):
        return known

    with open_repository(place, progress=progress) as repository:
        path, spellings = _choose(repository, quant, progress=progress)
    if not repository.outage:  # A choice among part of the files holds only for now.
        for spelling in spellings:
            cache.remember(place, spelling, path)
        signs = quants.projector_files(repository.files) or set(PROCESSOR_FILES) & set(repository.files)
        cache.note_projector(place, is_possible=bool(signs))
    return path


def convert(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    type: str = "f16",  # noqa: A002 (as the command's flag)
    *,
    progress: bool = True,
) -> Path:
    """Writes a safetensors checkpoint, a folder or "org/repo", as a GGUF file and returns its path.

    `type` is "f16", "bf16", "f32" or "q8_0". The output appears whole or not at all. If the model takes images or
    audio, its projector goes beside it, with "mmproj-" before the name.
    """
    from llama.convert.conversion import write_gguf
    from llama.convert.projector import has_projector, write_projector

    weight_type = str(type).upper()
    if weight_type not in quants.FILE_TYPES:
        raise ValueError(f"cannot convert to {type!r}; the types are {', '.join(quants.FILE_TYPES).lower()}")
    place, quant = parse_source(source)
    if quant is not None:
        raise ValueError(f"leave {quote(':' + quant)} off the source: a conversion takes its type separately")
    if isinstance(place, Path) and not place.is_dir():
        raise ModelFormatError(f"'{place}' is a file: name the folder that holds config.json and the safetensors files")

    path = output_file(output)
    check_output(path, source)
    with open_repository(place, progress=progress) as repository:
        if "adapter_config.json" in repository.files and not repository.has_checkpoint():
            raise UnsupportedModelError(
                f"'{repository.label}' is an adapter, not a whole model: add --base MODEL, or call convert_adapter"
            )
        repository.require_checkpoint()
        write_gguf(repository, path, weight_type, progress=progress)
        if has_projector(repository):
            check_output(projector := quants.projector_path(path), source)
            try:
                write_projector(repository, projector, weight_type, progress=progress)
            except ModelFormatError as error:
                logger.warning("the model takes only text: %s", error)
    return path


def resolve_unquantized(source: str | os.PathLike[str], *, progress: bool = True) -> Path:
    """As `resolve_model`, but where the source leaves the type open, it gives unquantized weights if there are any."""
    place, quant = parse_source(source)
    if quant or (isinstance(place, Path) and not place.is_dir()):
        return resolve_model(source, progress=progress)
    if isinstance(place, str) and (known := cache.recall(place, cache.EXACT)):
        return known

    with open_repository(place, progress=progress) as repository:
        path = _exact_file(
            repository, lambda: cache.converted(repository, cache.EXACT, progress=progress), progress=progress
        )
        if path is None:
            path = _choose(repository, None, progress=progress)[0]
            if quants.quant_of(path.name):
                logger.warning("'%s' has no unquantized weights, so %s is used", repository.label, quote(path.name))
        elif isinstance(place, str) and not repository.outage:
            cache.remember(place, cache.EXACT, path)
    return path


@contextmanager
def unquantized(source: str | os.PathLike[str], *, progress: bool) -> Iterator[tuple[Path, str]]:
    """Gives the file to quantize, and the model's name. A checkpoint's conversion is not kept."""
    place, quant = parse_source(source)
    if quant or (isinstance(place, Path) and not place.is_dir()):
        path = resolve_model(source, progress=progress)
        yield path, path.name
        return
    with open_repository(place, progress=progress) as repository, ExitStack() as stack:
        conversion = cache.exact_conversion(repository, progress=progress)
        exact = _exact_file(repository, lambda: stack.enter_context(conversion), progress=progress)
        yield exact or _choose(repository, None, progress=progress)[0], repository.name


def own_files(source: str | os.PathLike[str]) -> list[Path]:
    """The files here that a source is made of: a model's parts, a folder's checkpoint, or a repository's downloads."""
    place, _ = parse_source(source)
    if isinstance(place, str):
        from llama.convert.hub import snapshots_of

        return [file for file in snapshots_of(place).rglob("*") if file.is_file()]
    if not place.is_dir():
        return list(map(Path, quants.parts_of(str(place))))
    folder = Folder(place)
    return list(map(folder.fetch, folder.checkpoint_files()))


def check_output(output: Path, source: str | os.PathLike[str]) -> None:
    """Raises if writing a model there would replace one of the source's files, or anything else that is not GGUF."""
    place, _ = parse_source(source)
    if isinstance(place, Path) and place.is_dir():
        refuse_to_overwrite(output, own_files(place), "one of the checkpoint's own files")
    refuse_to_replace_other_format(output)


def _exact_file(repository: Repository, conversion: Callable[[], Path], *, progress: bool) -> Path | None:
    """The checkpoint's conversion or, if it has none that is supported, an unquantized GGUF file."""
    quant = quants.unquantized_among(quants.model_files(repository.files))
    if repository.has_checkpoint():
        try:
            return conversion()
        except UnsupportedModelError as error:
            if quant is None:
                raise
            logger.warning("%s; using the %s GGUF file instead", error, quant)
    return _choose(repository, quant, progress=progress)[0] if quant else None


@contextmanager
def open_repository(place: Path | str, *, progress: bool) -> Iterator[Repository]:
    if isinstance(place, Path):
        yield Folder(place)
        return
    from llama.convert.hub import HubRepository

    repository = HubRepository(place, progress=progress)
    try:
        yield repository
    except ModelNotFoundError as error:
        # Offline, what seems to be missing may only not have been downloaded.
        if repository.outage:
            raise repository.outage from error
        raise


def _choose(repository: Repository, quant: str | None, *, progress: bool) -> tuple[Path, set[str | None]]:
    """The file for a quantization, and the ways of asking that lead to the same file."""
    models = quants.model_files(repository.files)
    convertible = repository.has_checkpoint()
    if not models:
        repository.require_checkpoint()
    default = quants.matching(models, quants.DEFAULT_CONVERSION) if convertible else quants.preferred(models)
    found = quants.matching(models, quant) if quant else default

    require_at_most_one(repository, found)
    if found:
        spellings = {quant} if quant else {quants.quant_of(found[0])}
        paths = [repository.fetch(part) for part in all_parts(repository, found[0])]
        return paths[0], spellings | ({None} if found == default else set())

    weight_type = mixes.usual_name(quant or quants.DEFAULT_CONVERSION)
    makeable = {mix for mix, needs_imatrix in mixes.known().items() if convertible and not needs_imatrix}
    if weight_type in makeable:
        path = cache.converted(repository, weight_type, progress=progress)
        return path, {weight_type, None} if weight_type == quants.DEFAULT_CONVERSION else {quant}
    if convertible and weight_type in mixes.known():
        raise UnsupportedModelError(
            f"'{repository.label}' has no {weight_type} file, and that mix is useless without an importance matrix: "
            "make one with `llama imatrix`, and pass it to `llama quantize`"
        )

    offered = {quants.quant_of(file) or quote(file) for file in models} | makeable
    lack = f"has no {quote(quant)}" if quant else "has no usual default"
    raise ModelNotFoundError(f"'{repository.label}' {lack}; after a colon, name one of: {', '.join(sorted(offered))}")


def require_at_most_one(repository: Repository, found: list[str]) -> None:
    if len(found) > 1:
        raise ModelNotFoundError(
            f"several files of '{repository.label}' fit; put one's name after a colon: {quote_some(found, 20)}"
        )


def all_parts(repository: Repository, first: str) -> list[str]:
    """The files of a model, which must all be there."""
    parts = quants.parts_of(first)
    if absent := sorted(set(parts) - set(repository.files)):
        raise ModelNotFoundError(f"'{repository.label}' lacks part of a split model: {quote_some(absent)}")
    return parts
