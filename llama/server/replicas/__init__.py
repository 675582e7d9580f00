"""`llama serve --replicas`: this process guards and routes, and Ray Serve keeps an engine running in each replica."""

import logging
import socket
from dataclasses import replace

from llama.context import Context
from llama.convert.source import anchored
from llama.model import Model
from llama.server.guards import guarded
from llama.server.replicas.cluster import gpus_for_each, joined_ray, local_ray, resources_of_nodes, threads_that_fit
from llama.server.replicas.deployment import deployed
from llama.server.replicas.fleet import Fleet
from llama.server.replicas.front import create_front
from llama.server.running import run
from llama.server.settings import Settings

__all__ = ["serve_replicas"]


def serve_replicas(settings: Settings, listener: socket.socket, n_replicas: int, ray_address: str | None) -> None:
    """Returns after SIGTERM, once the requests have drained and the replicas are gone."""
    n_threads = settings.engine.get("n_threads")
    if ray_address is None:
        # One download, with its progress, and a quick word if the model is wrong.
        lightly = {**settings.model, "repack": False, "n_gpu_layers": 0}
        with Model(settings.source, **lightly) as model, Context(model, 1) as context:
            n_threads = n_threads or max(context.n_threads // n_replicas, 1)
        cluster = local_ray(n_replicas * n_threads)
    else:
        cluster = joined_ray(ray_address)
    with cluster:
        n_threads = threads_that_fit(resources_of_nodes("CPU"), n_replicas, n_threads)
        n_gpus = gpus_for_each(resources_of_nodes("GPU"), n_replicas) if _may_use_gpus(settings) else 0
        logging.getLogger("llama.server").info("starting %d replicas, with -t %d", n_replicas, n_threads)
        # A server that is started again in the same place replaces whatever a killed one has left.
        name = "llama-{}-{}-{}".format(socket.gethostname(), *listener.getsockname()[:2])
        own = _for_replicas(settings, n_threads)
        with deployed(own, name, n_replicas, n_gpus, ray_stays=bool(ray_address)) as handles:
            fleet = Fleet(handles, settings.n_parallel)
            run(guarded(create_front(fleet), settings.access), listener, settings.access, fleet.cut_off)


def _may_use_gpus(settings: Settings) -> bool:
    device = settings.model.get("device") or ""
    return settings.model.get("n_gpu_layers") != 0 and device.lower() not in {"cpu", "none", "reference"}


def _for_replicas(settings: Settings, n_threads: int) -> Settings:
    """They start in other folders, and have no use for the keys."""
    projector = settings.model.get("mmproj")
    return replace(
        settings,
        source=anchored(settings.source),
        alias=settings.name,
        access=replace(settings.access, api_keys=()),
        model={**settings.model, "mmproj": projector and anchored(projector)},
        engine={**settings.engine, "n_threads": n_threads},
        adapters=tuple((anchored(source), scale) for source, scale in settings.adapters),
        draft=settings.draft and anchored(settings.draft),
    )
