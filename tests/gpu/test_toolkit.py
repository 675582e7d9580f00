"""What the build asks of nvcc."""

import subprocess
import sys
from pathlib import Path

TOOLKIT = Path(__file__).parents[2] / "native/backends/cuda/toolkit.py"
GOES_ON_WITHOUT_CUDA = 1


def test_an_old_nvcc_is_passed_over_before_it_can_break_the_build(tmp_path):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 12.0, V12.0.140'\n")
    nvcc.chmod(0o755)
    done = subprocess.run([sys.executable, TOOLKIT, nvcc, "auto"], capture_output=True, text=True, check=False)
    assert done.returncode == GOES_ON_WITHOUT_CUDA
    assert done.stderr == "nvcc is of release 12.0, and the kernels need CUDA 12.4 or later\n"
