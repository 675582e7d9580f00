"""A model's chat template."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from llama.chat.masking import Mask, any_of, harmless_tags, map_strings
from llama.chat.sandbox import compile_template, render_template, string_literals

if TYPE_CHECKING:
    from llama._native.model import ModelHandle


class Prompt(NamedTuple):
    text: str
    plain: list[int]
    """Pairs of byte offsets: spans that came from the messages, and in which no marker may be read."""


class ChatTemplate:
    """Renders conversations as transformers does.

    Args:
        source: The Jinja text.
        special_tokens: What the template knows as `bos_token`, `eos_token` and so on.
        markers: The names of the vocabulary's control tokens.
    """

    def __init__(self, source: str, special_tokens: Mapping[str, str], markers: Iterable[str]) -> None:
        self._source = source
        self._template = compile_template(source)
        self._special_tokens = special_tokens
        self._markers = tuple(filter(None, markers))
        self._openers = sorted({marker[0] for marker in self._markers})
        self._tags = harmless_tags(string_literals(source), self._markers)

    @classmethod
    def of(cls, model: ModelHandle) -> ChatTemplate:
        if not (source := model.chat_template):
            raise ValueError("the model has no chat template: it can only continue a text")
        special_tokens = {f"{role}_token": model.name(token) for role, token in model.special_tokens().items()}
        return cls(source, special_tokens, model.markers())

    def render(self, messages: object) -> Prompt:
        """The prompt that asks for the assistant's next message."""
        _check_messages(messages)
        variables = {"tools": None, "documents": None, "add_generation_prompt": True, **self._special_tokens}
        now = datetime.now()  # One moment for both renderings, which are compared.

        def render_with(change: Callable[[str], str]) -> str:
            changed = map_strings(messages, change)
            return render_template(self._template, {**variables, "messages": changed, "strftime_now": now.strftime})

        strings: list[str] = []

        def collect(string: str) -> str:
            strings.append(string)
            return string

        text = render_with(collect)
        if not any(opener in string for string in strings for opener in self._openers):
            return Prompt(text, [])

        mask = Mask(self._openers, self._tags, [self._source, text, *strings])
        masked = render_with(mask.hide)
        prompt = Prompt(*mask.reveal(masked))
        if prompt.text != text and (marker := any_of(self._markers)).findall(masked) == marker.findall(text):
            return Prompt(text, [])  # The mask has misled the template, but every marker in the text is its own.
        return prompt


def _check_messages(messages: object) -> None:
    if isinstance(messages, str):
        raise TypeError('messages must be a list, such as [{"role": "user", "content": text}]: generate() takes a str')
    if not isinstance(messages, (list, tuple)):
        raise TypeError(f"messages must be a list, not {type(messages).__name__}")
    if not messages:
        raise ValueError("there are no messages")
    for i, message in enumerate(messages):
        if not isinstance(message, Mapping):
            raise TypeError(f"message {i} must be a mapping with a role and content, not {type(message).__name__}")
        if not isinstance(message.get("role"), str):
            raise ValueError(f"message {i} has no role")
        content = message.get("content")
        if content is None and "tool_calls" not in message:
            raise ValueError(f"message {i} has no content")
        if not isinstance(content, (str, list, tuple, type(None))):
            raise TypeError(f"the content of message {i} must be a str or a list, not {type(content).__name__}")
