"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from llama._arguments import INT32_MAX
from llama.cli.parsing import UsageError
from llama.cli.streams import as_text
from llama.model import Model

MICRO_BATCH = 512
MAX_THREADS = 1024


def checked_text(value: str) -> str:
    """The callback of an option whose value goes to the model. typer also passes it the default, None."""
    try:
        return value and as_text(value, "it")
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


Source = Annotated[
    str,
    typer.Option(
        "-m",
        "--model",
        "-hf",
        "--hf-repo",
        metavar="MODEL",
        help="A GGUF file, a checkpoint folder, ORG/REPO or ORG/REPO:QUANT.",
    ),
]
Prompt = Annotated[
    str | None,
    typer.Option("-p", "--prompt", callback=checked_text, help="The text. Without -p or -f, a pipe is read."),
]
PromptFile = Annotated[Path | None, typer.Option("-f", "--file", metavar="FILE", help="A file that holds the text.")]
GpuLayers = Annotated[
    str, typer.Option("-ngl", "--n-gpu-layers", "--gpu-layers", metavar="N", help="The most layers to put on a GPU.")
]
Device = Annotated[
    str | None, typer.Option("-dev", "--device", metavar="NAME", help="Where to run. [default: the fastest]")
]
Repack = Annotated[bool, typer.Option("--repack/--no-repack", help="Lay the weights out for speed.")]
Batch = Annotated[int | None, typer.Option("-b", "--batch-size", min=1, help="An upper limit on -ub.")]
MicroBatch = Annotated[
    int, typer.Option("-ub", "--ubatch-size", min=1, max=INT32_MAX, help="The most tokens to compute at once.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load_model(source: str, gpu_layers: str, device: str | None, repack: bool) -> Model:
    refusal = UsageError(f"-ngl takes a number of layers, 'auto' or 'all', not {gpu_layers!r}")
    try:
        n_gpu_layers = -1 if gpu_layers in {"auto", "all"} else int(gpu_layers)
    except ValueError:
        raise refusal from None
    if not -1 <= n_gpu_layers <= INT32_MAX:
        raise refusal
    return Model(source, n_gpu_layers=n_gpu_layers, device=device, repack=repack)
