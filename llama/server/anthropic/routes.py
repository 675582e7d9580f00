from functools import partial

from fastapi import Response

from llama.errors import ContextFullError
from llama.server.anthropic.history import messages_of
from llama.server.anthropic.output import MessageWriter
from llama.server.anthropic.request import MessagesRequest, PromptFields
from llama.server.bodies import new_router
from llama.server.errors import ApiError
from llama.server.events import EventStream, event
from llama.server.output import Json
from llama.server.service import Served

router = new_router(tags=["Anthropic"])


@router.post("/v1/messages")
async def create_message(body: MessagesRequest, service: Served) -> Response:
    if body.messages[-1].role == "assistant":
        advice = "end with a user message, and use output_config.format to fix the answer's form"
        raise ApiError(400, f"this server does not support assistant prefill: {advice}")
    messages = await service.with_media(partial(messages_of, body))
    options = body.chat_options(service.settings.chat)
    sampling = body.sampler_options(service.model)
    if (schema := body.answer_schema) is not None:
        sampling["json_schema"] = schema
    sampler = await service.sampler(**sampling)
    try:
        reply = await service.chat(messages, sampler, max_tokens=body.max_tokens, stop=body.stop_sequences, **options)
    except ContextFullError as error:  # Agents know these first words, and shorten the conversation.
        raise ApiError(400, f"prompt is too long: {error}") from None

    writer = MessageWriter(reply, service, omits_thinking=bool(body.thinking and body.thinking.display == "omitted"))
    if body.stream:
        return EventStream(event(each, each["type"]) async for each in writer.events())
    reply.hold_chunks()
    async for _ in writer.events():
        pass
    return Json(writer.message)


@router.post("/v1/messages/count_tokens")
async def count_message_tokens(body: PromptFields, service: Served) -> Response:
    messages = await service.with_media(partial(messages_of, body))
    _, ids = await service.render(messages, **body.chat_options(service.settings.chat))
    return Json({"input_tokens": len(ids)})
