"""Joins a Ray cluster, or starts one that only this machine can reach."""

import logging
import math
import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Literal
from urllib.parse import urlsplit

from llama._local_ray import start_local_ray
from llama.errors import LlamaError

OBJECT_STORE_BYTES = 512 << 20
"""Only large requests and replies go through it. Ray's own default is 30% of the memory."""
CONNECT_SECONDS = 10


@contextmanager
def local_ray(n_cpus: int) -> Iterator[None]:
    with _connected("start", partial(start_local_ray, num_cpus=n_cpus, object_store_memory=OBJECT_STORE_BYTES)):
        yield


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    if address != "auto":
        _knock(address)
    elif os.environ.get("RAY_ADDRESS") == "local":  # Ray would start one of its own, and not confine it.
        raise ValueError("--ray-address auto goes by RAY_ADDRESS, and 'local' names no cluster")
    import ray

    with _connected("join", partial(ray.init, address)):
        yield


def resources_of_nodes(resource: Literal["CPU", "GPU"]) -> list[int]:
    import ray

    return [int(node["Resources"].get(resource, 0)) for node in ray.nodes() if node["Alive"]]


def gpus_for_each(gpus: Sequence[int], n_replicas: int) -> float:
    """As many as the nodes have room for, or else an equal part of one."""
    if not any(gpus):
        return 0
    whole = next((n for n in range(max(gpus), 0, -1) if sum(own // n for own in gpus) >= n_replicas), None)
    return whole or 1 / math.ceil(n_replicas / sum(gpus))


def threads_that_fit(cpus: Sequence[int], n_replicas: int, wanted: int | None) -> int:
    """The threads for each replica: as many as are wanted, or else the most that the nodes have room for."""
    counts = [wanted] if wanted else range(max(cpus, default=0), 0, -1)
    if fitting := next((n for n in counts if sum(own // n for own in cpus) >= n_replicas), None):
        return fitting
    warning = "the cluster has no room for %d replicas with -t %d, as its nodes' CPUs are %s: waiting for more nodes"
    logging.getLogger("llama.server").warning(warning, n_replicas, wanted or 1, list(cpus))
    return wanted or 1


@contextmanager
def _connected(verb: str, connect: Callable[..., object]) -> Iterator[None]:
    import ray

    if not sys.stderr.isatty():
        os.environ.setdefault("RAY_COLOR_PREFIX", "0")
    try:
        try:
            connect(logging_level=logging.ERROR)
        except Exception as error:  # Ray raises the bare class too.
            raise LlamaError(f"cannot {verb} Ray: {error}") from error
        yield
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray would try for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        place = parts.hostname, parts.port
    except ValueError:
        place = None, None
    if "/" in address or place[0] is None or place[1] is None:
        raise ValueError(f"--ray-address takes the head node's HOST:PORT or 'auto', not {address!r}")
    try:
        socket.create_connection((place[0], place[1]), CONNECT_SECONDS).close()
    except OSError as error:
        raise LlamaError(f"cannot join Ray at {address}: {error.strerror or error}") from None
