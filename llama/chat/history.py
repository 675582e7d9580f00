"""A conversation's checked messages, and the other forms that one template or another needs of them."""

import hashlib
import itertools
import json
import re
import string
from collections.abc import Iterator
from typing import Any, Self

from llama.chat.formats import HARMONY_CHANNELS, MISTRAL_THINK, CallFormat, ReasoningFormat
from llama.chat.masking import Mixed, Own
from llama.chat.media import MediaPart

Message = dict[str, Any]

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")  # Clients and templates each use one of these.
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


def text_of(content: str | list[Message]) -> str:
    if isinstance(content, str):
        return content
    return Mixed([piece for part in content for piece in ("\n", as_text_part(part)["text"])][1:])


def as_text_part(part: Message) -> Message:
    return {"type": "text", "text": part.text} if isinstance(part, MediaPart) else part


def with_reasoning(message: Message, reasoning: ReasoningFormat | None) -> Message:
    """With its reasoning wherever the template may look for it."""
    thought = next((message[key] for key in REASONING_KEYS if isinstance(message.get(key), str)), "")
    if not thought or message["role"] != "assistant":
        return message
    text = text_of(message["content"])
    if reasoning is MISTRAL_THINK:
        return message | {"content": [{"type": "thinking", "thinking": thought}, {"type": "text", "text": text}]}
    if reasoning is HARMONY_CHANNELS and text and "tool_calls" in message:  # Its template has room for only one.
        return message | {"content": "", "thinking": f"{thought}\n\n{text}"}
    return message | dict.fromkeys(REASONING_KEYS, thought)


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
