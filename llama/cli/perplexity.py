"""`llama perplexity`."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from llama.cli import measuring, options
from llama.cli.groups import with_flags
from llama.cli.parsing import UsageError
from llama.cli.placing import load_model, model_arguments
from llama.cli.streams import write
from llama.cli.tables import table

if TYPE_CHECKING:
    from llama.tools.perplexity import Quality, Report


@with_flags(loading=model_arguments)
def perplexity(
    sources: Annotated[
        list[str], Option("-m", "--model", "-hf", "--hf-repo", metavar="MODEL", help="A model. Repeat it for several.")
    ],
    file: Annotated[Path, Option("-f", "--file", metavar="FILE", help="The text to predict.")],
    base: Annotated[str | None, Option("--base", metavar="MODEL", help="The model to compare them with.")] = None,
    n_ctx: measuring.ChunkSize = 512,
    n_chunks: measuring.Chunks = None,
    plot: Annotated[
        Path | None, Option("--plot", metavar="FILE", help="Draw size against KL, as .png, .svg or .pdf.")
    ] = None,
    threads: measuring.Threads = 0,
    *,
    loading: dict[str, Any],
    as_json: options.Json = False,
) -> None:
    """Measure perplexity, and divergence from a base model."""
    from llama.tools.corpus import read_corpus
    from llama.tools.perplexity import measure_quality
    from llama.tools.plot import check_can_plot, plot_quality

    if plot is not None:
        if base is None:
            raise UsageError("--plot draws KL divergence, so it needs --base")
        measuring.refuse_to_overwrite(plot, [file], [base, *sources])
        check_can_plot(plot)
    with measuring.chunk_progress() as progress:
        report = measure_quality(
            sources,
            read_corpus(file),
            base=base,
            n_ctx=n_ctx,
            n_chunks=n_chunks,
            n_threads=threads or None,
            load=lambda path: load_model(str(path), loading, n_ctx=n_ctx, all_logits=True),
            progress=progress,
        )
    if as_json:
        about = {"text": str(file), "n_ctx": n_ctx}
        print(json.dumps(about | asdict(report, dict_factory=_json_object), indent=2, default=str))
    else:
        write(_table(report))
    if plot is not None:
        plot_quality(report, plot)


def _json_object(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """A ruined model's perplexity can overflow, and JSON has no infinity."""
    return {name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in fields}


def _table(report: "Report") -> str:
    qualities = [report.base, *report.models] if report.base else report.models
    rows = [{"model": name, **_cells(quality)} for name, quality in zip(report.names(), qualities, strict=True)]
    if report.base:
        rows[0]["model"] += " (base)"
    return table([dict.fromkeys(rows[-1], "") | row for row in rows], left=["model"])


def _cells(quality: "Quality") -> dict[str, str]:
    digits = ".4f" if quality.perplexity.value < 1e6 else ".3e"
    cells = {
        "MB": f"{quality.n_bytes / 1e6:.1f}",
        "bits": f"{quality.bits_per_weight:.2f}",
        "tokens": str(quality.n_scored),
        "perplexity": f"{quality.perplexity.value:{digits}} ± {quality.perplexity.error:{digits}}",
    }
    if divergence := quality.divergence:
        agreement = divergence.top_agreement
        cells["mean KL"] = f"{divergence.kl.value:.6f} ± {divergence.kl.error:.6f}"
        cells |= {name: f"{divergence.kl_percentiles[name]:.4f}" for name in ("median", "p99", "max")}
        cells["same top %"] = f"{100 * agreement.value:.2f} ± {100 * agreement.error:.2f}"
    return cells
