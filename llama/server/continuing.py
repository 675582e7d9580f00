"""llama-server's own ways to continue a text: /completion and /infill."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import Annotated, Any, ClassVar

from fastapi import Response
from pydantic import Field

from llama.generation.results import Chunk, Completion
from llama.server.bodies import Many, new_router
from llama.server.errors import ApiError
from llama.server.events import EventStream, event
from llama.server.generating import MAX_CHOICES, GenerationFields
from llama.server.logprobs import TopCount, aside_if, listable_length, logprob_entry
from llama.server.output import Json
from llama.server.prompts import Prompts, SourceFile, count_prompts, infill_prompt, prompts_of
from llama.server.replies import Reply, all_whole, interleaved
from llama.server.service import Served, Service
from llama.server.status import sampling_params

router = new_router(tags=["llama-server"])


class NativeFields(GenerationFields):
    refused: ClassVar[Mapping[str, str]] = {
        **GenerationFields.refused,
        **dict.fromkeys(("image_data", "multimodal_data"), "send images and audio to /v1/chat/completions"),
    }

    n_cmpl: Annotated[int, Field(ge=1, le=MAX_CHOICES)] | None = None
    n_probs: TopCount | None = None
    post_sampling_probs: bool | None = None
    return_tokens: bool | None = None
    response_fields: Annotated[Many[str], Field(max_length=256)] | None = None

    @property
    def n_choices(self) -> int:
        return self.n_cmpl or self.n or 1


class NativeRequest(NativeFields):
    prompt: Annotated[Prompts, Field(examples=["Once upon a time"])]


class InfillRequest(NativeFields):
    input_prefix: str | None = None
    input_suffix: str | None = None
    input_extra: Many[SourceFile] | None = None
    prompt: str | None = None


@router.post("/completion")
@router.post("/completions", include_in_schema=False)
async def complete(body: NativeRequest, service: Served) -> Response:
    service.require_room(body.n_choices * count_prompts(body.prompt))
    return await _answer(body, await service.in_thread(partial(prompts_of, service.model, body.prompt)), service)


@router.post("/infill")
async def infill(body: InfillRequest, service: Served) -> Response:
    service.require_room(body.n_choices)
    parts = body.input_prefix or "", body.input_suffix or "", body.prompt or "", body.input_extra or []
    return await _answer(body, [await service.in_thread(partial(infill_prompt, service.model, *parts))], service)


async def _answer(body: NativeFields, prompts: Sequence[str | list[int]], service: Service) -> Response:
    if body.post_sampling_probs and body.n_probs:
        raise ApiError(400, "probabilities are the model's own, before the sampler: leave out post_sampling_probs")
    body.check_adapters(service)
    options = body.sampler_options(service.model)
    sampler = await service.sampler(**options)
    # Editors send a length of 0 to have a prompt cached ahead of time, and the engine reads one only to write.
    length = 1 if body.length == 0 else body.length
    length = listable_length(service, length, n_top := body.n_probs or None, body.n_choices * len(prompts))
    replies = [
        await service.generate(prompt, sampler, max_tokens=length, stop=body.stop, logprobs=n_top, choice=choice)
        for prompt in prompts
        for choice in range(body.n_choices)
    ]
    asked = {} if body.length is None else dict.fromkeys(("n_predict", "max_tokens"), body.length)
    results = _Results(body, service, replies, sampling_params(service, options) | asked)
    if body.stream:
        return EventStream(results.events())
    wholes = await all_whole(replies)
    answers = await aside_if(n_top is not None, lambda: list(starmap(results.last, enumerate(wholes))))
    return Json(answers if len(answers) > 1 else answers[0])


@dataclass
class _Results:
    body: NativeFields
    service: Service
    replies: Sequence[Reply]
    settings: dict[str, Any]

    async def events(self) -> AsyncGenerator[bytes, None]:
        async with aclosing(interleaved(self.replies)) as chunks:
            async for index, chunk in chunks:
                if (chunk.tokens or chunk.text) and self.body.length != 0:
                    timings = {"timings": self.replies[index].timings} if self.body.timings_per_token else {}
                    yield event(self._piece(index, chunk) | timings)
                if chunk.finish_reason:
                    yield event(self.last(index, _emptied(chunk)))

    def last(self, index: int, part: Completion | Chunk) -> dict[str, Any]:
        reply = self.replies[index]
        request, usage = reply.request, reply.usage
        part = _emptied(part) if self.body.length == 0 else part
        result = self._piece(index, part) | {
            "stop": True,
            "tokens": part.tokens if self.body.return_tokens else [],
            "model": self.service.name,
            "prompt": self.service.model.detokenize(request.source or request.tokens[: request.n_prompt], special=True),
            "generation_settings": self.settings,
            "stop_type": "limit" if part.finish_reason == "length" else "word" if reply.stop_text else "eos",
            "stopping_word": reply.stop_text or "",
            "truncated": part.finish_reason == "length" and request.has_filled_context,
            "tokens_predicted": 0 if self.body.length == 0 else usage.completion_tokens,
            "tokens_evaluated": usage.prompt_tokens,
            "tokens_cached": usage.cached_tokens,
            "timings": reply.timings,
        }
        return _picked(result, self.body.response_fields) if self.body.response_fields else result

    def _piece(self, index: int, part: Completion | Chunk) -> dict[str, Any]:
        piece = {"index": index, "content": part.text, "tokens": part.tokens, "stop": False}
        if part.logprobs:
            piece["completion_probabilities"] = list(map(logprob_entry, part.logprobs))
        return piece


def _emptied(part: Completion | Chunk) -> Completion | Chunk:
    return replace(part, text="", tokens=[], logprobs=None)


def _picked(result: dict[str, Any], paths: Sequence[str]) -> dict[str, Any]:
    """A path such as timings/prompt_n reaches inside. One that leads nowhere is left out."""
    picked = {}
    for path in paths:
        value: Any = result
        for name in path.split("/"):
            value = value.get(name) if isinstance(value, dict) else None
        if value is not None:
            picked[path] = value
    return picked
