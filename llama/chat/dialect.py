"""What a template can do, found by trying it on small conversations, and messages fitted to that."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from llama._forks import cached_property
from llama.chat import fallback, history
from llama.chat.formats import CALL_FORMATS, FALLBACK, REASONING_FORMATS, CallFormat
from llama.chat.history import Data, Message
from llama.chat.media import Markers, MediaPart, Placed, place_media
from llama.chat.meter import StoppedError
from llama.chat.template import ChatTemplate, Prompt
from llama.media.parts import Kind

SWITCHES = ("enable_thinking", "thinking")  # The variables by which templates turn reasoning on and off.

_QUESTION = {"role": "user", "content": "Question"}
_NO_PARAMETERS = {"type": "object", "properties": {}}
_TOOL = {"type": "function", "function": {"name": "listed_tool", "description": "A tool", "parameters": _NO_PARAMETERS}}
_CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "called_tool", "arguments": {"key": "value"}}}
_EXCHANGE: list[Message] = [
    _QUESTION,
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": "abcdefghi", "name": "result_name", "content": "tool_result_text"},
]
_DATA = ({"key": "data_value"}, ["data_value"])
_NUMBER = 918273645
_ROLES = "system", "user", "assistant"
_FIRST, _SECOND = ({"type": "text", "text": text} for text in ("first_part", "second_part"))


class Dialect:
    def __init__(self, template: ChatTemplate, markers: Markers | None = None) -> None:
        self._template = template
        self._markers = markers or {}
        self.reasoning = next((known for known in REASONING_FORMATS if known.sign in template.source), None)

    @cached_property
    def calls(self) -> CallFormat:
        text = self._try(_EXCHANGE, tools=[_TOOL])
        if "listed_tool" not in text or "tool_result_text" not in text:
            return FALLBACK
        known = (calls for calls in CALL_FORMATS if calls.sign in self._template.source)
        return next((calls for calls in known if calls.is_in_content or _has_call(text, calls)), FALLBACK)

    @cached_property
    def switch(self) -> bool | None:
        """Whether reasoning is on unless it is turned off, or None if the template has no switch."""
        on, off = (self._try([_QUESTION], **dict.fromkeys(SWITCHES, setting)) for setting in (True, False))
        return None if on == off else self._try([_QUESTION]) != off

    def render(
        self, messages: list[Message], tools: list[dict[str, Any]], options: Mapping[str, Any]
    ) -> tuple[Prompt, list[Placed]]:
        """The prompt for checked messages, and where their images and audio are in it."""
        try:
            fitted = self._fitted(messages, tools)
            prompt = self._render_fitted(fitted, tools, options)
            return prompt, place_media(prompt, messages, fitted, self._markers)
        except ValueError:  # Some templates take only parts, with keys of their own that no trial has.
            if not tools and any(isinstance(message["content"], list) for message in messages):
                with suppress(ValueError):
                    prompt = self._template.render(messages, options)
                    return prompt, place_media(prompt, messages, messages, self._markers)
            raise

    def _fitted(self, messages: list[Message], tools: list[dict[str, Any]]) -> list[Message]:
        messages = list(map(self._with_known_form, messages))
        if tools or any(map(self._needs_fitting, messages)):
            messages = self._with_calls(messages, tools)
        messages = [history.with_reasoning(self._with_data(message), self.reasoning) for message in messages]
        return list(map(self._with_needed_parts, messages))

    def _render_fitted(
        self, messages: list[Message], tools: list[dict[str, Any]], options: Mapping[str, Any]
    ) -> Prompt:
        if not tools or self.calls is FALLBACK:
            return self._template.render(messages, options)
        try:
            return self._template.render(messages, {"tools": tools, **options})
        except ValueError:  # Some templates know only the descriptions that transformers makes of functions.
            if (filled := list(map(_filled, tools))) == tools:
                raise
        return self._template.render(messages, {"tools": filled, **options})

    def _with_known_form(self, message: Message) -> Message:
        if message["role"] == "developer" and "developer" not in self._template.source:
            message = message | {"role": "system"}
        role, content = message["role"], message["content"]
        if isinstance(content, str):
            return message
        if "tool_calls" not in message:
            kinds = {part.kind for part in content if isinstance(part, MediaPart)}
            if kinds and all((role, kind) in self._known_media for kind in kinds):
                return message
            if role in self._roles_with_parts:
                return message | {"content": list(map(history.as_text_part, content))}
        return message | {"content": history.text_of(content)}

    def _with_needed_parts(self, message: Message) -> Message:
        if isinstance(text := message["content"], str) and message["role"] in self._roles_without_strings:
            return message | {"content": [{"type": "text", "text": text}]}
        return message

    def _needs_fitting(self, message: Message) -> bool:
        """A template of an unknown format still lays out past calls and results, unless it would lose them."""
        trace = "called_tool" if "tool_calls" in message else "tool_result_text" if message["role"] == "tool" else None
        return trace is not None and (self.calls is not FALLBACK or trace not in self._exchange)

    def _with_data(self, message: Message) -> Message:
        content = message["content"]
        if not isinstance(content, Data) or not self._takes_data:
            return message
        is_word = content.value is None or isinstance(content.value, bool)
        return message if is_word and not self._takes_words else message | {"content": content.value}

    def _with_calls(self, messages: list[Message], tools: list[dict[str, Any]]) -> list[Message]:
        calls = self.calls
        messages = list(history.with_result_names(messages))
        if calls.has_short_ids:
            messages = list(history.with_short_ids(messages))
        if calls.separator is None:
            messages = list(history.with_single_calls(messages))
        if calls.is_in_content:
            messages = [history.with_calls_in_content(message, calls) for message in messages]
        if calls is FALLBACK:
            messages = fallback.with_results_as_text(messages)
            if tools:
                messages = fallback.with_instructions(messages, tools, takes_system=self._takes_system)
        return messages

    @cached_property
    def _exchange(self) -> str:
        return self._try(_EXCHANGE)

    @cached_property
    def _takes_data(self) -> bool:
        """Whether it writes a result that is not text in some way of its own, and not merely as Python prints it."""
        return all("data_value" in text and "'data_value'" not in text for text in map(self._try_result, _DATA))

    @cached_property
    def _takes_words(self) -> bool:
        """Whether it also writes None and the booleans as JSON does."""
        around = self._try_result(_NUMBER)
        return str(_NUMBER) in around and all(
            self._try_result(word) == around.replace(str(_NUMBER), json.dumps(word)) for word in (None, True, False)
        )

    @cached_property
    def _takes_system(self) -> bool:
        return "system_text" in self._try([{"role": "system", "content": "system_text"}, _QUESTION])

    @cached_property
    def _roles_with_parts(self) -> set[str]:
        """Those whose content may be a list: the template writes each of its parts, and not the list itself."""
        return {
            role for role in _ROLES if re.search(r"first_part\s*second_part", self._try_as(role, [_FIRST, _SECOND]))
        }

    @cached_property
    def _roles_without_strings(self) -> set[str]:
        """Those whose content must be a list. Many a vision model's template loses a string without a word."""
        if not self._needs_parts("user", _QUESTION):
            return set()
        question = _QUESTION | {"content": [{"type": "text", "text": "Question"}]}
        return {role for role in (*_ROLES, "tool") if self._needs_parts(role, question)}

    @cached_property
    def _known_media(self) -> set[tuple[str, Kind]]:
        """The roles and kinds for which the template itself writes the marker."""

        def is_known(role: str, kind: Kind) -> bool:
            text = self._try_as(role, [_FIRST, {"type": kind, kind: ""}, _SECOND])
            return text.count(self._markers[kind]) == 1 and "first_part" in text and "second_part" in text

        return {(role, kind) for role in (*_ROLES, "tool") for kind in self._markers if is_known(role, kind)}

    def _needs_parts(self, role: str, question: Message) -> bool:
        def shows(content: object) -> bool:
            return "first_part" in self._try_as_is(_conversation(role, content, question))

        return not shows("first_part") and shows([_FIRST])

    def _try_as(self, role: str, content: object) -> str:
        return self._try(_conversation(role, content, _QUESTION))

    def _try_result(self, result: object) -> str:
        return self._try([*_EXCHANGE[:-1], _EXCHANGE[-1] | {"content": result}])

    def _try(self, messages: list[Message], **variables: object) -> str:
        return self._try_as_is(list(map(self._with_needed_parts, messages)), **variables)

    def _try_as_is(self, messages: list[Message], **variables: object) -> str:
        try:
            return self._template.render(messages, variables).text
        except StoppedError:  # Each of the many trials would run to the limit.
            raise
        except ValueError:
            return ""


