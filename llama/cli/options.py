"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from llama._arguments import INT32_MAX, positive, real
from llama._settings import MAX_CHECKPOINTS, KvType, RopeScaling
from llama.cli.streams import as_text

MICRO_BATCH = 512
MAX_THREADS = 1024


def checked_text(value: str) -> str:
    """The callback of an option whose value goes to the model. typer also passes it the default, None."""
    try:
        return value and as_text(value, "it")
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def checked_by(check: Callable[..., float], *bounds: float) -> Callable[[float | None], float | None]:
    """A callback that makes the library's own check, before what may be a long download."""

    def callback(value: float | None) -> float | None:
        try:
            return None if value is None else check("it", value, *bounds)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return callback


def _factor(flag: str, meaning: str) -> Any:
    return typer.Option(flag, callback=checked_by(positive), help=meaning)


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
Batch = Annotated[int | None, typer.Option("-b", "--batch-size", min=1, help="An upper limit on -ub.")]
MicroBatch = Annotated[
    int, typer.Option("-ub", "--ubatch-size", min=1, max=INT32_MAX, help="The most tokens to compute at once.")
]
KeyType = Annotated[KvType, typer.Option("-ctk", "--cache-type-k", case_sensitive=False, help="How keys are kept.")]
ValueType = Annotated[KvType, typer.Option("-ctv", "--cache-type-v", case_sensitive=False, help="How values are kept.")]
WholeWindows = Annotated[bool, typer.Option("--swa-full", help="Keep what slides out of the model's window.")]
Checkpoints = Annotated[
    int,
    typer.Option("--ctx-checkpoints", min=0, max=MAX_CHECKPOINTS, help="The most for a recurrent or windowed model."),
]
Scaling = Annotated[RopeScaling | None, typer.Option("--rope-scaling", help="How to stretch the context.")]
Stretch = Annotated[float | None, _factor("--rope-scale", "How many times to stretch it.")]
RopeBase = Annotated[float | None, _factor("--rope-freq-base", "The base of RoPE's frequencies.")]
RopeScale = Annotated[float | None, _factor("--rope-freq-scale", "The inverse of --rope-scale.")]
YarnLength = Annotated[
    int, typer.Option("--yarn-orig-ctx", min=0, max=INT32_MAX, help="The length before stretching. 0: the model's own.")
]
YarnMix = Annotated[
    float | None,
    typer.Option("--yarn-ext-factor", callback=checked_by(real, 0, 1), help="How far fast frequencies stay, 0 to 1."),
]
YarnMagnitude = Annotated[float | None, _factor("--yarn-attn-factor", "Multiplies cosines and sines.")]
YarnFast = Annotated[float | None, _factor("--yarn-beta-fast", "The turns above which a frequency is fast.")]
YarnSlow = Annotated[float | None, _factor("--yarn-beta-slow", "The turns below which it is slow.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
