"""One turn of a conversation: its prompt, what its reply is held to, and how that is read."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from llama._arguments import flag, integer
from llama._forks import cached_property
from llama._native.media import media_marker
from llama.chat.calls import ToolChoice, ToolLike
from llama.chat.dialect import SWITCHES, Dialect
from llama.chat.formats import FALLBACK, THINK, ReasoningFormat
from llama.chat.history import Message
from llama.chat.layout import Layout
from llama.chat.media import Markers, Placed, Placeholder
from llama.chat.messages import checked_messages
from llama.chat.parser import Budget, ReplyParser
from llama.chat.phrases import Spelling, used_markers
from llama.chat.template import ChatTemplate, Prompt, special_names
from llama.chat.tools import Offer
from llama.errors import ModelFormatError
from llama.media.parts import KINDS, Attachment

if TYPE_CHECKING:
    from llama._native.model import ModelHandle
    from llama.constraints import Constraint

_SPACE_AFTER_REASONING = 2  # Bytes that may come before a constrained answer. Models write a blank line there.


@dataclass(frozen=True)
class Turn:
    prompt: Prompt
    media: list[Placed]
    constraint: Constraint | None
    """What the sampler is to use in place of its own."""
    _layout: Layout
    _offer: Offer
    _key: str
    _budget: Budget | None

    def parser(self, choice: int = 0) -> ReplyParser:
        return ReplyParser(self._layout, self._offer, f"{self._key} {choice}", self._budget)


class Chat:
    """A model's way of conversing. Threads may share one.

    Args:
        source: A template to use in place of the model's own.
    """

    def __init__(self, model: ModelHandle, source: str | None = None) -> None:
        self._model = model
        self._source = source
        markers = model.markers()
        self._media_markers = {kind: found[0] for kind in KINDS if (found := media_marker(model, kind))}
        self._dialect_of = lru_cache(maxsize=8)(partial(_dialect, special_names(model), markers, self._media_markers))
        self._spell = Spelling({name: self._tokenize(name)[-1] for name in used_markers(markers)})
        if source is not None:
            self._dialect(source, has_tools=False)

    def turn(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[ToolLike] | None = None,
        tool_choice: ToolChoice | None = "auto",
        parallel_tool_calls: bool = True,
        thinking: bool | None = None,
        thinking_budget: int | None = None,
        thinking_budget_message: str = "",
        chat_template: str | None = None,
        template_options: Mapping[str, Any] | None = None,
        constraint: Constraint | None = None,
        **unknown: object,
    ) -> Turn:
        """`constraint` is the caller's own, for the answer."""
        if unknown:
            raise TypeError(f"a chat has no option {min(unknown)!r}: options of sampling belong to llama.Sampler")
        history = checked_messages(messages, self._mark)
        offer = Offer.of(tools, tool_choice, parallel_tool_calls)
        variables = _checked_variables(template_options)
        thinking, budget = _checked_thinking(thinking, thinking_budget, variables)
        if thinking is not None:
            variables |= dict.fromkeys(SWITCHES, thinking)

        dialect = self._dialect(self._source if chat_template is None else chat_template, has_tools=bool(offer.tools))
        prompt, media = dialect.render(history, offer.descriptions, variables)
        reasoning = dialect.reasoning or (THINK if thinking or self._has_think_token else None)
        if reasoning and thinking is False and _ends_with(prompt, reasoning.opening):
            prompt = _extended(prompt, f"\n{reasoning.closing}\n\n")
        layout = Layout(
            spell=self._spell,
            reasoning=reasoning,
            begins_in_reasoning=reasoning is not None and _ends_with(prompt, reasoning.opening),
            calls=dialect.calls if offer.tools else FALLBACK,
            tools=offer.tools,
        )
        if offer.tools or constraint is not None:
            thinks = _will_think(prompt, layout, dialect.switch if thinking is None else thinking)
            prompt, layout, constraint = self._constrained(prompt, layout, offer, constraint, thinks)
        limit = self._budget(budget, thinking_budget_message, layout)
        return Turn(prompt, media, constraint, layout, offer, _key(prompt, history), limit)

    def _mark(self, attachment: Attachment) -> Placeholder:
        attachment.require_among(self._media_markers, self._model.why_no_projector)
        return Placeholder(attachment, self._media_markers)

    def _dialect(self, given: object, *, has_tools: bool) -> Dialect:
        if given is None:
            if has_tools and self._tool_use_dialect:
                return self._tool_use_dialect
            if not (source := self._model.chat_template):
                raise ValueError("the model has no chat template: it can only continue a text")
            return self._dialect_of(source)
        if not isinstance(given, str):
            raise TypeError(f"chat_template must be a str, not {type(given).__name__}")
        if "{{" not in given and "{%" not in given:
            raise ValueError(f"chat_template must be the text of a Jinja template, not {given[:40]!r}")
        try:
            return self._dialect_of(given.removeprefix("\ufeff"))
        except ModelFormatError as error:
            raise ValueError(str(error)) from None

    def _constrained(
        self, prompt: Prompt, layout: Layout, offer: Offer, answer: Constraint | None, thinks: bool | None
    ) -> tuple[Prompt, Layout, Constraint]:
        from llama.chat.grammar import reply_grammar
        from llama.constraints import Constraint

        if answer is None or offer.needs_call:
            # Where text is free, to shut out reasoning would only have the model write it as text.
            may_reason = thinks is not False or not offer.needs_call
            grammar = reply_grammar(layout, offer, None, may_reason=may_reason)
        elif not offer.tools and (thinks is False or answer.lark is None):
            return self._delayed(prompt, layout, answer, bool(thinks))
        elif answer.lark is None:
            raise ValueError("GBNF cannot be combined with tools that are optional: use a JSON schema or a regex")
        else:
            layout = replace(layout, has_held_answer=bool(offer.tools))
            grammar = reply_grammar(layout, offer, answer.lark, may_reason=thinks is not False)
        layout = replace(layout, is_held=answer is not None or offer.needs_call)
        return prompt, layout, Constraint.from_lark(self._model, grammar)

    def _delayed(
        self, prompt: Prompt, layout: Layout, answer: Constraint, thinks: bool
    ) -> tuple[Prompt, Layout, Constraint]:
        """The caller's constraint as it is, from the start or from a marker. The prompt settles whether one comes."""
        reasoning = layout.reasoning
        if reasoning is None or not thinks:
            return _extended(prompt, _answer_opening(reasoning)), replace(layout, reasoning=None), answer
        if not layout.begins_in_reasoning:
            prompt = _extended(prompt, reasoning.opening + reasoning.padding)
        marker = self._spell.atoms(self._spell(reasoning.closing + _answer_opening(reasoning)))[-1]
        delayed = answer.after(marker, required=True, spaces=_SPACE_AFTER_REASONING)
        return prompt, replace(layout, begins_in_reasoning=True), delayed

    def _budget(self, tokens: int | None, message: object, layout: Layout) -> Budget | None:
        if not isinstance(message, str):
            raise TypeError(f"thinking_budget_message must be a str, not {type(message).__name__}")
        if tokens is None or (reasoning := layout.reasoning) is None:
            return None
        if reasoning.closing in message:
            raise ValueError(f"thinking_budget_message cannot hold {reasoning.closing}, which is added to it")
        closing = reasoning.padding + reasoning.closing + ("" if layout.tools else _answer_opening(reasoning))
        return Budget(tokens, self._tokenize(message + closing, plain=[0, len(message.encode())] if message else []))

    @cached_property
    def _tool_use_dialect(self) -> Dialect | None:
        """That of the file's second template, unless its format is unknown: the fallback needs a plain one."""
        source = self._model.metadata().get("tokenizer.chat_template.tool_use")
        dialect = self._dialect_of(source) if isinstance(source, str) else None
        return dialect if dialect and dialect.calls is not FALLBACK else None

    @cached_property
    def _has_think_token(self) -> bool:
        return any(self._model.name(token) == THINK.opening for token in self._tokenize(THINK.opening))

    def _tokenize(self, text: str, plain: Sequence[int] = ()) -> list[int]:
        return self._model.tokenize(text.encode(), False, plain)


