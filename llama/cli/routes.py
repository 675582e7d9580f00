"""`llama routes`."""

import json
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from llama._arguments import INT32_MAX, real
from llama._sizes import parse_size
from llama.cli import measuring, options
from llama.cli.groups import titled, with_flags
from llama.cli.parsing import Command, Group, UsageError
from llama.cli.placing import load_model, model_arguments
from llama.cli.streams import note, write
from llama.sampler import Sampler

if TYPE_CHECKING:
    from llama.tools.routes import Cache, Machine, Trace

_CHUNK_SIZE = 512

routes = typer.Typer(cls=Group, rich_markup_mode=None)


@routes.callback(invoke_without_command=True)
def overview(context: typer.Context) -> None:
    """Record and study which experts tokens choose."""
    if context.invoked_subcommand is None:
        print(context.get_help())


@routes.command(cls=Command)
@with_flags(loading=model_arguments)
def record(
    source: options.Source,
    files: Annotated[list[Path], Option("-f", "--file", metavar="FILE", help="A text. It may be repeated.")],
    output_name: Annotated[str, Option("-o", "--output", metavar="TRACE", help="What to write.")],
    n_ctx: Annotated[
        int | None,
        Option(
            "-c", "--ctx-size", min=1, max=INT32_MAX, help="The tokens in a chunk, 512 by default, or -n's context."
        ),
    ] = None,
    n_chunks: measuring.Chunks = None,
    n_prompt: Annotated[
        int | None, Option("--prompt-tokens", min=0, help="How many of a chunk's are its prompt. [default: a quarter]")
    ] = None,
    n_predict: Annotated[
        int | None,
        Option("-n", "--n-predict", min=2, max=INT32_MAX, help="Take each text as a prompt, and write so many tokens."),
    ] = None,
    chat: Annotated[bool, Option("--chat", help="With -n: each text is a user's message.")] = False,
    seed: Annotated[int, Option("-s", "--seed", min=0, max=INT32_MAX, help="With -n: for sampling.")] = 0,
    early: Annotated[bool, Option(help="Also apply each router a layer early. On a GPU that is slow.")] = True,
    threads: measuring.Threads = 0,
    *,
    loading: dict[str, Any],
) -> None:
    """Write a trace of the experts that a text's tokens choose."""
    from llama.convert.files import output_file
    from llama.tools.corpus import MIN_CHUNK_SIZE, read_corpus
    from llama.tools.routes import record_reading, record_writing, write_trace
    from llama.tools.routes.trace_file import check_can_write

    if n_predict is None:
        n_ctx = n_ctx or _CHUNK_SIZE
        if chat:
            raise UsageError("--chat records a reply, so it needs -n")
        if n_ctx < MIN_CHUNK_SIZE:
            raise UsageError(f"-c must give a chunk at least {MIN_CHUNK_SIZE} tokens, not {n_ctx}")
        if (n_prompt or 0) >= n_ctx:
            raise UsageError(f"--prompt-tokens must be less than the {n_ctx} tokens of a chunk, which -c sets")
    elif n_chunks is not None or n_prompt is not None:
        raise UsageError("with -n each text is one whole prompt: leave out --chunks and --prompt-tokens")
    output = output_file(output_name)
    measuring.refuse_to_overwrite(output, files, [source])
    check_can_write(output)
    texts = [read_corpus(file) for file in files]
    if "" in texts:
        raise ValueError(f"'{files[texts.index('')]}' has no text")
    model = load_model(source, loading, n_ctx=n_ctx, all_logits=n_predict is None)

    with measuring.chunk_progress() as progress:
        common: dict[str, Any] = {"n_ctx": n_ctx, "n_threads": threads or None, "early": early, "progress": progress}
        if n_predict is None:
            trace = record_reading(model, texts, n_prompt=n_prompt, n_chunks=n_chunks, **common)
        else:
            trace = record_writing(model, texts, n_predict, chat=chat, sampler=Sampler(model, seed=seed), **common)
    write_trace(trace, output)
    note(f"{len(trace.tokens)} tokens, {trace.is_decoded.sum()} of them decoded, through {trace.n_layers} layers")
    write(f"{output}\n")


def _number(meaning: str, low: float, high: float = 1e9, metavar: str = "X") -> Any:
    return Option(metavar=metavar, callback=options.checked_by(real, low, high), help=meaning)


