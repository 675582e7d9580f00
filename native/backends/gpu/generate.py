#!/usr/bin/env python3
"""Compiles the shared kernels to SPIR-V, CUDA and Metal, each as one source file for a plug-in.

    generate.py                                           all of kernels/ into generated/, for a build without Slang
    generate.py FOLDER --target spirv kernels/copy.slang  one target, one file

It needs the slangpy package, for the Slang compiler inside it.
"""

import argparse
import ctypes
import importlib.metadata
import re
import sys
import tempfile
from pathlib import Path

from amend_spirv import amended

HERE = Path(__file__).parent
KERNELS = HERE / "kernels"
# Its output is edited below, so no other version will do.
SLANGPY = (HERE / "requirements.txt").read_text(encoding="utf-8").strip()
NOTICE = "// Written by native/backends/gpu/generate.py.\n"


class GenerationError(Exception):
    pass


def find_compiler() -> Path:
    # Importing the package would load a whole graphics library.
    for package in importlib.metadata.distributions(name="slangpy"):
        if f"slangpy=={package.version}" == SLANGPY:
            for library in Path(str(package.locate_file("slangpy"))).glob("libslang-compiler*"):
                return library
    raise GenerationError(f"The GPU kernels need the Slang compiler: pip install {SLANGPY}")


class Slang:
    """The package has no slangc, but its library takes the same arguments."""

    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self._library.spCreateSession.restype = ctypes.c_void_p
        self._library.spCreateCompileRequest.restype = ctypes.c_void_p
        self._library.spGetDiagnosticOutput.restype = ctypes.c_char_p
        self._session = ctypes.c_void_p(self._library.spCreateSession(None))

    def run(self, *words: str | Path) -> None:
        arguments = [str(word).encode() for word in (*words, "-warnings-as-errors", "all")]
        argv = (ctypes.c_char_p * len(arguments))(*arguments)
        request = ctypes.c_void_p(self._library.spCreateCompileRequest(self._session))
        try:
            # Without this it ignores -o. It is the one call that has only a C++ name.
            self._library["_Z28spSetCommandLineCompilerModePN5slang15ICompileRequestE"](request)
            refused = self._library.spProcessCommandLineArguments(request, argv, len(argv)) < 0
            if refused or self._library.spCompile(request) < 0:
                raise GenerationError(self._library.spGetDiagnosticOutput(request).decode())
        finally:
            self._library.spDestroyCompileRequest(request)

    def text(self, source: Path, target: str) -> str:
        return self.compile(source, target, "-line-directive-mode", "none").decode()

    def module(self, source: Path, kernel: str) -> bytes:
        return self.compile(source, "spirv", "-profile", "spirv_1_5", "-fvk-use-c-layout", "-entry", kernel)

    def compile(self, source: Path, target: str, *options: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "output"
            self.run(source, "-I", KERNELS, "-target", target, f"-DTARGET_{target.upper()}", *options, "-o", output)
            return output.read_bytes()


def kernels_in(source: Path) -> list[str]:
    return re.findall(r"^KERNEL\((\w+),", source.read_text(encoding="utf-8"), re.MULTILINE)


def embedding(target: str, definitions: list[str], entries: dict[str, str]) -> str:
    """A C++ file that defines one of the tables of embedded.h."""
    kind = f"{target.title()}Kernel"
    rows = "".join(f'    {{"{name}", {value}}},\n' for name, value in entries.items())
    return (
        f'{NOTICE}#include "backends/gpu/embedded.h"\n\nnamespace llama::gpu {{\nnamespace {{\n\n'
        + "\n".join(definitions)
        + f"\nconstexpr {kind} {target}_table[] = {{\n{rows}}};\n\n}} // namespace\n\n"
        + f"std::span<const {kind}> {target}_kernels() {{ return {target}_table; }}\n\n}} // namespace llama::gpu\n"
    )


def for_vulkan(slang: Slang, sources: list[Path]) -> str:
    modules = {name: amended(slang.module(source, name)) for source in sources for name in kernels_in(source)}
    arrays = []
    for name, words in modules.items():
        lines = (",".join(map(str, words[at : at + 24])) for at in range(0, len(words), 24))
        arrays.append(f"constexpr uint32_t {name}_words[] = {{\n" + ",\n".join(lines) + "};\n")
    return embedding("spirv", arrays, {name: f"{name}_words" for name in modules})


def for_metal(slang: Slang, sources: list[Path]) -> str:
    texts = []
    for source in sources:
        # Slang gives each kernel of a file a buffer slot of its own.
        text = re.sub(r"\[\[buffer\(\d+\)\]\]", "[[buffer(0)]]", slang.text(source, "metal"))
        # Not every Mac has image blocks, and no kernel has images.
        text = re.sub(r" \| mem_flags::mem_(texture|threadgroup_imageblock)", "", text)
        texts.append(f'constexpr char {source.stem}_source[] = R"metal({text})metal";\n')
    return embedding("metal", texts, {name: f"{file.stem}_source" for file in sources for name in kernels_in(file)})


CUDA_START = """\
#define SLANG_CUDA_ENABLE_HALF 1
#pragma nv_diag_suppress declared_but_not_referenced, set_but_not_used, 1444 // The last is for deprecated types.

static __device__ __forceinline__ void follow_last_launch() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

"""


def for_cuda(slang: Slang, sources: list[Path]) -> str:
    """Slang starts each file with the same prelude, and numbers each file's names afresh."""
    prelude, bodies = "", []
    for source in sources:
        text = slang.text(source, "cuda")
        end = text.rindex("\n#endif") + len("\n#endif")
        prelude = text[:end]
        body = text[end:].replace("__global__ void", "__global__ void __launch_bounds__(128)")
        bodies.append(f"\nnamespace {source.stem}_file {{{body}}}\n")
    return NOTICE + CUDA_START + prelude + "\n" + "".join(bodies)


TARGETS = {
    "spirv": ("spirv_kernels.cpp", for_vulkan),
    "cuda": ("shared_kernels.cu", for_cuda),
    "metal": ("metal_kernels.cpp", for_metal),
}


def generate(folder: Path, targets: list[str], sources: list[Path]) -> None:
    slang = Slang(find_compiler())
    folder.mkdir(parents=True, exist_ok=True)
    for target in targets:
        name, translate = TARGETS[target]
        text = translate(slang, [source for source in sources if kernels_in(source)])
        # An untouched file is not compiled again.
        if not (folder / name).exists() or (folder / name).read_text(encoding="utf-8") != text:
            (folder / name).write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=HERE / "generated", help="where to write")
    parser.add_argument("sources", type=Path, nargs="*", default=sorted(KERNELS.glob("*.slang")))
    parser.add_argument("--target", choices=TARGETS, action="append")
    parser.add_argument("--depfile", type=Path, help="also write what the output depends on, as a rule for make")
    parser.add_argument("--probe", action="store_true", help="only see whether the compiler is there")
    options = parser.parse_intermixed_args()
    targets = options.target or list(TARGETS)
    try:
        if options.probe:
            print(find_compiler())
            return
        generate(options.folder, targets, options.sources)
    except GenerationError as error:
        sys.exit(str(error))
    if options.depfile:
        # The folder itself changes when a file is added.
        paths = [options.folder / TARGETS[targets[0]][0], KERNELS, *KERNELS.iterdir(), *HERE.glob("*.py")]
        output, *inputs = (str(path).replace(" ", r"\ ") for path in paths)
        options.depfile.write_text(f"{output}: {' '.join(inputs)}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
