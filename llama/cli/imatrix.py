"""`llama imatrix`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from llama.cli import measuring
from llama.cli.groups import with_flags
from llama.cli.parsing import UsageError
from llama.cli.placing import load_model, model_arguments
from llama.cli.streams import note, write

_MOST_LAYERS_NAMED = 4


@with_flags(loading=model_arguments)
def imatrix(
    source: Annotated[
        str | None, Option("-m", "--model", "-hf", "--hf-repo", metavar="MODEL", help="Best unquantized.")
    ] = None,
    files: Annotated[
        list[Path] | None, Option("-f", "--file", metavar="FILE", help="A calibration text. It may be repeated.")
    ] = None,
    output_name: Annotated[str, Option("-o", "--output", metavar="FILE", help="What to write.")] = "imatrix.gguf",
    n_ctx: measuring.ChunkSize = 512,
    n_chunks: measuring.Chunks = None,
    in_files: Annotated[
        list[Path] | None, Option("--in-file", metavar="FILE", help="A matrix to add in. It may be repeated.")
    ] = None,
    process_output: Annotated[bool, Option("--process-output", help="Include the output matrix.")] = False,
    threads: measuring.Threads = 0,
    *,
    loading: dict[str, Any],
) -> None:
    """Make or merge importance matrices, for quantizing."""
    from llama.convert.files import output_file
    from llama.convert.resolve import resolve_unquantized
    from llama.tools.corpus import cut_into_chunks, read_corpus
    from llama.tools.imatrix import collect_statistics, merge_statistics, require_fit, unused_experts
    from llama.tools.imatrix_file import check_can_write, read_statistics, refuse_imatrix_as_model, write_statistics

    files, output = files or [], output_file(output_name)
    if files and source is None:
        raise UsageError("give the model that is to read the text, with -m")
    measuring.refuse_to_overwrite(output, files, [source])
    check_can_write(output)
    texts = [(file, read_corpus(file)) for file in files]
    if source is not None:
        refuse_imatrix_as_model(source)
    sizes = {"n_ctx": n_ctx, "all_logits": True}
    model = None if source is None else load_model(str(resolve_unquantized(source)), loading, **sizes)
    measuring.refuse_to_overwrite(output, [], [model.path] if model else [])

    total = None
    for path in in_files or []:
        part = read_statistics(path)
        with _blaming(f"'{path}' was made for another model"):
            if model is not None:
                require_fit(part, model)
            total = merge_statistics(total, part) if total else part
    if model is not None:
        for file, text in texts:  # A last text that is too short must not cost the work on the others.
            with _blaming(f"cannot use '{file}'"):
                cut_into_chunks(model, text, n_ctx, 1)
        for file, text in texts:
            with measuring.chunk_progress() as progress:
                part = collect_statistics(
                    model,
                    text,
                    dataset=file.name,
                    n_ctx=n_ctx,
                    n_chunks=n_chunks,
                    n_threads=threads or None,
                    process_output=process_output,
                    progress=progress,
                )
            total = merge_statistics(total, part) if total else part
    if total is None:
        raise UsageError("give a text with -f, or matrices to merge with --in-file")

    write_statistics(total, output)
    note(f"{len(total.tensors)} matrices, over {total.n_chunks} chunks")
    if unused := unused_experts(total):
        note(_about_unused(unused))
    write(f"{output}\n")


@contextmanager
def _blaming(complaint: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{complaint}: {error}") from None


def _about_unused(layers: dict[str, list[int]]) -> str:
    named = [f"{layer}: {', '.join(map(str, experts))}" for layer, experts in layers.items()][:_MOST_LAYERS_NAMED]
    rest = "; ..." if len(layers) > len(named) else ""
    return (
        f"llama: {sum(map(len, layers.values()))} of the experts saw no tokens ({'; '.join(named)}{rest}), and will be"
        " quantized without importance: use more text, or more varied text"
    )
