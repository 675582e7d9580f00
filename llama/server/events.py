"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from llama.server.errors import ApiError, as_api_error, is_anthropic
from llama.server.output import encoded

DONE = b"data: [DONE]\n\n"
KEEP_ALIVE_SECONDS = 15.0


def event(data: object, name: str | None = None) -> bytes:
    line = b"data: %b\n\n" % encoded(data)
    return line if name is None else b"event: %b\n%b" % (name.encode(), line)


def error_event(error: ApiError, path: str) -> bytes:
    """In the shape of the API that has this path."""
    return event(error.body(path), "error" if is_anthropic(path) else None)


class EventStream(Response):
    """Sends each item as it comes. If they raise, the last is the error."""

    media_type = "text/event-stream"

    def __init__(self, events: AsyncGenerator[bytes, None]) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})
        self._events = events
        self._is_quiet = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        heartbeat, last = asyncio.create_task(self._keep_alive(send)), b""
        try:
            async with aclosing(self._events) as events:
                async for data in events:
                    self._is_quiet = False
                    await send({"type": "http.response.body", "body": data, "more_body": True})
        except Exception as error:  # noqa: BLE001  The status has been sent, so only an event can tell.
            last = error_event(as_api_error(error), scope["path"])
        finally:
            heartbeat.cancel()
        await send({"type": "http.response.body", "body": last})

    async def _keep_alive(self, send: Send) -> None:
        """A queue or a long prompt can outlast the patience of a proxy or a client. Readers skip comments."""
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            if self._is_quiet:
                await send({"type": "http.response.body", "body": b": keep-alive\n\n", "more_body": True})
            self._is_quiet = True
