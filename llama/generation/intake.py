"""From a caller's arguments to a request. Every mistake is found here, before anything is computed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from llama._arguments import integer, token_ids
from llama._forks import cached_property
from llama._native.context import ContextHandle
from llama._sampler_options import meant_option
from llama.chat.calls import ChatOptions
from llama.generation.options import GenerateOptions, Messages, Prompt, ReplyOptions
from llama.generation.prompts import tokenize_prompt, tokenize_source, tokenize_turn
from llama.generation.request import Request
from llama.sampler import Sampler, constraint_of, fresh_chain

if TYPE_CHECKING:
    from llama.chat.turn import Chat, Turn
    from llama.media.cache import MediaCache


class Intake:
    """Makes the requests for one context. Threads may share it."""

    def __init__(self, context: ContextHandle, default_sampler: Sampler, media: MediaCache) -> None:
        self._model = context.model
        self._media = media
        self._n_ctx = context.longest
        self._decoder_start = context.decoder_start
        self._default_sampler = default_sampler

    def for_prompt(self, prompt: Prompt, sampler: Sampler | None, options: Mapping[str, Any]) -> Request:
        _require_known(options, GenerateOptions.__optional_keys__)
        if _is_messages(prompt):
            raise TypeError("the prompt must be text or token ids: for messages, use chat() or stream_chat()")
        ids = self._tokenize(prompt) if isinstance(prompt, str) else token_ids("prompt", prompt)
        return self._request(ids, self._or_default(sampler), None, **options)

    def for_chat(self, messages: Messages, sampler: Sampler | None, options: Mapping[str, Any]) -> Request:
        _require_known(options, ReplyOptions.__optional_keys__)
        sampler = self._or_default(sampler)
        of_chat = {name: value for name, value in options.items() if name in ChatOptions.__optional_keys__}
        rest = {name: value for name, value in options.items() if name not in of_chat}
        turn = self._chat.turn(messages, constraint=constraint_of(sampler), **of_chat)
        if not turn.media:
            return self._request(self._tokenize(*turn.prompt), sampler, turn, **rest)
        ids, media = tokenize_turn(self._media, turn, self._n_ctx)
        return self._request(ids, sampler, turn, media=media, **rest)

    @cached_property
    def _chat(self) -> Chat:
        from llama.chat.turn import Chat

        return Chat(self._model)

    def _or_default(self, sampler: Sampler | None) -> Sampler:
        return self._default_sampler if sampler is None else sampler

    def _tokenize(self, text: str, plain: Sequence[int] = ()) -> list[int]:
        tokenize = tokenize_prompt if self._decoder_start is None else tokenize_source
        return tokenize(self._model, text, plain)

    def _request(
        self, ids: Iterable[SupportsIndex], sampler: Sampler, turn: Turn | None, choice: int = 0, **options: Any
    ) -> Request:
        own, choice = constraint_of(sampler), integer("choice", choice, 0)
        return Request(
            self._model,
            ids,
            fresh_chain(sampler, self._model.n_vocab, constraint=turn.constraint if turn else own, choice=choice),
            n_ctx=self._n_ctx,
            parser=turn.parser(choice) if turn else None,
            is_constrained=own is not None,
            decoder_start=self._decoder_start,
            **options,
        )


def _require_known(options: Mapping[str, Any], known: Collection[str]) -> None:
    for name in options:
        if name in known:
            continue
        if name in ChatOptions.__optional_keys__:
            raise TypeError(f"{name} is an option of chat() and stream_chat()")
        meant = "temperature" if name == "do_sample" else meant_option(name, known)
        if meant in known:
            raise TypeError(f"unexpected keyword argument {name!r}: did you mean {meant}?")
        if meant:
            fault = f"{name} is" if meant == name else f"unexpected keyword argument {name!r}: {meant} is"
            raise TypeError(f"{fault} an option of the sampler: pass llama.Sampler(model, {meant}=...)")
        raise TypeError(f"unexpected keyword argument {name!r}: the options are {', '.join(sorted(known))}")


def _is_messages(prompt: object) -> bool:
    first = prompt[0] if isinstance(prompt, (list, tuple)) and prompt else prompt
    return isinstance(first, Mapping)
