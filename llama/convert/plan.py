"""Matches a checkpoint's tensors with those that the architecture needs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from llama._native.gguf import LayoutTensor, block_size
from llama.convert.config import Config
from llama.convert.files import quote, quote_some
from llama.convert.packed import FP8, MXFP4
from llama.convert.recipes import Piece, Recipe, split
from llama.convert.weights import FLOAT_SIZES, StoredTensor
from llama.errors import ModelFormatError, UnsupportedModelError

logger = logging.getLogger(__name__)

# Where a multimodal checkpoint keeps its language model. Its other tensors are then left out.
LANGUAGE_PREFIXES = {"model.language_model.": "model.", "model.text_model.": "model.", "language_model.": ""}
HEADS = ("lm_head.", "score.", "mtp.")
# What some checkpoints store although it follows from config.json, and a multi-token head that is not kept.
IGNORED = ["*rotary_emb.*inv_freq", "*rotary_emb.cos_cached", "*rotary_emb.sin_cached", "mtp.*"]
# A multi-token head may have copies of these, which the file does without.
SHARED_WITH_DRAFT_HEAD = {"embed_tokens": "token_embd.weight", "shared_head_head": "output.weight"}


@dataclass(frozen=True)
class PlannedTensor:
    """A tensor of the GGUF file, and where its values come from."""

    role: LayoutTensor
    type: str
    recipe: Recipe
    sources: list[StoredTensor]

    def pieces(self, label: str) -> Iterator[Piece]:
        return self.recipe.pieces(self.role, self.sources, label)


def plan_tensors(stored: dict[str, StoredTensor], config: Config, weight_type: str, label: str) -> list[PlannedTensor]:
    stored = by_usual_names(stored, config)
    if config.tied:
        _tie_embeddings(config.layout, stored, label)
    if config.draft_layer is not None:
        _drop_draft_copies(config, stored)
    return match_tensors(stored, config.layout, weight_type, label, is_tied=config.tied)


def match_tensors(
    stored: dict[str, StoredTensor], layout: list[LayoutTensor], weight_type: str, label: str, *, is_tied: bool = False
) -> list[PlannedTensor]:
    """Each stored tensor must have a use, and each role that is not optional a tensor."""
    chosen = [(role, *_choose_recipe(role, stored)) for role in layout]
    chosen = [(role, recipe, names) for role, recipe, names in chosen if _is_expected(role, names, stored, is_tied)]
    needed = dict.fromkeys(name for _, _, names in chosen for name in names)
    if missing := [name for name in needed if name not in stored]:
        raise ModelFormatError(f"'{label}' lacks the tensor {quote_some(missing)}, which its config.json calls for")
    if unused := [tensor.name for name, tensor in stored.items() if name not in needed]:
        raise UnsupportedModelError(
            f"'{label}' has the tensor {quote_some(unused)}, which the model in its config.json does not use"
        )

    plan = [
        PlannedTensor(role, _type_for(role, weight_type, sources), recipe, sources)
        for role, recipe, names in chosen
        for sources in [[stored[name] for name in names]]
    ]
    for tensor in plan:
        for source in tensor.sources:
            if source.dtype not in {*FLOAT_SIZES, FP8, MXFP4}:
                raise UnsupportedModelError(
                    f"the tensor {quote(source.name)} of '{label}' is {source.dtype}; "
                    f"only {', '.join(FLOAT_SIZES)}, and FP8 or MXFP4 with their scales, can be converted"
                )
        tensor.recipe.check(tensor.role, tensor.sources, label)
    return plan


def has_draft_head(stored: dict[str, StoredTensor], config: Config) -> bool:
    """One that is of use: a classifier may store it still, but predicts no tokens."""
    if config.draft_layer is None or all(role.name != "output.weight" for role in config.layout):
        return False
    return any(name.startswith(f"model.layers.{config.draft_layer}.") for name in by_usual_names(stored, config))


def by_usual_names(stored: dict[str, StoredTensor], config: Config | None = None) -> dict[str, StoredTensor]:
    if any(name.startswith(tuple(LANGUAGE_PREFIXES)) for name in stored):
        kept = (*LANGUAGE_PREFIXES, *HEADS)
        stored = {renamed(name, LANGUAGE_PREFIXES): t for name, t in stored.items() if name.startswith(kept)}
    if any(name.startswith(("embed_tokens.", "layers.")) for name in stored):  # a bare decoder, as embedders are
        stored = {name if name.startswith(HEADS) else f"model.{name}": tensor for name, tensor in stored.items()}
    stored = {renamed(name, config.renames if config else {}): tensor for name, tensor in stored.items()}
    stored = {_with_modern_suffix(name): tensor for name, tensor in stored.items()}
    patterns = IGNORED + (config.ignored if config else [])
    return {name: tensor for name, tensor in stored.items() if not any(fnmatchcase(name, p) for p in patterns)}


def _with_modern_suffix(name: str) -> str:
    """The first BERT checkpoints have TensorFlow's names."""
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


def renamed(name: str, prefixes: dict[str, str]) -> str:
    return next((new + name.removeprefix(old) for old, new in prefixes.items() if name.startswith(old)), name)


def _choose_recipe(role: LayoutTensor, stored: dict[str, StoredTensor]) -> tuple[Recipe, list[str]]:
    """The first whose tensors are there, or else the first."""
    recipes = map(Recipe.parse, role.recipes.split("|"))
    options = [(recipe, recipe.source_names(role, stored.__contains__)) for recipe in recipes]
    return next((option for option in options if all(name in stored for name in option[1][:1])), options[0])


def _is_expected(role: LayoutTensor, names: list[str], stored: dict[str, StoredTensor], is_tied: bool) -> bool:
    if not role.optional or (role.name == "output.weight" and not is_tied):
        return True
    return all(name in stored for name in names[:1])


def _tie_embeddings(layout: list[LayoutTensor], stored: dict[str, StoredTensor], label: str) -> None:
    """Leaves one copy of a shared matrix, under the embedding's name. Checkpoints store it under either or both."""
    roles = {role.name: role for role in layout}
    if "output.weight" not in roles:
        return
    (embedding,), (output,) = (
        _choose_recipe(roles[name], stored)[1] for name in ("token_embd.weight", "output.weight")
    )
    if output not in stored:
        return
    if embedding not in stored or _are_equal(stored[embedding], stored[output]):
        stored.setdefault(embedding, stored.pop(output))
    else:
        logger.warning("'%s' ties its embeddings, but %s differs from them, so both are kept", label, output)


def _drop_draft_copies(config: Config, stored: dict[str, StoredTensor]) -> None:
    roles = {role.name: role for role in config.layout}
    for own, shared in SHARED_WITH_DRAFT_HEAD.items():
        names = f"blk.{config.draft_layer}.nextn.{own}.weight", shared
        (copy,), (original,) = (_choose_recipe(roles[name], stored)[1] for name in names)
        if copy in stored and original in stored and _are_equal(stored[copy], stored[original]):
            del stored[copy]


def _are_equal(first: StoredTensor, second: StoredTensor) -> bool:
    if first.shape != second.shape or not {first.dtype, second.dtype} <= FLOAT_SIZES.keys():
        return False
    return all(np.array_equal(first.read(*piece), second.read(*piece)) for piece in split(first.count, 1))


def _type_for(role: LayoutTensor, weight_type: str, sources: list[StoredTensor]) -> str:
    if any(source.dtype == MXFP4 for source in sources):
        return MXFP4
    if role.quant_class == "exact":
        return "F32"
    return weight_type if role.shape[0] % block_size(weight_type) == 0 else "F16"
