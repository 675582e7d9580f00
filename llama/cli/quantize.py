"""llama quantize"""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import llama
from llama.cli.measuring import Threads
from llama.cli.options import Json
from llama.cli.parsing import UsageError
from llama.cli.streams import note, write


def quantize(
    source: Annotated[str, typer.Argument(metavar="IN", help="A GGUF file, a checkpoint folder or ORG/REPO[:QUANT].")],
    output: Annotated[
        str | None, typer.Argument(metavar="OUT", help="The GGUF file to write. A dry run needs none.")
    ] = None,
    mix: Annotated[str | None, typer.Argument(metavar="TYPE", help="The mix, such as Q4_K_M, IQ3_M or Q8_0.")] = None,
    size: Annotated[
        str | None,
        typer.Option("--size", metavar="SIZE", help="In place of TYPE: the most it may take, such as 700MB."),
    ] = None,
    bpw: Annotated[float | None, typer.Option(metavar="BITS", help="The same, as bits for each weight.")] = None,
    calibrate: Annotated[
        Path | None, typer.Option(metavar="TEXT", help="A text file for the model to read. A size needs one.")
    ] = None,
    n_ctx: Annotated[
        int | None, typer.Option("-c", "--ctx-size", metavar="N", help="The tokens in a chunk of it. [default: 512]")
    ] = None,
    n_chunks: Annotated[
        int | None,
        typer.Option(
            "--chunks", metavar="N", min=1, help="Use its first chunks. [default: 16,384 tokens from all over]"
        ),
    ] = None,
    imatrix: Annotated[Path | None, typer.Option(help="An importance matrix, from `llama imatrix`.")] = None,
    tensor_type: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN=TYPE", help="A type for the tensors whose names hold this glob. Repeatable."),
    ] = None,
    output_tensor_type: Annotated[str | None, typer.Option(metavar="TYPE", help="For the output matrix.")] = None,
    token_embedding_type: Annotated[str | None, typer.Option(metavar="TYPE", help="For the embedding table.")] = None,
    pure: Annotated[bool, typer.Option("--pure", help="Give every matrix the mix's main type.")] = False,
    allow_requantize: Annotated[bool, typer.Option("--allow-requantize", help="Accept a quantized input.")] = False,
    leave_output: Annotated[bool, typer.Option("--leave-output-tensor", help="Copy output.weight as it is.")] = False,
    keep_split: Annotated[bool, typer.Option("--keep-split", help="Write as many parts as the input has.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only work out the types and the size.")] = False,
    threads: Threads = 0,
    as_json: Json = False,
) -> None:
    """Write a model in a smaller mix of weight types."""
    from llama.convert import mixes

    fits_size = size is not None or bpw is not None
    if dry_run and mix is None and not fits_size:
        output, mix = None, output
    if (output is None and not dry_run) or (mix is None and not fits_size):
        raise UsageError(
            "name the input, the output and the type or a size, as in: llama quantize in.gguf out.gguf Q4_K_M"
        )
    if fits_size and output is not None and mixes.usual_name(output) in mixes.known():
        raise UsageError(f"a size takes the place of the mix: name the output file instead of {output}")
    if fits_size and calibrate is None:
        raise UsageError("--size and --bpw need a text to measure with: add --calibrate FILE")
    result = llama.quantize(
        source,
        output,
        mix,
        size=size,
        bpw=bpw,
        calibrate=calibrate,
        n_ctx=n_ctx,
        n_chunks=n_chunks,
        imatrix=imatrix,
        tensor_types=_parse_overrides(tensor_type or []),
        output_type=output_tensor_type,
        embedding_type=token_embedding_type,
        pure=pure,
        allow_requantize=allow_requantize,
        leave_output=leave_output,
        keep_split=keep_split,
        dry_run=dry_run,
        n_threads=threads or None,
    )
    if dry_run:
        note("llama: this is a dry run, so nothing was written")
    if as_json:
        print(json.dumps(asdict(result), default=str))
        return
    types = ", ".join(f"{count} {name}" for name, count in Counter(result.tensor_types.values()).most_common())
    size = f"{result.file_bytes:,} bytes, {result.bits_per_weight:.2f} bits a weight"
    write(f"{result.path or result.mix}: {size} (tensors: {types})\n")


def _parse_overrides(overrides: list[str]) -> dict[str, str]:
    types: dict[str, str] = {}
    for override in overrides:
        pattern, _, type_name = override.rpartition("=")
        if not pattern or not type_name:
            raise UsageError(f"--tensor-type takes PATTERN=TYPE, such as attn_v=Q8_0, not {override!r}")
        if types.setdefault(pattern, type_name) != type_name:
            note(f"llama: {override!r} has no effect: the first type for a pattern wins")
    return types
