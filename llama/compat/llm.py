"""llama-cpp-python's `Llama`."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from llama._arguments import integer
from llama._forks import cached_property
from llama._native.sampler import infill_tokens
from llama._placement import sizes_among
from llama.adapter import Adapter
from llama.compat import keywords, responses
from llama.compat.callbacks import StoppingCriteria
from llama.compat.chat_formats import chat_format_named
from llama.compat.evaluation import Evaluator
from llama.compat.grammar import LlamaGrammar
from llama.compat.keywords import Sampling, chosen
from llama.compat.responses import Json
from llama.compat.tokenizer import LlamaTokenizer
from llama.context import Context
from llama.errors import ContextFullError, ModelNotFoundError
from llama.generation import join_chunks, tokenize_prompt
from llama.model import Model, handle_of

if TYPE_CHECKING:
    from llama.speculation.options import SpeculationLike

logger = logging.getLogger("llama")

Stop = str | Iterable[str] | None


class TooManyTokensError(ContextFullError, ValueError):
    """Programs that were written for llama-cpp-python catch this as a ValueError."""


class Llama(Evaluator):
    """A model with one context, for one thread at a time. docs/compat.md describes each keyword."""

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        *,
        n_gpu_layers: int = 0,
        device: str | None = None,
        split_mode: int = 1,
        main_gpu: int = 0,
        tensor_split: list[float] | None = None,
        vocab_only: bool = False,
        use_mmap: bool = True,
        seed: int | None = -1,
        n_ctx: int = 0,
        n_batch: int | None = None,
        n_ubatch: int | None = None,
        n_threads: int | None = None,
        n_threads_batch: int | None = None,
        rope_scaling_type: int | None = -1,
        type_k: int | None = None,
        type_v: int | None = None,
        swa_full: bool | None = None,
        logits_all: bool = False,
        embedding: bool = False,
        pooling_type: int = -1,
        last_n_tokens_size: int = 64,
        lora_path: str | os.PathLike[str] | None = None,
        lora_scale: float = 1.0,
        chat_format: str | None = None,
        mmproj: str | os.PathLike[str] | Literal[False] | None = False,
        image_max_tokens: int | None = None,
        draft_model: SpeculationLike = None,
        spm_infill: bool = False,
        verbose: bool = True,
        **others: Any,
    ) -> None:
        rope = {name: others.pop(name, own) for name, own in keywords.ROPE_OVERRIDES.items()}
        if embedding:
            others.pop("f16_kv", None)  # An embedder keeps no cache from call to call, and LangChain passes False.
        if others.get("chat_handler") is not None:
            raise ValueError("chat_handler is not supported: for images, pass its clip_model_path as mmproj=")
        keywords.check_fixed(others, keywords.FIXED_AT_LOADING)
        n_threads, n_threads_batch = (None if count == -1 else count for count in (n_threads, n_threads_batch))
        if n_threads and n_threads_batch and n_threads != n_threads_batch:
            raise ValueError("n_threads and n_threads_batch must be the same: one count serves both")
        sizes = {"n_batch": n_batch, "n_ubatch": n_ubatch}
        self._sizes: Json = {
            "n_threads": n_threads or n_threads_batch or None,
            "n_ubatch": min((integer(name, size, 1) for name, size in sizes.items() if size is not None), default=None),
        }
        options: Json = {
            "n_ctx": integer("n_ctx", n_ctx, 0) or None,
            "type_k": chosen("type_k", type_k, keywords.KV_TYPES),
            "type_v": chosen("type_v", type_v, keywords.KV_TYPES),
            "swa_full": bool(swa_full),
            "rope_scaling": chosen("rope_scaling_type", rope_scaling_type, keywords.ROPE_SCALINGS),
            "speculation": draft_model,
            **{name: value for name, value in rope.items() if value != keywords.ROPE_OVERRIDES[name]},
        }
        self._pooling: Any = chosen("pooling_type", pooling_type, keywords.POOLINGS)
        self._embeds, self._suffix_first = embedding, spm_infill
        self.chat_format, self.model_path, self.verbose = chat_format, os.fspath(model_path), verbose
        chat_format_named(chat_format)
        if embedding and (lora_path or options["rope_scaling"] or options.keys() & rope.keys()):
            raise ValueError("embedding=True is not supported together with lora_path or the RoPE keywords")

        model = Model(
            model_path,
            mmproj=mmproj,
            image_max_tokens=image_max_tokens,
            n_gpu_layers=n_gpu_layers,
            device=device,
            room_for=sizes_among(options | self._sizes | {"all_logits": bool(logits_all)}),
            split_mode=chosen("split_mode", split_mode, keywords.SPLIT_MODES),
            main_gpu=main_gpu,
            tensor_split=tensor_split,
            vocab_only=vocab_only,
            use_mmap=use_mmap,
            progress=verbose,
        )
        adapters = {Adapter(model, lora_path, progress=verbose): lora_scale} if lora_path else None
        options |= self._sizes

        def new_context() -> Context:
            context = Context(model, **options)
            context.set_adapters(adapters)
            return context

        super().__init__(model, new_context, seed=seed, last_n_tokens_size=last_n_tokens_size, logits_all=logits_all)
        n_ctx = n_ctx or model.n_ctx_train if vocab_only or embedding else self._context.n_ctx
        self.context_params = SimpleNamespace(n_ctx=n_ctx)
        if "rope_freq_base" in options:
            self._warn_of_another_rope_base(options["rope_freq_base"])

    @classmethod
    def from_pretrained(cls, repo_id: str, filename: str | None = None, **options: Any) -> Self:
        """Load the one file of a Hugging Face repository that matches a glob, or with None the usual choice."""
        from llama.convert.files import quote_some
        from llama.convert.quants import model_files
        from llama.convert.resolve import open_repository

        if filename is None:
            return cls(repo_id, **options)
        with open_repository(repo_id, progress=False) as repository:
            files = model_files(repository.files)
            if len(found := [file for file in files if fnmatchcase(file, filename)]) != 1:
                listed = quote_some(found or files, 20)
                raise ModelNotFoundError(f"{len(found)} models of '{repo_id}' match {filename!r}: choose from {listed}")
        return cls(f"{repo_id}:{found[0]}", **options)

    @cached_property
    def metadata(self) -> dict[str, str]:
        """The file's keys as text, without its arrays."""
        scalars = ((key, value) for key, value in self._model.metadata.items() if not isinstance(value, (list, tuple)))
        return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in scalars}

    def n_ctx(self) -> int:
        return int(self.context_params.n_ctx)

    def n_embd(self) -> int:
        return self._model.n_embd

    def n_vocab(self) -> int:
        return self._model.n_vocab

    def token_bos(self) -> int:
        return handle_of(self._model).special_tokens().get("bos", -1)

    def token_eos(self) -> int:
        return handle_of(self._model).special_tokens().get("eos", -1)

    def token_nl(self) -> int:
        return [-1, *self.tokenize(b"\n", add_bos=False)][-1]

    def tokenizer(self) -> LlamaTokenizer:
        return LlamaTokenizer(self)

    def tokenize(self, text: bytes, add_bos: bool = True, special: bool = False) -> list[int]:
        if not isinstance(text, bytes):
            raise TypeError(f"text must be bytes, not {type(text).__name__}")
        return handle_of(self._model).tokenize(text, add_bos, () if special else None)

    def detokenize(
        self, tokens: Sequence[int], prev_tokens: Sequence[int] | None = None, special: bool = False
    ) -> bytes:
        """The tokens' bytes. A text that begins with BOS loses the space that tokenizing put after it."""
        model = handle_of(self._model)
        begins = len(tokens) > 0 and tokens[0] == self.token_bos() and (prev_tokens is None or len(prev_tokens) == 0)
        if begins and not special:
            return model.detokenize(tokens, False)
        return b"".join(model.piece(token, special) for token in tokens)

    def create_completion(
        self,
        prompt: str | Sequence[int],
        suffix: str | None = None,
        max_tokens: int | None = 16,
        *,
        logprobs: int | None = None,
        echo: bool = False,
        stop: Stop = None,
        stream: bool = False,
        model: str | None = None,
        stopping_criteria: StoppingCriteria | None = None,
        **sampling: Unpack[Sampling],
    ) -> Any:
        """OpenAI's completion as a dictionary, or with `stream` an iterator of its chunks."""
        if stopping_criteria:
            sampling = keywords.with_stopping(sampling, stopping_criteria, self.token_eos())
        text = prompt if isinstance(prompt, str) else self.detokenize(prompt).decode(errors="replace")
        given = self._infill_prompt(prompt, suffix) if suffix else prompt
        if len(given) == 0 and self.token_bos() >= 0:
            given = [self.token_bos()]
        with _as_value_error():
            chunks = self._context.stream(
                given,
                self._sampler({"temperature": 0.8, **sampling}),
                max_tokens=_limit(max_tokens),
                stop=stop or None,
                logprobs=logprobs,
                prompt_logprobs=logprobs if echo else None,
            )
        first_piece = b""
        if echo and logprobs is not None:
            ids = tokenize_prompt(handle_of(self._model), given) if isinstance(given, str) else given
            first_piece = self.detokenize(ids[:1], special=ids[0] != self.token_bos())
        about = model or self.model_path, responses.Prompt(text, echo, first_piece)
        if stream:
            return responses.text_chunks(chunks, *about)
        return responses.text_completion(join_chunks(chunks), *about)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.create_completion(*arguments, **options)

    def create_chat_completion(
        self,
        messages: Sequence[Mapping[str, Any]],
        functions: Sequence[Mapping[str, Any]] | None = None,
        function_call: str | Mapping[str, Any] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        *,
        stream: bool = False,
        stop: Stop = None,
        response_format: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        model: str | None = None,
        logprobs: bool | None = None,
        top_logprobs: int | None = None,
        **sampling: Unpack[Sampling],
    ) -> Any:
        """OpenAI's chat completion as a dictionary, or with `stream` an iterator of its chunks."""
        as_function = bool(functions or function_call)
        if as_function and (tools or tool_choice):
            raise ValueError("give tools and tool_choice, or functions and function_call, not both")
        if top_logprobs and not logprobs:
            raise ValueError("top_logprobs needs logprobs=True")
        if response_format is not None and (grammar := LlamaGrammar.from_response_format(response_format)):
            if sampling.get("grammar") is not None:
                raise ValueError("give a grammar or a response_format, not both")
            sampling["grammar"] = grammar
        template, end_of_turn = chat_format_named(self.chat_format)
        stops = [stop] if stop and isinstance(stop, str) else list(stop or ())
        with _as_value_error():
            chunks = self._context.stream_chat(
                [_with_files(_with_tool_calls(each)) for each in messages]
                if isinstance(messages, (list, tuple))
                else messages,
                self._sampler({"temperature": 0.2, **sampling}),
                max_tokens=_limit(max_tokens),
                stop=[*stops, end_of_turn] if end_of_turn else stops,
                logprobs=(top_logprobs or 0) if logprobs else None,
                tools=tools or functions,
                tool_choice=tool_choice or function_call,
                parallel_tool_calls=not as_function,
                chat_template=template,
            )
        if stream:
            return responses.chat_chunks(chunks, model or self.model_path, as_function=as_function)
        return responses.chat_completion(join_chunks(chunks), model or self.model_path, as_function=as_function)

    def embed(
        self,
        input: str | Iterable[str],  # noqa: A002 (llama-cpp-python's name)
        normalize: bool = False,
        truncate: bool = True,
        return_count: bool = False,
    ) -> Any:
        """A vector for a text, or a list of them for a list. `return_count` pairs that with the number of tokens."""
        if not self._embeds:
            raise RuntimeError("to embed, make the Llama with embedding=True")
        texts = [input] if isinstance(input, str) else list(input)
        limit = min(self.n_ctx(), self._model.n_ctx_train)
        with _as_value_error():
            vectors = self._model.embed(
                texts, normalize=normalize, pooling=self._pooling, truncate=truncate, n_ctx=limit, **self._sizes
            ).tolist()
        counts = [len(self._model.tokenize(text)) for text in texts]
        if n_cut := sum(count > limit for count in counts):
            logger.warning("%d of %d texts were cut to %d tokens, from up to %d", n_cut, len(texts), limit, max(counts))
        result = vectors[0] if isinstance(input, str) else vectors
        return (result, sum(min(count, limit) for count in counts)) if return_count else result

    def create_embedding(self, input: str | Iterable[str], model: str | None = None) -> Json:  # noqa: A002 (as above)
        vectors, n_tokens = self.embed([input] if isinstance(input, str) else input, return_count=True)
        return responses.embedding_list(vectors, model or self.model_path, n_tokens)

    def _infill_prompt(self, prefix: str | Sequence[int], suffix: str) -> list[int]:
        model = handle_of(self._model)
        if (marks := infill_tokens(model)) is None:
            raise ValueError("a suffix needs a model that fills in the middle, and this one has no tokens for that")
        before = [marks[0], *(self._model.tokenize(prefix, False) if isinstance(prefix, str) else prefix)]
        after = [marks[1], *self._model.tokenize(suffix, False)]
        start = [self.token_bos()] if model.add_bos else []
        return [*start, *(after + before if self._suffix_first else before + after), marks[2]]

    def _warn_of_another_rope_base(self, base: float) -> None:
        """LangChain passes 10000 unless it is told otherwise, which is wrong for most models."""
        metadata = self._model.metadata
        if (own := metadata.get(f"{metadata['general.architecture']}.rope.freq_base", base)) != base:
            logger.warning("rope_freq_base=%g replaces the model's own %g: pass 0 to keep that", base, own)


@contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except ContextFullError as error:
        raise TooManyTokensError(str(error)) from None


def _limit(max_tokens: int | None) -> int | None:
    return None if max_tokens is None or integer("max_tokens", max_tokens, -(2**63), 2**63) <= 0 else max_tokens


def _with_files(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """llama-cpp-python's users name a local image by a file URL."""

    def opened(part: object) -> object:
        match part:
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url)} if url.startswith("file://"):
                return {"type": "image", "image": url}
        return part

    match message:
        case {"content": [*parts]} if message.get("role") != "tool":
            return {**message, "content": list(map(opened, parts))}
    return message


def _with_tool_calls(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """From the older form, in which an assistant has one `function_call` and a "function" answers it."""
    match message:
        case {"role": "function"}:
            return {**message, "role": "tool"}
        case {"function_call": {"name": _} as call, **rest} if not rest.get("tool_calls"):
            return {**rest, "tool_calls": [{"type": "function", "function": call}]}
    return message
