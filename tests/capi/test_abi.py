"""What programs that are already compiled depend on."""

import ctypes
import re
import shutil
import subprocess
import sys

import pytest

from capi.binding import PROTOTYPES, c, types

needs_elf_tools = pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("nm") and shutil.which("readelf")), reason="needs nm and readelf"
)


@pytest.fixture(scope="module")
def library(link_flags):
    return next(flag for flag in link_flags if flag.endswith("libllama-engine.so.1"))


@needs_elf_tools
def test_the_library_exports_the_header_and_nothing_else(library):
    table = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--with-symbol-versions", library], text=True)
    exported = {name for _, kind, name in map(str.split, table.splitlines()) if kind != "A"}
    assert len(PROTOTYPES) > 100
    assert exported == {f"{name}@@LLAMA_ENGINE_1" for _, name, _ in PROTOTYPES}


@needs_elf_tools
def test_the_library_has_its_soname_and_needs_no_python(library):
    dynamic = subprocess.check_output(["readelf", "--dynamic", library], text=True)
    assert re.findall(r"\(SONAME\).*\[(.*)\]", dynamic) == ["libllama-engine.so.1"]
    assert not re.search(r"\(NEEDED\).*python", dynamic)


@pytest.mark.skipif(ctypes.sizeof(ctypes.c_void_p) != 8, reason="the sizes are those of 64-bit systems")
def test_structs_keep_their_sizes():
    assert {name: ctypes.sizeof(kind) for name, kind in types.items() if hasattr(kind, "_fields_")} == {
        "llama_device": 128,
        "llama_model_params": 256,
        "llama_text_span": 8,
        "llama_context_params": 256,
        "llama_batch": 56,
        "llama_media_place": 16,
        "llama_input_statistics": 64,
        "llama_perf_context_data": 128,
        "llama_op_profile": 64,
        "llama_limits": 64,
        "llama_device_probe": 96,
        "llama_routes": 128,
        "llama_replay_params": 64,
        "llama_replay_counts": 12,
        "llama_token_data": 12,
        "llama_token_data_array": 32,
        "llama_logit_bias": 8,
        "llama_sampler_i": 128,
        "llama_sampler": 16,
        "llama_sampler_chain_params": 64,
        "llama_perf_sampler_data": 64,
        "llama_token_mask_i": 64,
        "llama_chat_message": 16,
        "llama_string": 16,
        "llama_gguf_entry": 32,
        "llama_gguf_tensor": 64,
        "llama_model_imatrix_data": 24,
        "llama_model_tensor_override": 16,
        "llama_model_kv_override": 264,
        "llama_model_quantize_params": 256,
        "llama_outline_sizes": 128,
        "llama_plan_part": 128,
        "llama_work": 64,
        "llama_layout_tensor": 128,
    }


@pytest.mark.parametrize("defaults", ["model_default_params", "context_default_params", "sampler_chain_default_params"])
def test_reserved_tails_are_zero(defaults):
    assert not any(getattr(c, defaults)().reserved)
