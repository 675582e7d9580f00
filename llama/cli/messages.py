"""Where the user's side of a conversation comes from: a terminal, or the lines of a pipe."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TextIO

from llama.cli.console import open_screen

if TYPE_CHECKING:
    from prompt_toolkit.output import Output

LineReader = Callable[[str], str]
"""Shows a marker and returns a line, or all the lines of a paste. It raises EOFError at the end."""


@contextmanager
def line_reader() -> Iterator[LineReader]:
    if not sys.stdin.isatty():
        yield _read_piped_line
        return

    from prompt_toolkit import PromptSession
    from prompt_toolkit.application import create_app_session

    with ExitStack() as stack:
        # What is typed shows on the terminal, wherever the replies and the notes have been sent.
        screen = next((stream for stream in (sys.stderr, sys.stdout) if stream.isatty()), None)
        output = _output_to(screen or stack.enter_context(open_screen()))
        stack.enter_context(create_app_session(output=output))
        yield PromptSession[str]().prompt


def _output_to(screen: TextIO) -> "Output":
    if sys.platform == "win32":
        from prompt_toolkit.output import create_output

        return create_output(screen)
    else:  # noqa: RET505 (as type checkers need it)
        from prompt_toolkit.output.vt100 import Vt100_Output

        output = Vt100_Output.from_pty(screen, term=os.environ.get("TERM"))
        output.enable_cpr = False  # Only menus need the cursor's position, and not every terminal tells it.
        return output


def read_message(read_line: LineReader) -> str:
    """A line, or several if each but the last ends with a backslash."""
    lines: list[str] = []
    try:
        while (line := read_line("  " if lines else "> ")).endswith("\\"):
            lines.append(line[:-1])
        lines.append(line)
    except EOFError:
        if not lines:
            raise
    return "\n".join(lines)


def _read_piped_line(_marker: str) -> str:
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.removesuffix("\n").removesuffix("\r")
