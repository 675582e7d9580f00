"""From items to a chat's messages."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from llama.mcp.results import ToolResult, refusal
from llama.server.errors import ApiError
from llama.server.media import UNSEEN, MediaReader, part_of
from llama.server.responses.catalog import Catalog
from llama.server.responses.items import (
    ApprovalRequest,
    ApprovalResponse,
    CallOutput,
    CustomCall,
    FunctionCall,
    Item,
    McpCall,
    McpFailure,
    McpMedia,
    Message,
    Part,
    Reasoning,
)
from llama.server.turns import Piece, Turns, with_texts_joined

_NOT_RUN = ToolResult("this call was not run.", is_error=True)
_MEDIA_TYPES = ("input_image", "input_audio")

_Call = tuple[str, str, str | dict[str, str], list[Piece]]
"""Its id, name, arguments and result."""


class History:
    """Calls and their results may lie anywhere among the items. A template wants each result just after its call."""

    def __init__(self, items: Sequence[Item], catalog: Catalog, sent: Sequence[Item] = ()) -> None:
        """`sent` is the request's own input, by whose indices errors name a part. The other items were stored."""
        self._items, self._catalog = items, catalog
        self._indices = {id(item): index for index, item in enumerate(sent)}
        self._outputs = {item.call_id: item for item in items if isinstance(item, CallOutput)}
        self._requests = {item.id: item for item in items if isinstance(item, ApprovalRequest)}
        self._verdicts = {item.approval_request_id: item for item in items if isinstance(item, ApprovalResponse)}
        self._approved_calls = {item.approval_request_id: item for item in items if isinstance(item, McpCall)}
        self._mcp_media = {item.call_id: item.urls for item in items if isinstance(item, McpMedia)}
        call_ids = {item.call_id for item in items if isinstance(item, FunctionCall | CustomCall)}
        if stray := self._outputs.keys() - call_ids:
            raise _mistake(f"there is an output for the call {min(stray)}, and no such call")
        if stray := self._verdicts.keys() - self._requests.keys():
            raise _mistake(f"there is an answer to the approval request {min(stray)}, and no such request")
        if unanswered := self._requests.keys() - self._verdicts.keys() - self._approved_calls.keys():
            raise _mistake(f"the approval request {min(unanswered)} has no mcp_approval_response")

    def fresh_verdicts(self) -> list[tuple[ApprovalRequest, bool]]:
        """Those that the model has not yet spoken after. An older approval that is sent again runs nothing."""
        fresh: set[str] = set()
        for item in self._items:
            if isinstance(item, ApprovalResponse):
                fresh.add(item.approval_request_id)
            elif isinstance(item, ApprovalRequest | FunctionCall | CustomCall) or (
                isinstance(item, Message) and item.role == "assistant"
            ):
                fresh.clear()
        waiting = (key for key in self._requests if key in fresh and key not in self._approved_calls)
        return [(self._requests[key], self._verdicts[key].approve) for key in waiting]

    def messages(self, instructions: str | None, media: MediaReader) -> list[dict[str, Any]]:
        turns = Turns()
        turns.instruct(instructions or "")
        owed: list[tuple[str, list[Piece]]] = []
        for item in self._items:
            if call := self._call(item, media):
                call_id, name, arguments, result = call
                turns.call(call_id, name, arguments)
                owed.append((call_id, result))
            # Nothing says whether two MCP calls were made together. They may as well have come one after the other.
            if not call or isinstance(item, McpCall):
                _report(turns, owed)
            if isinstance(item, Reasoning):
                turns.think("\n\n".join(part.words or "" for part in item.content or item.summary))
            elif isinstance(item, Message) and item.role == "user":
                turns.ask(
                    *with_texts_joined(_piece(part, media, where) for part, where in self._placed(item, "content"))
                )
            elif isinstance(item, Message):
                add = turns.say if item.role == "assistant" else turns.instruct
                add("\n".join(map(_required_text, item.content)))
        _report(turns, owed)
        return turns.messages()

    def _call(self, item: Item, media: MediaReader) -> _Call | None:
        """If the item is a call that the model is to see."""
        if isinstance(item, FunctionCall | CustomCall):
            if (output := self._outputs.get(item.call_id)) is None:
                if item.status == "incomplete":
                    return None
                raise _mistake(f"the call {item.call_id} has no {item.type}_output")
            arguments = item.arguments if isinstance(item, FunctionCall) else {"input": item.input}
            result = with_texts_joined(
                _result_piece(part, media, where) for part, where in self._placed(output, "output")
            )
            return item.call_id, self._catalog.name_of(item.name, item.namespace), arguments, result
        if isinstance(item, ApprovalRequest):
            outcome = self._outcome_of_request(item.id)
        elif isinstance(item, McpCall) and item.approval_request_id not in self._requests:
            outcome = _outcome(item)
        else:
            return None
        name = self._catalog.mcp_name_of(item.name, item.server_label) or item.name
        urls = self._mcp_media.get(self._approved_calls.get(item.id, item).id, ())
        shown = [media.read_in_result(part_of(url), "input") for url in urls]
        return item.id, name, item.arguments, with_texts_joined([*shown, outcome.for_model])

    def _placed(self, item: Message | CallOutput, field: str) -> Iterator[tuple[Part, str]]:
        """Its parts, each with its place in the request."""
        index = self._indices.get(id(item))
        for i, part in enumerate(getattr(item, field)):
            yield part, "input" if index is None else f"input[{index}].{field}[{i}]"

    def _outcome_of_request(self, request_id: str) -> ToolResult:
        if call := self._approved_calls.get(request_id):
            return _outcome(call)
        verdict = self._verdicts[request_id]
        return _NOT_RUN if verdict.approve else refusal(verdict.reason)


def _report(turns: Turns, owed: list[tuple[str, list[Piece]]]) -> None:
    for call_id, result in owed:
        turns.report(call_id, result)
    owed.clear()


def _outcome(call: McpCall) -> ToolResult:
    if call.error is None:
        return _NOT_RUN if call.output is None else ToolResult(call.output)
    cause = (call.error.message or call.error.content) if isinstance(call.error, McpFailure) else call.error
    return ToolResult(cause if isinstance(cause, str) else json.dumps(cause, ensure_ascii=False), is_error=True)


def _required_text(part: Part) -> str:
    if part.words is None:
        rule = "this server reads only text, and the images and audio of users and tools"
        raise _mistake(f"a message has a part of the type {part.type} with no text: {rule}")
    return part.words


def _piece(part: Part, media: MediaReader, where: str) -> Piece:
    return media.read(dict(part), where) if part.type in _MEDIA_TYPES else _required_text(part)


def _result_piece(part: Part, media: MediaReader, where: str) -> Piece:
    if part.type in _MEDIA_TYPES:
        return media.read_in_result(dict(part), where)
    return UNSEEN.format(part.type.removeprefix("input_")) if part.words is None else part.words


def _mistake(message: str) -> ApiError:
    return ApiError(400, f"input: {message}", param="input")
