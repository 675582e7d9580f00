"""Brings messages from OpenAI's form into the one that a template reads."""

import hashlib
import itertools
import json
import os
import re
import string
from collections.abc import Iterator, Mapping
from typing import Any, Self

from llama.chat.formats import HARMONY_CHANNELS, MISTRAL_THINK, CallFormat, ReasoningFormat
from llama.chat.masking import Mixed, Own, plain_copy
from llama.chat.media import Markers, MediaPart, Placeholder
from llama.chat.results import plain_result
from llama.media.parts import attachment_of, has_source, is_media, is_pil_image

Message = dict[str, Any]

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")  # Clients and templates each use one of these.
_PART_TYPES = ("text", "video", "video_url", "file")
_ID_CHARACTERS = string.ascii_letters + string.digits
_SHORT_ID = re.compile("[a-zA-Z0-9]{9}")


class Data(str):
    """A tool's result that was not text, as JSON."""

    value: object

    def __new__(cls, value: object) -> Self:
        data = super().__new__(cls, json.dumps(value, ensure_ascii=False))
        data.value = value
        return data


def short_id(key: str) -> str:
    """An id that every template takes."""
    digest = hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=9).digest()
    return "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in digest)


def checked_messages(messages: object, markers: Markers) -> list[Message]:
    """Copies in which nothing is None, content is text or parts, and the arguments of calls are mappings."""
    if isinstance(messages, str):
        raise TypeError('messages must be a list, such as [{"role": "user", "content": text}]: generate() takes a str')
    if not isinstance(messages, (list, tuple)):
        raise TypeError(f"messages must be a list, not {type(messages).__name__}")
    if not messages:
        raise ValueError("there are no messages")
    return [_checked(message, f"message {i}", markers) for i, message in enumerate(messages)]


def text_of(content: str | list[Message]) -> str:
    if isinstance(content, str):
        return content
    return Mixed([piece for part in content for piece in ("\n", as_text_part(part)["text"])][1:])


def as_text_part(part: Message) -> Message:
    return {"type": "text", "text": part.text} if isinstance(part, MediaPart) else part


def with_reasoning(message: Message, reasoning: ReasoningFormat | None) -> Message:
    """With its reasoning wherever the template may look for it."""
    thought = next((message[key] for key in _REASONING_KEYS if isinstance(message.get(key), str)), "")
    if not thought or message["role"] != "assistant":
        return message
    text = text_of(message["content"])
    if reasoning is MISTRAL_THINK:
        return message | {"content": [{"type": "thinking", "thinking": thought}, {"type": "text", "text": text}]}
    if reasoning is HARMONY_CHANNELS and text and "tool_calls" in message:  # Its template has room for only one.
        return message | {"content": "", "thinking": f"{thought}\n\n{text}"}
    return message | dict.fromkeys(_REASONING_KEYS, thought)


def with_short_ids(messages: list[Message]) -> Iterator[Message]:
    def shortened(given: object, place: str) -> str:
        return given if isinstance(given, str) and _SHORT_ID.fullmatch(given) else short_id(str(given or place))

    unanswered: list[str] = []
    for i, message in enumerate(messages):
        if "tool_calls" in message:
            calls = [
                call | {"id": shortened(call.get("id"), f"{i} {j}")} for j, call in enumerate(message["tool_calls"])
            ]
            unanswered = [call["id"] for call in calls]
            yield message | {"tool_calls": calls}
        elif message["role"] == "tool":
            in_order = unanswered.pop(0) if unanswered else None
            yield message | {"tool_call_id": shortened(message.get("tool_call_id") or in_order, str(i))}
        else:
            yield message


