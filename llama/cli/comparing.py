"""`llama bench --compare`: its tables, which are Markdown."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from llama.cli.hardware import describe
from llama.cli.parsing import UsageError
from llama.cli.signals import signals_as_exits
from llama.cli.streams import note, write
from llama.tools.compare import Comparison, compare, read_plan
from llama.tools.compare.plan import MAX_ROUNDS
from llama.tools.compare.report import DeviceProbe, Figure, Row


def compare_configurations(file: Path, model: str | None, rounds: int | None, as_json: bool) -> None:
    if rounds is not None and not 2 <= rounds <= MAX_ROUNDS:
        raise UsageError(f"with --compare, -r takes from 2 to {MAX_ROUNDS} rounds")
    plan = read_plan(file, model)
    with signals_as_exits():
        comparison = compare(replace(plan, rounds=rounds or plan.rounds), note)
    if as_json:
        print(json.dumps(asdict(comparison), indent=2))
    else:
        write("".join(f"{line}\n" for line in _lines(comparison)))


def _lines(comparison: Comparison) -> Iterator[str]:
    yield from _table([_result_cells(row) for row in comparison.rows])
    base = next(iter(comparison.configs))
    yield f"\nRatios are to {base}, over {comparison.rounds} rounds: {comparison.method}.\n"
    for name, about in comparison.configs.items():
        yield f"- {name}: {_where(about)}"
    hashes = {about["model"]: about["sha256"] for about in comparison.configs.values() if "sha256" in about}
    for model, digest in hashes.items():
        yield f"- {Path(model).name}: SHA-256 {digest}"
    yield f"- Build: {comparison.build}, {comparison.system}"
    yield "- This machine: " + "; ".join(f"{device.name} is {describe(device)}" for device in comparison.hardware)
    if comparison.probes:
        yield ""
        yield from _table([_probe_cells(probe) for probe in comparison.probes])


def _where(about: Mapping[str, Any]) -> str:
    if "url" in about:
        return f"{about['model']} at {about['url']}" + (f" ({about['build']})" if "build" in about else "")
    return f"{Path(about['model']).name}, {about['placement']}, {_threads(about['n_threads'])}"


def _threads(count: int) -> str:
    return f"{count} thread{'s' * (count != 1)}"


def _result_cells(row: Row) -> dict[str, str]:
    return {
        "test": row.test,
        "config": row.config,
        "prompt": f"{statistics.fmean(each.prompt_tokens - each.cached_tokens for each in row.samples):.0f}",
        "first ms": _mean(row.first_token_seconds, scale=1e3),
        "prefill t/s": _mean(row.prefill),
        "prefill ratio": _ratio(row.prefill),
        "decode t/s": _mean(row.decode),
        "decode ratio": _ratio(row.decode),
        "hits": "" if row.hit_rate is None else f"{row.hit_rate:.1%}",
        "promoted MB": _number(row.promoted_bytes / 1e6 if row.promoted_bytes else None),
        "streamed MB": _number(row.streamed_bytes / 1e6 if row.streamed_bytes else None),
    }


def _probe_cells(probe: DeviceProbe) -> dict[str, str]:
    found = probe.found
    upload_seconds = found.pinned_upload_rate and found.expert_bytes / found.pinned_upload_rate
    return {
        "probe": probe.device + (f", {_threads(probe.n_threads)}" if probe.n_threads else ""),
        "model": Path(probe.model).name,
        "read GB/s": _number(found.read_rate / 1e9),
        "pinned upload GB/s": _number(found.pinned_upload_rate / 1e9 or None),
        "pageable upload GB/s": _number(found.pageable_upload_rate / 1e9 or None),
        "launch us": _number(found.launch_seconds * 1e6),
        "expert MB": _number(found.expert_bytes / 1e6 or None, decimals=2),
        "expert us": _number(found.expert_seconds * 1e6 or None),
        "its upload us": _number(upload_seconds * 1e6 or None),
    }


def _number(value: float | None, decimals: int = 1) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def _mean(figure: Figure | None, scale: float = 1) -> str:
    return _number(figure.mean * scale) if figure else ""


def _ratio(figure: Figure | None) -> str:
    ratio = figure and figure.ratio
    return f"{ratio.value:.2f} ({ratio.low:.2f} to {ratio.high:.2f})" if ratio else ""


def _table(rows: Sequence[Mapping[str, str]]) -> Iterator[str]:
    """Empty columns are left out. The first two are names, and the rest are set to the right."""
    columns = []
    for index, title in enumerate(rows[0]):
        if any(cells := [row[title].replace("|", r"\|") for row in rows]):
            width = max(map(len, [title, *cells]))
            pad, rule = (str.ljust, "-" * width) if index < 2 else (str.rjust, ":".rjust(width, "-"))
            columns.append([pad(cell, width) for cell in (title, rule, *cells)])
    return (f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
