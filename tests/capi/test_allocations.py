import subprocess
from pathlib import Path


def test_a_warm_sampler_allocates_nothing(build):
    program = build(Path(__file__).with_name("sampler_allocations.cpp"), "c++17")
    counts = list(map(int, subprocess.check_output([program]).split()))
    assert all(counts[::2]), "the program does not see the library's allocations"
    assert counts[1::2] == [0, 0, 0]
