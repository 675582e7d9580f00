"""The flags that say where a model runs, and loading one by them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from typer import Option

from llama._arguments import INT32_MAX, integer
from llama._placement import ExpertCache, SplitMode, budget_in_bytes, shares, sizes_among
from llama.cli.groups import titled
from llama.cli.parsing import UsageError
from llama.cli.streams import note
from llama.model import Model


@titled("Model")
def model_arguments(
    gpu_layers: Annotated[
        str, Option("-ngl", "--n-gpu-layers", "--gpu-layers", metavar="N", help="The most layers to put on GPUs.")
    ] = "auto",
    device: Annotated[
        str | None,
        Option("-dev", "--device", metavar="NAME,...", help="Where to run: see llama hardware. [default: the fastest]"),
    ] = None,
    vram_budget: Annotated[str | None, Option(metavar="SIZE", help="The most to take of each GPU, such as 6G.")] = None,
    cpu_moe: Annotated[bool, Option("-cmoe", "--cpu-moe", help="Keep all experts on the CPU.")] = False,
    n_cpu_moe: Annotated[
        int, Option("-ncmoe", "--n-cpu-moe", min=0, max=INT32_MAX, help="Keep those of the first so many layers.")
    ] = 0,
    expert_cache: Annotated[
        ExpertCache, Option(help="Keep the experts used most on a GPU that has no room for them all.")
    ] = "on",
    stream_from: Annotated[
        str, Option(metavar="N", help="Upload what a GPU has no room for, for prompts of N tokens or more; or 'off'.")
    ] = "auto",
    split_mode: Annotated[
        SplitMode, Option("-sm", "--split-mode", help="none: use one GPU. The others all give each GPU whole layers.")
    ] = "layer",
    main_gpu: Annotated[int, Option("-mg", "--main-gpu", min=0, max=INT32_MAX, help="The GPU to try first.")] = 0,
    tensor_split: Annotated[
        str | None, Option("-ts", "--tensor-split", metavar="N,...", help="Each GPU's share of the layers.")
    ] = None,
    repack: Annotated[bool, Option("--repack/--no-repack", help="Lay the weights out for speed.")] = True,
) -> dict[str, Any]:
    """`Model`'s keywords."""
    return {
        "n_gpu_layers": _layers(gpu_layers),
        "device": device,
        "vram_budget": None if vram_budget is None else _budget(vram_budget),
        "cpu_moe": cpu_moe or n_cpu_moe,
        "expert_cache": expert_cache,
        "stream_from": _stream_from(stream_from),
        "split_mode": split_mode,
        "main_gpu": main_gpu,
        "tensor_split": None if tensor_split is None else _shares(tensor_split),
        "repack": repack,
    }


def load_model(source: str, loading: Mapping[str, Any], **context: Any) -> Model:
    """Keeps room for a context with these keywords, and says where the model went if that is a GPU.

    A projector is loaded only for a command that has flags for one.
    """
    model = Model(source, **{"mmproj": False, **loading}, room_for=sizes_among(context))
    if model.n_gpu_layers:
        note(f"llama: {model.placement}")
    return model


def _layers(text: str) -> int:
    with suppress(ValueError):
        return -1 if text in {"auto", "all"} else integer("-ngl", int(text), -1)
    raise UsageError(f"-ngl takes a number of layers, 'auto' or 'all', not {text!r}")


def _stream_from(text: str) -> int | str:
    with suppress(ValueError):
        return text if text in {"auto", "off"} else integer("--stream-from", int(text), 1)
    raise UsageError(f"--stream-from takes a number of tokens above 0, 'auto' or 'off', not {text!r}")


def _budget(text: str) -> int:
    with suppress(ValueError):
        return budget_in_bytes(text)
    raise UsageError(f"--vram-budget takes a size above 0, such as 6G or 5.5GiB, not {text!r}")


def _shares(text: str) -> list[float]:
    with suppress(ValueError):
        return shares(map(float, re.split("[,/]", text)))
    raise UsageError(f"--tensor-split takes a share for each GPU, such as 3,1, not {text!r}")
