"""A configuration's turn on a server."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import fields
from typing import IO, Any

from llama.tools.compare.plan import ServerConfig, Test
from llama.tools.load import Reply, RequestError
from llama.traffic import WeightTraffic

STOPPING_SECONDS = 30


class Remote:
    def __init__(self, config: ServerConfig) -> None:
        self._endpoint = config.endpoint
        self._options = {"model": config.model or config.endpoint.first_model(), "temperature": 0} | config.body
        self.about: dict[str, Any] = {"url": config.endpoint.url, "model": self._options["model"], "body": config.body}
        with suppress(RequestError, ValueError, LookupError, TypeError, RecursionError):  # Not every server says.
            self.about["build"] = str(json.loads(self._endpoint.page("/props"))["build_info"])

    def ask(self, test: Test) -> Reply:
        return self._endpoint.chat(test.messages, {"max_tokens": test.max_tokens} | self._options)

    def traffic(self) -> WeightTraffic | None:
        """From the metrics of `llama serve`."""
        with suppress(RequestError, KeyError, ValueError, OverflowError):
            totals = dict(re.findall(r"^llama_(\w+)_total (\S+)$", self._endpoint.page("/metrics"), re.MULTILINE))
            return WeightTraffic(**{each.name: int(float(totals[each.name])) for each in fields(WeightTraffic)})
        return None


@contextmanager
def connected(config: ServerConfig) -> Iterator[Remote]:
    with _started(config) if config.command else nullcontext():
        yield Remote(config)


@contextmanager
def _started(config: ServerConfig) -> Iterator[None]:
    if config.endpoint.is_listening():
        raise RequestError(f"something already listens at {config.endpoint.url}: stop it, or drop the command")
    with tempfile.TemporaryFile() as log:
        try:
            # In a group of its own, so that what a script starts is stopped with it.
            process = subprocess.Popen(
                config.command, cwd=config.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        except OSError as error:
            raise RequestError(f"cannot run the program '{config.command[0]}': {error.strerror}") from None
        try:
            _wait_until_ready(config, process, log)
            yield
        finally:
            _stop(process)


def _wait_until_ready(config: ServerConfig, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    deadline = time.monotonic() + config.timeout
    while process.poll() is None:
        try:
            config.endpoint.first_model()
        except RequestError as error:
            if str(error).startswith("HTTP 4"):  # Waiting mends no wrong key or path.
                raise
            if time.monotonic() > deadline:
                raise RequestError(f"the server was not ready in {config.timeout} s: {error}") from None
            time.sleep(0.1)
        else:
            return
    log.seek(max(log.seek(0, os.SEEK_END) - 300, 0))
    last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    raise RequestError(f"the command ended with status {process.returncode}: {last_line or 'it wrote nothing'}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Waits for the whole group, since its memory is free only then."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
    else:
        deadline = time.monotonic() + STOPPING_SECONDS
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
            os.killpg(process.pid, signal.SIGTERM)
            while time.monotonic() < deadline:
                process.poll()
                os.killpg(process.pid, 0)
                time.sleep(0.02)
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
