"""Turns the kept header of ABI 1 into C that compiles only after a header which still honours it.

To freeze what has been added since, copy include/llama.h over abi_1/llama.h while the tests pass.
"""

import re
from pathlib import Path

FOLDER = Path(__file__).with_name("abi_1")
HEADER = re.sub(r"/\*.*?\*/", "", (FOLDER / "llama.h").read_text(encoding="utf-8"), flags=re.DOTALL)
HEADER = HEADER.replace("    LLAMA_EXTENSION ", "    ")  # The header undefines it.
FUNCTIONS = re.findall(r"^LLAMA_API ([\w *]+?)(llama_\w+)(\(.*?\));", HEADER, flags=re.DOTALL | re.MULTILINE)
STRUCTS = re.findall(r"struct (\w+) \{(.*?)^\}", HEADER, flags=re.DOTALL | re.MULTILINE)
ENUMERATORS = re.findall(r"^ +(LLAMA_\w+) = (.+?),", HEADER, flags=re.MULTILINE)
MACROS = re.findall(r"^#define (LLAMA_(?!API|EXTENSION)\w+) (.+)", HEADER, flags=re.MULTILINE)
ALIASES = re.findall(r"^typedef ([^{;]+?)(?:(\w+)|\(\*(\w+)\)(\([^;]*\)));", HEADER, flags=re.MULTILINE)


def same_type(left, right):
    return f"__builtin_types_compatible_p(__typeof__({left}), __typeof__({right}))"


def fields_of(body):
    """New fields take the place of `reserved`, so it alone may move."""
    names = re.findall(r"\(\*(\w+)\)\([^;]*;|(\w+)(?:\[\w+\])?;", body)
    return [name for name in map("".join, names) if not name.startswith("reserved")]


def promises():
    """Each as a condition, and the name that it is about."""
    for result, name, parameters in FUNCTIONS:
        yield same_type(name, result + parameters), name
    for kind, name, callback, parameters in ALIASES:
        yield same_type(name or callback, f"{kind}(*){parameters}" if callback else kind), name or callback
    for name, value in ENUMERATORS + MACROS:
        yield f"{name} {'>=' if name.endswith('_COUNT') else '=='} ({value})", name
    for name, body in STRUCTS:
        new, old = f"struct {name}", f"struct frozen_{name}"
        yield f"sizeof({new}) == sizeof({old}) && _Alignof({new}) == _Alignof({old})", name
        for field in fields_of(body):
            in_place = f"offsetof({new}, {field}) == offsetof({old}, {field})"
            yield f"{in_place} && {same_type(f'(({new} *)0)->{field}', f'(({old} *)0)->{field}')}", f"{name}.{field}"


def assertions():
    structs = [f"struct frozen_{name} {{{body}}};" for name, body in STRUCTS]
    return "\n".join(structs + [f'_Static_assert({condition}, "{name}");' for condition, name in promises()])
