"""`llama tokenize`."""

import json
import sys
from typing import Annotated

from typer import Option

from llama.cli import options
from llama.cli.streams import read_prompt
from llama.model import Model, handle_of


def tokenize(
    source: options.Source,
    prompt: options.Prompt = None,
    file: options.PromptFile = None,
    stdin: Annotated[bool, Option("--stdin", help="Read standard input, even if it is a terminal.")] = False,
    ids: Annotated[bool, Option("--ids", help="Print only the ids, as a list.")] = False,
    no_bos: Annotated[bool, Option("--no-bos", help="Add no BOS or EOS, even if the model wants them.")] = False,
    no_parse_special: Annotated[bool, Option("--no-parse-special", help="Read control tokens' names as text.")] = False,
    show_count: Annotated[bool, Option("--show-count", help="End with the number of tokens.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show the tokens of a text."""
    if prompt is None and file is None and not stdin and sys.stdin.isatty():
        raise ValueError("give the text with -p, with -f or through a pipe")
    text = read_prompt(prompt, file)
    model = Model(source, vocab_only=True)
    tokens = model.tokenize(text, add_special=not no_bos, parse_special=not no_parse_special)
    pieces = {token: handle_of(model).piece(token, special=True) for token in set(tokens)}

    if as_json:
        texts = [pieces[token].decode(errors="backslashreplace") for token in tokens]
        print(json.dumps({"count": len(tokens), "ids": tokens, "pieces": texts}))
        return
    if ids:
        print(tokens)
    else:
        sys.stdout.writelines(f"{token:6} -> {_quoted(pieces[token])}\n" for token in tokens)
    if show_count:
        print(f"Total number of tokens: {len(tokens)}")


def _quoted(piece: bytes) -> str:
    try:
        return repr(piece.decode())
    except UnicodeDecodeError:
        return repr(piece)
