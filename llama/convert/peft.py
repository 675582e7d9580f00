"""Writes a PEFT adapter as a GGUF file, with its factors arranged as the base model's matrices are."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from llama._native.gguf import Header, LayoutTensor, Writer, encode
from llama.convert.config import Config
from llama.convert.files import quote, quote_some, read_json_object
from llama.convert.plan import by_usual_names
from llama.convert.recipes import Recipe, Values
from llama.convert.repository import Repository
from llama.convert.resolve import open_repository
from llama.convert.source import parse_source
from llama.convert.weights import FLOAT_SIZES, StoredTensor, list_tensors
from llama.errors import LlamaError, ModelFormatError, UnsupportedModelError

FACTOR = re.compile(r"(.+)\.lora_(?:embedding_)?([AB])(?:\.weight)?")
# Settings that change what the factors mean.
REFUSED = (
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "arrow_config",
    "kasa_config",
    "alora_invocation_tokens",
    "layer_replication",
    "target_parameters",
)
# Ways to start that change the base's weights, as PEFT does again whenever it loads such an adapter.
BASE_CHANGING_STARTS = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")
# PEFT adapts T5's one table apart for each of its uses, and Muse Glimmer's after the norm that follows it.
UNUSUAL_TABLES = ("t5", "muse-glimmer")
# Every family arranges these as its metadata implies. For any other, it takes the base's config.json to know.
PLAIN = re.compile(r"(token_embd|output|blk\.\d+\.(attn_(q|k|v|output)|ffn_(gate|up|down)))\.weight")


@dataclass(frozen=True)
class Module:
    """One adapted module of the checkpoint, which multiplies by up @ down too."""

    name: str
    down: StoredTensor
    up: StoredTensor

    @property
    def is_table(self) -> bool:
        return ".lora_embedding_" in self.down.name


def write_adapter(
    repository: Repository, settings_path: Path, weights: Path, base: Path, output: Path, *, progress: bool
) -> None:
    label, settings, model = repository.label, read_json_object(settings_path), Header(base, all_parts=True)
    _check_settings(settings, label)
    architecture = model.metadata()["general.architecture"]
    stored = {name.removeprefix("base_model.model."): tensor for name, tensor in list_tensors([weights]).items()}

    modules = _modules(by_usual_names(stored), label)
    targets = _targets(model.layout(), modules)
    doubtful = _unused(modules, targets) + [
        found[0].name for role, _, found in targets if not PLAIN.fullmatch(role.name)
    ]
    if doubtful:
        config = _base_config(repository, settings, doubtful[0], progress=progress)
        if (trained_for := config.metadata["general.architecture"]) != architecture:
            raise ModelFormatError(
                f"'{label}' is for a {quote(trained_for)} model, and this one is {quote(architecture)}"
            )
        modules = _modules(by_usual_names(stored, config), label)
        targets = _targets(config.layout, modules)
    if unused := _unused(modules, targets):
        raise ModelFormatError(f"'{label}' adapts {quote_some(unused)}, which is no matrix of this model")
    tables = [module.name for module in modules.values() if module.is_table]
    if tables and architecture in UNUSUAL_TABLES:
        raise UnsupportedModelError(f"'{label}' adapts the table {quote(tables[0])}, which {architecture} cannot take")

    header = Header()
    header.set("general.architecture", architecture)
    header.set("general.type", "adapter")
    header.set("general.name", repository.name)
    header.set("adapter.type", "lora")
    alpha = _alpha(settings, "", label)
    header.set("adapter.lora.alpha", np.float32(alpha))
    data = []
    for role, recipe, sources in targets:
        if len({module.down.shape[0] for module in sources}) > 1:
            raise UnsupportedModelError(f"in '{label}', the experts of {role.name} differ in rank")
        downs, ups = [], []
        for module in sources:
            down, up = _factors(role, recipe, module, label)
            downs.append(down)
            # A file has one alpha, so any other scale is folded into the weights.
            ups.append(up * np.float32(_scale(settings, module, label) * module.down.shape[0] / alpha))
        for suffix, values in (("lora_a", np.concatenate(downs)), ("lora_b", np.concatenate(ups))):
            if not np.isfinite(values).all():
                raise ModelFormatError(f"in '{label}', the factors of {quote(sources[0].name)} are not finite")
            header.add_tensor(f"{role.name}.{suffix}", "F32", values.shape[::-1][: max(len(role.shape), 2)])
            data.append(encode("F32", values.ravel()))
    with Writer(header, output) as writer:
        for piece in data:
            writer.write(piece)


def _check_settings(settings: dict[str, Any], label: str) -> None:
    if (kind := settings.get("peft_type", "LORA")) != "LORA":
        raise UnsupportedModelError(f"'{label}' is a {quote(kind)} adapter, and only LoRA is supported")
    if used := [name for name in REFUSED if settings.get(name)]:
        raise UnsupportedModelError(f"'{label}' has {used[0]}, which is not supported")
    if str(start := settings.get("init_lora_weights")).lower().startswith(BASE_CHANGING_STARTS):
        raise UnsupportedModelError(
            f"'{label}' has init_lora_weights {quote(start)}, which changes its base too: merge the two with PEFT"
        )


def _modules(stored: dict[str, StoredTensor], label: str) -> dict[str, Module]:
    parts: dict[str, dict[str, StoredTensor]] = {}
    for name, tensor in stored.items():
        if name.endswith(".base_layer.weight"):  # PEFT saves an adapted table's own weights too.
            continue
        if not (match := FACTOR.fullmatch(name)) or len(tensor.shape) != 2 or tensor.dtype not in FLOAT_SIZES:
            raise UnsupportedModelError(f"'{label}' has the tensor {quote(tensor.name)}, which is not a LoRA factor")
        parts.setdefault(match[1], {})[match[2]] = tensor
    if not parts:
        raise ModelFormatError(f"'{label}' has no tensors")
    for name, pair in parts.items():
        if len(pair) != 2 or not 0 < pair["A"].shape[0] == pair["B"].shape[1]:
            raise ModelFormatError(f"in '{label}', the factors of {quote(name)} are not a pair")
    return {name: Module(name, pair["A"], pair["B"]) for name, pair in parts.items()}


Target = tuple[LayoutTensor, Recipe, list[Module]]


def _targets(layout: list[LayoutTensor], modules: dict[str, Module]) -> list[Target]:
    return [target for role in layout if role.name.endswith(".weight") for target in _target(role, modules)]


def _target(role: LayoutTensor, modules: dict[str, Module]) -> Iterator[Target]:
    for recipe in map(Recipe.parse, role.recipes.split("|")):
        names = recipe.source_names(role, modules.__contains__)
        if names and not recipe.each and all(name in modules for name in names):
            yield role, recipe, [modules[name] for name in names]
            return


def _unused(modules: dict[str, Module], targets: list[Target]) -> list[str]:
    return sorted(modules.keys() - {module.name for _, _, sources in targets for module in sources})


def _base_config(repository: Repository, settings: dict[str, Any], module: str, *, progress: bool) -> Config:
    if "config.json" in repository.files:
        return Config(repository.fetch("config.json"), repository.label, reads_weights=False)
    name = settings.get("base_model_name_or_path") or ""
    try:
        with open_repository(parse_source(str(name)).place, progress=progress) as base:
            return Config(base.fetch("config.json"), base.label, reads_weights=False)
    except LlamaError as error:
        raise type(error)(
            f"to place {quote(module)}, '{repository.label}' needs a copy of its base's config.json: {error}"
        ) from error


def _alpha(settings: dict[str, Any], module: str, label: str) -> float:
    """PEFT takes each key of alpha_pattern for a regular expression. Only plain endings of names are honoured here."""
    patterns = settings.get("alpha_pattern") or {}
    if not isinstance(patterns, dict) or not all(re.fullmatch(r"\^?[\w.]+", key) for key in patterns):
        raise UnsupportedModelError(f"'{label}' has an alpha_pattern that is more than names, which is not supported")
    fits = (value for key, value in patterns.items() if f".^{module}".endswith(f".{key}") or module == key)
    alpha = next(fits, settings.get("lora_alpha", 8))
    if type(alpha) not in (int, float) or not 0 < alpha < 1e30:
        raise ModelFormatError(f"in '{label}', lora_alpha is {quote(alpha)}, but must be a positive number")
    return float(alpha)


def _scale(settings: dict[str, Any], module: Module, label: str) -> float:
    match = FACTOR.fullmatch(module.down.name.removeprefix("base_model.model."))
    assert match is not None
    rank = module.down.shape[0]
    return _alpha(settings, match[1], label) / (math.sqrt(rank) if settings.get("use_rslora") else rank)


def _factors(role: LayoutTensor, recipe: Recipe, module: Module, label: str) -> tuple[Values, Values]:
    """lora_a and lora_b, for each matrix that the recipe makes of the module."""
    down, up = (tensor.read(0, tensor.count).reshape(tensor.shape) for tensor in (module.down, module.up))
    outs, ins = _origins(role, recipe, module, label)
    by_row, by_column, rows, columns = up, down.T, outs, ins
    if outs[0, 0, 0] != outs[0, 0, -1]:  # The file's matrix is the module's, transposed.
        by_row, by_column, rows, columns = by_column, by_row, columns, rows
    rows_stay_whole = not recipe.steps or ((rows == rows[:, :, :1]).all() and (columns == columns[:, :1]).all())
    if not (recipe.only_moves and rows_stay_whole):
        raise UnsupportedModelError(f"'{label}' adapts {quote(module.name)}, which this model stores in another form")
    by_row, by_column = by_row[rows[:, :, 0].astype(int)], by_column[columns[:, 0].astype(int)]
    return (by_row, by_column) if module.is_table else (by_column.swapaxes(1, 2), by_row)


def _origins(role: LayoutTensor, recipe: Recipe, module: Module, label: str) -> tuple[Values, Values]:
    """Each weight's output and input in the module, as [matrix, row, column], from trying the recipe on those."""
    shape = module.up.shape[0], module.down.shape[1]
    transposed = module.is_table or recipe.steps[:1] == (("transpose", ()),)  # as a table and a Conv1D store theirs
    numbers = (np.broadcast_to(each, shape) for each in np.indices(shape, np.float32, sparse=True))
    wrong = ModelFormatError(
        f"in '{label}', {quote(module.name)} is {shape[0]} by {shape[1]}, which does not fit this model"
    )
    try:
        outs, ins = (recipe.apply(each.T if transposed else each) for each in numbers)
    except (ValueError, IndexError) as error:
        raise wrong from error
    if not recipe.makes(role, outs.shape):
        raise wrong
    stacked = (-1, *(*role.shape, 1)[1::-1])
    return outs.reshape(stacked), ins.reshape(stacked)
