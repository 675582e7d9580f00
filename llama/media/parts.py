"""The forms in which a message holds an image or audio."""

import os
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from llama.errors import FileAccessError
from llama.media.sources import data_of_url, from_base64

Kind = Literal["image", "audio"]

KINDS: tuple[Kind, ...] = ("image", "audio")

_KIND_OF_TYPE: dict[str, Kind] = {
    "image": "image",
    "image_url": "image",
    "input_image": "image",
    "audio": "audio",
    "audio_url": "audio",
    "input_audio": "audio",
}
_LONGEST_NAME = 200


@dataclass(frozen=True, eq=False)
class Attachment:
    """An image or a recording that has yet to be read."""

    kind: Kind
    source: object
    where: str
    """What errors call it, such as "part 0 of message 1"."""

    def require_among(self, kinds: Collection[str], why_no_projector: str) -> None:
        """`kinds` are those that the model takes."""
        if self.kind in kinds:
            return
        subject, model = ("an image", "a vision model") if self.kind == "image" else ("audio", "an audio model")
        if others := [kind for kind in KINDS if kind in kinds]:
            raise ValueError(
                f"{self.where} is {subject}, and this model's projector is for {others[0]} input: use {model}"
            )
        raise ValueError(f"{self.where} is {subject}, and this model has no projector loaded: {why_no_projector}")

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        name = os.fsdecode(self.source) if isinstance(self.source, (str, os.PathLike)) else ""
        is_path = 0 < len(name) <= _LONGEST_NAME and not name.startswith("data:")
        with _prefixed(f"{self.where} ({name!r})" if is_path else self.where):
            yield


def is_media(part: object) -> bool:
    if isinstance(part, Mapping):
        return isinstance(name := part.get("type"), str) and name in _KIND_OF_TYPE
    return isinstance(part, Attachment) or is_pil_image(part)


def is_pil_image(value: object) -> bool:
    pillow = sys.modules.get("PIL.Image")  # Whoever has an image has imported it.
    return isinstance(value, getattr(pillow, "Image", ()))


def has_source(part: object) -> bool:
    """A tool's own data may also have the type "image", but seldom with one of these keys."""
    match part:
        case {"type": "image", "source": {"type": "base64" | "url"}} | {"type": "input_image", "image_url": _}:
            return True
        case {"type": str(name), **rest}:
            return name in _KIND_OF_TYPE and name in rest
    return isinstance(part, Attachment) or is_pil_image(part)


def attachment_of(part: object, where: str, *, opens_files: bool = True) -> Attachment:
    """Of a part that `is_media`. Without `opens_files`, a string must be a data URL."""
    if isinstance(part, Attachment):  # Its maker has a name of its own for it.
        return part
    if not isinstance(part, Mapping):
        return Attachment("image", part, where)
    with _prefixed(where):
        return Attachment(_KIND_OF_TYPE[part["type"]], _source(part, opens_files), where)


def inline_part(part: Mapping[str, Any], where: str) -> Attachment:
    """A stranger's part, as one that holds its bytes. It never names a file."""
    if not is_media(part):
        raise ValueError(f"a part of the type {part.get('type')!r} is neither an image nor audio")
    kind = _KIND_OF_TYPE[part["type"]]
    if not isinstance(source := _source(part, opens_files=False), bytes):
        raise ValueError(f"the {kind} must be given as a data URL, such as data:image/png;base64,...")
    return Attachment(kind, source, where)


def _source(part: Mapping[str, Any], opens_files: bool) -> object:
    """OpenAI's and Anthropic's forms come off the wire, and so never name a file."""
    match part:
        case {"type": "input_audio", "input_audio": {"data": str(data)}}:
            return data_of_url(data) if ":" in data[:16] else from_base64(data)
        case {"type": "input_audio"}:
            raise ValueError('an input_audio part must be like {"input_audio": {"data": BASE64}}')
        case {"type": "image_url" | "input_image" | "audio_url"}:
            key = f"{_KIND_OF_TYPE[part['type']]}_url"
            source = given.get("url") if isinstance(given := part.get(key), Mapping) else given
            if source is None:
                raise ValueError(f'an {part["type"]} part must be like {{"{key}": {{"url": "data:..."}}}}')
            return data_of_url(source) if isinstance(source, str) else source
        case {"source": {"type": "base64", "data": str(data)}}:
            return from_base64(data)
        case {"source": {"type": "url", "url": str(url)}}:
            return data_of_url(url)
        case {"source": Mapping()}:
            raise ValueError('its source must be like {"type": "base64", "data": BASE64}')
    kind = part["type"]
    sources = [part[key] for key in (kind, "path", "url") if part.get(key) is not None]
    if len(sources) != 1:
        raise ValueError(f'an {kind} part must have one source, as in {{"type": "{kind}", "{kind}": SOURCE}}')
    return data_of_url(sources[0]) if isinstance(sources[0], str) and not opens_files else sources[0]


@contextmanager
def _prefixed(subject: str) -> Iterator[None]:
    try:
        yield
    except FileAccessError:
        raise
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{subject}: {error}") from error.__cause__
