import os

import pytest

import llama
from adapters.test_adapters import files as adapter_files  # noqa: F401
from families.conftest import converted  # noqa: F401
from llama.hardware import backend_remarks


@pytest.fixture(scope="session")
def gpu():
    """The name of the one in LLAMA_TEST_GPU, or else of the first that there is, even if it is software."""
    names = [device.name for device in llama.devices() if device.kind != "cpu"]
    if name := os.environ.get("LLAMA_TEST_GPU") or next(iter(names), None):
        return name
    pytest.skip(f"there is no GPU, nor Mesa's software Vulkan: {backend_remarks()}")
