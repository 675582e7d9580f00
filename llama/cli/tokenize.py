"""`llama tokenize`."""

import json
import sys
from typing import Annotated

from typer import Option

from llama.cli import options
from llama.cli.parsing import UsageError
from llama.cli.streams import has_unread_input, note, read_prompt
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
    """Show the tokens of a text.

    The final newline of a file or a pipe is kept, whereas `llama cli` drops it.
    """
    is_given = prompt is not None or file is not None
    if is_given and stdin:
        raise UsageError("give the text with only one of -p, -f and --stdin")
    if not is_given and not stdin and sys.stdin.isatty():
        raise UsageError("give the text with -p, with -f or through a pipe")
    text = read_prompt(prompt, file)
    if is_given and has_unread_input():
        note(f"llama: standard input is not read, since {'-f' if prompt is None else '-p'} gives the text")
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
