"""Puts the replicas on Ray Serve. Each is an application of its own, so that the front can choose among them."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llama.errors import LlamaError
from llama.server.replicas.replica import Replica
from llama.server.settings import Settings

HEALTH_CHECK_SECONDS = 2


class ServedReplica(Replica):
    """Ray Serve opens a gRPC port in each replica, on every interface. This keeps it to the node's own address."""

    async def __init__(self, settings: Settings) -> None:  # type: ignore[misc]
        import ray
        from ray.serve._private import replica as host

        ip, add_port = ray.util.get_node_ip_address(), host.add_port_to_grpc_server
        host.add_port_to_grpc_server = lambda server, _: add_port(server, f"[{ip}]:0" if ":" in ip else f"{ip}:0")
        await super().__init__(settings)


@contextmanager
def deployed(settings: Settings, name: str, n_replicas: int, n_gpus: float, *, ray_stays: bool) -> Iterator[list[Any]]:
    """Gives a handle for each, once all have loaded the model."""
    from ray import serve

    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    was_running = _is_serve_running()
    # With no proxy and no route, there is no way to a replica over HTTP that does not pass the front's guards.
    serve.start(proxy_location="Disabled", logging_config={"log_level": "CRITICAL"})
    deployment = serve.deployment(
        name="engine",
        ray_actor_options={"num_cpus": settings.engine["n_threads"], "num_gpus": n_gpus},
        max_ongoing_requests=1 << 20,  # The replica has a queue of its own, and says when that is full.
        max_constructor_retry_count=1,
        health_check_period_s=HEALTH_CHECK_SECONDS,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=2,  # The front has drained by then.
        logging_config={"log_level": "ERROR", "enable_access_log": False},
    )(ServedReplica)
    try:
        _delete(name)
        targets = [serve.RunTarget(deployment.bind(settings), f"{name}-{i}", None) for i in range(n_replicas)]
        try:
            handles = serve.run_many(targets)
        except RuntimeError as error:
            raise LlamaError(f"a replica did not start: {_cause(name) or error}") from error
        yield [handle.options(stream=True) for handle in handles]
    finally:
        _delete(name)
        if ray_stays and not was_running and not serve.status().applications:
            serve.shutdown()


def _is_serve_running() -> bool:
    import ray

    return any(actor["namespace"] == "serve" for actor in ray.util.list_named_actors(all_namespaces=True))


def _applications(name: str) -> dict[str, Any]:
    from ray import serve

    return {full: status for full, status in serve.status().applications.items() if full.rpartition("-")[0] == name}


def _delete(name: str) -> None:
    from ray import serve

    for application in _applications(name):
        serve.delete(application)


def _cause(name: str) -> str | None:
    """The last line of a failed replica's traceback."""
    messages = [each.message for status in _applications(name).values() for each in status.deployments.values()]
    causes = re.findall(r"^[\w.]+(?:Error|Exception): (.+)", "\n".join(messages), re.MULTILINE)
    return causes[-1] if causes else None
