"""`llama snippet`: a Python program that runs a model."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from llama.cli import options
from llama.cli.choosing import best_pick, is_auto, is_bare_name, ranking_arguments
from llama.cli.groups import with_flags
from llama.cli.parsing import UsageError
from llama.cli.simulating import ContextLength, machine_flags
from llama.cli.streams import note, write
from llama.convert.files import quote
from llama.convert.source import parse_source

if TYPE_CHECKING:
    from llama.fit import Machine

_PROGRAM = """\
import llama

prompt = {prompt}

model = llama.Model({source}{room})
sampler = llama.Sampler(model)
with llama.Context(model{length}) as context:
    if model.chat_template:
        chunks = context.stream_chat([{{"role": "user", "content": prompt}}], sampler{limit})
    else:
        chunks = context.stream(prompt, sampler, max_tokens={most})
    for chunk in chunks:
        print(chunk.text, end="", flush=True)
print()
"""
CONTINUATION_TOKENS = 128  # A model without a template may never stop.


@with_flags(wishes=ranking_arguments, machine=machine_flags)
def snippet(
    model: Annotated[str, Argument(metavar="MODEL", help="What -m takes, a name that `llama which` lists, or auto.")],
    prompt: Annotated[
        str, Option("-p", "--prompt", callback=options.checked_text, help="What the program asks.")
    ] = "Why is the sky blue?",
    n_predict: Annotated[int | None, Option("-n", "--n-predict", min=1, help="The most tokens in the reply.")] = None,
    n_ctx: ContextLength = None,
    *,
    wishes: dict[str, Any],
    machine: "Machine",
) -> None:
    """Print a Python program that runs a model."""
    if is_auto(model) or is_bare_name(model):
        from llama.fit.estimates import USUAL_N_CTX

        n_ctx = n_ctx or USUAL_N_CTX
        source = _best_source(None if is_auto(model) else model, machine, n_ctx, wishes)
    else:
        source = _given_source(model, wishes["quant"])
    program = _PROGRAM.format(
        prompt=_literal(prompt),
        source=_literal(source),
        room=f', room_for={{"n_ctx": {n_ctx}}}' if n_ctx else "",
        length=f", n_ctx={n_ctx}" if n_ctx else "",
        limit=f", max_tokens={n_predict}" if n_predict else "",
        most=n_predict or CONTINUATION_TOKENS,
    )
    write(program)


def _given_source(model: str, mix: str | None) -> str:
    place, quant = parse_source(model)
    if mix and (quant or (isinstance(place, Path) and not place.is_dir())):
        raise UsageError(f"--quant cannot apply to {quote(model)}, which names one file already")
    # A path is made absolute, so that the program runs from any folder.
    return ":".join(filter(None, [str(place.absolute()) if isinstance(place, Path) else place, quant or mix]))


def _best_source(name: str | None, machine: "Machine", n_ctx: int, wishes: dict[str, Any]) -> str:
    variant = best_pick(name, machine, n_ctx, wishes).variant
    note(f"llama: {variant.source} suits this machine, and is about {variant.download_bytes / 1e9:.1f} GB to download")
    return variant.source


def _literal(text: str) -> str:
    """In double quotes where JSON and Python agree on the text, as they do on all that is printable."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)