def _dialect(special_tokens: Mapping[str, str], markers: list[str], of_media: Markers, source: str) -> Dialect:
    return Dialect(ChatTemplate(source, special_tokens, [*markers, *of_media.values()]), of_media)


def _checked_variables(options: object) -> dict[str, Any]:
    if options is None:
        return {}
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        raise TypeError("template_options must map the names of a template's variables to their values")
    if taken := options.keys() & {"messages", "tools"}:
        raise ValueError(f"template_options cannot set {min(taken)}, which is an argument of its own")
    return dict(options)


def _checked_thinking(
    thinking: bool | None, budget: int | None, variables: Mapping[str, Any]
) -> tuple[bool | None, int | None]:
    """The switch and the budget, made to agree: no thinking is a budget of 0."""
    if budget is not None:
        budget = integer("thinking_budget", budget, 0, sys.maxsize)
    if thinking is None:
        thinking = next((variables[name] for name in SWITCHES if isinstance(variables.get(name), bool)), None)
    else:
        thinking = flag("thinking", thinking)
    return (False, 0) if thinking is False or budget == 0 else (thinking, budget)


def _will_think(prompt: Prompt, layout: Layout, switch: bool | None) -> bool | None:
    """None if only the model knows."""
    reasoning = layout.reasoning
    if reasoning is None or layout.begins_in_reasoning:
        return layout.begins_in_reasoning
    if reasoning.is_framed:
        return switch is not False
    return False if _ends_with(prompt, reasoning.closing) else switch


def _ends_with(prompt: Prompt, phrase: str) -> bool:
    return prompt.text.rstrip().endswith(phrase)


def _extended(prompt: Prompt, text: str) -> Prompt:
    return prompt._replace(text=prompt.text + text)


def _answer_opening(reasoning: ReasoningFormat | None) -> str:
    return reasoning.answers[0] if reasoning and reasoning.is_framed else ""


def _key(prompt: Prompt, history: list[Message]) -> str:
    """It differs from every earlier turn's, even if a client drops old messages until the prompt is the same."""
    ids = [call.get("id") for message in history for call in message.get("tool_calls", ())]
    return hashlib.blake2b(f"{ids}{prompt.text}".encode(errors="surrogatepass")).hexdigest()
