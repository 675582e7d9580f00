"""One streamed chat request, and when each piece of its reply came.

It uses `http.client`, which takes little time for each token from a server on the same cores.
"""

import http.client
import json
import ssl
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any
from urllib.parse import quote, urlsplit

MAX_LINE = 16 << 20
MAX_EXCERPT = 200
_WRITTEN = ("content", "reasoning_content", "reasoning", "tool_calls")


class RequestError(OSError):
    """A request got no whole reply."""


@dataclass
class Reply:
    sent: float
    arrivals: list[float] = field(default_factory=list)
    """When each piece came that the model had written, by `perf_counter`."""
    text: str = ""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0


class Endpoint:
    """A server's API. It follows no redirect and uses no proxy, so the key goes to that host alone."""

    def __init__(self, url: str, api_key: str | None = None, timeout: float = 600) -> None:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in {"http", "https"} or not parts.hostname:
            raise ValueError(f"the URL must be like http://localhost:8080, not {url!r}")
        if parts.username is not None:
            raise ValueError("the URL may hold no user or password: give an API key")
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise ValueError("the API key must be printable ASCII")
        self._root = quote(parts.path.rstrip("/").removesuffix("/chat/completions"), safe="/%:@") or "/v1"
        self._query = f"?{parts.query}" if parts.query else ""
        self.url = f"{parts.scheme}://{parts.netloc}{self._root}"
        self._headers = {"Content-Type": "application/json", "User-Agent": "llama-bench"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._timeout = timeout
        self._connect: Callable[..., http.client.HTTPConnection]
        if parts.scheme == "https":
            context = ssl.create_default_context()
            self._connect = partial(http.client.HTTPSConnection, parts.hostname, parts.port or 443, context=context)
        else:
            self._connect = partial(http.client.HTTPConnection, parts.hostname, parts.port or 80)

    def is_listening(self) -> bool:
        with suppress(OSError), closing(self._connect(timeout=self._timeout)) as connection:
            connection.connect()
            return True
        return False

    def page(self, path: str) -> str:
        """One that lies beside the API, such as "/metrics"."""
        with self._request("GET", self._root.removesuffix("/v1") + path, None) as response:
            return response.read(MAX_LINE).decode(errors="replace")

    def first_model(self) -> str:
        with self._request("GET", f"{self._root}/models", None) as response:
            return str(json.loads(response.read(MAX_LINE))["data"][0]["id"])

    def chat(self, messages: Sequence[Mapping[str, Any]], options: Mapping[str, Any]) -> Reply:
        body = {**options, "messages": messages, "stream": True, "stream_options": {"include_usage": True}}
        data = json.dumps(body).encode()
        reply = Reply(perf_counter())
        with self._request("POST", f"{self._root}/chat/completions", data) as response:
            if (kind := response.headers.get_content_type()) != "text/event-stream":
                raise RequestError(f"the reply is {kind}, not a stream of events")
            _read_chunks(_events(iter(partial(response.readline, MAX_LINE), b"")), reply)
        return reply

    @contextmanager
    def _request(self, method: str, path: str, body: bytes | None) -> Iterator[http.client.HTTPResponse]:
        try:
            with closing(self._connect(timeout=self._timeout)) as connection:
                connection.request(method, path + self._query, body, self._headers)
                with connection.getresponse() as response:
                    if response.status != http.HTTPStatus.OK:
                        raise RequestError(f"HTTP {response.status}: {_cause(response.read(MAX_LINE))}")
                    yield response
        except RequestError:
            raise
        except TimeoutError:
            raise RequestError(f"the server was silent for {self._timeout:g} s") from None
        except http.client.IncompleteRead:
            raise RequestError("the stream ended before the reply did") from None
        except (OSError, http.client.HTTPException) as error:
            raise RequestError(getattr(error, "strerror", None) or _excerpt(repr(error))) from None
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise RequestError(f"the reply is not in OpenAI's form: {_excerpt(repr(error))}") from None


def _events(lines: Iterable[bytes]) -> Iterator[bytes]:
    """The data of each server-sent event."""
    data: list[bytes] = []
    for line in lines:
        if line.startswith(b"data:"):
            data.append(line[5:].strip())
        elif not line.strip() and data:
            yield b"\n".join(data)
            data = []


def _read_chunks(events: Iterable[bytes], reply: Reply) -> None:
    usage, has_finished = None, False
    for event in events:
        if event == b"[DONE]":
            break
        now, chunk = perf_counter(), json.loads(event)
        if chunk.get("error"):
            raise RequestError(f"the stream failed: {_cause(event)}")
        usage = chunk.get("usage") or usage
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            if any(map(delta.get, _WRITTEN)) or (choice.get("logprobs") or {}).get("content"):
                reply.arrivals.append(now)
                reply.text += delta.get("content") or ""
            has_finished |= bool(choice.get("finish_reason"))
    if not has_finished:
        raise RequestError("the stream ended before the reply did")
    if usage is None:
        raise RequestError("the stream has no usage, so its tokens cannot be counted")
    reply.prompt_tokens, reply.completion_tokens = int(usage["prompt_tokens"]), int(usage["completion_tokens"])
    reply.cached_tokens = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)


def _cause(body: bytes) -> str:
    try:
        return _excerpt(str(json.loads(body)["error"]["message"]))
    except (ValueError, LookupError, TypeError):
        return _excerpt(body.decode(errors="replace")) or "no reason given"


def _excerpt(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= MAX_EXCERPT else f"{line[:MAX_EXCERPT]}..."
