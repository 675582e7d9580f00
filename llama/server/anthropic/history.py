"""From content blocks to a chat's messages."""

from collections.abc import Sequence
from itertools import starmap
from typing import Any

from llama.mcp import results
from llama.server.anthropic import signatures
from llama.server.anthropic.request import (
    Block,
    Document,
    Image,
    PromptFields,
    SearchResult,
    Text,
    Thought,
    ToolReference,
    ToolResult,
    ToolUse,
)
from llama.server.errors import ApiError
from llama.server.media import UNSEEN, MediaReader
from llama.server.turns import Piece, Turns, with_texts_joined

# Claude Code's first system block. It is not meant for the model, and its changes would defeat the prefix cache.
_BILLING = "x-anthropic-billing-header:"


def messages_of(body: PromptFields, media: MediaReader) -> list[dict[str, Any]]:
    turns = Turns()
    for block in body.system:
        if not block.text.startswith(_BILLING) or "\n" in block.text.strip():
            turns.instruct(block.text)
    calls: dict[str, int] = {}
    for index, message in enumerate(body.messages):
        where = f"messages[{index}]"
        if message.role == "assistant":
            _add_reply(turns, message.content, calls, where)
            continue
        blocks = {f"{where}.content[{i}]": block for i, block in enumerate(message.content)}
        # Most templates show no ids, so results go in the order of their calls, and before any text.
        reports = [(place, block) for place, block in blocks.items() if isinstance(block, ToolResult)]
        if stray := next((block.tool_use_id for _, block in reports if block.tool_use_id not in calls), None):
            raise ApiError(400, f"{where}: no earlier tool_use has the id {stray}")
        for place, report in sorted(reports, key=lambda pair: calls.get(pair[1].tool_use_id, 0)):
            turns.report(report.tool_use_id, _result(report, media, place))
        for place, other in blocks.items():
            if isinstance(other, Image) and message.role == "user":
                turns.ask(media.read(dict(other), place))
            elif not isinstance(other, ToolResult):
                (turns.instruct if message.role == "system" else turns.ask)(_required_text(other, where))
    return turns.messages()


def _add_reply(turns: Turns, blocks: Sequence[Block], calls: dict[str, int], where: str) -> None:
    turns.say("")
    for block in blocks:
        if isinstance(block, Thought):
            turns.think(block.thinking or signatures.hidden_in(block.signature or ""))
        elif isinstance(block, ToolUse):
            calls[block.id] = len(calls)
            turns.call(block.id, block.name, block.input)
        else:
            turns.say(_required_text(block, where))


def _result(result: ToolResult, media: MediaReader, where: str) -> list[Piece]:
    def piece(index: int, block: Block) -> Piece:
        if isinstance(block, Image):
            return media.read_in_result(dict(block), f"{where}.content[{index}]")
        return UNSEEN.format(block.type) if (text := _text(block)) is None else text

    pieces = with_texts_joined(starmap(piece, enumerate(result.content)))
    opening = str(pieces.pop(0)) if pieces and isinstance(pieces[0], str) else ""
    return [results.ToolResult(opening, bool(result.is_error)).for_model, *pieces]


def _required_text(block: Block, where: str) -> str:
    if (text := _text(block)) is not None:
        return text
    if block.type == "document":
        raise ApiError(400, f"{where}: of documents, this server reads only text, which this one is not")
    raise ApiError(400, f"{where}: a message of this role cannot hold a block of the type {block.type}")


def _text(block: Block) -> str | None:
    match block:
        case Text():
            return block.text
        case ToolReference():
            return f"The tool {block.tool_name} is available."
        case SearchResult():
            return "\n".join([block.title, block.source, *(part.text for part in block.content)])
        case Document(source=source) if source.type in ("text", "content"):
            lines = [block.title, block.context, source.data, *(part.text for part in source.content)]
            return "\n".join(filter(None, lines))
    return None
