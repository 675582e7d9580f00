"""llama split"""

import json
from typing import Annotated

import typer

from llama._sizes import parse_size
from llama.cli.options import Json
from llama.cli.parsing import UsageError
from llama.cli.streams import note, write


def split(
    source: Annotated[str, typer.Argument(metavar="IN", help="A GGUF file, a first part, or ORG/REPO[:QUANT].")],
    output: Annotated[str, typer.Argument(metavar="OUT", help="The prefix of the parts, or the merged file.")],
    merge: Annotated[bool, typer.Option("--merge/--split", help="Join parts into one file, or make parts.")] = False,
    max_size: Annotated[
        str | None,
        typer.Option("--max-size", "--split-max-size", metavar="SIZE", help="Of a part, such as 500M, 2G or 4GiB."),
    ] = None,
    max_tensors: Annotated[
        int | None,
        typer.Option(
            "--max-tensors", "--split-max-tensors", min=1, help="In a part. [default: 128, if no size is set]"
        ),
    ] = None,
    metadata_first: Annotated[
        bool, typer.Option("--metadata-first", "--no-tensor-first-split", help="Put no tensors in the first part.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the files.")] = False,
    as_json: Json = False,
) -> None:
    """Cut a model into parts, or merge its parts."""
    from llama.tools import split as tool

    if not merge:
        max_bytes = None if max_size is None else _parse_size(max_size)
        files = tool.split(
            source, output, max_bytes=max_bytes, max_tensors=max_tensors, metadata_first=metadata_first, dry_run=dry_run
        )
    elif max_size is not None or max_tensors is not None or metadata_first:
        raise UsageError("--merge makes one file, so it takes no options for parts")
    else:
        files = tool.merge(source, output, dry_run=dry_run)
    if dry_run:
        note("llama: this is a dry run, so nothing was written")
    if as_json:
        print(json.dumps([{"path": str(path), "file_bytes": size} for path, size in files.items()]))
    else:
        write("".join(f"{path}: {size:,} bytes\n" for path, size in files.items()))


def _parse_size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise UsageError(str(error)) from None
