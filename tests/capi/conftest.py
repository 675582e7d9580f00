import os
import shlex
import shutil
import subprocess
import sys

import pytest

from capi.binding import c
from capi.session import load_model
from support.tiny_models import write_tiny_model


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("capi") / "tiny modèle.gguf", weight_type="Q8_0", tied=False)


@pytest.fixture(scope="session")
def model(model_path):
    handle = load_model(model_path)
    assert handle, c.last_error()
    yield handle
    c.model_free(handle)


@pytest.fixture(scope="session")
def link_flags():
    return shlex.split(
        subprocess.check_output([sys.executable, "-m", "llama", "config", "--cflags", "--libs"], text=True)
    )


@pytest.fixture(scope="session")
def library(link_flags):
    return next(flag for flag in link_flags if not flag.startswith("-"))


@pytest.fixture(scope="session")
def build(tmp_path_factory, link_flags):
    """Compiles and links a program as a user would, with every warning an error."""

    def build_program(source, standard, *flags):
        variable, default = ("CXX", "c++") if "++" in standard else ("CC", "cc")
        compiler = shlex.split(os.environ.get(variable, default))
        if not shutil.which(compiler[0]):
            pytest.skip(f"needs {compiler[0]}")
        program = tmp_path_factory.mktemp("programs") / source.stem
        strict = [f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror"]
        subprocess.run([*compiler, *strict, *flags, source, *link_flags, "-o", program], check=True)
        return program

    return build_program
