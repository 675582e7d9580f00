"""What programs that are already compiled depend on."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from capi import frozen
from capi.binding import PROTOTYPES, ROOT, c

needs_elf_tools = pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("nm") and shutil.which("readelf")), reason="needs nm and readelf"
)


def breaches(header):
    """What the compiler has against a header, in the light of the kept one."""
    compiler = shlex.split(os.environ.get("CC", "cc"))
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    command = [*compiler, "-std=c11", "-fsyntax-only", "-x", "c", "-"]
    result = subprocess.run(command, input=(header + frozen.assertions()).encode(), capture_output=True, check=False)
    return result.stderr.decode() if result.returncode else ""


def edited(*changes):
    header = frozen.HEADER
    for old, new in changes:
        header, count = re.subn(old, new, header, count=1)
        assert count, old
    return header


def test_the_header_keeps_every_promise_of_abi_1():
    assert len(frozen.FUNCTIONS) == frozen.HEADER.count("\nLLAMA_API ")
    assert len(frozen.STRUCTS) == len(re.findall(r"struct \w+ \{", frozen.HEADER))
    assert len(frozen.ENUMERATORS) == len(re.findall(r"^ +LLAMA_", frozen.HEADER, flags=re.MULTILINE))
    assert breaches((ROOT / "include/llama.h").read_text(encoding="utf-8")) == ""


@pytest.mark.parametrize(
    ("old", "new", "culprit"),
    [
        (r"LLAMA_API void llama_clear_error\(void\);", "", "llama_clear_error"),
        (r"int32_t llama_device_count", "int64_t llama_device_count", "llama_device_count"),
        (r"LLAMA_STATUS_IO = 3", "LLAMA_STATUS_IO = 30", "LLAMA_STATUS_IO"),
        (r"LLAMA_TOKEN_NULL \(-1\)", "LLAMA_TOKEN_NULL 0", "LLAMA_TOKEN_NULL"),
        (r"\(float progress", "(double progress", "llama_progress_callback"),
        (r"(uint32_t n_batch;)(\s+)(uint32_t n_ubatch;)", r"\3\2\1", "llama_context_params.n_batch"),
        (r"float rope_freq_base;", "int32_t rope_freq_base;", "llama_context_params.rope_freq_base"),
        (r"(?s)(struct llama_model_params \{.*?)\};", r"\1 bool more; };", "llama_model_params"),
    ],
)
def test_a_breach_is_noticed(old, new, culprit):
    assert culprit in breaches(edited((old, new)))


def test_additions_are_allowed():
    def take_from_reserved(found):
        return f"{found[1]}uint64_t more; uint64_t reserved[{found[2]} - 1];"

    field = r"(?s)(struct llama_model_params \{.*?)uint64_t reserved\[(\d+)\];", take_from_reserved
    status = "LLAMA_STATUS_OK = 0,", "LLAMA_STATUS_OK = 0, LLAMA_STATUS_MORE = 99,"
    assert breaches(edited(field, status) + "struct llama_more { int a; }; LLAMA_API void llama_more(void);") == ""


def test_a_client_of_the_kept_header_still_generates(build, model_path):
    source = ROOT / "docs/examples/generate.c"
    programs = build(source, "c99", f"-I{frozen.FOLDER}"), build(source, "c99")
    old, new = (subprocess.check_output([program, model_path, "the", "40", "1"]) for program in programs)
    assert old == new
    assert len(old) > 5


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


@pytest.mark.parametrize("defaults", ["model_default_params", "context_default_params", "sampler_chain_default_params"])
def test_reserved_tails_are_zero(defaults):
    assert not any(getattr(c, defaults)().reserved)
