"""Reads the modules that sentence-transformers runs after a model."""

import logging
from pathlib import Path
from typing import Any

from llama.convert.files import quote, read_json, read_json_object
from llama.errors import ModelFormatError, UnsupportedModelError

logger = logging.getLogger(__name__)

POOLING_FOLDER = "1_Pooling"
MODULE_FILES = (
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    f"{POOLING_FOLDER}/config.json",
)
# Older releases save a flag for each mode, and newer ones its name.
MODE_OF_FLAG = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


def read_modules(folder: Path, label: str) -> dict[str, Any]:
    """What they add to config.json. Normalizing is left to whoever asks for embeddings."""
    if not (path := folder / "modules.json").exists():
        return {}
    modules = read_json(path)
    if not isinstance(modules, list) or not all(isinstance(module, dict) for module in modules):
        raise ModelFormatError(f"'{path}' does not hold a list of modules")
    known = [("Transformer", ""), ("Pooling", POOLING_FOLDER), ("Normalize", None)]
    for index, module in enumerate(modules):
        kind, place = str(module.get("type")), module.get("path", "")
        usual_kind, usual_place = known[index] if index < len(known) else ("", "")
        is_usual = kind.startswith("sentence_transformers.") and kind.rpartition(".")[2] == usual_kind
        if not is_usual or usual_place not in (None, place):
            raise UnsupportedModelError(
                f"the modules.json of '{label}' has the module {quote(kind)} in {quote(place)}, which is not supported"
            )

    _check_text_settings(folder, label)
    if len(modules) < 2:
        return {}
    return {"sentence_transformers": {"pooling_mode": _pooling_mode(folder / POOLING_FOLDER / "config.json")}}


def _pooling_mode(path: Path) -> str:
    settings = read_json_object(path)
    stated = settings.get("pooling_mode")
    flags = [name.removeprefix("pooling_mode_") for name, on in settings.items() if "pooling_mode_" in name and on]
    modes = stated if isinstance(stated, list) else [stated] if stated else [MODE_OF_FLAG.get(f, f) for f in flags]
    if not modes:
        raise ModelFormatError(f"'{path}' names no pooling mode")
    return " and ".join(map(str, modes))


def _check_text_settings(folder: Path, label: str) -> None:
    def setting(file: str, name: str) -> object:
        return read_json_object(folder / file).get(name) if (folder / file).exists() else None

    if setting("sentence_bert_config.json", "do_lower_case") and not setting("tokenizer_config.json", "do_lower_case"):
        raise UnsupportedModelError(f"'{label}' has do_lower_case outside its tokenizer, which is not supported")
    if name := setting("config_sentence_transformers.json", "default_prompt_name"):
        logger.warning("'%s' expects its prompt %s before each text: add it yourself", label, quote(name))
