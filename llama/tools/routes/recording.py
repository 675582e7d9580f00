"""Makes traces."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from llama._arguments import flag, integer
from llama._native import routes
from llama.context import Context
from llama.model import Model
from llama.sampler import Sampler
from llama.tools.corpus import MIN_CHUNK_SIZE, Progress, cut_into_chunks
from llama.tools.routes.trace import MOST_CHOICES, Trace

_LOGIT_ROWS = 512  # The tokens whose logits are held at once.


class Recorder:
    """Records whatever a context runs inside a `with` block, on any device.

    Args:
        early: Also apply each router to the input of the one before. On a GPU that is slow.
    """

    def __init__(self, context: Context, *, early: bool = False) -> None:
        self._handle, self._early = context._handle, flag("early", early)

    def __enter__(self) -> Self:
        routes.start(self._handle, self._early)
        return self

    def __exit__(self, *_: object) -> None:
        routes.stop(self._handle)

    def trace(self, model: str = "", longest_decoded: int = 1) -> Trace:
        """All that has run so far. Each batch is a step, and a prompt if it is longer than `longest_decoded`."""
        fields = routes.recorded(self._handle)
        if fields["tokens"].size == 0:
            raise ValueError("the context has run nothing since the recording began")
        return Trace(model=model, is_prompt=fields["step_sizes"] > longest_decoded, **fields)


def record_reading(
    model: Model,
    texts: Sequence[str],
    *,
    n_ctx: int = 512,
    n_prompt: int | None = None,
    n_chunks: int | None = None,
    n_threads: int | None = None,
    early: bool = True,
    progress: Progress | None = None,
) -> Trace:
    """The routes of texts, as if the model were given the start of each chunk and wrote the rest.

    Args:
        n_ctx: The tokens in a chunk. Each starts from an empty context.
        n_prompt: How many of them are its prompt. None: a quarter.
        n_chunks: The most chunks to take from each text. None: all.
    """
    texts, n_ctx = _listed(texts), integer("n_ctx", n_ctx, MIN_CHUNK_SIZE)
    n_chunks = None if n_chunks is None else integer("n_chunks", n_chunks, 1)
    n_prompt = n_ctx // 4 if n_prompt is None else integer("n_prompt", n_prompt, 0, n_ctx - 1)
    is_prompt = []
    with Context(model, n_ctx, n_threads) as context, Recorder(context, early=early) as recorder:
        chunks = list(_chunks_of(model, texts, n_ctx, n_chunks))
        _refuse_too_many(context, len(chunks) * n_ctx)
        for done, chunk in enumerate(chunks):
            if progress:
                progress(done, len(chunks))
            context.reset()
            if n_prompt:
                context.decode(chunk[:n_prompt])
                is_prompt.append(True)
            for start in range(n_prompt, n_ctx, _LOGIT_ROWS):
                # The last layer runs only for tokens whose logits are wanted.
                context.decode(chunk[start : start + _LOGIT_ROWS], all_logits=True)
                is_prompt.append(False)
        trace = recorder.trace(_name_of(model))
    if progress:
        progress(len(chunks), len(chunks))
    return replace(trace, is_prompt=np.array(is_prompt)).in_steps_of(1)


def record_writing(
    model: Model,
    prompts: Sequence[str],
    max_tokens: int,
    *,
    chat: bool = False,
    sampler: Sampler | None = None,
    n_ctx: int | None = None,
    n_threads: int | None = None,
    early: bool = True,
    progress: Progress | None = None,
) -> Trace:
    """The routes of each prompt, and of what the model writes after it. With `chat`, each is a user's message."""
    prompts, max_tokens = _listed(prompts), integer("max_tokens", max_tokens, 2)
    in_prompt: list[bool] = []
    with Context(model, n_ctx, n_threads) as context, Recorder(context, early=early) as recorder:
        for done, prompt in enumerate(prompts):
            if progress:
                progress(done, len(prompts))
            context.reset()
            if chat:
                reply = context.chat([{"role": "user", "content": prompt}], sampler, max_tokens=max_tokens)
            else:
                reply = context.generate(prompt, sampler, max_tokens=max_tokens)
            if reply.finish_reason == "length" and reply.usage.completion_tokens < max_tokens:
                logging.getLogger("llama").warning("the context filled before reply %d was done", done + 1)
            in_prompt += [index < reply.usage.prompt_tokens for index in range(len(context.tokens()))]
        trace = recorder.trace(_name_of(model))
    if progress:
        progress(len(prompts), len(prompts))
    return replace(trace, is_prompt=np.array(in_prompt)[np.cumsum(trace.step_sizes) - 1])


def _listed(texts: Sequence[str]) -> list[str]:
    if isinstance(texts, str):
        raise TypeError("expected a list of texts, not one str")
    if not texts:
        raise ValueError("there is no text to record")
    return list(texts)


def _chunks_of(model: Model, texts: list[str], n_ctx: int, n_chunks: int | None) -> Iterator[list[int]]:
    for number, text in enumerate(texts, 1):
        try:
            yield from cut_into_chunks(model, text, n_ctx, n_chunks).tolist()
        except ValueError as error:
            if len(texts) == 1:
                raise
            raise ValueError(f"text {number} of {len(texts)}: {error}") from None


def _refuse_too_many(context: Context, n_tokens: int) -> None:
    """Or the recorder would say so only when it is full."""
    _, n_layers, n_used = routes.recorded(context._handle)["experts"].shape
    if n_tokens > (most := MOST_CHOICES // (n_layers * n_used)):
        raise ValueError(f"a trace of this model can hold {most} tokens, not {n_tokens}: take fewer chunks")


def _name_of(model: Model) -> str:
    return model.path.name.encode(errors="replace").decode()
