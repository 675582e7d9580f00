"""The tools of all the configured servers, under names that are distinct."""

from __future__ import annotations

import asyncio
import itertools
import json
import logging
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

from llama.errors import LlamaError
from llama.mcp.config import McpSettings
from llama.mcp.results import ToolResult

if TYPE_CHECKING:
    from mcp.types import Tool

    from llama.mcp.connection import Connection

_MAX_NAME = 128

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class McpTool:
    name: str
    """What the model calls it."""
    server: str
    own_name: str
    """What its server calls it."""
    description: str
    parameters: dict[str, Any]
    is_read_only: bool
    """The server's own claim."""

    @property
    def definition(self) -> dict[str, Any]:
        """In OpenAI's form. It is not strict, since the server checks whatever our grammar cannot."""
        function = {"name": self.name, "description": self.description, "parameters": self.parameters, "strict": False}
        return {"type": "function", "function": function}


class Toolbox:
    """`async with` starts the servers, and ends them. One that does not start is left out, with a warning."""

    def __init__(self, settings: McpSettings) -> None:
        self.settings = settings
        self.tools: dict[str, McpTool] = {}
        self.failures: dict[str, str] = {}
        """Why each server that did not start is missing."""
        self._connections: dict[str, Connection] = {}

    async def __aenter__(self) -> Self:
        if self.settings.servers:
            try:
                await self._start()
            except BaseException:
                await self.__aexit__()
                raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))

    async def call(
        self, name: str, arguments: dict[str, Any] | str, *, can_show: Callable[[str], bool] | None = None
    ) -> ToolResult:
        """`arguments` may be their JSON. Every failure is a result, so that the model can be told of it.

        An image or a sound becomes a notice, unless `can_show`, which runs in a thread, accepts its data URL.
        """
        try:
            if (tool := self.tools.get(name)) is None:
                raise ValueError(f"there is no tool {name!r}")
            answer = await self._connections[tool.server].call(tool.own_name, _checked(arguments))
            result = await asyncio.to_thread(ToolResult.of, answer, can_show) if can_show else ToolResult.of(answer)
        except (LlamaError, ValueError) as error:
            result = ToolResult(str(error), is_error=True)
        return result.within(self.settings.max_result)

    async def _start(self) -> None:
        if find_spec("mcp") is None:
            raise LlamaError("MCP needs the mcp package: pip install 'mcp>=2.4'")
        from llama.mcp.connection import Connection

        self._connections = {server.name: Connection(server, self.settings.timeout) for server in self.settings.servers}
        lists = await asyncio.gather(*map(self._tools_of, self._connections.values()))
        if len(self.failures) == len(self._connections):
            raise LlamaError("; ".join(self.failures.values()))
        for failure in self.failures.values():
            _log.warning("%s. Going on without it", failure)
        self.tools = _named(
            [(server, tool) for server, own in zip(self._connections, lists, strict=True) for tool in own]
        )

    async def _tools_of(self, connection: Connection) -> list[Tool]:
        try:
            return await connection.tools()
        except LlamaError as error:
            self.failures[connection.name] = str(error)
            return []


def callable_name(name: str) -> str:
    """One that every format of tool call can hold."""
    return re.sub(r"[^\w.-]", "_", name)[:_MAX_NAME] or "_"


def distinct_name(name: str, taken: dict[str, Any]) -> str:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def _named(found: list[tuple[str, Tool]]) -> dict[str, McpTool]:
    """Tools that share a name each get their server's before it."""
    uses = Counter(callable_name(tool.name) for _, tool in found)
    tools: dict[str, McpTool] = {}
    for server, tool in found:
        wanted = tool.name if uses[callable_name(tool.name)] == 1 else f"{server}__{tool.name}"
        name = distinct_name(callable_name(wanted), tools)
        tools[name] = McpTool(
            name=name,
            server=server,
            own_name=tool.name,
            description=tool.description or tool.title or "",
            parameters={key: value for key, value in tool.input_schema.items() if key != "$schema"}
            | {"type": "object"},
            is_read_only=bool(tool.annotations and tool.annotations.read_only_hint),
        )
    return tools


def _checked(arguments: dict[str, Any] | str) -> dict[str, Any]:
    try:
        value = json.loads(arguments) if isinstance(arguments, str) else arguments
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # Half a character would break the transport.
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError("the arguments must be a JSON object")
    return value