def with_result_names(messages: list[Message]) -> Iterator[Message]:
    """OpenAI's form gives a result only the id of its call, and some templates want the tool's name.

    A result with no id answers the next call in order.
    """
    by_id: dict[str, str] = {}
    in_order: Iterator[str] = iter(())
    for message in messages:
        if calls := message.get("tool_calls"):
            by_id |= {str(call["id"]): call["function"]["name"] for call in calls if call.get("id")}
            in_order = (call["function"]["name"] for call in calls)
        name = next(in_order, None) if message["role"] == "tool" else None
        if message["role"] == "tool" and message.get("tool_call_id"):
            name = by_id.get(str(message["tool_call_id"]))
        yield message if name is None or "name" in message else message | {"name": name}


def with_single_calls(messages: list[Message]) -> Iterator[Message]:
    """A message with several calls becomes one for each, followed by its result."""
    i = 0
    while i < len(messages):
        message, i = messages[i], i + 1
        if len(message.get("tool_calls", ())) < 2:
            yield message
            continue
        results = []
        while i < len(messages) and messages[i]["role"] == "tool":
            results.append(messages[i])
            i += 1
        ids = [call.get("id") for call in message["tool_calls"]]
        for call in message["tool_calls"]:
            yield message | {"tool_calls": [call]}
            message = {"role": "assistant", "content": ""}
            own = (result for result in results if result.get("tool_call_id") == call.get("id"))
            unclaimed = (result for result in results if result.get("tool_call_id") not in ids)
            if result := next(itertools.chain(own, unclaimed), None):
                results.remove(result)
                yield result
        yield from results


def with_calls_in_content(message: Message, calls: CallFormat) -> Message:
    if "tool_calls" not in message:
        return message
    text = text_of(message["content"])
    parts = [text, "\n" if text else ""]
    before_name, after_name = calls.heads[0].split("$name")
    lead = calls.openings[0] + calls.before.strip()
    for call in message["tool_calls"]:
        function = call["function"]
        parts += [Own(lead + before_name), function["name"], after_name]
        parts += [json.dumps(function["arguments"], ensure_ascii=False), Own(calls.tails[0])]
        lead = calls.separator or ""
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": Mixed([*parts, Own(calls.after)])}


def _checked(given: object, where: str, markers: Markers) -> Message:
    if not isinstance(given, Mapping):
        raise TypeError(f"{where} must be a mapping with a role and content, not {type(given).__name__}")
    if given.get("images"):  # Ollama's form, which no template reads.
        raise ValueError(f'{where} has "images": put each in its content, as {{"type": "image", "image": SOURCE}}')
    own: Message = {}
    if (parts := _with_media(given, where, markers)) is not None:
        own["content"] = parts
    elif given.get("role") == "tool" and "content" in given:
        own["content"] = plain_result(given["content"])  # There None is a value: that of a function without one.
    rest = {key: value for key, value in given.items() if key not in own and value is not None}
    message: Message = plain_copy(rest) | own
    if not isinstance(message.get("role"), str):
        raise ValueError(f"{where} has no role")
    if "content" not in message and given.keys().isdisjoint({"tool_calls", *_REASONING_KEYS}):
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


def _with_media(message: Mapping[str, Any], where: str, markers: Markers) -> list[Any] | None:
    """A copy of the message's parts, if any is an image or audio."""
    is_result = message.get("role") == "tool"
    content = message.get("content")
    # A tool's own data may look like a part, but it would name its image with a string.
    is_data = is_result and isinstance(content, Mapping) and not any(map(_is_source, content.values()))
    parts = content if isinstance(content, (list, tuple)) else [content] * (is_media(content) and not is_data)
    if (
        not is_result
        and (bare := next((part for part in parts if _is_source(part) and not is_media(part)), None)) is not None
    ):
        raise TypeError(f'{where} has a {type(bare).__name__} as a part: write {{"type": "image", "image": SOURCE}}')
    if not any(map(has_source if is_result else is_media, parts)):
        return None

    def copied(i: int, part: object) -> Any:
        if not is_media(part):
            return plain_copy(part)
        # A tool may pass on what a stranger wrote.
        attachment = attachment_of(part, f"part {i} of {where}", opens_files=not is_result)
        return MediaPart(Placeholder(attachment, markers))

    return list(itertools.starmap(copied, enumerate(parts)))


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
