"""Draws the size of quantized files against their divergence from a base. It needs matplotlib."""

import itertools
import os
import secrets
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from llama.convert.files import accessing
from llama.errors import FileAccessError, LlamaError
from llama.tools.perplexity import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")


def check_can_plot(path: str | os.PathLike[str]) -> None:
    """Raise now what `plot_quality` would raise after a long measurement."""
    path = Path(path)
    if _format_of(path) not in FORMATS:
        raise ValueError(f"the name of a plot must end in one of .{', .'.join(FORMATS)}, and '{path}' does not")
    if path.exists() and not path.is_file():
        raise FileAccessError(f"cannot write '{path}': it is not a regular file")
    with accessing(path, "write"):
        if path.exists() and not path.is_symlink() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
            raise FileAccessError(f"cannot write '{path}': it is read-only")
        tempfile.TemporaryFile(dir=path.parent).close()
    try:
        import matplotlib.figure  # noqa: F401
    except ImportError as error:
        raise LlamaError("plotting needs matplotlib: pip install matplotlib") from error


def plot_quality(report: Report, path: str | os.PathLike[str]) -> None:
    """Write a PNG, SVG or PDF file, which appears whole or not at all."""
    check_can_plot(path)
    save_figure(_draw(report), path)


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    path = Path(path)
    partial = path.with_name(f"llama-{secrets.token_hex(8)}.partial")
    with accessing(path, "write"):
        try:
            figure.savefig(partial, format=_format_of(path), dpi=150)
            if path.exists():
                partial.chmod(path.stat().st_mode & 0o777 | 0o200)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _format_of(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")


def _draw(report: Report) -> "Figure":
    from matplotlib.figure import Figure

    if report.base is None:
        raise ValueError("a plot shows KL divergence, so it needs a base")
    base_name, *names = report.names()
    named = zip(names, report.models, strict=True)
    points = [(name, model.n_bytes, model.divergence.kl) for name, model in named if model.divergence]
    points.sort(key=lambda point: point[1])
    unit, scale = ("GB", 1e9) if max(size for _, size, _ in points) >= 2e9 else ("MB", 1e6)

    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    # Names go in a legend, because files that are worth comparing lie too close together for labels.
    marks = [
        axes.errorbar(size / scale, kl.value, kl.error, fmt=marker, capsize=3).lines[0]
        for (_, size, kl), marker in zip(points, itertools.cycle("osD^vPX"))
    ]
    legend = figure.legend(marks, [printable(name) for name, _, _ in points], loc="outside right upper", frameon=False)
    for name in legend.get_texts():
        name.set_parse_math(False)
    if all(kl.value > 0 for _, _, kl in points):
        axes.set_yscale("log")
    axes.margins(0.1)
    axes.grid(which="both", alpha=0.25)
    axes.set_xlabel(f"Size of the weights ({unit})")
    axes.set_ylabel("Mean KL divergence (nats), with its standard error")
    axes.set_title(f"Against {printable(base_name)}, over {report.base.n_scored:,} tokens", parse_math=False)
    return figure


def printable(name: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in name.removesuffix(".gguf"))
