"""What the server says of itself."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

from fastapi import Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

import llama
from llama._native.sampler import stated_text
from llama._sampler_options import combined_options, stated_options
from llama.model import handle_of
from llama.server.bodies import Many, new_router
from llama.server.errors import ApiError
from llama.server.generating import AdapterScale, scales_of
from llama.server.output import Json
from llama.server.replies import Reply
from llama.server.sampling import over_defaults
from llama.server.service import Served, Service
from llama.server.settings import public_name

router = new_router()

_FIELD_NAMES = {"penalty_last_n": "repeat_last_n", "order": "samplers"}


@router.get("/health")
@router.head("/health", include_in_schema=False)
@router.api_route("/v1/health", methods=["GET", "HEAD"], include_in_schema=False)
async def health() -> Response:
    return Json({"status": "ok"})


@router.get("/v1/models")
@router.get("/v1/models/", include_in_schema=False)
@router.get("/models", include_in_schema=False)
async def list_models(request: Request, service: Served) -> Response:
    card = _card(request, service)
    page = {"object": "list", "data": [card], "has_more": False, "first_id": card["id"], "last_id": card["id"]}
    # Here llama-server's clients look before they send media.
    capabilities = ["completion"] * service.can_generate + ["multimodal"] * (len(service.model.modalities) > 1)
    return Json(page | {"models": [{"name": service.name, "model": service.name, "capabilities": capabilities}]})


@router.get("/v1/models/{name:path}")
async def retrieve_model(name: str, request: Request, service: Served) -> Response:
    if name != service.name:
        raise ApiError(404, f"this server's model is {service.name!r}", param="model", code="model_not_found")
    return Json(_card(request, service))


@router.get("/props")
async def props(service: Served) -> Response:
    handle, modalities = handle_of(service.model), service.model.modalities
    names = {role: handle.name(token) for role, token in handle.special_tokens().items()}
    return Json(
        {
            "default_generation_settings": {"n_ctx": service.n_ctx, "params": sampling_params(service, {})},
            "total_slots": service.settings.n_parallel,
            "model_alias": service.name,
            "model_path": service.model.path.name,
            "modalities": {"vision": "image" in modalities, "audio": "audio" in modalities},
            "chat_template": service.chat_template or "",
            "bos_token": names.get("bos", ""),
            "eos_token": names.get("eos", ""),
            "build_info": f"llama-engine {llama.__version__}",
        }
    )


@router.get("/slots")
async def slots(service: Served, fail_on_no_slot: bool = False) -> Response:
    """Counts alone: one client's text is not for another to see."""
    n_slots = service.settings.n_parallel
    running = [reply for reply in service.replies if reply.request.started_at and not reply.request.is_finished]
    if fail_on_no_slot and len(running) >= n_slots:
        raise ApiError(503, "every slot is in use")
    holders = [*running, *[None] * n_slots][:n_slots]
    common = {"n_ctx": service.n_ctx, "speculative": service.settings.speculation is not None}
    return Json([{"id": index} | common | _slot(reply) for index, reply in enumerate(holders)])


@router.get("/lora-adapters")
async def list_adapters(service: Served) -> Response:
    sources = [public_name(source) for source, _ in service.settings.adapters]
    return Json([{"id": index, "path": sources[index], "scale": scale} for index, scale in enumerate(service.scales)])


@router.post("/lora-adapters")
async def scale_adapters(body: Many[AdapterScale], service: Served) -> Response:
    await service.set_scales(scales_of(body, service))
    return Json({"success": True})


@router.get("/metrics", response_class=Response)
async def metrics(service: Served) -> Response:
    return Response(service.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def sampling_params(service: Service, given: dict[str, Any]) -> dict[str, Any]:
    """The sampler's options that are in force, by their names in a request."""
    stated = stated_options(partial(stated_text, handle_of(service.model)))
    options = combined_options(over_defaults(service.settings.sampling, given), stated)
    params = {_FIELD_NAMES.get(name, name): value for name, value in options.items() if value is not None}
    params.pop("logits_processors", None)
    biases = [[token, bias if bias > -float("inf") else False] for token, bias in params.get("logit_bias", {}).items()]
    length = -1 if service.settings.max_tokens is None else service.settings.max_tokens
    return {"seed": -1, **params, "logit_bias": biases, "n_predict": length, "max_tokens": length}


def _card(request: Request, service: Service) -> dict[str, Any]:
    if "anthropic-version" in request.headers:
        created_at = datetime.fromtimestamp(service.created, UTC)
        return {"id": service.name, "type": "model", "display_name": service.name, "created_at": created_at}
    model = service.model
    modalities = [kind for kind in ("text", "image", "audio") if kind in model.modalities]
    sizes = {"n_vocab": model.n_vocab, "n_ctx_train": model.n_ctx_train, "n_embd": model.n_embd}
    return {
        "id": service.name,
        "object": "model",
        "created": service.created,
        "owned_by": "llama-engine",
        "max_model_len": service.n_ctx,
        "architecture": {"input_modalities": modalities, "output_modalities": ["text"]},
        "meta": sizes | {"n_ctx": service.n_ctx, "n_params": model.n_params, "size": model.n_bytes},
    }


def _slot(reply: Reply | None) -> dict[str, Any]:
    if reply is None:
        return {"is_processing": False}
    usage = reply.usage
    return {
        "is_processing": True,
        "n_prompt_tokens": usage.prompt_tokens,
        "n_prompt_tokens_cache": usage.cached_tokens,
        "next_token": [
            {"has_next_token": True, "n_decoded": usage.completion_tokens, "n_remain": reply.request.tokens_left}
        ],
    }
