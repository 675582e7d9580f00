"""The C API through ctypes. Its constants, structs and prototypes are read from the header itself."""

import ctypes
import re
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from llama._native import errors

ROOT = Path(__file__).parents[2]
HEADER = re.sub(r"/\*.*?\*/", "", (ROOT / "include/llama.h").read_text(encoding="utf-8"), flags=re.DOTALL)
PROTOTYPES = re.findall(r"^LLAMA_API ([\w *]+?)(llama_\w+)\((.*?)\);", HEADER, flags=re.DOTALL | re.MULTILINE)

types = {
    "void": None,
    "bool": ctypes.c_bool,
    "char": ctypes.c_char,
    "int": ctypes.c_int,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "size_t": ctypes.c_size_t,
    **{f"{kind}_t": getattr(ctypes, f"c_{kind}") for kind in ("int32", "uint32", "int64", "uint64")},
    **dict.fromkeys(("llama_token", "llama_pos", "llama_seq_id"), ctypes.c_int32),
    "llama_state_seq_flags": ctypes.c_uint32,
}


def ctype_of(declaration):
    """Strings are bytes and other pointers are addresses, as are the remaining typedefs: callbacks and handles."""
    if re.match(r"\s*const char \*\w*$", declaration):
        return ctypes.c_char_p
    if "*" in declaration:
        return ctypes.c_void_p
    words = [word for word in declaration.split() if word not in ("const", "struct")]
    return ctypes.c_int if words[0] == "enum" else types.get(words[0], ctypes.c_void_p)


def field_of(declaration):
    if function := re.search(r"\(\*(\w+)\)", declaration):
        return function[1], ctypes.c_void_p
    name, length = re.search(r"(\w+)(?:\[(\d+)\])?$", declaration).groups()
    return name, ctype_of(declaration) * int(length) if length else ctype_of(declaration)


def fields_of(body):
    return [field_of(line.strip()) for line in body.split(";")[:-1]]


def load():
    for name, body in re.findall(r"struct (\w+) \{(.*?)\}", HEADER, flags=re.DOTALL):
        plain, _, last = body.partition("LLAMA_EXTENSION union {")
        union = [("value", type("value", (ctypes.Union,), {"_fields_": fields_of(last)}))] if last else []
        types[name] = type(name, (ctypes.Structure,), {"_fields_": fields_of(plain) + union})
    library = ctypes.CDLL(errors.__file__)  # Symbols are also looked up in the engine, which this module links.
    api = {name: int(value, 0) for name, value in re.findall(r"LLAMA_(\w+) = (-?\w+),", HEADER)}
    for result, name, parameters in PROTOTYPES:
        if function := getattr(library, name, None):
            function.restype = ctype_of(result)
            function.argtypes = [] if parameters == "void" else [ctype_of(part) for part in parameters.split(",")]
            api[name.removeprefix("llama_")] = function
    return SimpleNamespace(**api)


c = load()  # c.decode is llama_decode, and c.STATUS_OK is LLAMA_STATUS_OK.


@contextmanager
def fails(status, message=""):
    """The block must leave this status, and an error that matches `message`."""
    c.clear_error()
    yield
    assert c.last_status() == status, c.last_error()
    assert c.last_error()
    assert re.search(message, c.last_error().decode(errors="replace")), c.last_error()


def refused(message=""):
    return fails(c.STATUS_INVALID_ARGUMENT, message)


@contextmanager
def succeeds():
    c.clear_error()
    yield
    assert c.last_status() == c.STATUS_OK, c.last_error()
