"""OpenAI's chat completions, and llama-server's view of the prompt that they make."""

import re
from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import Annotated, Any, ClassVar

from fastapi import Response
from pydantic import Field

from llama.chat.calls import ChatOptions, ToolCallDelta
from llama.generation.options import Messages
from llama.generation.results import Chunk, Completion, TokenLogprob
from llama.server.bodies import Body, Many, new_router
from llama.server.errors import ApiError
from llama.server.events import EventStream
from llama.server.generating import GenerationFields, Length, envelope, openai_events, usage_of
from llama.server.logprobs import TopCount, aside_if, listable_length, logprob_entry
from llama.server.output import Json
from llama.server.replies import all_whole
from llama.server.service import Served, Service
from llama.server.thinking import implied_by, thinking_options

router = new_router(tags=["OpenAI"])

_ROLES = ("system", "developer", "user", "assistant", "tool")
_MEDIA = ("images", "audio")


class ChatFields(Body):
    """The library checks the messages and the tools, and names their faults."""

    messages: Annotated[Many[dict[str, Any]], Field(min_length=1, examples=[[{"role": "user", "content": "Hello"}]])]
    tools: Many[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: str | None = None
    thinking_budget_tokens: Length | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    add_generation_prompt: bool | None = None

    async def read_messages(self, service: Service) -> Messages:
        self._check_messages(service.chat_template or "")
        return await service.with_media(lambda media: media.chat_messages(self.messages))

    def _check_messages(self, template: str) -> None:
        """Most templates would print any role, and pass over any key."""
        roles = {*_ROLES, *re.findall(r"""(?<=['"])\w+(?=['"])""", template)}
        for index, message in enumerate(self.messages):
            where = f"messages[{index}]"
            if isinstance(role := message.get("role"), str) and role.partition(" ")[0] not in roles:
                fault = f"{where} has the role {role!r}, which is none of {', '.join(_ROLES)}"
                raise ApiError(400, fault, param=f"{where}.role")
            if key := next(filter(message.get, _MEDIA), None):
                fault = f"{where} has {key}: send them in its content, as parts of the type image_url or input_audio"
                raise ApiError(400, fault, param=f"{where}.{key}")

    def chat_options(self) -> ChatOptions:
        effort = self.reasoning_effort
        variables = {"add_generation_prompt": False} if self.add_generation_prompt is False else {}
        variables |= self.chat_template_kwargs or {}
        options = thinking_options(variables, effort, by_default=implied_by(effort))
        options |= ChatOptions(tools=self.tools, tool_choice=self.tool_choice)
        if self.parallel_tool_calls is not None:
            options["parallel_tool_calls"] = self.parallel_tool_calls
        if self.thinking_budget_tokens != -1:
            options["thinking_budget"] = self.thinking_budget_tokens
        return options


class ChatRequest(ChatFields, GenerationFields):
    refused: ClassVar[Mapping[str, str]] = {
        **GenerationFields.refused,
        "continue_final_message": "add the text to the prompt from /apply-template, and send that to /completion",
        "functions": "send them as tools",
        "web_search_options": "it does not search the web",
    }

    logprobs: bool | None = None
    top_logprobs: TopCount | None = None
    modalities: Many[str] | None = None

    def refuse_unsupported(self) -> None:
        if set(self.modalities or ()) - {"text"}:
            raise ApiError(400, "this server writes only text", param="modalities")
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true", param="top_logprobs")


@router.post("/v1/chat/completions")
@router.post("/chat/completions", include_in_schema=False)
async def create_chat_completion(body: ChatRequest, service: Served) -> Response:
    body.refuse_unsupported()
    messages = await body.read_messages(service)
    body.check_adapters(service)
    service.require_room(n := body.n or 1)
    n_top = (body.top_logprobs or 0) if body.logprobs else None
    length = listable_length(service, body.length, n_top, n)
    sampler = await service.sampler(**body.sampler_options(service.model))
    replies = [
        await service.chat(
            messages,
            sampler,
            max_tokens=length,
            stop=body.stop,
            logprobs=n_top,
            choice=choice,
            **body.chat_options(),
        )
        for choice in range(n)
    ]
    if body.stream:
        head = envelope("chat.completion.chunk", "chatcmpl-", service)
        return EventStream(openai_events(body, head, replies, _Deltas().choices_of))
    wholes = await all_whole(replies)
    choices = await aside_if(n_top is not None, lambda: list(starmap(_choice, enumerate(wholes))))
    totals = {"usage": usage_of(replies, n), "timings": replies[0].timings}
    return Json(envelope("chat.completion", "chatcmpl-", service) | {"choices": choices} | totals)


@router.post("/apply-template", tags=["llama-server"])
async def apply_template(body: ChatFields, service: Served) -> Response:
    text, _ = await service.render(await body.read_messages(service), **body.chat_options())
    return Json({"prompt": text})


def _choice(index: int, done: Completion) -> dict[str, Any]:
    message = done.message | {"content": done.text or (None if done.tool_calls else ""), "refusal": None}
    logprobs = _logprobs(done.logprobs)
    return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": done.finish_reason}


class _Deltas:
    """As OpenAI streams: the role comes alone and first, and the reason to finish alone and last."""

    def __init__(self) -> None:
        self._begun: set[int] = set()

    def choices_of(self, index: int, chunk: Chunk) -> list[dict[str, Any]]:
        blank = {"index": index, "delta": {}, "logprobs": None, "finish_reason": None}
        choices = []
        if index not in self._begun:
            self._begun.add(index)
            choices.append(blank | {"delta": {"role": "assistant", "content": ""}})
        delta: dict[str, Any] = {}
        if chunk.reasoning:
            delta["reasoning_content"] = chunk.reasoning
        if chunk.text:
            delta["content"] = chunk.text
        if chunk.tool_calls:
            delta["tool_calls"] = list(map(_call_piece, chunk.tool_calls))
        if delta or chunk.logprobs:
            choices.append(blank | {"delta": delta, "logprobs": _logprobs(chunk.logprobs)})
        if chunk.finish_reason:
            choices.append(blank | {"finish_reason": chunk.finish_reason})
        return choices


def _call_piece(piece: ToolCallDelta) -> dict[str, Any]:
    if piece.id is None:
        return {"index": piece.index, "function": {"arguments": piece.arguments}}
    function = {"name": piece.name, "arguments": piece.arguments}
    return {"index": piece.index, "id": piece.id, "type": "function", "function": function}


def _logprobs(entries: Sequence[TokenLogprob] | None) -> dict[str, Any] | None:
    return None if entries is None else {"content": list(map(logprob_entry, entries)), "refusal": None}
