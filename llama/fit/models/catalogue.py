"""The latest that can be had of each source: from the network, the cache, or what is bundled."""

import json
import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from llama.convert.cache import cache_root
from llama.convert.files import write_json
from llama.fit.models import web
from llama.fit.models.boards import BOARDS, REFERENCE
from llama.fit.models.quality import MIN_ANCHORS, best_by_key
from llama.fit.models.records import Family, Table

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MODELS = "models"
HOUR = 3600
MODELS_LAST, SCORES_LAST, FAILURES_LAST = 6 * HOUR, 24 * HOUR, HOUR
PROBE_SECONDS = 1
PATIENCE_SECONDS, REFRESH_PATIENCE_SECONDS = 30, 120
BUNDLED = Path(__file__).with_name("bundled")

Content = TypeVar("Content")


@dataclass(frozen=True)
class Reading(Generic[Content]):
    content: Content
    read_at: datetime
    origin: Literal["live", "cache", "bundled"]


@dataclass(frozen=True)
class Provenance:
    title: str
    origin: str
    """One of "live", "cache", "bundled" and "none"."""
    date: str | None
    failure: str | None
    """Why it is not newer, if it should be."""


@dataclass(frozen=True)
class Catalogue:
    families: list[Family]
    tables: dict[str, Table]
    provenance: list[Provenance]


def load_catalogue(
    *,
    refresh: bool = False,
    offline: bool = False,
    announce: Callable[[str], None] = logger.info,
    meanwhile: Callable[[Catalogue], object] = lambda _: None,
) -> Catalogue:
    """Reads again the sources that are due, or with `refresh` all. One that fails keeps what it had.

    While it waits to learn whether there is a network, `meanwhile` is given what the catalogue is without one.
    """
    readings = {name: _latest(name) for name in (MODELS, *BOARDS)}
    due = [name for name, reading in readings.items() if refresh or _is_due(name, reading)]
    failures = {} if refresh else {name: cause for name in due if (cause := _recent_failure(name))}
    if not (due := [name for name in due if name not in failures]):
        return _assemble(readings, failures)

    obstacle = "offline" if offline else "HF_HUB_OFFLINE is set" if is_offline() else None
    if not obstacle and not refresh:
        obstacle = _probe(lambda: meanwhile(_assemble(readings, failures)))
    if obstacle:
        return _assemble(readings, failures | dict.fromkeys(due, obstacle))

    announce(f"reading {', '.join(map(_title, due))}")
    seconds = REFRESH_PATIENCE_SECONDS if refresh else PATIENCE_SECONDS
    tasks = {name: partial(_fetch, name, readings[MODELS], seconds) for name in due}
    for name, outcome in web.gather(tasks, seconds).items():
        if isinstance(outcome, Exception):
            failures[name] = web.explain(outcome)
            _save(f"{name}.failure", failures[name])
        else:
            readings[name] = Reading(outcome, datetime.now(UTC), "live")
            _save(name, list(map(asdict, outcome)) if name == MODELS else asdict(outcome))
    return _assemble(readings, failures)


def _latest(name: str) -> Reading[Any] | None:
    readings = filter(None, [_stored(cache_root() / "which", name, "cache"), _bundled(name)])
    return max(readings, key=lambda reading: reading.read_at, default=None)


def _assemble(readings: Mapping[str, Reading[Any] | None], failures: Mapping[str, str]) -> Catalogue:
    provenance = [
        Provenance(_title(name), reading.origin, reading.read_at.date().isoformat(), failures.get(name))
        if reading
        else Provenance(_title(name), "none", None, failures.get(name))
        for name, reading in readings.items()
    ]
    families = _by_key(_bundled(MODELS)) | _by_key(readings[MODELS])
    tables = {name: reading.content for name in BOARDS if (reading := readings[name])}
    return Catalogue(list(families.values()), tables, provenance)


@cache
def reference_table() -> Table:
    """The figures whose scale all others are brought to. They change only with this package."""
    return Table(**json.loads((BUNDLED / f"{REFERENCE}.json").read_bytes())["content"])


def _title(name: str) -> str:
    return "Hugging Face" if name == MODELS else BOARDS[name].title


def _by_key(reading: Reading[list[Family]] | None) -> dict[str, Family]:
    return {family.key: family for family in reading.content} if reading else {}


def _fetch(name: str, before: Reading[list[Family]] | None, seconds: float) -> Any:
    if name != MODELS:
        table = BOARDS[name].fetch()
        known = best_by_key(reference_table().scores["general"]).keys()
        if all(len(known & best_by_key(column).keys()) < MIN_ANCHORS for column in table.scores.values()):
            raise ValueError("it lists too few known models to tell what its scores mean")
        return table
    from llama.fit.models.hub import search

    # A config stays as it is, but files come and go.
    settled = {
        key: replace(family, quants={})
        for key, family in _by_key(before).items()
        if family.config and family.has_checkpoint
    }
    return search(settled | _by_key(_bundled(MODELS)), seconds)


def _is_due(name: str, reading: Reading[Any] | None) -> bool:
    lifetime = MODELS_LAST if name == MODELS else SCORES_LAST
    return reading is None or not 0 <= time.time() - reading.read_at.timestamp() < lifetime


def _recent_failure(name: str) -> str | None:
    """So that a source that hangs does not hold up every run."""
    failure = _stored(cache_root() / "which", f"{name}.failure", "cache")
    return failure.content if failure and 0 <= time.time() - failure.read_at.timestamp() < FAILURES_LAST else None


def is_offline() -> bool:
    """As huggingface_hub reads it, which takes longer to import than a ranking takes."""
    return os.environ.get("HF_HUB_OFFLINE", "").upper() in {"1", "ON", "YES", "TRUE"}


def _probe(meanwhile: Callable[[], object]) -> str | None:
    """A network that is absent often hangs, so one small request must succeed promptly before the others start."""
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    outcome = web.attempt(partial(web.read_once, f"{endpoint}/api/models?limit=1"), PROBE_SECONDS, meanwhile)
    if not isinstance(outcome, Exception) or getattr(outcome, "code", None) == 429:
        return None
    advice = " (--refresh waits longer)" if isinstance(outcome, TimeoutError) else ""
    return f"the Hub is out of reach: {web.explain(outcome)}{advice}"


@cache
def _bundled(name: str) -> Reading[Any] | None:
    return _stored(BUNDLED, name, "bundled")


def _stored(folder: Path, name: str, origin: Literal["cache", "bundled"]) -> Reading[Any] | None:
    """None if the file is missing, damaged or of another version."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        stored = json.loads((folder / f"{name}.json").read_bytes())
        if stored["version"] == FORMAT_VERSION:
            read_at = datetime.fromisoformat(stored["read_at"]).astimezone(UTC)
            return Reading(_decode(name, stored["content"]), read_at, origin)
    return None


def _decode(name: str, content: Any) -> Any:
    if name == MODELS:
        return [Family(**fields) for fields in content]
    return Table(**content) if name in BOARDS else str(content)


def _save(name: str, content: object) -> None:
    path = cache_root() / "which" / f"{name}.json"
    stored = {"version": FORMAT_VERSION, "read_at": datetime.now(UTC).isoformat(), "content": content}
    try:
        write_json(path, stored)
    except OSError as error:
        logger.warning("cannot write '%s', so the next run will fetch it again: %s", path, error.strerror)
