"""`llama bench`."""

import itertools
import json
from dataclasses import asdict
from typing import Annotated, Literal

from typer import Option

from llama._arguments import INT32_MAX
from llama._native.library import system_info, version
from llama.cli import options
from llama.cli.parsing import UsageError
from llama.cli.streams import note
from llama.tools.bench import measure


def bench(
    source: options.Source,
    prompts: Annotated[str, Option("-p", "--n-prompt", metavar="N,...", help="Tokens to prefill. 0: skip.")] = "512",
    steps: Annotated[str, Option("-n", "--n-gen", metavar="N,...", help="Tokens to decode. 0: skip.")] = "128",
    depths: Annotated[str, Option("-d", "--n-depth", metavar="N,...", help="Tokens already in the context.")] = "0",
    threads: Annotated[str, Option("-t", "--threads", metavar="N,...", help="0: the usable cores.")] = "0",
    repetitions: Annotated[
        int, Option("-r", "--repetitions", min=1, max=INT32_MAX, help="Timed runs, after a warm-up.")
    ] = 5,
    batch: options.Batch = None,
    micro_batch: options.MicroBatch = options.MICRO_BATCH,
    type_k: options.KeyType = "f16",
    type_v: options.ValueType = "f16",
    gpu_layers: options.GpuLayers = "auto",
    device: options.Device = None,
    repack: options.Repack = True,
    as_json: options.Json = False,
) -> None:
    """Measure the speed of prefill and decoding."""
    jobs: list[tuple[Literal["prefill", "decode"], int]] = [("prefill", n) for n in _counts("-p", prompts) if n]
    jobs += [("decode", n) for n in _counts("-n", steps) if n]
    if not jobs:
        raise UsageError("there is nothing to measure: -p and -n are both 0")
    plan = list(itertools.product(_counts("-t", threads, options.MAX_THREADS), _counts("-d", depths), jobs))

    model = options.load_model(source, gpu_layers, device, repack)
    note(f"{model.path.name}: {model.n_params / 1e6:,.0f} M parameters, {model.n_bytes / 1e6:,.0f} MB")
    note(system_info())
    if not as_json:
        print(f"{'test':<18} {'threads':>7} {'tokens/s':>10} {'slowest':>10} {'fastest':>10}", flush=True)
    n_ubatch = min(micro_batch, batch or micro_batch)
    results = []
    for n_threads, depth, (work, n_tokens) in plan:
        result = measure(
            model,
            work,
            n_tokens,
            depth=depth,
            n_threads=n_threads or None,
            n_ubatch=n_ubatch,
            repetitions=repetitions,
            type_k=type_k,
            type_v=type_v,
        )
        low, high = min(result.samples), max(result.samples)
        results.append({"test": result.name, **asdict(result), "median": result.median, "min": low, "max": high})
        if as_json:
            note(f"{result.name}: {result.median:.1f} tokens/s")
        else:
            print(f"{result.name:<18} {result.n_threads:7} {result.median:10.1f} {low:10.1f} {high:10.1f}", flush=True)
    if as_json:
        about = {"version": version(), "system": system_info(), "model": str(model.path), "n_ubatch": n_ubatch}
        print(json.dumps(about | {"type_k": type_k, "type_v": type_v, "results": results}, indent=2))


def _counts(option: str, text: str, most: int = INT32_MAX // 2) -> list[int]:
    """By default, a length and a depth can add up to no more than a context can hold."""
    items = [item.strip() for item in text.split(",")]
    if not all(item.isdecimal() for item in items):
        raise UsageError(f"{option} takes whole numbers with commas between them, not {text!r}")
    if any(float(item) > most for item in items):
        raise UsageError(f"{option} takes numbers up to {most}, not {text!r}")
    return [int(item) for item in items]
