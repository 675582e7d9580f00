"""Turns a checkpoint's tokenizer files and chat templates into GGUF metadata."""

import io
import logging
from pathlib import Path

import numpy as np

from llama.convert.files import quote, read_small_file
from llama.convert.vocabulary_json import add_token, read_tokenizer_json
from llama.convert.vocabulary_parts import (
    STORED_SPACE,
    Json,
    Kind,
    Token,
    Vocabulary,
    expect,
    member,
    objects,
    read_json,
)
from llama.convert.vocabulary_proto import read_tokenizer_model
from llama.convert.vocabulary_rwkv import read_rwkv_vocabulary
from llama.convert.vocabulary_tekken import read_tekken
from llama.errors import ModelFormatError, UnsupportedModelError

logger = logging.getLogger(__name__)

# A role's name in transformers and in GGUF, which has its own spelling.
ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "sep": "seperator", "pad": "padding", "mask": "mask"}
RWKV_FILE = "rwkv_vocab_v20230424.txt"
PADDING_SCORE = -1e4  # Other engines let Unigram choose unused tokens.


def read_vocabulary(folder: Path, n_vocab: int) -> dict[str, object]:
    """Every `tokenizer.*` key of a checkpoint, with the tokens padded to the embedding's `n_vocab` rows."""
    settings = read_json(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:  # Newer checkpoints keep everything in the one file.
        settings |= read_json(folder / "special_tokens_map.json")
    config = read_json(folder / "config.json")
    generation = read_json(folder / "generation_config.json")
    layers = (member(config, "text_config", Json()), config, generation)
    stated = {key: value for layer in layers for key, value in layer.items() if value is not None}

    if (folder / RWKV_FILE).exists():  # It is complete, and the settings beside it often contradict it.
        vocabulary = read_rwkv_vocabulary(folder / RWKV_FILE)
    else:
        vocabulary = _read_tokenizer(folder, settings, family=member(config, "model_type", ""))
        _add_listed_tokens(vocabulary, folder, settings)
        _assign_roles(vocabulary, settings, stated)
    tokens = _fit(vocabulary, n_vocab)

    keys: dict[str, object] = {
        "tokenizer.ggml.model": vocabulary.model,
        "tokenizer.ggml.pre": vocabulary.pre,
        "tokenizer.ggml.tokens": [_stored_text(token, vocabulary.model) for token in tokens],
        "tokenizer.ggml.token_type": np.array([token.kind for token in tokens], np.int32),
        "tokenizer.ggml.add_bos_token": vocabulary.add_bos,
        "tokenizer.ggml.add_eos_token": vocabulary.add_eos,
        "tokenizer.ggml.add_sep_token": vocabulary.add_sep,
        "tokenizer.ggml.add_space_prefix": vocabulary.add_space_prefix,
        **{f"tokenizer.{name}": value for name, value in vocabulary.options.items()},
    }
    if vocabulary.model in ("llama", "t5"):
        keys["tokenizer.ggml.scores"] = np.array([token.score for token in tokens], np.float32)
    if vocabulary.merges is not None:
        keys["tokenizer.ggml.merges"] = vocabulary.merges
    for role, token_id in vocabulary.roles.items():
        if 0 <= token_id < n_vocab:
            keys[f"tokenizer.ggml.{ROLES.get(role, role)}_token_id"] = np.uint32(token_id)
    templates = _read_templates(folder, settings) or vocabulary.templates
    return keys | _own_keys(vocabulary, tokens) | _template_keys(templates)


def _read_tokenizer(folder: Path, settings: Json, family: str) -> Vocabulary:
    if (path := folder / "tokenizer.json").exists():
        return read_tokenizer_json(path, keep_merges=family.startswith("gemma4"))
    if not (path := folder / "tokenizer.model").exists() and not (path := folder / "spiece.model").exists():
        if (path := folder / "tekken.json").exists():
            return read_tekken(path)
        raise ModelFormatError(f"{folder} has neither tokenizer.json nor tokenizer.model nor tekken.json")
    vocabulary = read_tokenizer_model(path)
    # These settings count only where there is no tokenizer.json to say it.
    is_t5 = path.name == "spiece.model"
    vocabulary.add_bos = member(settings, "add_bos_token", "bos" in vocabulary.roles and not is_t5)
    vocabulary.add_eos = member(settings, "add_eos_token", is_t5)
    if is_t5:
        _add_sentinels(vocabulary, member(settings, "extra_ids", 100))
    vocabulary.add_space_prefix = member(settings, "add_prefix_space", vocabulary.add_space_prefix)
    if vocabulary.add_space_prefix and not member(settings, "legacy", True):
        vocabulary.prepend_scheme = "first"
    return vocabulary


def _add_sentinels(vocabulary: Vocabulary, count: int) -> None:
    """T5's tokens for masked spans, which count down after the learned ones."""
    if count > (size := len(vocabulary.tokens)):
        raise ModelFormatError(f"tokenizer_config.json has {count} extra_ids, which is more than its {size} tokens")
    for number in range(count):
        vocabulary.tokens[size + count - 1 - number] = Token(f"<extra_id_{number}>", Kind.CONTROL)


def _add_listed_tokens(vocabulary: Vocabulary, folder: Path, settings: Json) -> None:
    for text, token_id in read_json(folder / "added_tokens.json").items():
        if expect(token_id, int, "an id in added_tokens.json") not in vocabulary.tokens:
            add_token(vocabulary, token_id, {"content": text})
    for key, entry in member(settings, "added_tokens_decoder", Json()).items():
        if not key.isdecimal() or len(key) > 10:
            raise ModelFormatError(f"tokenizer_config.json has an added token with the id {key!r}")
        add_token(vocabulary, int(key), expect(entry, dict, "an added token in tokenizer_config.json"))


def _assign_roles(vocabulary: Vocabulary, settings: Json, config: Json) -> None:
    ids = {token.text: token_id for token_id, token in vocabulary.tokens.items() if token.text}
    for role in ROLES:
        if (name := _token_name(settings.get(f"{role}_token"))) in ids:
            _reserve(vocabulary.tokens[ids[name]])
            if role not in vocabulary.fixed_roles:
                vocabulary.roles[role] = ids[name]
        elif stated := _stated_ids(config, role):
            vocabulary.roles.setdefault(role, stated[0])

    for key in ("additional_special_tokens", "extra_special_tokens"):
        listed = settings.get(key)
        for entry in listed.values() if isinstance(listed, dict) else member(settings, key, list[object]()):
            if (name := _token_name(entry)) in ids:
                _reserve(vocabulary.tokens[ids[name]])

    # The token that the settings end with must stop generation, even where another has taken its role.
    stops = [*_stated_ids(config, "eos"), ids.get(_token_name(settings.get("eos_token")), -1)]
    vocabulary.stops = sorted({token_id for token_id in stops if token_id >= 0} - {vocabulary.roles.get("eos")})


def _token_name(entry: object) -> str:
    name = entry.get("content") if isinstance(entry, dict) else entry
    return "" if name is None else expect(name, str, "a special token's name")


def _stated_ids(config: Json, role: str) -> list[int]:
    key = f"{role}_token_id"
    value = config.get(key)
    listed = value if isinstance(value, list) else [] if value is None else [value]
    return [expect(token_id, int, key) for token_id in listed]


def _reserve(token: Token) -> None:
    # A single character that is borrowed for padding must go on being text.
    if token.kind in (Kind.NORMAL, Kind.USER_DEFINED) and len(token.text) > 1:
        token.kind = Kind.CONTROL


def _fit(vocabulary: Vocabulary, n_vocab: int) -> list[Token]:
    """One token for each row of the embedding."""
    if not vocabulary.tokens:
        raise ModelFormatError("the tokenizer has no tokens")
    added = {"bos": vocabulary.add_bos, "eos": vocabulary.add_eos}
    for role, is_added in added.items():
        if is_added and not 0 <= vocabulary.roles.get(role, -1) < n_vocab:
            raise ModelFormatError(f"the tokenizer adds a {role.upper()} token that the model does not have")
    if any(slot.token >= n_vocab for slot in vocabulary.pair):
        raise ModelFormatError("the tokenizer adds a token to pairs of texts that the model does not have")
    for token_id, token in vocabulary.tokens.items():
        if 0 <= token_id < n_vocab:
            continue
        problem = f"the token {token.text!r} has id {token_id}, but the model has {n_vocab} embeddings"
        if token_id < 0 or token.kind not in (Kind.CONTROL, Kind.USER_DEFINED):
            raise ModelFormatError(problem)
        logger.warning("%s, so it is left out", problem)
    return [vocabulary.tokens.get(row) or Token(f"[PAD{row}]", Kind.UNUSED, PADDING_SCORE) for row in range(n_vocab)]


def _stored_text(token: Token, model: str) -> str:
    """GGUF marks the WordPiece tokens that begin a word, where a checkpoint marks those that do not."""
    if model != "bert" or token.kind != Kind.NORMAL:
        return token.text
    if not token.text.startswith("##") or token.text == "##":
        return STORED_SPACE + token.text
    if token.text[2:-1].startswith(STORED_SPACE):
        raise UnsupportedModelError(f"GGUF cannot tell the token {quote(token.text)} from one that begins a word")
    return token.text[2:]


def _own_keys(vocabulary: Vocabulary, tokens: list[Token]) -> dict[str, object]:
    """What the standard keys cannot say. Other engines pass over these."""
    late = [i for i, token in enumerate(tokens) if token.normalized and token.kind == Kind.USER_DEFINED]
    lists = {
        "eog_token_ids": [token_id for token_id in vocabulary.stops if token_id < len(tokens)],
        "lstrip_token_ids": [token_id for token_id, token in enumerate(tokens) if token.lstrip],
        "rstrip_token_ids": [token_id for token_id, token in enumerate(tokens) if token.rstrip],
        "normalized_token_ids": late if vocabulary.normalizer else [],
        "pair_token_ids": [slot.token for slot in vocabulary.pair],
        "pair_token_types": [slot.type for slot in vocabulary.pair],
    }
    keys: dict[str, object] = {
        f"tokenizer.llama_engine.{name}": np.array(ids, np.int32) for name, ids in lists.items() if ids
    }
    keys["tokenizer.llama_engine.normalizer"] = " ".join(vocabulary.normalizer)
    if vocabulary.prepend_scheme:
        keys["tokenizer.llama_engine.prepend_scheme"] = vocabulary.prepend_scheme
    return keys


def _read_templates(folder: Path, settings: Json) -> dict[str, str]:
    """Chat templates by name. Files of their own take the place of those in JSON."""
    files = {path.stem: path for path in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    if (path := folder / "chat_template.jinja").exists():
        files["default"] = path
    if files:
        return {name: _read_text(path) for name, path in files.items()}

    source = settings if settings.get("chat_template") else read_json(folder / "chat_template.json")
    stated = source.get("chat_template")
    if isinstance(stated, list):
        stated = {member(entry, "name", "default"): entry.get("template") for entry in objects(source, "chat_template")}
    elif not isinstance(stated, dict):
        stated = {"default": stated} if stated else {}
    return {
        expect(name, str, "a chat template's name"): expect(template, str, "a chat template")
        for name, template in stated.items()
    }


def _read_text(path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_small_file(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ModelFormatError(f"{path} is not UTF-8: {error}") from error


def _template_keys(templates: dict[str, str]) -> dict[str, object]:
    names = [name for name in templates if name != "default"]
    keys: dict[str, object] = {f"tokenizer.chat_template.{name}": templates[name] for name in names}
    if names:
        keys["tokenizer.chat_templates"] = names
    if "default" in templates:
        keys["tokenizer.chat_template"] = templates["default"]
    return keys
