"""Running a model: its memory of the tokens so far, and generation."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, SupportsIndex, Unpack

from llama._arguments import flag, integer, token_ids
from llama._forks import watch_forks
from llama._native.context import ContextHandle
from llama._native.library import max_sequences
from llama._owner import Owner
from llama._settings import DEFAULT_CHECKPOINTS, KvType, RopeScaling, memory_settings, rope_settings
from llama.adapter import Adapters, scaled_handles
from llama.errors import ContextFullError
from llama.generation.intake import Intake
from llama.generation.options import GenerateOptions, Messages, Prompt, ReplyOptions
from llama.generation.request import Request
from llama.generation.results import Chunk, Completion, join_chunks
from llama.generation.stepper import Outcome, Run, Stepper
from llama.model import Model, handle_of, media_of
from llama.sampler import Sampler
from llama.speculation import SpeculationCounters, SpeculationLike, make_speculator
from llama.traffic import WeightTraffic

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Context(Owner[ContextHandle]):
    """The tokens that a model has seen, in one or more sequences. Calls from several threads take turns.

    Args:
        model: It stays in memory for as long as the context is open.
        n_ctx: The tokens it can hold, over all sequences. Memory is taken as it fills. None: the model's own length,
            or as much as its GPUs have room for.
        n_threads: None: the cores that the process may use.
        n_ubatch: The most tokens to compute at once. It changes speed and memory, and on the CPU never results.
        n_seq_max: Sequences are numbered from 0 to one less than this.
        speculation: Where generation gets guesses at the tokens ahead: "lookup", "head", a smaller `Model`, or a
            `Speculation`. It changes speed, and on the CPU never results.
        type_k, type_v: How keys and values are kept: "f16", or the smaller and less exact "q8_0" or "q4_0".
        swa_full: Keep what slides out of a model's window. It takes more memory, and stepping back computes nothing.
        n_checkpoints: The most checkpoints that each sequence of a recurrent or windowed model keeps, up to 1024.
        rope_scaling: "none", "linear" or "yarn". For this and the rest, None is the model's own.
        rope_freq_base: The base of RoPE's frequencies.
        rope_freq_scale: Multiplies positions: 0.25 stretches the context four times.
        yarn_orig_ctx: The length that the model was trained on, before any stretching.
        yarn_ext_factor: How far the fast frequencies stay as they were trained, from 0 to 1.
        yarn_attn_factor: Multiplies cosines and sines.
        yarn_beta_fast, yarn_beta_slow: The turns over that length above which a frequency is fast, and below, slow.
    """

    _parts: tuple[Intake, Stepper] | None = None

    def __init__(
        self,
        model: Model,
        n_ctx: int | None = None,
        n_threads: int | None = None,
        *,
        n_ubatch: int | None = None,
        n_seq_max: int = 1,
        speculation: SpeculationLike = None,
        type_k: KvType = "f16",
        type_v: KvType = "f16",
        swa_full: bool = False,
        n_checkpoints: int = DEFAULT_CHECKPOINTS,
        rope_scaling: RopeScaling | None = None,
        rope_freq_base: float | None = None,
        rope_freq_scale: float | None = None,
        yarn_orig_ctx: int | None = None,
        yarn_ext_factor: float | None = None,
        yarn_attn_factor: float | None = None,
        yarn_beta_fast: float | None = None,
        yarn_beta_slow: float | None = None,
    ) -> None:
        settings = memory_settings(type_k, type_v, swa_full, n_checkpoints) | rope_settings(
            rope_scaling,
            yarn_orig_ctx,
            yarn_ext_factor,
            rope_freq_base=rope_freq_base,
            rope_freq_scale=rope_freq_scale,
            yarn_attn_factor=yarn_attn_factor,
            yarn_beta_fast=yarn_beta_fast,
            yarn_beta_slow=yarn_beta_slow,
        )
        handle = ContextHandle(
            handle_of(model),
            n_ctx=0 if n_ctx is None else integer("n_ctx", n_ctx, 1),
            n_threads=0 if n_threads is None else integer("n_threads", n_threads, 1),
            n_ubatch=0 if n_ubatch is None else integer("n_ubatch", n_ubatch, 1),
            n_seq_max=integer("n_seq_max", n_seq_max, 1, max_sequences()),
            settings=settings,
        )
        intake = Intake(handle, Sampler(model), media_of(model))
        self._parts = intake, Stepper(handle, make_speculator(speculation, handle))
        self._reference = handle
        watch_forks(self)

    def close(self) -> None:
        """Give the memory back, as soon as nothing else is using it. Closing twice is harmless."""
        super().close()
        self._parts = None

    @property
    def n_ctx(self) -> int:
        return self._handle.n_ctx

    @property
    def n_threads(self) -> int:
        return self._handle.n_threads

    @property
    def n_ubatch(self) -> int:
        return self._handle.n_ubatch

    @property
    def n_seq_max(self) -> int:
        return self._handle.n_seq_max

    @property
    def speculation_counters(self) -> SpeculationCounters | None:
        """What speculation has done so far. None if the context has none."""
        speculator = parts_of(self)[1].speculator
        return speculator.counters if speculator else None

    @property
    def traffic(self) -> WeightTraffic:
        """The hits of a GPU's expert cache, and the weights uploaded for this context, so far."""
        return WeightTraffic(*self._handle.traffic)

    def decode(self, ids: Iterable[SupportsIndex], all_logits: bool = False, seq: int = 0) -> NDArray[np.float32]:
        """Add tokens to a sequence: all of them or, if this raises, none.

        Returns the logits after the last, float32[n_vocab], or with `all_logits` those after each,
        float32[len(ids), n_vocab]. They are the caller's to keep.
        """
        if all_logits is False and (logits := self._handle.decode_one(ids, seq)) is not None:
            return logits
        return self._handle.decode({self._sequence(seq): token_ids("ids", ids)}, flag("all_logits", all_logits))[0]

    def decode_batch(
        self, batch: Mapping[int, Iterable[SupportsIndex]], all_logits: bool = False
    ) -> dict[int, NDArray[np.float32]]:
        """Like decode(), for several sequences in one pass: takes {seq: ids} and returns {seq: logits}."""
        if not isinstance(batch, Mapping):
            raise TypeError(f"batch must map sequences to their token ids, and is a {type(batch).__name__}")
        if not batch:
            raise ValueError("the batch is empty")
        runs = {self._sequence(seq): token_ids(f"batch[{seq}]", ids) for seq, ids in batch.items()}
        return dict(zip(runs, self._handle.decode(runs, flag("all_logits", all_logits)), strict=True))

    def encode(self, ids: Iterable[SupportsIndex], seq: int = 0) -> int:
        """Empty a sequence of an encoder-decoder model, and make `ids` the input that its decoder attends to.

        Returns the token that the decoder starts from, to pass to decode().
        """
        self._handle.encode(self._sequence(seq), token_ids("ids", ids))
        assert self._handle.decoder_start is not None
        return self._handle.decoder_start

    def tokens(self, seq: int = 0) -> list[int]:
        """The tokens that a sequence holds."""
        return self._handle.tokens(self._sequence(seq))

    def truncate(self, length: int, seq: int = 0) -> None:
        """Keep only the first `length` tokens of a sequence.

        A recurrent or windowed model may return to a checkpoint, and compute the rest again when it is next needed.
        An image whose tokens see each other, as Gemma's do, must be kept whole or not at all.
        """
        self._handle.truncate(self._sequence(seq), integer("length", length, 0))

    def checkpoint(self, seq: int = 0) -> None:
        """Let a recurrent or windowed model return to where a sequence now ends, with nothing to compute again."""
        self._handle.checkpoint(self._sequence(seq))

    def remove(self, start: int, stop: int, seq: int = 0) -> None:
        """Drop tokens[start:stop] of a sequence, to make room, and move the later ones down.

        Those keep what they drew from the dropped tokens, so results are not those of decoding what is left afresh.
        """
        start = integer("start", start, 0)
        self._handle.remove(self._sequence(seq), start, integer("stop", stop, start))

    def copy_sequence(self, source: int, target: int) -> None:
        """Replace `target` with a copy of `source`. The two share their memory as far as they agree."""
        self._handle.copy(self._sequence(source), self._sequence(target))

    def reset(self) -> None:
        """Empty every sequence."""
        self._handle.reset()

    def save_state(self, path: str | os.PathLike[str], seq: int | None = None) -> None:
        """Write every sequence, or just one, to a file: its tokens, its memory and its checkpoints.

        It replaces only an empty file or another state.
        """
        self._handle.save(_file_name(path), None if seq is None else self._sequence(seq))

    def load_state(self, path: str | os.PathLike[str], seq: int | None = None) -> None:
        """Replace every sequence with those of a saved context, or `seq` with a sequence that was saved alone.

        The model, its adapters, the KV types and the RoPE settings must be the same. If this raises, nothing changes.
        """
        self._handle.load(_file_name(path), None if seq is None else self._sequence(seq))

    def set_adapters(self, adapters: Adapters) -> None:
        """Run with these LoRA adapters from now on: one, several, {adapter: scale}, or None.

        A change empties every sequence, since what they hold was computed with the old weights.
        """
        self._handle.use_adapters(scaled_handles(adapters))

    def generate(
        self, prompt: Prompt, sampler: Sampler | None = None, **options: Unpack[GenerateOptions]
    ) -> Completion:
        """Continue a prompt in sequence 0, reusing whatever start of it the sequence already holds.

        An encoder-decoder model reads the prompt with its encoder, and writes a new text.

        Args:
            prompt: The whole prompt: token ids, or text in which the names of control tokens are those tokens.
            sampler: A fresh clone of it is used, so it is left as it is. None: `Sampler(model)`.
            max_tokens: None: go on until the model stops or the context is full.
            stop: Strings that end the text, and are left out of it. A control token's name stops at that token.
            logprobs: Give each new token's log-probability, and those of this many best tokens, from 0 to 1024.
            prompt_logprobs: Likewise for the prompt's tokens, which are then all computed again.
            choice: Which of several replies this is. Each draws differently from the same seed.
        """
        with self._handle.lock:
            return join_chunks(self.stream(prompt, sampler, **options))

    def stream(
        self, prompt: Prompt, sampler: Sampler | None = None, **options: Unpack[GenerateOptions]
    ) -> Iterator[Chunk]:
        """Like generate(), a token at a time. To cancel, stop iterating."""
        return self._run(parts_of(self)[0].for_prompt(prompt, sampler, options))

    def chat(self, messages: Messages, sampler: Sampler | None = None, **options: Unpack[ReplyOptions]) -> Completion:
        """Like generate(), for the assistant's reply to a whole conversation of {"role": ..., "content": ...}.

        The model's own template lays the messages out. Whatever they say stays text, and is never a control token.
        Content may also be a list of text, images and audio, as in docs/media.md.
        The reply is split into text, reasoning and tool calls. Stop strings and the sampler's constraint apply to the
        text alone.

        Args:
            tools: Typed functions, or OpenAI's descriptions of them.
            tool_choice: "auto", "none", "required", or the one tool to call.
            parallel_tool_calls: Whether one reply may make several calls.
            thinking: Turn the model's reasoning on or off. None: as its template has it.
            thinking_budget: The most tokens to reason for.
            thinking_budget_message: What is added to reasoning that the budget cuts short.
            template_options: More variables for the template.
            chat_template: Jinja text to use in place of the model's own.
        """
        with self._handle.lock:
            return join_chunks(self.stream_chat(messages, sampler, **options))

    def stream_chat(
        self, messages: Messages, sampler: Sampler | None = None, **options: Unpack[ReplyOptions]
    ) -> Iterator[Chunk]:
        """Like chat(), a token at a time. To cancel, stop iterating."""
        return self._run(parts_of(self)[0].for_chat(messages, sampler, options))

    def _after_fork(self) -> None:
        """A call on another thread will never end in the child, and may have left the memory half written."""
        if self.closed:
            return
        if self._handle.lock.acquire(blocking=False):
            self._handle.lock.release()
        else:
            self._why_closed = "was in use on another thread when this process was forked: make another"
            self.close()

    def _sequence(self, seq: int) -> int:
        n_seq_max = self._handle.n_seq_max
        try:
            return integer("seq", seq, 0, n_seq_max - 1)
        except ValueError as error:
            raise ValueError(f"{error}: the context was made with n_seq_max={n_seq_max}") from None

    def _run(self, request: Request) -> Iterator[Chunk]:
        if not request.needs_model:
            yield request.finish("length")
        run = None
        while not request.is_finished:
            run, outcome = self._step(request, run)
            for item in outcome:
                if isinstance(item, BaseException):
                    raise item
                yield item

    def _step(self, request: Request, run: Run | None) -> tuple[Run, Outcome]:
        """A stream stays right whatever the context does between its steps."""
        stepper = parts_of(self)[1]
        with stepper.context.lock:
            if run is None or not stepper.is_intact(run):
                run = stepper.start(0, request)
            try:
                return run, stepper.step({run: run.piece(stepper.context.n_segment)})[run]
            except ContextFullError:  # Other sequences have the rest of the room.
                if request.n_written == 0:
                    raise
                return run, [request.finish("length")]


def parts_of(context: Context) -> tuple[Intake, Stepper]:
    parts = context._parts
    _ = context._handle  # close() drops this first
    assert parts is not None
    return parts


def _file_name(path: str | os.PathLike[str]) -> bytes:
    from llama.convert.files import expand_home

    name = os.fsencode(expand_home(path))
    if b"\0" in name:
        raise ValueError("a path cannot hold a NUL character")
    return name
