"""Checks a caller's messages, and brings their many forms into one."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from llama.chat.history import REASONING_KEYS, Data, Message
from llama.chat.masking import plain_copy
from llama.chat.media import MediaPart, Placeholder
from llama.chat.results import plain_result
from llama.media.parts import Attachment, attachment_of, has_source, is_media, is_pil_image

Mark = Callable[[Attachment], Placeholder]
"""Gives what stands for an image or a sound, or refuses it."""

_PART_TYPES = ("text", "video", "video_url", "file")


def checked_messages(messages: object, mark: Mark) -> list[Message]:
    """Copies in which nothing is None, content is text or parts, and the arguments of calls are mappings."""
    if isinstance(messages, str):
        raise TypeError('messages must be a list, such as [{"role": "user", "content": text}]: generate() takes a str')
    if not isinstance(messages, (list, tuple)):
        raise TypeError(f"messages must be a list, not {type(messages).__name__}")
    if not messages:
        raise ValueError("there are no messages")
    return [_checked(message, f"message {i}", mark) for i, message in enumerate(messages)]


def _checked(given: object, where: str, mark: Mark) -> Message:
    if not isinstance(given, Mapping):
        raise TypeError(f"{where} must be a mapping with a role and content, not {type(given).__name__}")
    if given.get("images"):  # Ollama's form, which no template reads.
        raise ValueError(f'{where} has "images": put each in its content, as {{"type": "image", "image": SOURCE}}')
    own: Message = {}
    if (parts := _with_media(given, where, mark)) is not None:
        own["content"] = parts
    elif given.get("role") == "tool" and "content" in given:
        own["content"] = plain_result(given["content"])  # There None is a value: that of a function without one.
    rest = {key: value for key, value in given.items() if key not in own and value is not None}
    message: Message = plain_copy(rest) | own
    if not isinstance(message.get("role"), str):
        raise ValueError(f"{where} has no role")
    if "content" not in message and given.keys().isdisjoint({"tool_calls", *REASONING_KEYS}):
        raise ValueError(f"{where} has no content")

    content = message.setdefault("content", "")
    if message["role"] == "tool" and not isinstance(content, str) and parts is None and not _has_parts(content):
        message["content"] = Data(content)
    elif isinstance(content, (list, tuple)):
        thoughts = [part for part in content if _is_part(part, "thinking") and message["role"] == "assistant"]
        message["content"] = [_part(part, where) for part in content if part not in thoughts] or ""
        if thoughts:
            message["reasoning_content"] = "\n".join(part["thinking"] for part in thoughts)
    elif not isinstance(content, str):
        raise TypeError(f"the content of {where} must be a str or a list, not {type(content).__name__}")

    if calls := message.pop("tool_calls", None):
        if not isinstance(calls, (list, tuple)):
            raise TypeError(f"the tool_calls of {where} must be a list, not {type(calls).__name__}")
        message["tool_calls"] = [_call(call, where) for call in calls]
    return message


def _with_media(message: Mapping[str, Any], where: str, mark: Mark) -> list[Any] | None:
    """A copy of the message's parts, if any is an image or audio."""
    content, is_result = message.get("content"), message.get("role") == "tool"
    parts = _media_result(content) if is_result else _media_content(content, where)

    def copied(i: int, part: object) -> Any:
        if not is_media(part):
            return plain_copy(part)
        # A tool may pass on what a stranger wrote.
        return MediaPart(mark(attachment_of(part, f"part {i} of {where}", opens_files=not is_result)))

    return [copied(i, part) for i, part in enumerate(parts)] or None


def _media_content(content: object, where: str) -> Sequence[object]:
    """All its parts if there are media among them, and otherwise none. One alone needs no list."""
    if not isinstance(content, (list, tuple)):
        return [content] if is_media(content) else []
    for part in content:
        if _is_source(part) and not is_media(part):
            kind = type(part).__name__
            raise TypeError(f'{where} has a {kind} as a part: write {{"type": "image", "image": SOURCE}}')
    return content if any(map(is_media, content)) else []


def _media_result(content: object) -> Sequence[object]:
    """Likewise for a tool. Its own data may look like a part, but would name its image with a string."""
    if isinstance(content, Mapping) and not any(map(_is_source, content.values())):
        return []
    parts = content if isinstance(content, (list, tuple)) else [content]
    return parts if any(map(has_source, parts)) else []


def _is_source(value: object) -> bool:
    """Of an image or a recording, and not a string."""
    return isinstance(value, (bytes, os.PathLike)) or hasattr(value, "__array__") or is_pil_image(value)


def _has_parts(content: object) -> bool:
    """A part of a message has its payload under the name of its type. So may a tool's own data."""
    items = content if isinstance(content, (list, tuple)) else ()
    return any(isinstance(item, dict) and item.get("type") in _PART_TYPES and item["type"] in item for item in items)


def _is_part(part: object, kind: str) -> bool:
    return isinstance(part, dict) and part.get("type", "text") == kind and isinstance(part.get(kind), str)


def _part(part: Any, where: str) -> Message:
    if isinstance(part, MediaPart):
        return part
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if _is_part(part, "text") or _is_part(part, "thinking"):
        return {"type": "text", **part, "text": part.get("text", part.get("thinking"))}
    if isinstance(part, dict) and part.get("type", "text") != "text":
        raise ValueError(
            f"{where} has a part of the type {part['type']!r}, and only text, images and audio are supported"
        )
    raise ValueError(f'each part of {where} must be like {{"type": "text", "text": "..."}}')


def _call(call: object, where: str) -> Message:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(call, dict) or not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError(f"a tool call of {where} has no name")
    identity = {"id": call["id"]} if call.get("id") is not None else {}
    arguments = _arguments(function.get("arguments"))
    return identity | {"type": "function", "function": {"name": function["name"], "arguments": arguments}}


def _arguments(given: object) -> dict[str, Any]:
    """What is not an object, such as the text of a call that was cut short, becomes the one value of an object."""
    arguments = given or {}
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
            json.dumps(arguments, ensure_ascii=False).encode()  # An escape may be half of a character.
        except (ValueError, RecursionError):
            arguments = None
    return arguments if isinstance(arguments, dict) else {"arguments": given}
