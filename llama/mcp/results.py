"""What a tool gives back, as a model reads it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock


@dataclass(frozen=True)
class ToolResult:
    content: str
    is_error: bool = False
    media: tuple[str, ...] = ()
    """The data URLs of its images and audio, for a model that takes them."""

    @classmethod
    def of(cls, result: CallToolResult, can_show: Callable[[str], bool] | None = None) -> ToolResult:
        parts, media = [], []
        for block in result.content:
            if can_show and (url := _data_url(block)) and can_show(url):
                media.append(url)
            else:
                parts.append(_text(block))
        # Servers usually repeat their structured content as text.
        if result.structured_content is not None and not any(block.type == "text" for block in result.content):
            parts.append(json.dumps(result.structured_content, ensure_ascii=False))
        return cls("\n".join(parts), result.is_error, tuple(media))

    def within(self, limit: int) -> ToolResult:
        if len(self.content) <= limit:
            return self
        notice = f"[The result was cut: these are the first {limit} of its {len(self.content)} characters.]"
        return replace(self, content=f"{self.content[:limit]}\n{notice}")

    @property
    def for_model(self) -> str:
        """A tool's message has no field for failure."""
        return f"Error: {self.content}" if self.is_error else self.content


def refusal(reason: str | None = None) -> ToolResult:
    return ToolResult("the user did not allow this call" + (f": {reason}" if reason else "."), is_error=True)


def _data_url(block: ContentBlock) -> str | None:
    if block.type != "image" and block.type != "audio":
        return None
    is_plain = re.fullmatch(rf"{block.type}/[\w.+-]{{1,64}}", block.mime_type, re.ASCII)
    return f"data:{block.mime_type if is_plain else f'{block.type}/unknown'};base64,{block.data}"


def _text(block: ContentBlock) -> str:
    match block.type:
        case "text":
            return block.text
        case "resource_link":
            return f"[{block.name}]({block.uri})" + (f": {block.description}" if block.description else "")
        case "resource":
            text: str | None = getattr(block.resource, "text", None)
            return f"[The binary resource {block.resource.uri} cannot be shown.]" if text is None else text
        case _:
            return f"[The {block.type} ({block.mime_type}) cannot be shown.]"
