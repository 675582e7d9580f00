"""`llama serve`: the HTTP server."""

import logging
import sys
from contextlib import closing
from importlib.util import find_spec
from typing import Annotated, Any, Literal

from typer import Option

from llama._arguments import INT32_MAX
from llama._native.library import max_sequences
from llama.chat.calls import ChatOptions
from llama.cli import options
from llama.cli.access import access_flags, size_in_bytes
from llama.cli.attaching import projector_arguments
from llama.cli.chatting import chat_options
from llama.cli.choosing import chosen
from llama.cli.contexts import context_arguments, scaled_adapters
from llama.cli.groups import with_flags
from llama.cli.parsing import UsageError
from llama.cli.placing import model_arguments
from llama.cli.sampling import sampler_arguments
from llama.cli.speculating import SpeculationFlags, speculation_flags
from llama.cli.streams import NoteHandler, note
from llama.cli.tooling import mcp_flags
from llama.errors import LlamaError
from llama.mcp import McpSettings
from llama.server.settings import MIB, Access, Settings


@with_flags(
    access=access_flags,
    chat=chat_options,
    mcp=mcp_flags,
    sampling=sampler_arguments,
    speculation=speculation_flags,
    context=context_arguments,
    adapters=scaled_adapters,
    model=model_arguments,
    projector=projector_arguments,
)
def serve(
    source: options.Source,
    alias: Annotated[
        str | None,
        Option("-a", "--alias", metavar="NAME", callback=options.checked_text, help="What clients call the model."),
    ] = None,
    *,
    access: Access,
    n_parallel: Annotated[
        int,
        Option("-np", "--parallel", min=-1, max=max_sequences(), help="The most that run at once. 0, -1: the default."),
    ] = Settings.n_parallel,
    max_queued: Annotated[
        int, Option(min=0, max=INT32_MAX, help="How many more may wait. Others get 429.")
    ] = Settings.max_queued,
    n_predict: Annotated[
        int, Option("-n", "--n-predict", min=-1, max=sys.maxsize, help="The most tokens a reply. -1: no limit.")
    ] = -1,
    max_schema_size: Annotated[
        str, Option(metavar="SIZE", help="The largest schema, grammar or list of tools.")
    ] = f"{Settings.max_schema_bytes // MIB}M",
    prefill_chunk: Annotated[
        int | None, Option(min=1, max=INT32_MAX, help="Tokens of prompts to read between two of a reply.")
    ] = None,
    pooling: Annotated[
        Literal["mean", "cls", "last", "rank"] | None,
        Option(help="How to embed. [default: as the model says]"),
    ] = None,
    replicas: Annotated[int | None, Option(min=1, max=INT32_MAX, help="Run so many engines, on Ray Serve.")] = None,
    ray_address: Annotated[
        str | None, Option(metavar="ADDRESS", help="The Ray cluster to run them on. [default: a new local one]")
    ] = None,
    mcp: McpSettings,
    chat: ChatOptions,
    sampling: dict[str, Any],
    speculation: SpeculationFlags,
    context: dict[str, Any],
    adapters: list[tuple[str, float]],
    model: dict[str, Any],
    projector: dict[str, Any],
    # llama-server's users type these, and it is always so.
    always: Annotated[
        bool,
        Option("--embedding", "--embeddings", "--reranking", "--rerank", "--metrics", "--slots", "-cb", hidden=True),
    ] = False,
) -> None:
    """Serve a model over HTTP, with a web chat."""
    if ray_address is not None and replicas is None:
        raise UsageError("--ray-address needs --replicas")
    settings = Settings(
        source=chosen(source, model, context["n_ctx"]),
        alias=alias,
        access=access,
        model=model | projector,
        engine=context | {"prefill_chunk": prefill_chunk},
        n_parallel=n_parallel if n_parallel > 0 else Settings.n_parallel,
        max_queued=max_queued,
        adapters=tuple(adapters),
        **_speculation_fields(speculation),
        sampling=sampling,
        chat=chat,
        max_tokens=None if n_predict == -1 else n_predict,
        max_schema_bytes=size_in_bytes("--max-schema-size", max_schema_size),
        pooling=None if pooling == "rank" else pooling,
        mcp=mcp,
    )
    _require("server", "fastapi", "uvicorn", "prometheus_client", "mcp")
    if replicas is not None:
        _require("ray", "ray")
    _show_logs()
    _run(settings, replicas, ray_address)


def _run(settings: Settings, replicas: int | None, ray_address: str | None) -> None:
    from llama.server.app import create_app
    from llama.server.running import is_loopback, listen, run
    from llama.server.service import Service

    with listen(settings.access) as listener:
        if not settings.access.api_keys:
            _check_openness(settings, is_loopback(listener))
        if replicas is not None:
            from llama.server.replicas import serve_replicas

            serve_replicas(settings, listener, replicas, ray_address)
            return
        with closing(Service(settings)) as service:
            threads = f", -t {service.engine.n_threads}, -np {settings.n_parallel}" if service.can_generate else ""
            subject = f"{service.name} (-c {service.n_ctx}{threads})"
            run(create_app(service), listener, settings.access, service.close, subject)


def _check_openness(settings: Settings, is_loopback: bool) -> None:
    access = settings.access
    if not is_loopback:
        strangers = "anyone who can reach this machine"
    elif "*" in access.allowed_hosts or {"*", "null"} & set(access.allowed_origins):
        strangers = "any web page that is opened here"
    else:
        return
    if settings.mcp.servers:
        raise UsageError(f"--mcp-config needs --api-key with these flags, or {strangers} could run the tools")
    note(f"llama: there is no --api-key, so {strangers} can use the server")


def _speculation_fields(flags: SpeculationFlags) -> dict[str, Any]:
    if flags.kind == "none" or flags.max_depth == 0:
        return {}
    depth = {"max_depth": flags.max_depth, "adaptive": flags.adaptive}
    if flags.kind == "model":
        return {"speculation": depth, "draft": flags.draft}
    return {"speculation": depth | {"source": flags.kind}}


def _require(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise LlamaError(f"this needs {missing[0]}, of the {extra} extra: in the source, run pip install '.[{extra}]'")


def _show_logs() -> None:
    logging.getLogger("llama.server").setLevel(logging.INFO)
    logging.getLogger("uvicorn.error").addHandler(NoteHandler())
    logging.getLogger("uvicorn.access").addHandler(NoteHandler())
    logging.getLogger("uvicorn.access").setLevel(logging.INFO)
