"""Keeps conversions, and remembers which file each Hub name stands for."""

import hashlib
import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote as percent_encode

from llama.convert.files import accessing, expand_home, write_json
from llama.convert.progress import announce
from llama.convert.quants import FILE_TYPES, parts_of
from llama.convert.repository import Folder, Repository
from llama.errors import ModelFormatError

logger = logging.getLogger(__name__)

# Raise this whenever the same checkpoint would convert to a different file.
CONVERTER_VERSION = 2
EXACT = "unquantized"  # In place of a type: the smallest that holds a checkpoint exactly.
PROJECTOR = "mmproj"  # Likewise: its projector, in F16.
_TEXT_ONLY = f"text-only-v{CONVERTER_VERSION}"
_USE_CACHE = "use the cache (LLAMA_ENGINE_CACHE moves it) at"


def cache_root() -> Path:
    if chosen := os.environ.get("LLAMA_ENGINE_CACHE"):
        return expand_home(chosen).absolute()
    variable, fallback = {
        "win32": ("LOCALAPPDATA", "AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", ".cache"))
    base = Path(os.environ.get(variable, ""))
    return (base if base.is_absolute() else Path.home() / fallback) / "llama-engine"


def _hub_entry(repo_id: str) -> Path:
    return cache_root() / "hub" / repo_id.lower().replace("/", "--")


def _entry(repository: Repository) -> Path:
    if not isinstance(repository, Folder):
        return _hub_entry(repository.label)
    digest = hashlib.sha256(os.fsencode(repository.path.resolve())).hexdigest()
    return cache_root() / "folders" / f"{re.sub(r'[^A-Za-z0-9._-]', '_', repository.name)[:64]}-{digest[:16]}"


def _record(repo_id: str, quant: str | None) -> Path:
    return _hub_entry(repo_id) / f"{percent_encode(quant or 'default', safe='')}.json"


def total_size(path: Path) -> int:
    """The bytes in a model's file, and in its other parts if it is split."""
    return sum(Path(part).stat().st_size for part in parts_of(str(path)))


def recall(repo_id: str, quant: str | None) -> Path | None:
    """The file that this name resolved to before, if it is still there."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(_record(repo_id, quant).read_bytes())
        # A relative path lets the cache be moved; an absolute one replaces the folder.
        path = _hub_entry(repo_id) / str(record["path"])
        if record["converter"] in (None, CONVERTER_VERSION) and total_size(path) == record["size"]:
            return path
    return None


def remember(repo_id: str, quant: str | None, path: Path) -> None:
    record = _record(repo_id, quant)
    is_conversion = path.parent == record.parent
    try:
        content = {
            "path": path.name if is_conversion else str(path.absolute()),
            "size": total_size(path),
            "converter": CONVERTER_VERSION if is_conversion else None,
        }
        write_json(record, content)
    except OSError as error:
        logger.warning("cannot record '%s' in the cache, so its next load will ask the Hub again: %s", repo_id, error)


def lacks_projector(repo_id: str) -> bool:
    """Whether the repository is known to have none, so that the Hub need not be asked."""
    with suppress(OSError):
        return (_hub_entry(repo_id) / _TEXT_ONLY).exists()
    return False


def note_projector(repo_id: str, *, is_possible: bool) -> None:
    note = _hub_entry(repo_id) / _TEXT_ONLY
    with suppress(OSError):
        note.unlink(missing_ok=True) if is_possible else note.touch()


def converted(repository: Repository, weight_type: str, *, progress: bool) -> Path:
    """The checkpoint's conversion, which is made now unless it was before."""
    entry = _entry(repository)
    path = entry / f"{weight_type}-{repository.revision()[:16]}-v{CONVERTER_VERSION}.gguf"
    with accessing(entry, _USE_CACHE):
        if _is_sound(path):
            return path
        # A second process waits here, and then finds the work done.
        with _locked(entry, weight_type, progress=progress):
            if not _is_sound(path):
                _make(repository, path, weight_type, progress=progress)
                _remove_superseded(path, weight_type)
    return path


@contextmanager
def exact_conversion(repository: Repository, *, progress: bool) -> Iterator[Path]:
    """A conversion that loses nothing, kept only while it is in use. One that a kill leaves is replaced next time."""
    from llama.convert.conversion import write_gguf

    path = _entry(repository) / "exact.gguf"
    with _locked(path.parent, "exact", progress=progress):
        try:
            write_gguf(repository, path, None, progress=progress)
            yield path
        finally:
            with suppress(OSError):
                path.unlink()


@contextmanager
def _locked(entry: Path, name: str, *, progress: bool) -> Iterator[None]:
    from filelock import FileLock, Timeout

    with accessing(entry, _USE_CACHE):
        entry.mkdir(parents=True, exist_ok=True)
        lock = FileLock(entry / f"{name}.lock")
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            if progress:
                announce("Waiting for another process that is converting or quantizing this model")
            held = lock.acquire()
    with held:
        yield


def _make(repository: Repository, path: Path, weight_type: str, *, progress: bool) -> None:
    from llama._native.quantize import Recipe
    from llama.convert.conversion import write_gguf
    from llama.convert.mixes import write_quantized
    from llama.convert.projector import write_projector

    if weight_type == PROJECTOR:
        write_projector(repository, path, "F16", progress=progress)
    elif weight_type in (*FILE_TYPES, EXACT):
        write_gguf(repository, path, None if weight_type == EXACT else weight_type, progress=progress)
    else:
        with exact_conversion(repository, progress=progress) as exact:
            write_quantized(Recipe(weight_type), exact, path, repository.name, progress=progress)


def _is_sound(path: Path) -> bool:
    from llama._native.gguf import Header

    if not path.exists():
        return False
    try:
        Header(path)
    except ModelFormatError:
        return False
    return True


def _remove_superseded(path: Path, weight_type: str) -> None:
    """Drops the conversions of earlier revisions. Another version's stay, as another installation may use them."""
    for other in path.parent.glob(f"{weight_type}-*-v{CONVERTER_VERSION}.gguf"):
        if other != path:
            with suppress(OSError):
                other.unlink()
