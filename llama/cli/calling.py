"""Running the tools that the model calls in `llama cli`, with the user's consent."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from llama.chat.calls import ToolCall
from llama.cli.console import discard_typing, open_screen
from llama.cli.parsing import UsageError
from llama.cli.signals import signals_as_exits
from llama.cli.streams import note
from llama.mcp.config import McpSettings
from llama.mcp.results import ToolResult, refusal

if TYPE_CHECKING:
    from llama.mcp.blocking import BlockingToolbox
    from llama.mcp.toolbox import McpTool

_SHOWN_OF_RESULT = 200


@dataclass
class ToolRunner:
    toolbox: BlockingToolbox
    offered: dict[str, McpTool]
    allowed: set[str]
    """Those that run without asking."""
    max_rounds: int

    @property
    def definitions(self) -> list[dict[str, Any]]:
        return [tool.definition for tool in self.offered.values()]

    def run(self, call: ToolCall) -> ToolResult:
        shown = _printable(f"{call.name} {call.arguments}")
        if call.name in self.allowed:
            note(f"[calling {shown}]")
        elif call.name not in self.offered or not self._is_permitted(call.name, shown):
            return refusal()
        result = self.toolbox.call(call.name, call.arguments)
        note(f"[{'failed' if result.is_error else 'result'}: {_excerpt(result.content)}]")
        return result

    def list_tools(self) -> None:
        for tool in self.offered.values():
            consent = "allowed" if tool.name in self.allowed else "asks"
            note(f"{tool.name} ({tool.server}, {consent}): {_excerpt(tool.description)}")

    def _is_permitted(self, name: str, shown: str) -> bool:
        answer = _ask(f"Run {shown} on {self.offered[name].server}? [y]es, [N]o, [a]lways this tool: ")
        if answer in {"a", "always"}:
            self.allowed.add(name)
        return answer in {"y", "yes", "a", "always"}


def check_tool_flags(settings: McpSettings, patterns: list[str]) -> None:
    if patterns and not settings.servers:
        raise UsageError("--mcp-allow needs servers, from --mcp-config")
    if settings.servers and not patterns and not sys.stdin.isatty():
        raise UsageError("there is no terminal to ask before running a tool: name those that may run with --mcp-allow")


@contextmanager
def tool_runner(settings: McpSettings, patterns: list[str]) -> Iterator[ToolRunner | None]:
    """`patterns` match the tools that need no consent. With no terminal to ask on, the model is offered no others."""
    if not settings.servers:
        yield None
        return
    from llama.mcp.blocking import BlockingToolbox

    with signals_as_exits(), BlockingToolbox(settings) as toolbox:
        allowed: set[str] = set()
        for pattern in patterns:
            if not (matches := {name for name in toolbox.tools if fnmatchcase(name, pattern)}):
                raise UsageError(f"--mcp-allow {pattern} matches none of the tools: {', '.join(toolbox.tools)}")
            allowed |= matches
        offered = {name: tool for name, tool in toolbox.tools.items() if name in allowed or sys.stdin.isatty()}
        if not offered:
            note("llama: the MCP servers have no tools")
        yield ToolRunner(toolbox, offered, allowed, settings.max_rounds)


def _ask(question: str) -> str:
    """On the terminal itself, wherever stderr has been sent."""
    discard_typing()  # What was typed before the question is no answer to it.
    with open_screen(errors="backslashreplace") as screen:
        print(question, end="", file=screen, flush=True)
        if not (line := sys.stdin.readline()).endswith("\n"):
            print(file=screen)
    return line.strip().lower()


def _printable(text: str) -> str:
    """No character may hide or reorder what the user is asked to allow."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _excerpt(text: str) -> str:
    line = " ".join(text.split())
    return _printable(line[:_SHOWN_OF_RESULT]) + ("..." if len(line) > _SHOWN_OF_RESULT else "")
