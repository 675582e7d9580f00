"""Makes the fixtures of the cases whose names match the patterns, or of all. It needs torch, transformers and gguf.

cd tests && python -m families.make_fixtures 'gemma*' qwen3
"""

import json
import sys
import tempfile
import traceback
from fnmatch import fnmatch
from pathlib import Path

import transformers

from families.case import all_cases, fixture_path, overlaid, sample, worst_error, write_config


def make_fixture(case, folder):
    write_config(folder, case.config)
    saved_config, shapes = case.task.describe(folder)
    shapes = case.layout(shapes)
    expected = sample(case.task.reference(case.write_checkpoint(folder, shapes)))
    for change in case.controls:
        write_config(folder, overlaid(case.config, change))
        error = worst_error(case.task.reference(folder), expected)
        assert error > 5 * case.tolerance, f"{change} moves the outputs by only {error:.1e}"
    return {
        "config": case.config,
        "saved_config": saved_config,
        "shapes": shapes,
        "outputs": [[float(f"{value:.4g}") for value in row] for row in expected],
    }


def main(patterns, cases, path_of):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    cases = {name: case for name, case in cases.items() if any(fnmatch(name, p) for p in patterns)}
    if not cases:
        sys.exit(f"no case matches {' or '.join(patterns)}")
    failed = []
    for name, case in cases.items():
        try:
            with tempfile.TemporaryDirectory() as folder:
                fixture = make_fixture(case, Path(folder))
        except Exception:  # noqa: BLE001 (the other cases are still worth making)
            traceback.print_exc()
            failed.append(name)
            continue
        lines = (f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in fixture.items())
        path_of(name).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["*"], all_cases(), fixture_path)
