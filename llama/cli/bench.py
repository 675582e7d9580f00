"""`llama bench`."""

import inspect
import itertools
import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from llama._arguments import INT32_MAX
from llama._native.library import max_sequences, system_info, version
from llama.cli import options
from llama.cli.groups import with_flags
from llama.cli.parsing import UsageError
from llama.cli.placing import load_model, model_arguments
from llama.cli.server_load import MAX_CLIENTS, MAX_WORDS, LoadFlags, load_flags, load_server
from llama.cli.streams import note
from llama.context import Context
from llama.tools.bench import measure
from llama.tools.profile import Limits, OpProfile, measure_limits
from llama.traffic import WeightTraffic

_FOR_BOTH = {"source", "prompts", "steps", "sequences", "as_json"}
_FOR_COMPARING = {"compare", "source", "repetitions", "as_json"}


@with_flags(load=load_flags, loading=model_arguments)
def bench(
    command: typer.Context,
    *,
    source: Annotated[
        str | None,
        Option(
            *("-m", "--model", "-hf", "--hf-repo"),
            metavar="MODEL",
            help="A GGUF file, a checkpoint folder, ORG/REPO or ORG/REPO:QUANT. With --url, the server's name for it.",
        ),
    ] = None,
    prompts: Annotated[
        str | None,
        Option(
            *("-p", "--n-prompt"),
            metavar="N,...",
            help="Tokens to prefill. 0: skip. [default: 512] With --url, words in each message. [default: 128]",
        ),
    ] = None,
    steps: Annotated[
        str, Option("-n", "--n-gen", metavar="N,...", help="Tokens to decode. 0: skip. With --url, in each reply.")
    ] = "128",
    depths: Annotated[str, Option("-d", "--n-depth", metavar="N,...", help="Tokens already in the context.")] = "0",
    sequences: Annotated[
        str | None,
        Option(
            *("-np", "--parallel", "--clients"),
            metavar="N,...",
            help="Sequences to work on together. [default: 1] With --url, clients. [default: 8]",
        ),
    ] = None,
    threads: Annotated[str, Option("-t", "--threads", metavar="N,...", help="0: the usable cores.")] = "0",
    repetitions: Annotated[
        int,
        Option(
            "-r", "--repetitions", min=1, max=INT32_MAX, help="Timed runs, after a warm-up. With --compare, rounds."
        ),
    ] = 5,
    batch: options.Batch = None,
    micro_batch: options.MicroBatch = options.MICRO_BATCH,
    type_k: options.KeyType = "f16",
    type_v: options.ValueType = "f16",
    loading: dict[str, Any],
    no_warm_up: Annotated[bool, Option("--no-warmup", help="Warm up with one token only.")] = False,
    profile: Annotated[bool, Option("--profile", help="Time each op, beside the machine's limits.")] = False,
    compare: Annotated[
        Path | None, Option(metavar="FILE", help="Run the configurations of this TOML file in alternation.")
    ] = None,
    load: LoadFlags,
    as_json: options.Json = False,
) -> None:
    """Measure the speed of prefill and decoding, or of a server, or compare configurations."""
    given = _given_flags(command)
    _refuse_other_flags(given, has_url=load.url is not None)
    if compare is not None:
        from llama.cli.comparing import compare_configurations

        compare_configurations(compare, source, repetitions if "repetitions" in given else None, as_json)
        return
    if load.url is not None:
        clients = _counts("-np", "8" if sequences is None else sequences, MAX_CLIENTS, least=1)
        words = _counts("-p", "128" if prompts is None else prompts, MAX_WORDS, least=1)
        load_server(load, source, clients, words, _counts("-n", steps, least=1), as_json)
        return
    if source is None:
        raise UsageError("give a model with -m, or a server with --url")

    lengths = _counts("-p", "512" if prompts is None else prompts)
    jobs: list[tuple[Literal["prefill", "decode"], int]] = [("prefill", n) for n in lengths if n]
    jobs += [("decode", n) for n in _counts("-n", steps) if n]
    if not jobs:
        raise UsageError("there is nothing to measure: -p and -n are both 0")
    thread_counts = _counts("-t", threads, options.MAX_THREADS)
    sequence_counts = _counts("-np", "1" if sequences is None else sequences, max_sequences(), least=1)
    plan = list(itertools.product(thread_counts, _counts("-d", depths), sequence_counts, jobs))

    n_ubatch = min(micro_batch, batch or micro_batch)
    n_ctx = min(max((depth + n_tokens) * n_sequences for _, depth, n_sequences, (_, n_tokens) in plan), INT32_MAX)
    model = load_model(
        source, loading, n_ctx=n_ctx, n_ubatch=n_ubatch, n_seq_max=max(sequence_counts), type_k=type_k, type_v=type_v
    )
    note(f"{model.path.name}: {model.n_params / 1e6:,.0f} M parameters, {model.n_bytes / 1e6:,.0f} MB")
    note(system_info())
    limits = {}
    for n_threads in thread_counts if profile else []:
        with Context(model, 1, n_threads or None) as context:
            limits[n_threads] = measure_limits(context)
    if not as_json:
        print(f"{'test':<18} {'threads':>7} {'tokens/s':>10} {'slowest':>10} {'fastest':>10}", flush=True)
    results = []
    for n_threads, depth, n_sequences, (work, n_tokens) in plan:
        result = measure(
            model,
            work,
            n_tokens,
            depth=depth,
            n_sequences=n_sequences,
            n_threads=n_threads or None,
            n_ubatch=n_ubatch,
            repetitions=repetitions,
            type_k=type_k,
            type_v=type_v,
            warm_up=not no_warm_up,
            profile=profile,
        )
        low, high = min(result.samples), max(result.samples)
        results.append({"test": result.name, **asdict(result), "median": result.median, "min": low, "max": high})
        if profile:
            results[-1]["limits"] = asdict(limits[n_threads])
        if as_json:
            note(f"{result.name}: {result.median:.1f} tokens/s")
        else:
            print(f"{result.name:<18} {result.n_threads:7} {result.median:10.1f} {low:10.1f} {high:10.1f}", flush=True)
            if result.traffic != WeightTraffic():
                print(f"  {result.traffic}", flush=True)
            if profile:
                _print_profile(result.ops, limits[n_threads])
    if as_json:
        about = {"version": version(), "system": system_info(), "model": str(model.path), "n_ubatch": n_ubatch}
        about |= {"placement": model.placement, "type_k": type_k, "type_v": type_v}
        print(json.dumps(about | {"results": results}, indent=2))


