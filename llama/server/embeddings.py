"""OpenAI's embeddings, and reranking in the forms of Jina, Cohere and Text Embeddings Inference."""

import base64
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from fastapi import Response
from numpy.typing import NDArray
from pydantic import AliasChoices, Field, StrictInt

from llama.embedding import to_unit_length
from llama.server.bodies import Body, Many, new_router
from llama.server.errors import ApiError
from llama.server.output import Json
from llama.server.service import Served, Service

T = TypeVar("T")

MAX_INPUTS = 2048

router = new_router(tags=["Embeddings"])

Ids = Annotated[Many[StrictInt], Field(min_length=1)]
Batch = Annotated[list[T], Field(fail_fast=True, min_length=1, max_length=MAX_INPUTS)]
Input = str | Batch[str] | Ids | Batch[Ids]


class EmbeddingRequest(Body):
    input: Annotated[Input, Field(examples=["Hello"])]
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, Field(ge=1)] | None = None
    truncate: bool | None = None

    def texts(self) -> list[str | list[int]]:
        if isinstance(self.input, str):
            return [self.input]
        ids = [each for each in self.input if isinstance(each, int)]
        return [ids] if ids else [each for each in self.input if not isinstance(each, int)]


class NativeRequest(EmbeddingRequest):
    input: Annotated[Input, Field(validation_alias=AliasChoices("content", "input"), examples=["Hello"])]


class Document(Body):
    text: str


class RerankRequest(Body):
    query: str
    documents: Batch[str | Document] | None = None
    texts: Batch[str] | None = None
    model: str | None = None
    top_n: Annotated[int, Field(ge=1)] | None = None
    return_documents: bool | None = None
    return_text: bool | None = None
    truncate: bool | None = None


@router.post("/v1/embeddings")
@router.post("/embeddings", include_in_schema=False)
async def create_embeddings(body: EmbeddingRequest, service: Served) -> Response:
    vectors, n_tokens = await _unit_vectors(body, service)
    rows = (
        [base64.b64encode(row.tobytes()).decode() for row in vectors]
        if body.encoding_format == "base64"
        else vectors.tolist()
    )
    data = [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows)]
    return Json({"object": "list", "data": data, "model": service.name, "usage": _usage(n_tokens)})


@router.post("/embedding", tags=["llama-server"])
async def embed(body: NativeRequest, service: Served) -> Response:
    vectors, _ = await _unit_vectors(body, service)
    return Json([{"index": index, "embedding": [row]} for index, row in enumerate(vectors.tolist())])


@router.post("/v1/rerank")
@router.post("/v1/reranking", include_in_schema=False)
@router.post("/v2/rerank", include_in_schema=False)
@router.post("/rerank", include_in_schema=False)
@router.post("/reranking", include_in_schema=False)
async def rerank(body: RerankRequest, service: Served) -> Response:
    if (body.documents is None) == (body.texts is None):
        raise ApiError(400, "give the texts to rank in one of documents and texts", param="documents")
    texts = body.texts or [each if isinstance(each, str) else each.text for each in body.documents or ()]
    with service.place():
        scores, n_tokens = await service.embedder.relevance(body.query, texts, bool(body.truncate))
    service.metrics.embedded.inc(n_tokens)
    results: list[dict[str, Any]] = []
    for index in np.argsort(-scores, kind="stable")[: body.top_n and min(body.top_n, len(texts))].tolist():
        score, text = float(scores[index]), texts[index]
        if body.texts:
            results.append({"index": index, "score": score} | ({"text": text} if body.return_text else {}))
        else:
            document = {"document": {"text": text}} if body.return_documents else {}
            results.append({"index": index, "relevance_score": score} | document)
    if body.texts:
        return Json(results)
    return Json({"object": "list", "model": service.name, "results": results, "usage": _usage(n_tokens)})


async def _unit_vectors(body: EmbeddingRequest, service: Service) -> tuple[NDArray[np.float32], int]:
    if (body.dimensions or 0) > service.model.n_embd:
        raise ApiError(400, f"this model's vectors have {service.model.n_embd} dimensions", param="dimensions")
    with service.place():
        vectors, n_tokens = await service.embedder.vectors(body.texts(), bool(body.truncate))
    service.metrics.embedded.inc(n_tokens)
    return to_unit_length(vectors[:, : body.dimensions]).astype("<f4"), n_tokens


def _usage(n_tokens: int) -> dict[str, int]:
    return {"prompt_tokens": n_tokens, "total_tokens": n_tokens}
