"""The model behind the routes. It knows the server's defaults and limits, and no API's format."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Any, TypeVar, Unpack, cast

from fastapi import Depends, Request

from llama._placement import sizes_among
from llama.adapter import Adapter
from llama.chat.calls import ChatOptions
from llama.chat.turn import Chat
from llama.engine import AsyncEngine, AsyncStream
from llama.errors import ClosedError, GrammarError, QueueFullError
from llama.generation.options import GenerateOptions, Messages, Prompt, ReplyOptions
from llama.generation.prompts import tokenize_turn
from llama.generation.transcript import checked_stops
from llama.model import Model, handle_of, media_of
from llama.sampler import Sampler
from llama.server.embedder import BatchEmbedder
from llama.server.errors import ApiError, client_mistakes
from llama.server.lifetime import at_request_end
from llama.server.media import MediaReader
from llama.server.metrics import Metrics
from llama.server.output import encoded
from llama.server.replies import Reply
from llama.server.sampling import CONSTRAINTS, over_defaults
from llama.server.settings import Settings
from llama.speculation import Speculation

T = TypeVar("T")

MAX_STOPS = 256
MAX_STOP_LENGTH = 1024


class Service:
    """Making one loads the model, unless it is given. After that, only one event loop may use it."""

    def __init__(self, settings: Settings, model: Model | None = None) -> None:
        self.settings = settings
        self.name = settings.name
        self._speculation = _speculation(settings)  # A draft comes first, since the model fills what a GPU has left.
        self.model = model or _load(settings.source, settings, self._speculation)
        self.created = int(time.time())
        self.metrics = Metrics()
        self.replies: dict[Reply, AsyncEngine] = {}
        """Those that have not ended, oldest first."""
        self.scales = [scale for _, scale in settings.adapters]
        self._adapters = [Adapter(self.model, source) for source, _ in settings.adapters]
        self._engine = self._new_engine(self.scales) if handle_of(self.model).has_decoder else None
        self.embedder = BatchEmbedder(handle_of(self.model), settings)
        self._n_preparing = 0
        self._is_closed = False
        self._waits: set[asyncio.Timeout] = set()
        self._swap = asyncio.Lock()
        if self._engine:
            self.metrics.watch(lambda: self.engine)
            self._new_sampler(over_defaults(settings.sampling, {}))  # A wrong default fails now, not in each request.
            if "chat_template" in settings.chat:
                _ = self._chat

    @property
    def can_generate(self) -> bool:
        return self._engine is not None

    @property
    def engine(self) -> AsyncEngine:
        if self._engine is None:
            raise ApiError(400, "this model is an encoder alone: it embeds or ranks texts, and cannot write")
        return self._engine

    @property
    def n_ctx(self) -> int:
        return self._engine.n_ctx if self._engine else self.settings.engine.get("n_ctx") or self.model.n_ctx_train

    @property
    def chat_template(self) -> str | None:
        return self.settings.chat.get("chat_template") or self.model.chat_template

    async def sampler(self, **options: Any) -> Sampler:
        """Takes `Sampler`'s keywords. For those that are None or missing, the server's flags hold."""
        for name in CONSTRAINTS:
            self._check_size(name, options.get(name))
        return await self.in_thread(partial(self._new_sampler, over_defaults(self.settings.sampling, options)))

    async def generate(self, prompt: Prompt, sampler: Sampler, **options: Unpack[GenerateOptions]) -> Reply:
        """Returns once the request is in the queue, so a mistake is raised before any header is sent."""
        return await self._start(lambda engine: engine.stream(prompt, sampler, **self._limited(options)))

    async def chat(self, messages: Messages, sampler: Sampler, **options: Unpack[ReplyOptions]) -> Reply:
        """Likewise. For options that are None or missing, the server's flags hold."""
        full = self._limited(self._chat_options(options))
        try:
            return await self._start(lambda engine: engine.stream_chat(messages, sampler, **full))
        except ApiError as error:
            # As with OpenAI, only a tool that says "strict": true is refused for a schema that cannot be enforced.
            # The word goes into the prompt, so it is added only when it has to be.
            if not isinstance(error.__cause__, GrammarError) or (lenient := _leniently(full)) == full:
                raise
            return await self._start(lambda engine: engine.stream_chat(messages, sampler, **lenient))

    async def render(self, messages: Messages, **options: Unpack[ChatOptions]) -> tuple[str, list[int]]:
        """The prompt that chat() would make, as text and as tokens."""
        full = self._chat_options(options)

        def render() -> tuple[str, list[int]]:
            try:
                turn = self._chat.turn(messages, **full)
            except GrammarError:
                turn = self._chat.turn(messages, **_leniently(full))
            return turn.prompt.text, tokenize_turn(media_of(self.model), turn, self.n_ctx).ids

        return await self.in_thread(render)

    async def with_media(self, read: Callable[[MediaReader], T]) -> T:
        """For making a request's messages, which may mean decoding megabytes of base64."""
        return await self.in_thread(partial(read, MediaReader(self.model.modalities)))

    async def in_thread(self, work: Callable[[], T]) -> T:
        """For work on a request's values that can take long. It counts towards the queue's limit."""
        with self.place(), client_mistakes():
            return await asyncio.to_thread(work)

    def require_room(self, count: int = 1) -> None:
        """For a request that is about to start so many generations."""
        n_parallel, max_queued = self.settings.n_parallel, self.settings.max_queued
        if self._is_closed:
            raise ClosedError("the server is closed")
        room = f"{n_parallel} may run (-np) and {max_queued} may wait (--max-queued)"
        if count > n_parallel + max_queued:
            raise ApiError(400, f"the request is for {count} replies, and only {room}")
        if len(self.replies) + self._n_preparing + count > n_parallel + max_queued:
            raise QueueFullError(f"the server is full: {room}")

    @contextmanager
    def place(self) -> Iterator[None]:
        """Holds a place in the queue, for work that is not yet a reply or never will be."""
        self.require_room()
        self._n_preparing += 1
        try:
            yield
        finally:
            self._n_preparing -= 1

    @asynccontextmanager
    async def until_closed(self) -> AsyncIterator[None]:
        """For a wait on something outside, which close() is to end as it ends the replies."""
        try:
            async with asyncio.timeout(0 if self._is_closed else None) as wait:
                self._waits.add(wait)
                try:
                    yield
                finally:
                    self._waits.discard(wait)
        except TimeoutError:
            raise ClosedError("the server is closed") from None

    async def set_scales(self, scales: Sequence[float]) -> None:
        """Later requests go to a new engine. It returns when the earlier ones have ended on the old."""
        await asyncio.shield(self._replace_engine(list(scales)))  # Half done, it would leave an engine open.

    def close(self) -> None:
        """Unfinished requests fail with 503."""
        self._is_closed = True
        while self._waits:
            self._waits.pop().reschedule(0)
        self.embedder.close()
        for engine in {self._engine, *self.replies.values()}:
            if engine:
                engine.close()

    async def _replace_engine(self, scales: list[float]) -> None:
        async with self._swap:
            if scales == self.scales:
                return
            old = self.engine
            self._engine, self.scales = await self.in_thread(partial(self._new_engine, scales)), scales
            while old in self.replies.values():
                await asyncio.sleep(0.05)
            # It is not closed: a request that is still being tokenized may hold it. The last to let go frees it.

    async def _start(self, open_stream: Callable[[AsyncEngine], AsyncStream]) -> Reply:
        engine, arrived_at = self.engine, time.perf_counter()
        with self.place(), client_mistakes():
            reply = Reply(await open_stream(engine), arrived_at, self._forget)
        self.replies[reply] = engine
        at_request_end(reply.aclose)
        return reply

    def _forget(self, reply: Reply) -> None:
        del self.replies[reply]
        self.metrics.count_reply(reply)

    def _limited(self, options: Mapping[str, Any]) -> dict[str, Any]:
        given = options.get("stop") or ()
        stops = checked_stops([text for text in ([given] if isinstance(given, str) else given) if text != ""])
        if len(stops) > MAX_STOPS or any(len(text) > MAX_STOP_LENGTH for text in stops):
            raise ApiError(400, f"stop takes up to {MAX_STOPS} strings of {MAX_STOP_LENGTH} characters", param="stop")
        limits = [limit for limit in (options.get("max_tokens"), self.settings.max_tokens) if limit is not None]
        return {**options, "stop": stops, "max_tokens": min(*limits, self.n_ctx) if limits else None}

    def _chat_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        self._check_size("tools", options.get("tools"))
        defaults = cast("dict[str, Any]", self.settings.chat)
        given = {name: value for name, value in options.items() if value is not None}
        variables = {**(defaults.get("template_options") or {}), **given.get("template_options", {})}
        return {**defaults, **given, "template_options": variables}

    def _check_size(self, name: str, value: object) -> None:
        if value is not None and (size := len(encoded(value))) > (limit := self.settings.max_schema_bytes):
            raise ApiError(400, f"{name} has {size} bytes, and the limit is {limit} (--max-schema-size)", param=name)

    @cached_property
    def _chat(self) -> Chat:
        return Chat(handle_of(self.model), self.settings.chat.get("chat_template"))

    def _new_sampler(self, options: Mapping[str, Any]) -> Sampler:
        return Sampler(self.model, **options)

    def _new_engine(self, scales: Sequence[float]) -> AsyncEngine:
        return AsyncEngine(
            self.model,
            n_parallel=self.settings.n_parallel,
            max_queued=self.settings.max_queued,
            adapters={adapter: scale for adapter, scale in zip(self._adapters, scales, strict=True) if scale},
            speculation=self._speculation,
            **self.settings.engine,
        )


def _load(source: str, settings: Settings, speculation: Speculation | None = None) -> Model:
    context = sizes_among(settings.engine) | {"n_seq_max": settings.n_parallel, "speculation": speculation}
    model = Model(source, **{"room_for": context, **settings.model})
    if model.n_gpu_layers:
        logging.getLogger("llama.server").info("%s", model.placement)
    return model


def _speculation(settings: Settings) -> Speculation | None:
    if settings.draft is not None:
        options = {**settings.model, "mmproj": False, "image_max_tokens": None}
        return Speculation(_load(settings.draft, replace(settings, model=options)), **settings.speculation or {})
    return None if settings.speculation is None else Speculation(**settings.speculation)


def _leniently(options: Mapping[str, Any]) -> dict[str, Any]:
    def lenient(tool: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(function := tool.get("function"), Mapping):
            return {**tool, "function": lenient(function)}
        return {**tool, "strict": tool.get("strict") is True}

    return {**options, "tools": list(map(lenient, options["tools"]))} if options.get("tools") else dict(options)


async def _service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service_of)]
"""The type of a route's parameter that is to get the service."""
