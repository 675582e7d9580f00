"""llama.cpp runs the files that we convert.

That it matches transformers shows that they follow the published conventions, and so that other people's files load.
"""

import os
import subprocess
from contextlib import suppress

import numpy as np
import pytest

import llama
from families.case import HERE, all_cases, read_fixture, worst_error
from peers.tools import peer_python

pytestmark = pytest.mark.peers

CASES = all_cases()


@pytest.fixture(scope="module")
def results(request, converted, tmp_path_factory):
    """A folder with llama.cpp's outputs for the selected cases."""
    python, folder = peer_python("llama_cpp", "gguf"), tmp_path_factory.mktemp("llama_cpp")
    for item in request.session.items:
        if item.path == request.path:
            name = item.callspec.params["name"]
            with suppress(llama.LlamaError):  # The case's own test reports it.
                os.link(converted(name), folder / f"{name}.gguf")
    subprocess.run([python, "-m", "families.run_llama_cpp", folder], cwd=HERE.parent, check=True)
    return folder


@pytest.mark.parametrize("name", CASES)
def test_llama_cpp_matches_transformers_on_our_file(name, converted, results, record_property):
    case, expected = CASES[name], read_fixture(name)["outputs"]
    ours = worst_error(case.task.ours(converted(name)), expected)
    output = results / f"{name}.npy"
    theirs = worst_error(np.load(output), expected) if output.exists() else np.nan
    record_property("Case", name)
    record_property("Our error", f"{ours:.1e}")
    record_property("llama.cpp's error", f"{theirs:.1e} {case.llama_cpp_differs}".strip())

    matches = theirs < (case.llama_cpp_tolerance or case.tolerance)
    if case.llama_cpp_differs:
        assert not matches, "llama.cpp matches after all"
    else:
        assert output.exists(), output.with_suffix(".log").read_text(errors="replace")[-3000:]
        assert matches, theirs
