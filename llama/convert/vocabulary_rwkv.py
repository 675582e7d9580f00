"""Reads RWKV's "world" vocabulary. Each line has an id, a Python literal of text or bytes, and its size in bytes."""

import ast
import re
from pathlib import Path

from llama.convert.files import quote, read_small_file
from llama.convert.vocabulary_parts import Kind, Token, Vocabulary
from llama.errors import ModelFormatError

LINE = re.compile(r"""(\d{1,9}) (b?'(?:[^'\\]|\\.)*+'|b?"(?:[^"\\]|\\.)*+") (\d{1,9})""")


def read_rwkv_vocabulary(path: Path) -> Vocabulary:
    # The file leaves out the token that comes between documents.
    vocabulary = Vocabulary({0: Token("<s>", Kind.CONTROL)}, "rwkv", roles={"bos": 0, "eos": 0})
    for line in filter(None, read_small_file(path).splitlines()):
        try:
            token_id, data = _entry(line.decode("utf-8-sig"))
            if token_id in vocabulary.tokens:
                raise ValueError("its id is taken")
        except (ValueError, SyntaxError) as error:
            raise ModelFormatError(f"{path} has the bad line {quote(line)}: {error}") from error
        vocabulary.tokens[token_id] = Token(repr(data)[2:-1])
        if data == b"\n\n":  # Its chat format has no other end of a turn.
            vocabulary.roles["eot"] = token_id
    return vocabulary


def _entry(line: str) -> tuple[int, bytes]:
    if not (fields := LINE.fullmatch(line)):
        raise ValueError("it is not an id, a literal and a size")
    literal = ast.literal_eval(fields[2])
    data = literal.encode() if isinstance(literal, str) else literal
    if len(data) != int(fields[3]):
        raise ValueError(f"the token has {len(data)} bytes")
    return int(fields[1]), data
