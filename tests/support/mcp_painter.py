"""An MCP server, on the official SDK, whose tool gives an image."""

import io

import PIL.Image
from mcp.server.mcpserver import Image, MCPServer

server = MCPServer("painter")


@server.tool(structured_output=False)
def paint(colour: str) -> list[str | Image]:
    """Paint a square."""
    file = io.BytesIO()
    if colour != "damaged":
        PIL.Image.new("RGB", (32, 32), colour).save(file, "PNG")
    return [Image(data=file.getvalue() or b"damaged", format="png"), "Painted."]


if __name__ == "__main__":
    server.run()