def _conversation(role: str, content: object, question: Message) -> list[Message]:
    """The shortest in which that role may speak."""
    before = {"assistant": [question], "tool": [question, _EXCHANGE[1]]}.get(role, [])
    after = [question] if role in {"system", "assistant"} else []
    return [*before, (_EXCHANGE[2] if role == "tool" else {"role": role}) | {"content": content}, *after]


def _has_call(text: str, calls: CallFormat) -> bool:
    opening = "" if calls.opening_is_optional else calls.openings[0]
    heads = (opening + calls.before + head for head in calls.heads)
    wanted = (head.replace("$name", "called_tool").replace("$id", "abcdefghi") for head in heads)
    return any("".join(head.split()) in "".join(text.split()) for head in wanted)


def _filled(tool: dict[str, Any]) -> dict[str, Any]:
    function = {"description": "", **tool["function"]}
    parameters = _NO_PARAMETERS | function.get("parameters", {})
    if isinstance(properties := parameters["properties"], dict):
        parameters["properties"] = {key: _filled_property(schema) for key, schema in properties.items()}
    return tool | {"function": function | {"parameters": parameters}}


def _filled_property(schema: object) -> dict[str, Any]:
    """With a description, and `nullable` in place of the type null, as transformers writes a function's argument."""
    filled: dict[str, Any] = {"description": ""} | (schema if isinstance(schema, dict) else {})
    if isinstance(kinds := filled.get("type"), list) and (others := [kind for kind in kinds if kind != "null"]):
        filled |= {"type": others[0] if len(others) == 1 else others} | ({"nullable": True} if others != kinds else {})
    return filled
