"""Reads tokenizer.model, the protocol buffer that sentencepiece_model.proto describes."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from llama.convert.files import read_small_file
from llama.convert.vocabulary_parts import STORED_SPACE, Kind, Token, Vocabulary
from llama.errors import ModelFormatError, UnsupportedModelError

T = TypeVar("T", int, bytes)
Message = dict[int, int | bytes]

# Wire types, and then the field numbers of ModelProto, SentencePiece, TrainerSpec and NormalizerSpec.
VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
PIECES, TRAINER, NORMALIZER = 1, 2, 3
TEXT, SCORE, KIND = 1, 2, 3
MODEL_TYPE, SPACE_AS_SUFFIX = 3, 24
ROLE_FIELDS = {"unk": (40, 0), "bos": (41, 1), "eos": (42, 2), "pad": (43, -1)}  # each with its default
CHARACTER_MAP, ADD_DUMMY_PREFIX, REMOVE_EXTRA_SPACES, ESCAPE_SPACES = 2, 3, 4, 5
MODEL_TYPES = {1: "Unigram", 2: "BPE", 3: "word", 4: "character"}
SCHEMES = {"Unigram": "t5", "BPE": "llama"}


def read_tokenizer_model(path: Path) -> Vocabulary:
    try:
        fields = list(_fields(read_small_file(path)))
        pieces = [_token(_message(value)) for number, value in fields if number == PIECES]
        if not pieces:
            raise ValueError("it has no pieces")
        trainer, normalizer = (_message(dict(fields).get(number, b"")) for number in (TRAINER, NORMALIZER))
        if unsupported := _unsupported_options(trainer, normalizer):
            raise UnsupportedModelError(f"{path} needs what is not supported: {', '.join(unsupported)}")
        roles = {role: _get(trainer, *field) for role, field in ROLE_FIELDS.items()}
        vocabulary = Vocabulary(
            dict(enumerate(pieces)),
            SCHEMES[_model_type(trainer)],
            add_space_prefix=bool(_get(normalizer, ADD_DUMMY_PREFIX, 1)),
            roles={role: token_id for role, token_id in roles.items() if 0 <= token_id < len(pieces)},
        )
        if vocabulary.model == "t5":
            _read_normalizer(normalizer, vocabulary)
    except (ValueError, struct.error) as error:
        raise ModelFormatError(f"{path} is not a SentencePiece model: {error}") from error
    return vocabulary


def _model_type(trainer: Message) -> str:
    return MODEL_TYPES.get(_get(trainer, MODEL_TYPE, 1), "unknown")


def _read_normalizer(normalizer: Message, vocabulary: Vocabulary) -> None:
    if table := _get(normalizer, CHARACTER_MAP, b""):
        vocabulary.normalizer.append("character_map")
        vocabulary.options["ggml.precompiled_charsmap"] = np.frombuffer(table, np.uint8)
    if trims := bool(_get(normalizer, REMOVE_EXTRA_SPACES, 1)):
        vocabulary.normalizer.append("trim_spaces")
    vocabulary.options["ggml.remove_extra_whitespaces"] = trims


def _unsupported_options(trainer: Message, normalizer: Message) -> list[str]:
    model_type = _model_type(trainer)
    options = {
        f"the {model_type} model type": model_type not in SCHEMES,
        "treat_whitespace_as_suffix": _get(trainer, SPACE_AS_SUFFIX, 0),
        "a normalization rule with BPE": model_type == "BPE" and _get(normalizer, CHARACTER_MAP, b""),
        "remove_extra_whitespaces with BPE": model_type == "BPE" and _get(normalizer, REMOVE_EXTRA_SPACES, 1),
        "unescaped white space": not _get(normalizer, ESCAPE_SPACES, 1),
    }
    return [name for name, needed in options.items() if needed]


def _token(piece: Message) -> Token:
    text = _get(piece, TEXT, b"").decode()
    kind = Kind(_get(piece, KIND, int(Kind.NORMAL)))
    (score,) = struct.unpack("<f", _get(piece, SCORE, bytes(4)))
    # In GGUF a user-defined token is stored as the text that it matches.
    return Token(text.replace(STORED_SPACE, " ") if kind == Kind.USER_DEFINED else text, kind, score)


def _get(message: Message, number: int, default: T) -> T:
    value = message.get(number, default)
    if not isinstance(value, type(default)):
        raise ValueError(f"field {number} has the wrong type")
    return value


def _message(data: int | bytes) -> Message:
    if isinstance(data, int):
        raise ValueError("a number stands where a message should")
    return dict(_fields(data))


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        number, wire_type = divmod(tag, 8)
        if wire_type in (VARINT, SIZED):
            value, at = _varint(data, at)
        elif wire_type in (FIXED32, FIXED64):
            value = 4 if wire_type == FIXED32 else 8
        else:
            raise ValueError(f"it has the unknown wire type {wire_type}")
        if wire_type == VARINT:
            yield number, value
        elif value > len(data) - at:
            raise ValueError("it is cut short")
        else:
            yield number, data[at : at + value]
            at += value


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("it is cut short")
