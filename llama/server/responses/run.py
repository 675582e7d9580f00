"""One response: a single reply, or as many as it takes for the model to be done with its MCP tools."""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial
from itertools import chain
from typing import Any

from llama.chat.calls import ChatOptions
from llama.mcp.results import ToolResult
from llama.mcp.toolbox import Toolbox
from llama.server.errors import ApiError, as_api_error
from llama.server.logprobs import listable_length
from llama.server.mcp_routes import call_for_model
from llama.server.output import new_id
from llama.server.parts import Begin, End, More, Parts
from llama.server.replies import Reply
from llama.server.responses.catalog import Catalog, Entry
from llama.server.responses.history import History
from llama.server.responses.items import ITEMS, ApprovalRequest, McpList, McpMedia, MoreTools
from llama.server.responses.output import (
    Event,
    ItemWriter,
    ListWriter,
    McpWriter,
    ReasoningWriter,
    TextWriter,
    call_writer,
)
from llama.server.responses.request import ResponseRequest
from llama.server.responses.store import Store
from llama.server.service import Service

_ERROR_CODES = {400: "invalid_prompt", 429: "rate_limit_exceeded"}
_FOR_THE_CLIENT = {"function_call", "custom_tool_call", "mcp_approval_request"}


class Run:
    """start() raises the request's mistakes, and then events() does the work. `response` is whole when they end."""

    def __init__(self, body: ResponseRequest, service: Service, toolbox: Toolbox, store: Store) -> None:
        self._body, self._service, self._toolbox, self._store = body, service, toolbox, store
        self._inputs = store.conversation(body.previous_response_id, body.input)
        added = (tool for item in self._inputs if isinstance(item, MoreTools) for tool in item.tools)
        self._catalog = Catalog([*(body.tools or ()), *added], toolbox)
        verdicts = History(self._inputs, self._catalog).fresh_verdicts()
        self._approved = [(request, self._tool_of(request)) for request, is_approved in verdicts if is_approved]
        self._has_called = bool(verdicts)
        self._length = listable_length(service, body.max_output_tokens, body.n_logprobs)
        self._n_calls = 0
        self._replies: list[Reply] = []
        self._output: list[dict[str, Any]] = []
        self.response: dict[str, Any] = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "status": "in_progress",
            "model": service.name,
            "output": self._output,
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "tools": [tool.model_dump() for tool in self._catalog.tools],
            **body.echo(),
        }

    async def count_tokens(self) -> int:
        _, ids = await self._service.render(await self._messages(), **self._chat_options())
        return len(ids)

    async def start(self) -> None:
        options, schema = self._body.sampler_options(self._service.model), self._body.answer_schema
        self._sampler = await self._service.sampler(**options | ({} if schema is None else {"json_schema": schema}))
        if self._approved:  # The prompt waits for their results. But no tool is to run for a request that is wrong.
            await self.count_tokens()
        else:
            await self._next_reply()

    async def events(self) -> AsyncGenerator[Event, None]:
        yield {"type": "response.created", "response": self.response}
        yield {"type": "response.in_progress", "response": self.response}
        try:
            async for event in self._work():
                yield event
        except Exception as error:
            # A client repeats a request that fails with a status, which would run its tools again.
            if not self._body.stream and not self._n_calls:
                raise
            self._fail(as_api_error(error))
        self.response["usage"] = self._usage()
        if self.response["store"]:
            self._store.add(self.response, self._inputs)
        yield {"type": f"response.{self.response['status']}", "response": self.response}

    async def _work(self) -> AsyncIterator[Event]:
        listed = {item.server_label for item in self._inputs if isinstance(item, McpList)}
        for label in (label for label in self._catalog.labels if label not in listed):
            tools = [tool for tool in self._catalog.entries.values() if (tool.kind, tool.group) == ("mcp", label)]
            for event in ListWriter(self._output, label).write(tools):
                yield event
        for request, tool in self._approved:
            writer = McpWriter(self._output, tool, request.id)
            for event in chain(
                writer.begin(), writer.add(request.arguments), writer.end(request.arguments, is_whole=True)
            ):
                yield event
            for event in writer.settle(await self._call(writer)):
                yield event

        reply = self._replies[0] if self._replies else await self._next_reply()
        while True:
            parts = Parts(reply)
            async for event in self._relay(parts):
                yield event
            goes_on = parts.finish_reason == "tool_calls" and all(
                item["type"] not in _FOR_THE_CLIENT for item in self._output
            )
            if parts.finish_reason == "length" or (goes_on and self._tokens_left() == 0):
                self.response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
                return
            if not goes_on:
                self.response |= {"status": "completed", "completed_at": int(time.time())}
                return
            reply = await self._next_reply()

    async def _relay(self, parts: Parts) -> AsyncIterator[Event]:
        async for step in parts:
            if isinstance(step, Begin):
                writer = self._writer(step)
                events = writer.begin()
            elif isinstance(step, More):
                events = writer.add(step.text, step.logprobs)
            else:
                events = writer.end(step.text, is_whole=step.is_whole)
            for event in events:
                yield event
            if isinstance(step, End) and step.is_whole and isinstance(writer, McpWriter):
                for event in writer.settle(await self._call(writer)):
                    yield event

    def _writer(self, begin: Begin) -> ItemWriter:
        if begin.kind == "call":
            return call_writer(self._output, self._catalog.entries[begin.tool])
        return TextWriter(self._output) if begin.kind == "text" else ReasoningWriter(self._output)

    async def _call(self, writer: McpWriter) -> ToolResult:
        self._has_called = True
        if self._n_calls == self._body.max_tool_calls:
            return ToolResult(f"this call was not run, since max_tool_calls is {self._n_calls}.", is_error=True)
        self._n_calls += 1
        result = await call_for_model(self._service, self._toolbox, writer.tool.toolbox_name, writer.item["arguments"])
        if result.media:
            self._inputs.append(McpMedia(call_id=writer.item["id"], urls=list(result.media)))
        return result

    async def _next_reply(self) -> Reply:
        messages, options = await self._messages(), self._chat_options()
        reply = await self._service.chat(
            messages, self._sampler, max_tokens=self._tokens_left(), logprobs=self._body.n_logprobs, **options
        )
        if not self._body.stream and self._body.n_logprobs is None:  # Those are written out as they come.
            reply.hold_chunks()
        self._replies.append(reply)
        return reply

    async def _messages(self) -> list[dict[str, Any]]:
        history = History([*self._inputs, *ITEMS.validate_python(self._output)], self._catalog, self._body.input)
        if not (messages := await self._service.with_media(partial(history.messages, self._body.instructions))):
            raise ApiError(400, "input is empty", param="input")
        return messages

    def _chat_options(self) -> ChatOptions:
        has_mcp = len(self._replies) < self._toolbox.settings.max_rounds and self._n_calls != self._body.max_tool_calls
        offer = self._catalog.offer(self._body.tool_choice, has_mcp=has_mcp, has_called=self._has_called)
        return self._body.chat_options() | offer

    def _tokens_left(self) -> int | None:
        n_written = sum(reply.usage.completion_tokens for reply in self._replies)
        return None if self._length is None else self._length - n_written

    def _tool_of(self, request: ApprovalRequest) -> Entry:
        if (name := self._catalog.mcp_name_of(request.name, request.server_label)) is None:
            tool = f"{request.name} of {request.server_label!r}"
            raise ApiError(400, f"the approved tool, {tool}, is not among the tools: send them again", param="tools")
        return self._catalog.entries[name]

    def _fail(self, error: ApiError) -> None:
        for item in self._output:
            if item.get("status") == "in_progress":
                item["status"] = "incomplete"
        failure = {"code": _ERROR_CODES.get(error.status, "server_error"), "message": error.message}
        self.response |= {"status": "failed", "error": failure}

    def _usage(self) -> dict[str, Any]:
        def total(count: str) -> int:
            return sum(getattr(reply.usage, count) for reply in self._replies)

        return {
            "input_tokens": total("prompt_tokens"),
            "input_tokens_details": {"cached_tokens": total("cached_tokens"), "cache_write_tokens": 0},
            "output_tokens": total("completion_tokens"),
            "output_tokens_details": {"reasoning_tokens": total("reasoning_tokens")},
            "total_tokens": total("total_tokens"),
        }
