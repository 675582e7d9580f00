"""The ASGI app that passes each request on to a replica, or to all of them."""

import asyncio
import re
from contextlib import aclosing, suppress
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from llama.server.errors import ApiError
from llama.server.events import error_event
from llama.server.lifetime import Lifetime
from llama.server.output import Json
from llama.server.replicas.fleet import Fleet, Member, UndeliveredError
from llama.server.replicas.merging import merged_metrics, merged_slots
from llama.server.replicas.routing import Clues

LARGE_BODY = 1 << 16
"""From this size a body is read for clues in a thread, so as not to hold up the streams."""

_PORTABLE = "type", "asgi", "http_version", "method", "scheme", "path", "raw_path", "query_string", "client", "server"
_SECRETS = b"authorization", b"x-api-key"
_STORED_ID = re.compile(rb'"id":"([a-z]{1,8}_[0-9a-f]{24})"')


def create_front(fleet: Fleet) -> ASGIApp:
    app = Router(default=_Front(fleet), lifespan=lambda _: fleet.watched(), redirect_slashes=False)
    return Lifetime(app, on_end=lambda *_: None)  # Each replica counts its own requests.


@dataclass
class _Answer:
    status: int
    headers: Headers
    body: bytes

    def response(self) -> Response:
        return Response(self.body, self.status, self.headers)


class _Front:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = await Request(scope, receive).body()
        portable = {key: scope[key] for key in _PORTABLE}
        portable["headers"] = [header for header in scope["headers"] if header[0] not in _SECRETS]
        if response := await self._for_all(portable, body):
            await response(scope, receive, send)
            return
        path = scope["path"]
        clues = Clues.of(path, body) if len(body) < LARGE_BODY else await asyncio.to_thread(Clues.of, path, body)
        tried: set[Member] = set()
        while loads := {member.index: len(member.inboxes) for member in self._fleet.up if member not in tried}:
            tried.add(member := self._fleet.members[self._fleet.router.choose(clues, loads)])
            with suppress(UndeliveredError):
                await self._forward(member, portable, body, send)
                return
        raise UndeliveredError

    async def _forward(self, member: Member, scope: Scope, body: bytes, send: Send) -> None:
        path, is_streaming = scope["path"], False
        held: list[Message] = []  # All but a stream is held until it is whole, so that a failure can have its status.
        try:
            async with aclosing(member.ask(scope, body)) as messages:
                async for message in messages:
                    if is_start := message["type"] == "http.response.start":
                        message["headers"] = [*message["headers"], (b"x-llama-replica", b"%d" % member.index)]
                        is_streaming = "text/event-stream" in Headers(raw=message["headers"]).get("content-type", "")
                    elif path.endswith("/responses"):
                        for stored_id in _STORED_ID.findall(message.get("body", b"")):
                            self._fleet.router.note_stored(member.index, stored_id.decode())
                    held.append(message)
                    is_last = not is_start and not message.get("more_body")
                    while held and (is_streaming or is_last):
                        await send(held.pop(0))
        except ApiError as error:
            if not is_streaming:
                raise
            await send({"type": "http.response.body", "body": error_event(error, path)})

    async def _for_all(self, scope: Scope, body: bytes) -> Response | None:
        """The response, if the request is about the whole server."""
        match scope["method"], scope["path"]:
            case "GET", "/health" | "/v1/health":
                if not (up := self._fleet.up):
                    raise UndeliveredError
                return Json({"status": "ok", "replicas": len(self._fleet.members), "replicas_up": len(up)})
            case "GET", "/metrics":
                answers = await self._ask_all(scope, body) if self._fleet.up else {}
                texts = {index: answer.body for index, answer in answers.items() if answer.status == 200}
                return Response(merged_metrics(texts, len(self._fleet.members)), media_type=CONTENT_TYPE_PLAIN_0_0_4)
            case "GET", "/slots":
                if (best := _best(answers := await self._ask_all(scope, body))).status != 200:
                    return best.response()
                return Json(merged_slots({index: each.body for index, each in answers.items() if each.status == 200}))
            case "POST", "/lora-adapters":
                return await asyncio.shield(self._set_adapters(scope, body))  # Half done, the replicas would differ.
        return None

    async def _set_adapters(self, scope: Scope, body: bytes) -> Response:
        async with self._fleet.changing:
            answers = await self._ask_all(scope, body)
            if _best(answers).status == 200:
                self._fleet.setup = scope, body
        return max(answers.values(), key=lambda answer: answer.status).response()

    async def _ask_all(self, scope: Scope, body: bytes) -> dict[int, _Answer]:
        answers = {}

        async def ask(member: Member) -> None:
            with suppress(ApiError):  # One that has just gone is left out.
                start, *rest = [message async for message in member.ask(scope, body)]
                whole = b"".join(message.get("body", b"") for message in rest)
                answers[member.index] = _Answer(start["status"], Headers(raw=start["headers"]), whole)

        await asyncio.gather(*map(ask, self._fleet.up))
        if not answers:
            raise UndeliveredError
        return dict(sorted(answers.items()))


def _best(answers: dict[int, _Answer]) -> _Answer:
    return min(answers.values(), key=lambda answer: answer.status)
