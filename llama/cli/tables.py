"""Tables and lists, as plain text or as Markdown."""

import re
from collections.abc import Container, Mapping, Sequence

# An underscore within a word, as in Q4_K_M, is plain already.
_MARKUP = re.compile(r"[\\*~<\[`|&]|(?<![^\W_])_|_(?![^\W_])")


def table(rows: Sequence[Mapping[str, str]], *, left: Container[str], markdown: bool = False) -> str:
    """The keys are the columns' titles. Those that are not in `left` are set to the right."""
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    if markdown:
        lines.insert(1, ["---" if title in left else "--:" for title in rows[0]])
        return "".join(f"| {' | '.join(map(escaped, line))} |\n" for line in lines)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{'<' if title in left else '>'}{width}" for title, width in zip(rows[0], widths, strict=True)]
    return "".join("  ".join(map(format, line, formats)).rstrip() + "\n" for line in lines)


def paragraph(lines: Sequence[str], *, markdown: bool, indent: str = "") -> str:
    return "".join(f"- {escaped(line)}\n" if markdown else f"{indent}{line}\n" for line in lines)


def escaped(line: str) -> str:
    """So that Markdown shows it as it is."""
    return _MARKUP.sub(r"\\\g<0>", line)
