"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from llama.model import Model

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
Prompt = Annotated[str | None, typer.Option("-p", "--prompt", help="The text. Without -p or -f, a pipe is read.")]
PromptFile = Annotated[Path | None, typer.Option("-f", "--file", help="A file that holds the text.")]
GpuLayers = Annotated[
    str, typer.Option("-ngl", "--n-gpu-layers", "--gpu-layers", metavar="N", help="The most layers to put on a GPU.")
]
Device = Annotated[str | None, typer.Option("-dev", "--device", help="Where to run. [default: the fastest]")]
Repack = Annotated[bool, typer.Option("--repack/--no-repack", help="Lay the weights out for speed.")]
Batch = Annotated[int | None, typer.Option("-b", "--batch-size", min=1, help="An upper limit on -ub.")]
MicroBatch = Annotated[int, typer.Option("-ub", "--ubatch-size", min=1, help="The most tokens to compute at once.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

MICRO_BATCH = 512


def load_model(source: str, gpu_layers: str, device: str | None, repack: bool) -> Model:
    try:
        n_gpu_layers = -1 if gpu_layers in {"auto", "all"} else int(gpu_layers)
    except ValueError:
        raise ValueError(f"-ngl takes a number, 'auto' or 'all', not {gpu_layers!r}") from None
    return Model(source, n_gpu_layers=n_gpu_layers, device=device, repack=repack)
