"""The header is the C API's reference, so no function in it goes without a comment."""

import re

import pytest

from capi.binding import PROTOTYPES, ROOT

HEADER = (ROOT / "include/llama.h").read_text(encoding="utf-8")
# What a line begins: a comment that is not a section's heading, a function, or anything else.
PIECE = re.compile(
    r"^(?:(?P<comment>/\*(?! ----).*?\*/)|LLAMA_API [\w *]+?(?P<name>llama_\w+)\(.*?\);(?P<beside> +/\*)?|)",
    re.DOTALL | re.MULTILINE,
)


def functions_in(header):
    """Each name, and whether it has a comment: beside it, or above the unbroken run of functions that it is in."""
    below_a_comment = False
    for piece in PIECE.finditer(header):
        if piece["name"]:
            yield piece["name"], below_a_comment or bool(piece["beside"])
        else:
            below_a_comment = bool(piece["comment"])


def uncommented(header):
    return [name for name, has_comment in functions_in(header) if not has_comment]


def test_every_function_has_a_comment():
    assert [name for name, _ in functions_in(HEADER)] == [name for _, name, _ in PROTOTYPES]
    assert uncommented(HEADER) == []


@pytest.mark.parametrize(
    "before",
    [
        "",
        "/* Of something else. */\n\n",
        "/* ---- A section ---- */\n",
        "/* Of a type. */\ntypedef int llama_other;\n",
        "LLAMA_API void llama_other(void); /* Of that one. */\n",
    ],
)
def test_a_function_without_one_is_noticed(before):
    assert uncommented(f"{HEADER}\n{before}LLAMA_API int llama_more(int a,\n    int b);\n") == ["llama_more"]
