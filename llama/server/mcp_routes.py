"""The tools of --mcp-config, for a client that runs the loop itself, as the web chat does."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response

from llama.mcp.results import ToolResult
from llama.mcp.toolbox import Toolbox
from llama.server.bodies import Body, new_router
from llama.server.media import MediaReader
from llama.server.output import Json
from llama.server.service import Served, Service


@asynccontextmanager
async def _with_toolbox(app: FastAPI) -> AsyncIterator[None]:
    async with Toolbox(app.state.service.settings.mcp) as app.state.toolbox:
        yield


async def _toolbox_of(request: Request) -> Toolbox:
    toolbox: Toolbox = request.app.state.toolbox
    return toolbox


ServedTools = Annotated[Toolbox, Depends(_toolbox_of)]

router = new_router(tags=["MCP"], lifespan=_with_toolbox)


class CallRequest(Body):
    name: str
    arguments: dict[str, Any] | str | None = None
    """An object, or its JSON as a tool call has it."""


@router.get("/mcp/tools")
async def list_tools(toolbox: ServedTools) -> Response:
    tools = [tool.definition | {"server": tool.server} for tool in toolbox.tools.values()]
    return Json({"tools": tools, "max_rounds": toolbox.settings.max_rounds})


@router.post("/mcp/call")
async def call_tool(body: CallRequest, service: Served, toolbox: ServedTools) -> Response:
    with service.place():
        result = await call_for_model(service, toolbox, body.name, body.arguments or {})
    media = {"media": result.media} if result.media else {}
    return Json({"content": result.content, "is_error": result.is_error} | media)


async def call_for_model(service: Service, toolbox: Toolbox, name: str, arguments: dict[str, Any] | str) -> ToolResult:
    """The result keeps the images and audio that the model can take."""
    async with service.until_closed():
        return await toolbox.call(name, arguments, can_show=MediaReader(service.model.modalities).can_read)
