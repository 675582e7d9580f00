"""A model's weights and vocabulary."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

from llama._arguments import flag, integer, token_ids
from llama._forks import cached_property
from llama._native.library import has_gpu
from llama._native.media import MODALITIES, media_marker
from llama._native.model import ModelHandle
from llama._owner import Owner
from llama._placement import ExpertCache, SplitMode, placement_settings
from llama.embedding import Embedder, Settings
from llama.media.cache import MediaCache

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Model(Owner[ModelHandle]):
    """A loaded model. Any number of threads and contexts may share it.

    Args:
        source: A GGUF file, a checkpoint folder, "org/repo" or "org/repo:QUANT". Checkpoints are converted once.
        mmproj: The projector with which it takes images or audio: a file, or a folder or "org/repo" that has one.
            None: that of the source, if it has one. False: none.
        image_max_tokens: Shrink each image to at most so many vectors, or as few as the model allows.
        n_gpu_layers: The most layers to put on GPUs, if there are any. "auto", "all" or -1: as many as fit.
        device: "cpu", "reference" for the scalar oracle, or GPUs such as "vulkan" or "cuda:0,cuda:1". An absent one is
            an error. None: as the environment's LLAMA_DEVICE says, or else the fastest.
        room_for: The context that the GPUs keep room for: its n_ctx, or a dict of `Context`'s n_ctx, n_ubatch,
            n_seq_max, type_k, type_v, swa_full, n_checkpoints and speculation, and `decode`'s all_logits.
            None: up to 8,192 tokens.
        vram_budget: The most that the model and its contexts may take of each GPU: bytes, or a size such as "6G".
        cpu_moe: Keep the experts on the CPU: all of them, or those of the first so many layers.
        expert_cache: Whether a GPU that has no room for all the experts keeps those used most. "repeatable" changes
            them only between steps, so that the same calls give the same bits. "frozen" also stops once it is full.
        stream_from: Matrices that a GPU has no room for pass through it for prompts of at least so many tokens.
            "auto": from where that is measured to pay. "off": never.
        split_mode: "layer" gives each GPU whole layers, as do "row" and "tensor". "none" uses only `main_gpu`.
        main_gpu: Counts among the model's GPUs. It takes all the layers if it has the room.
        tensor_split: Each GPU's share of the layers. None: by the room that each has.
        vocab_only: Load no weights, to tokenize or to read metadata.
        repack: Lay the weights out for speed, if they fit in memory. The results are the same bits either way.
        use_mmap: If false, always copy the weights into memory.
        check_tensors: Refuse weights that are not finite.
        progress: Show the progress of a download or a conversion on stderr.
    """

    _embedder: Embedder | None = None
    _media: MediaCache | None = None

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        mmproj: str | os.PathLike[str] | Literal[False] | None = None,
        image_max_tokens: int | None = None,
        n_gpu_layers: int | Literal["auto", "all"] = "auto",
        device: str | None = None,
        room_for: int | Mapping[str, Any] | None = None,
        vram_budget: int | str | None = None,
        cpu_moe: bool | int = False,
        expert_cache: ExpertCache = "on",
        stream_from: int | Literal["auto", "off"] = "auto",
        split_mode: SplitMode = "layer",
        main_gpu: int = 0,
        tensor_split: Iterable[float] | None = None,
        vocab_only: bool = False,
        repack: bool = True,
        use_mmap: bool = True,
        check_tensors: bool = False,
        progress: bool = True,
    ) -> None:
        from llama.convert import named_projector, resolve_model
        from llama.convert.projector_files import search_projector

        # Mistakes are found before what may be a long download.
        options = placement_settings(
            device,
            n_gpu_layers,
            split_mode,
            main_gpu,
            tensor_split,
            vram_budget,
            cpu_moe,
            expert_cache,
            stream_from,
            room_for,
        )
        options |= {
            "vocab_only": flag("vocab_only", vocab_only),
            "repack": flag("repack", repack),
            "use_mmap": flag("use_mmap", use_mmap),
            "check_tensors": flag("check_tensors", check_tensors),
        }
        if "\0" in os.fsdecode(source):
            raise ValueError("the model's name holds a NUL character")
        if not (mmproj is None or mmproj is False or isinstance(mmproj, (str, os.PathLike))):
            raise TypeError(f"mmproj must be a path, None or False, not {type(mmproj).__name__}")
        if image_max_tokens is not None:
            image_max_tokens = integer("image_max_tokens", image_max_tokens, 1)
        progress = flag("progress", progress)
        if mmproj == "":
            raise ValueError("the projector's name is empty")
        projector = named_projector(mmproj, progress=progress) if mmproj and not vocab_only else None
        self._path: Path = resolve_model(source, progress=progress)
        why_none = "it is turned off, by mmproj=False or --no-mmproj"
        if mmproj is None and not vocab_only:
            projector, why_none = search_projector(source, self._path, progress=progress)
        options |= {"mmproj": projector and os.fsencode(projector), "mmproj_is_optional": mmproj is None}
        self._reference = ModelHandle(os.fsencode(self._path), **options)
        self._reference.why_no_projector = why_none
        self._embedder = Embedder(self._reference)
        self._media = MediaCache(self._reference, image_max_tokens)
        if options["n_gpu_layers"] > 0 and device is None and not vocab_only and not has_gpu():
            logging.getLogger("llama").warning("there is no GPU to put layers on, so the model runs on the CPU")

    def __repr__(self) -> str:
        return f"<llama.Model {str(self._path)!r}{', closed' if self.closed else ''}>"

    def close(self) -> None:
        """Give the memory back, as soon as nothing else is using it. Closing twice is harmless."""
        super().close()
        self._embedder = self._media = None

    @property
    def path(self) -> Path:
        """The GGUF file that was loaded."""
        return self._path

    @property
    def modalities(self) -> frozenset[str]:
        """What its messages may hold: "text", and with a projector "image" or "audio"."""
        return frozenset({"text", *(kind for kind in MODALITIES if media_marker(self._handle, kind))})

    @property
    def n_vocab(self) -> int:
        return self._handle.n_vocab

    @property
    def n_ctx_train(self) -> int:
        """The context length that the model was trained for."""
        return self._handle.n_ctx_train

    @property
    def n_embd(self) -> int:
        return self._handle.n_embd

    @property
    def n_layer(self) -> int:
        return self._handle.n_layer

    @property
    def n_gpu_layers(self) -> int:
        """The layers that went to GPUs."""
        return self._handle.n_gpu_layers

    @property
    def placement(self) -> str:
        """One line that says where the layers went, and which ops fell back to the CPU."""
        return self._handle.placement

    @property
    def n_params(self) -> int:
        return self._handle.n_params

    @property
    def n_bytes(self) -> int:
        """The size of the weights."""
        return self._handle.n_bytes

    @property
    def chat_template(self) -> str | None:
        """The Jinja source of the model's chat template."""
        return self._handle.chat_template

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The file's keys. Values are numbers, booleans, strings, and lists of those."""
        _ = self._handle
        return self._metadata

    @cached_property
    def _metadata(self) -> Mapping[str, Any]:
        return MappingProxyType(self._handle.metadata())

    def tokenize(self, text: str, add_special: bool = True, parse_special: bool = False) -> list[int]:
        """Turn text into token ids.

        `add_special` adds BOS and EOS if the model wants them. `parse_special` reads the names of control tokens,
        such as "<|im_end|>", as those tokens and not as text.
        """
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}")
        plain = () if flag("parse_special", parse_special) else None
        return self._handle.tokenize(text.encode(), flag("add_special", add_special), plain)

    def detokenize(self, ids: Iterable[SupportsIndex], *, special: bool = False) -> str:
        """Turn token ids into text, with U+FFFD for bytes that are not UTF-8. `special` names the control tokens."""
        return self._handle.detokenize(token_ids("ids", ids), flag("special", special)).decode(errors="replace")

    def is_eog(self, token: SupportsIndex) -> bool:
        """Whether the token ends generation."""
        return self._handle.is_eog(token)

    def embed(
        self,
        texts: Iterable[str],
        *,
        normalize: bool = True,
        pooling: Literal["mean", "cls", "last"] | None = None,
        truncate: bool = False,
        n_ctx: int | None = None,
        n_threads: int | None = None,
        n_ubatch: int | None = None,
    ) -> NDArray[np.float32]:
        """A vector for each text, float32[len(texts), n_embd]. On the CPU, other texts change no bit of it.

        Args:
            texts: The names of control tokens in them stay text.
            normalize: Scale each vector to unit length, so that a dot product is a cosine.
            pooling: How the tokens' vectors become one. None: as the model says.
            truncate: Cut the end off a text that is too long, which is otherwise a ContextFullError.
            n_ctx: The most tokens in one text, with the special ones. None: the model's own length.
            n_threads: None: the cores that the process may use.
            n_ubatch: The tokens to compute at once. It changes speed and memory, and does not limit a text.
        """
        embedder = self._open_embedder()
        settings = Settings.checked(embedder.model, pooling, n_ctx, n_threads, n_ubatch)
        return embedder.embed(texts, settings, normalize, truncate)

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        truncate: bool = False,
        n_ctx: int | None = None,
        n_threads: int | None = None,
        n_ubatch: int | None = None,
    ) -> NDArray[np.float32]:
        """How relevant a reranker finds each document to the query: float32[len(documents)], in their order.

        A score is the classifier's logit, or the probability of "yes" from a model that answers yes or no. Any other
        classifier with several labels gives a column for each. The options are embed()'s, and apply to each pair.
        """
        embedder = self._open_embedder()
        settings = Settings.checked(embedder.model, "rank", n_ctx, n_threads, n_ubatch)
        return embedder.rerank(query, documents, settings, truncate)

    def _open_embedder(self) -> Embedder:
        embedder = self._embedder
        _ = self._handle  # close() drops this first
        assert embedder is not None
        return embedder


def handle_of(model: object) -> ModelHandle:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a llama.Model, not {type(model).__name__}")
    return model._handle


def media_of(model: Model) -> MediaCache:
    media = model._media
    _ = model._handle  # close() drops this first
    assert media is not None
    return media