@titled("Cache")
def _cache_flags(
    policy: Annotated[
        Literal["frequency", "lru", "static", "optimum"], Option(help="The one to replay speculation with.")
    ] = "frequency",
    shared: Annotated[bool, Option("--shared", help="Let the layers pool their slots.")] = False,
    budget: Annotated[
        int | None, Option(min=0, max=INT32_MAX, help="The most promotions after a step. [default: no limit]")
    ] = None,
    prompt_budget: Annotated[int | None, Option(min=0, max=INT32_MAX, help="The same after a prompt.")] = None,
    memory: Annotated[float | None, _number("The tokens over which a use fades. [default: the engine's]", 1)] = None,
    margin: Annotated[float | None, _number("The lead, in uses, that wins a slot. [default: the engine's]", 0)] = None,
) -> "Cache":
    from llama.tools.routes import Cache

    constants: dict[str, Any] = {"memory": memory, "margin": margin}
    given = {name: value for name, value in constants.items() if value is not None}
    return Cache(policy=policy, shared=shared, budget=budget, prompt_budget=prompt_budget, **given)


@titled("Prediction")
def _machine_flags(
    card: Annotated[float | None, _number("How fast the GPU reads its memory.", 1e-3, 1e6, "GB/S")] = None,
    host: Annotated[float | None, _number("How fast the CPU reads the host's.", 1e-3, 1e6, "GB/S")] = None,
    link: Annotated[float | None, _number("How fast the host copies to the GPU.", 1e-3, 1e6, "GB/S")] = None,
    handover: Annotated[float, _number("Microseconds for a layer to visit the CPU.", 0)] = 30,
) -> "Machine | None":
    from llama.tools.routes import Machine

    if card and host and link:
        return Machine(card=card * 1e9, host=host * 1e9, link=link * 1e9, handover=handover / 1e6)
    if card or host or link:
        raise UsageError("a prediction needs all of --card, --host and --link")
    return None


@routes.command(cls=Command)
@with_flags(cache=_cache_flags, machine=_machine_flags)
def analyze(
    path: Annotated[Path, Argument(metavar="TRACE", help="From llama routes record.")],
    sizes: Annotated[
        str | None,
        Option(metavar="SIZE,...", help="Of caches: slots for each layer (8), a share (25%) or bytes (4G)."),
    ] = None,
    depths: Annotated[str, Option(metavar="K,...", help="How many tokens to look back.")] = "1,2,4,8,16,32",
    guesses: Annotated[str, Option(metavar="N,...", help="The depths of speculation.")] = "0,1,3,7",
    acceptance: Annotated[float, _number("The chance that a guess holds.", 0, 1)] = 0.7,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw it all, as PNG, SVG or PDF.")] = None,
    as_json: options.Json = False,
    *,
    cache: "Cache",
    machine: "Machine | None",
) -> None:
    """Measure a trace, and replay caches of experts on it."""
    from llama.cli.route_tables import tables
    from llama.tools import routes as tool
    from llama.tools.plot import check_can_plot
    from llama.tools.routes.plots import plot_analysis

    counts: dict[str, Any] = {"depths": _counts("--depths", depths, 1), "guesses": _counts("--guesses", guesses, 0)}
    if plot is not None:
        measuring.refuse_to_overwrite(plot, [path], [])
        check_can_plot(plot)
    trace = tool.read_trace(path)
    slots = None if sizes is None else [_slots(size.strip(), trace) for size in sizes.split(",")]
    analysis = tool.analyze(trace, slots, cache=cache, acceptance=acceptance, machine=machine, **counts)
    write(json.dumps(asdict(analysis), indent=2) + "\n" if as_json else tables(analysis))
    if plot is not None:
        plot_analysis(analysis, plot)


def _counts(flag: str, text: str, least: int) -> list[int]:
    if re.fullmatch(r" *\d{1,6} *(, *\d{1,6} *)*", text) and min(counts := list(map(int, text.split(",")))) >= least:
        return counts
    raise UsageError(f"{flag} takes whole numbers from {least} to 999999, such as 1,2,4, not {text!r}")


def _slots(size: str, trace: "Trace") -> int:
    with suppress(ValueError):
        if size.endswith("%"):
            return round(real("a share", float(size[:-1]), 0, 100) * trace.n_experts / 100)
        if size[-1:].isalpha():
            return min(parse_size(size) // sum(trace.expert_bytes.tolist()), trace.n_experts)
        if 0 <= int(size) <= trace.n_experts:
            return int(size)
    raise UsageError(
        f"--sizes takes up to {trace.n_experts} slots, a share such as 25% or bytes as in 4G, not {size!r}"
    )
