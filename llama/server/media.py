"""Images and audio in requests. The library would read a string as a path, so it is only ever given bytes."""

from collections.abc import Collection, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from llama.errors import LlamaError
from llama.media.parts import Attachment, has_source, inline_part, is_media
from llama.server.errors import ApiError

MAX_MEDIA = 256

UNSEEN = "[The {} cannot be shown.]"
"""For what the model cannot take in a tool's result. To refuse it would end an agent's conversation for good."""

_NOUNS = {"image": "images", "audio": "audio"}


class MediaReader:
    """Reads those of one request, from the parts of any API. `where` is a part's place in the request."""

    def __init__(self, modalities: Collection[str]) -> None:
        self._modalities = modalities
        self._count = 0

    def read(self, part: Mapping[str, Any], where: str) -> Attachment:
        if (kind := _kind_of(part)) not in self._modalities:
            others = "".join(f" and {noun}" for each, noun in _NOUNS.items() if each in self._modalities)
            raise _mistake(where, f"this model takes no {_NOUNS[kind]}: it reads only text{others}")
        if kind == "audio" and find_spec("soundfile") is None:
            raise _mistake(where, "this server cannot decode audio: it was installed without the audio extra")
        self._count += 1
        if self._count > MAX_MEDIA:
            raise _mistake(where, f"a conversation may hold up to {MAX_MEDIA} images and sounds")
        match part:
            case {"file_id": str()} | {"source": {"type": "file"}}:
                raise _mistake(where, f"this server keeps no files: give the {kind}'s own content, in base64")
        try:
            return inline_part(part, where)
        except ValueError as error:
            raise _mistake(where, str(error)) from None

    def read_in_result(self, part: Mapping[str, Any], where: str) -> Attachment | str:
        return self.read(part, where) if (kind := _kind_of(part)) in self._modalities else UNSEEN.format(kind)

    def chat_messages(self, messages: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        """From the form of OpenAI's chat completions."""
        return [self._chat_message(message, f"messages[{index}].content") for index, message in enumerate(messages)]

    def can_read(self, data_url: str) -> bool:
        """It decodes the whole file, so that a tool's damaged one does not fail every later request."""
        from llama.media.audio import read_audio
        from llama.media.images import read_image

        if (kind := _kind_of(part_of(data_url))) not in self._modalities:
            return False
        try:
            read_image(data_url) if kind == "image" else read_audio(data_url)
        except (ValueError, LlamaError):
            return False
        return True

    def _chat_message(self, message: Mapping[str, Any], where: str) -> Mapping[str, Any]:
        is_result, content = message.get("role") == "tool", message.get("content")
        parts: list[Any] = content if isinstance(content, list) else [content]
        if not any(map(has_source if is_result else is_media, parts)):
            return message
        read = self.read_in_result if is_result else self.read
        pieces = [read(part, f"{where}[{index}]") if is_media(part) else part for index, part in enumerate(parts)]
        texts_as_parts = [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in pieces]
        return {**message, "content": texts_as_parts}


def part_of(data_url: str) -> dict[str, str]:
    return {"type": "audio" if data_url.startswith("data:audio/") else "image", "url": data_url}


def _kind_of(part: Mapping[str, Any]) -> str:
    return "audio" if "audio" in part["type"] else "image"


def _mistake(where: str, fault: str) -> ApiError:
    return ApiError(400, f"{where}: {fault}", param=where)