def _given_flags(command: typer.Context) -> dict[str, str]:
    """How each is spelled, by the name of its parameter."""
    return {
        param.name: "/".join([*param.opts, *param.secondary_opts])
        for param in command.command.params
        if param.name and (origin := command.get_parameter_source(param.name)) and origin.name == "COMMANDLINE"
    }


def _refuse_other_flags(given: dict[str, str], has_url: bool) -> None:
    for_servers = inspect.signature(load_flags).parameters
    for name, flag in given.items():
        if "compare" in given:
            if name not in _FOR_COMPARING:
                raise UsageError(f"{flag} does not go with --compare, whose file holds the settings")
        elif name not in _FOR_BOTH and (name in for_servers) != has_url:
            raise UsageError(f"{flag} {'does not go with' if has_url else 'needs'} --url")


def _print_profile(ops: list[OpProfile], limits: Limits) -> None:
    total = sum(op.seconds for op in ops)
    width = max(len(op.name) for op in ops)

    def rates(seconds: float, n_bytes: float, multiply_adds: float, least: float) -> str:
        return f" {n_bytes / seconds / 1e9:7.1f} {multiply_adds / seconds / 1e9:8.1f} {least / seconds:8.0%}"

    print(f"\n  {'op':<{width}} {'calls':>7} {'ms':>9} {'share':>6} {'GB/s':>7} {'G MAC/s':>8} {'of limit':>8}")
    for op in ops:
        line = f"  {op.name:<{width}} {op.calls:7} {op.seconds * 1e3:9.1f} {op.seconds / total:6.1%}"
        if op.multiply_adds:
            reading, arithmetic = op.least_seconds(limits)
            line += rates(op.seconds, op.bytes, op.multiply_adds, max(reading, arithmetic))
            line += " memory" if reading > arithmetic else " arithmetic"
        print(line)
    work = sum(op.bytes for op in ops), sum(op.multiply_adds for op in ops)
    least = sum(max(op.least_seconds(limits)) for op in ops)
    print(f"  {'all':<{width}} {sum(op.calls for op in ops):7} {total * 1e3:9.1f} {1:6.1%}{rates(total, *work, least)}")
    print(
        f"  limits: {limits.bytes / 1e9:.1f} GB/s, and {limits.integer_multiply_adds / 1e9:.0f} G integer or "
        f"{limits.float_multiply_adds / 1e9:.0f} G float multiply-adds/s\n",
        flush=True,
    )


def _counts(option: str, text: str, most: int = INT32_MAX // 2, least: int = 0) -> list[int]:
    """By default, a length and a depth can add up to no more than a context can hold."""
    items = [item.strip() for item in text.split(",")]
    if not all(item.isdecimal() for item in items):
        raise UsageError(f"{option} takes whole numbers with commas between them, not {text!r}")
    if any(float(item) > most for item in items):
        raise UsageError(f"{option} takes numbers up to {most}, not {text!r}")
    if any(float(item) < least for item in items):
        raise UsageError(f"{option} takes numbers from {least} up, not {text!r}")
    return [int(item) for item in items]
