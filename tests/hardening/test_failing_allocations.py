import platform
import subprocess
from pathlib import Path

import pytest

from media.case import write_model
from memory.kinds import write_small_model

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="stands in for glibc's allocator")

EVERY_REQUEST = [pytest.param(kind, 1, marks=pytest.mark.slow) for kind in ("dense", "experts", "hybrid", "projector")]


@pytest.fixture(scope="module")
def program(build):
    return build(Path(__file__).with_name("failing_allocations.c"), "c11", "-pthread", "-Wl,--no-as-needed", "-ldl")


@pytest.mark.parametrize(("kind", "stride"), [("dense", 97), *EVERY_REQUEST])
def test_a_failed_allocation_is_an_error_that_leaves_nothing_behind(program, path_of, tmp_path, kind, stride):
    match kind:
        case "dense":
            files = [write_small_model(tmp_path / "model.gguf", weight_type="Q8_0")]
        case "experts":
            files = [write_small_model(tmp_path / "model.gguf", arch="granitemoe")]
        case "hybrid":
            files = [path_of("hybrid")]
        case "projector":
            files = [path := write_model("idefics3-unsplit", tmp_path), path.with_name(f"mmproj-{path.name}")]
    done = subprocess.run([program, str(stride), *files], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    failures = {step: int(count) for step, count in map(str.split, done.stdout.splitlines())}
    assert all(failures[step] for step in ["load", "init", "prefill", *["prepare"] * (kind == "projector")])
