import shutil
from pathlib import Path

from hardening.processes import linux_only, output_of

NAMING_IT = """
import sys, llama
llama.Model(sys.argv[1])
try:
    llama.Model(sys.argv[1], device="vulkan")
except llama.BackendError as error:
    print(error)
"""


@linux_only
def test_a_plug_in_that_is_cut_short_is_harmless_until_it_is_named(tiny_path, tmp_path, monkeypatch):
    from llama._native import errors

    with Path(shutil.copy(errors.__file__, tmp_path / "libllama-engine-vulkan.so")).open("r+b") as module:
        module.truncate(5000)
    monkeypatch.setenv("LLAMA_BACKEND_PATH", str(tmp_path))
    monkeypatch.delenv("LLAMA_DEVICE")
    assert "its plug-in does not load: the file is cut short" in output_of(NAMING_IT, tiny_path)
