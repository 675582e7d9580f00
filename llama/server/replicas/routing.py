"""Which replica gets a request. It goes by the request's text, and so needs no tokenizer."""

import json
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

BLOCK = 256
"""The characters from one mark to the next."""
MAX_MARKS = 4096
"""Of one request. They cover more text than a context holds."""
REMEMBERED = 1 << 16
"""Marks, and stored ids, for each replica."""
RECENT = 32
"""How many of the latest new conversations count towards an even spread."""
LEAD = 4
"""How many more of those a replica may get than another, for holding their system prompt."""


@dataclass(frozen=True)
class Clues:
    """What a request has in common with earlier ones."""

    marks: tuple[int, ...] = ()
    """Hashes of ever longer beginnings of its prompt."""
    stored_id: str | None = None
    """The stored response, or item of one, that it needs."""
    subject: int | None = None
    """The hash of its last image or sound. Earlier ones may be examples, which many requests share."""

    @classmethod
    def of(cls, path: str, body: bytes) -> "Clues":
        if (stored := path.removeprefix("/v1").partition("/responses/")[2].partition("/")[0]).startswith("resp_"):
            return cls(stored_id=stored)
        if path.endswith(("embeddings", "embedding", "rerank", "reranking", "tokenize", "tokens", "template")):
            return cls(stored_id=_stored_id(_fields(body)))  # These leave nothing in the cache.
        fields = _fields(body)
        media = [hash(text) for text in _texts(_turns(fields)) if isinstance(text, _Digest)]
        return cls(tuple(_marks(islice(_pieces(fields), MAX_MARKS))), _stored_id(fields), media[-1] if media else None)


class _Digest(str):
    """It stands for an image or a sound among the texts."""


class Router:
    def __init__(self, n_replicas: int, n_parallel: int) -> None:
        # The value says whether a request ended at that mark.
        self._marks: list[OrderedDict[int, bool]] = [OrderedDict() for _ in range(n_replicas)]
        self._stored: list[OrderedDict[str, bool]] = [OrderedDict() for _ in range(n_replicas)]
        self._recent: deque[int] = deque(maxlen=max(RECENT, 2 * n_replicas))
        self._slack = max(n_parallel // 2, 1)

    def choose(self, clues: Clues, loads: Mapping[int, int]) -> int:
        """`loads` has the requests in flight at each replica that is up."""
        for replica in loads:
            if clues.stored_id in self._stored[replica]:
                return replica
        shared = {replica: self._shared(replica, clues) for replica in loads}
        least = min(loads.values())
        # A conversation stays where it is, unless that replica has become much busier than another.
        homes = [
            replica for replica, (_, goes_on) in shared.items() if goes_on and loads[replica] < least + self._slack
        ]
        if homes:
            chosen = max(homes, key=lambda replica: (shared[replica][0], -loads[replica]))
        else:
            counts = {replica: self._recent.count(replica) for replica in loads if loads[replica] == least}
            fair = [replica for replica, count in counts.items() if count < min(counts.values()) + LEAD]
            chosen = max(fair, key=lambda replica: (shared[replica][0], -counts[replica]))
            if clues.marks:
                self._recent.append(chosen)
        held = self._marks[chosen]
        for mark in reversed(clues.marks):  # So that ends are forgotten before beginnings.
            _remember(held, mark, held.get(mark, False) or mark == clues.marks[-1])
        if clues.subject is not None:
            _remember(held, clues.subject, True)
        return chosen

    def note_stored(self, replica: int, stored_id: str) -> None:
        """The first to name an id has made it. Another may only be echoing a request, as it does `metadata`."""
        if not any(stored_id in ids for ids in self._stored):
            _remember(self._stored[replica], stored_id, True)

    def forget(self, replica: int) -> None:
        self._marks[replica].clear()
        self._stored[replica].clear()

    def _shared(self, replica: int, clues: Clues) -> tuple[int, bool]:
        """How many marks the replica has seen, and whether they cover a whole earlier request, or its subject."""
        held = self._marks[replica]
        ends = [held[mark] for mark in (*clues.marks, clues.subject) if mark is not None and mark in held]
        return len(ends), any(ends)


def _remember(memory: OrderedDict[Any, bool], key: object, value: bool) -> None:
    memory[key] = value
    memory.move_to_end(key)
    if len(memory) > REMEMBERED:
        memory.popitem(last=False)


def _fields(body: bytes) -> dict[str, Any]:
    """Whatever is wrong with a body is for the replica to say."""
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _stored_id(fields: Mapping[str, Any]) -> str | None:
    items = given if isinstance(given := fields.get("input"), list) else []
    references = [item for item in items if isinstance(item, dict) and item.keys() <= {"id", "type"}]
    ids = [fields.get("previous_response_id"), *(item.get("id") for item in references)]
    return next((each for each in ids if isinstance(each, str)), None)


def _marks(pieces: Iterator[str]) -> Iterator[int]:
    mark = 0
    for piece in pieces:
        yield (mark := hash((mark, piece)))


def _turns(fields: Mapping[str, Any]) -> list[object]:
    turns = fields.get("messages") or fields.get("input") or []
    return [fields.get("system"), fields.get("instructions"), *(turns if isinstance(turns, list) else [turns])]


def _pieces(fields: Mapping[str, Any]) -> Iterator[str]:
    for turn in _turns(fields):
        text = "".join(_texts(turn))
        yield from (text[start : start + BLOCK] for start in range(0, len(text), BLOCK))
    # A plain prompt goes on in the middle of a block, so its last part would never be met again.
    text = "".join(_texts([fields.get("input_extra"), fields.get("input_prefix"), fields.get("prompt")]))
    yield from (text[end - BLOCK : end] for end in range(BLOCK, len(text) + 1, BLOCK))


def _texts(value: object) -> Iterator[str]:
    """Only words, token ids and media: from turn to turn, clients move cache hints about and rewrap texts as parts."""
    pending = [value]
    while pending:
        match pending.pop():
            case str() as text:
                yield text
            case int() as token:
                yield f"{token:4}"
            case list() as items:
                pending += reversed(items)
            case (
                {"image_url": {"url": str(data)} | str(data)}
                | {"input_audio": {"data": str(data)}}
                | {"type": "image", "source": {"data": str(data)}}
            ):
                yield _Digest(hash(data.rpartition(",")[2]))  # Without a data URL's head, every API's is the same.
            case dict() as part:
                pending += part.get("output"), part.get("text"), part.get("content")
