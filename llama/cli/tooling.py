"""The flags that bring in MCP servers."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from llama._text import read_text
from llama.cli.groups import titled
from llama.cli.streams import note
from llama.mcp.config import DEFAULT_MAX_RESULT, DEFAULT_MAX_ROUNDS, DEFAULT_TIMEOUT, McpSettings, parse_config

_DAY = 24 * 60 * 60


@titled("MCP")
def mcp_flags(
    mcp_config: Annotated[
        Path | None, Option(metavar="FILE", help="JSON that lists mcpServers, whose tools the model may call.")
    ] = None,
    mcp_max_rounds: Annotated[
        int, Option(min=1, max=sys.maxsize, help="How many replies in a row may call them.")
    ] = DEFAULT_MAX_ROUNDS,
    mcp_timeout: Annotated[
        int, Option(min=1, max=_DAY, help="The seconds that a server has to start, and to answer a call.")
    ] = DEFAULT_TIMEOUT,
    mcp_max_result: Annotated[
        int, Option(min=1, max=sys.maxsize, help="The characters of a tool's result that the model is shown.")
    ] = DEFAULT_MAX_RESULT,
) -> McpSettings:
    if mcp_config is None:
        return McpSettings()
    if not (servers := parse_config(read_text(mcp_config), str(mcp_config))):
        note(f"llama: {mcp_config} has no server that is enabled")
    return McpSettings(servers, mcp_max_rounds, mcp_timeout, mcp_max_result)
