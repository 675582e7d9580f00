"""Compares `llama plan` with what `llama bench` then does: peak memory within 5%, and speed within 20%.

Needs Linux. Exits with status 1 if any figure is further off.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from statistics import median

from harness import existing_file, markdown_table, output_of, positive_count

LLAMA = [sys.executable, "-m", "llama"]
LIMITS = {"memory": 0.05, "prefill": 0.2, "decode": 0.2}
N_STEPS = 32
SHORT = 1024  # Longer prompts take long enough to be timed once.

# Run by an interpreter that has whichllm. It is told each file's true size, and the model's true counts.
ASK_WHICHLLM = """
import json, sys
from whichllm.engine.performance import estimate_tok_per_sec
from whichllm.engine.vram import estimate_vram
from whichllm.models.types import GGUFVariant, ModelInfo

name, quant, size, total, active, n_ctx = json.loads(sys.argv[1])
model = ModelInfo(name, name, name, total, active if active < total else None, is_moe=active < total)
variant = GGUFVariant(name, quant, size)
speed = estimate_tok_per_sec(model, variant, None, "cpu_only")
print(json.dumps({"memory": estimate_vram(model, variant, n_ctx), "decode": speed}))
"""


def bench(path, *flags):
    """The median tokens a second, and the process's peak resident bytes."""
    command = [*LLAMA, "bench", "-m", path, "--device", "cpu", "--json", *map(str, flags)]
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
        report = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read().decode(errors="replace").strip())
    return json.loads(report)["results"][0]["median"], usage.ru_maxrss * 1024


def compare(path, n_ctx, options):
    flags = ["-c", n_ctx, "-q", "stored", "--cpu-only", "--card", "none", "--json"]
    flags += ["--ctx-checkpoints", 0]  # One prompt fills none of the room that a long chat's would.
    report = json.loads(output_of([*LLAMA, "plan", path, *flags, *["--recalibrate"] * options.recalibrate])[0])
    model, (plan,) = report["model"], report["quants"]
    planned = {
        "memory": plan["memory"]["total"],
        "prefill": plan["prefill"]["value"],
        "decode": plan["decode"]["value"],
    }

    effort = ["-r", 3] if n_ctx <= SHORT else ["-r", 1, "--no-warmup"]
    prefill, peak = bench(path, "-p", n_ctx, "-n", 0, *effort)
    n_steps = min(N_STEPS, n_ctx)
    decode, _ = bench(path, "-p", 0, "-n", n_steps, "-d", n_ctx - n_steps, "-r", 3)
    row = {"file": path.name, "n_ctx": n_ctx, "planned": planned}
    row["measured"] = {"memory": peak, "prefill": prefill, "decode": decode}
    if options.whichllm:
        facts = [path.name, plan["quant"], path.stat().st_size, model["n_params"], model["n_active_params"], n_ctx]
        row["whichllm"] = json.loads(output_of([options.whichllm, "-c", ASK_WHICHLLM, json.dumps(facts)])[0])
    return row


def compare_in_rounds(path, n_ctx, options):
    """The medians, since a shared machine's speed drifts between a calibration and the timing that follows it."""
    rounds = [compare(path, n_ctx, options) for _ in range(options.rounds)]
    return rounds[0] | {
        source: {figure: median(row[source][figure] for row in rounds) for figure in LIMITS}
        for source in ("planned", "measured")
    }


def error_of(row, source, figure):
    return row[source][figure] / row["measured"][figure] - 1


def as_markdown(rows):
    def cell(row, source, figure):
        if figure not in row.get(source, {}):
            return ""
        value = row[source][figure]
        text = f"{value / 2**20:,.0f}" if figure == "memory" else f"{value:,.{int(value < 100)}f}"
        return text if source == "measured" else f"{text} ({error_of(row, source, figure):+.1%})"

    names = {"memory": "Peak, MiB", "prefill": "Prefill", "decode": "Decode"}
    lines = [
        [row["file"].removesuffix(".gguf"), f"{row['n_ctx']:,}", name]
        + [cell(row, source, figure) for source in ("measured", "planned", "whichllm")]
        for row in rows
        for figure, name in names.items()
    ]
    return markdown_table(["File", "Context", "Figure", "Measured", "Planned", "whichllm"], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("models", nargs="+", type=existing_file, metavar="MODEL.gguf")
    parser.add_argument("-c", "--contexts", nargs="+", type=positive_count, default=[512, 8192], help="in tokens")
    parser.add_argument("-r", "--rounds", type=positive_count, default=1, help="of each comparison")
    parser.add_argument("--recalibrate", action="store_true", help="before each comparison, for a shared machine")
    parser.add_argument("--whichllm", type=existing_file, metavar="PYTHON", help="an interpreter that has whichllm")
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the peak is read as Linux reports it")
    rows = [compare_in_rounds(path, n_ctx, options) for path in options.models for n_ctx in options.contexts]
    print(json.dumps(rows, indent=2) if options.json else as_markdown(rows))
    sys.exit(any(abs(error_of(row, "planned", figure)) > limit for row in rows for figure, limit in LIMITS.items()))


if __name__ == "__main__":
    main()
