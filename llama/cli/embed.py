"""`llama embed`."""

import json
import sys
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from typer import Option

from llama.cli import options
from llama.cli.groups import with_flags
from llama.cli.parsing import UsageError
from llama.cli.placing import load_model, model_arguments
from llama.cli.streams import has_unread_input, note, read_prompt

NO_NORM, EUCLIDEAN_NORM = -1, 2  # as llama.cpp numbers them

Format = Literal["raw", "array", "json"]


@with_flags(loading=model_arguments)
def embed(
    source: options.Source,
    prompt: options.Prompt = None,
    file: options.PromptFile = None,
    separator: Annotated[
        str, Option("--embd-separator", show_default=False, help="What separates the texts. [default: a newline]")
    ] = "\n",
    query: Annotated[
        str | None,
        Option("--query", callback=options.checked_text, help="With a reranker, score each text against this."),
    ] = None,
    pooling: Annotated[
        Literal["mean", "cls", "last"] | None, Option("--pooling", help="[default: the model's own]")
    ] = None,
    norm: Annotated[int, Option("--embd-normalize", help="2 for unit length, -1 for none.")] = EUCLIDEAN_NORM,
    truncate: Annotated[bool, Option("--truncate", help="Cut the texts that are too long.")] = False,
    n_ctx: Annotated[int, Option("-c", "--ctx-size", min=0, help="The most tokens in a text. 0: the model's.")] = 0,
    n_threads: Annotated[
        int | None, Option("-t", "--threads", min=1, max=options.MAX_THREADS, help="[default: the usable cores]")
    ] = None,
    n_batch: options.Batch = None,
    n_ubatch: options.MicroBatch = options.MICRO_BATCH,
    *,
    loading: dict[str, Any],
    output_format: Annotated[
        Format, Option("--embd-output-format", help="A line for each text, a JSON array, or what --json prints.")
    ] = "raw",
    as_json: options.Json = False,
) -> None:
    """Print the embedding of each line of a text, or its relevance to a query."""
    if norm not in (NO_NORM, EUCLIDEAN_NORM):
        raise UsageError(f"--embd-normalize takes {EUCLIDEAN_NORM} (unit length) or {NO_NORM} (none), not {norm}")
    if not separator:
        raise UsageError("--embd-separator cannot be empty")
    if query is not None and pooling is not None:
        raise UsageError("--pooling is for embeddings, and does not go with --query")
    is_given = prompt is not None or file is not None
    if not is_given and sys.stdin.isatty():
        raise UsageError("give the texts with -p, with -f or through a pipe")
    text = read_prompt(prompt, file)
    if is_given and has_unread_input():
        note(f"llama: standard input is not read, since {'-f' if prompt is None else '-p'} gives the texts")
    if not text:
        raise ValueError("there is no text")
    texts = text.removesuffix(separator).split(separator)

    n_ubatch = min(n_ubatch, n_batch or n_ubatch)
    sizes = {"n_ctx": n_ctx or None, "n_threads": n_threads, "n_ubatch": n_ubatch}
    # Short texts are read together, a micro-batch at a time.
    model = load_model(source, loading, n_ctx=max(n_ctx, n_ubatch) if n_ctx else None, n_ubatch=n_ubatch)
    if query is None:
        results = model.embed(texts, normalize=norm == EUCLIDEAN_NORM, pooling=pooling, truncate=truncate, **sizes)
    else:
        results = model.rerank(query, texts, truncate=truncate, **sizes)
    _print((row.tolist() for row in results), "json" if as_json else output_format, are_scores=query is not None)


def _print(rows: Iterable[float | list[float]], output_format: Format, *, are_scores: bool) -> None:
    if output_format == "raw":
        for row in rows:  # Nine digits give back the same float.
            print(" ".join(f"{value:.9g}" for value in (row if isinstance(row, list) else [row])))
    elif output_format == "array":
        print(json.dumps(list(rows)))
    elif are_scores:
        results = [{"index": index, "relevance_score": row} for index, row in enumerate(rows)]
        print(json.dumps({"object": "list", "results": results}))
    else:
        data = [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows)]
        print(json.dumps({"object": "list", "data": data}))
