"""Requests that cannot keep the caller waiting, whatever a server, a proxy or the resolver does."""

import json
import os
import threading
import time
from collections.abc import Callable, Mapping
from queue import Empty, SimpleQueue
from typing import TypeVar

MAX_BYTES = 64 << 20
TIMEOUT_SECONDS = 20
MAX_PAUSE_SECONDS = 10
N_TRIES = 3

Key = TypeVar("Key")
Result = TypeVar("Result")


def gather(
    tasks: Mapping[Key, Callable[[], Result]],
    seconds: float,
    n_threads: int = 8,
    meanwhile: Callable[[], object] = lambda: None,
) -> dict[Key, Result | Exception]:
    """Each task's result or error. One that takes too long is abandoned, and does not delay the program's exit."""
    waiting: SimpleQueue[Key] = SimpleQueue()
    for key in tasks:
        waiting.put(key)
    outcomes: dict[Key, Result | Exception] = {}
    deadline = time.monotonic() + seconds

    def work() -> None:
        while time.monotonic() < deadline:
            try:
                key = waiting.get_nowait()
            except Empty:
                return
            try:
                outcomes[key] = tasks[key]()
            except Exception as error:  # noqa: BLE001 (the caller reports it)
                outcomes[key] = error

    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(n_threads, len(tasks)))]
    for thread in threads:
        thread.start()
    meanwhile()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return {key: outcomes.get(key, TimeoutError(f"no answer in {seconds:g} s")) for key in tasks}


def attempt(
    task: Callable[[], Result], seconds: float, meanwhile: Callable[[], object] = lambda: None
) -> Result | Exception:
    return gather({0: task}, seconds, meanwhile=meanwhile)[0]


def read(url: str) -> str:
    """A page's text. It waits and tries again when told that it asks too often, or that the server is busy."""
    from urllib.error import HTTPError

    for n_tried in range(1, N_TRIES):
        try:
            return read_once(url)
        except HTTPError as error:
            error.close()
            if error.code not in (429, 502, 503, 504):
                raise
            asked = error.headers.get("Retry-After", "")
            pause = int(asked) if asked.isdecimal() else n_tried
            if pause > MAX_PAUSE_SECONDS:
                raise
            time.sleep(pause)
    return read_once(url)


def read_once(url: str) -> str:
    from urllib.request import Request, build_opener

    with build_opener().open(Request(url, headers={"User-Agent": "llama-engine"}), timeout=TIMEOUT_SECONDS) as reply:
        body: bytes = reply.read(MAX_BYTES + 1)
        if len(body) > MAX_BYTES:
            raise ValueError(f"its reply is over the limit of {MAX_BYTES >> 20} MiB")
        if reply.length:
            raise ValueError("its reply was cut short")
    return body.decode("utf-8-sig", errors="replace")


def mirrored(url: str) -> str:
    """With $LLAMA_ENGINE_LEADERBOARDS, https://HOST/PATH is read from that address plus /HOST/PATH."""
    mirror = os.environ.get("LLAMA_ENGINE_LEADERBOARDS")
    return f"{mirror.rstrip('/')}/{url.removeprefix('https://')}" if mirror else url


def explain(error: Exception) -> str:
    status = getattr(error, "code", None) or getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(status, int):
        return f"HTTP {status}"
    if isinstance(error, json.JSONDecodeError):
        return "its reply is not JSON"
    if isinstance(error, LookupError | TypeError | AttributeError | RecursionError):
        return "its reply is not laid out as it used to be"
    words = " ".join(str(getattr(error, "reason", error)).split())[:120]  # They may be the server's.
    return "".join(filter(str.isprintable, words)) or type(error).__name__
