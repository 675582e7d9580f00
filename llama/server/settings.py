"""What a server is to be. It is plain data, so that another process can be sent it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from llama.chat.calls import ChatOptions
from llama.convert.source import anchored
from llama.mcp import McpSettings

MIB = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Access:
    """Where the server listens, and whom it answers."""

    host: str = "127.0.0.1"
    port: int = 8080
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    allowed_hosts: tuple[str, ...] = ()
    """Names that the Host header may hold, besides `host`, localhost and IP addresses. "*" is any."""
    allowed_origins: tuple[str, ...] = ()
    """Other sites whose pages may call the server. "*" is any."""
    max_body_bytes: int = 64 * MIB
    drain_seconds: float = 30
    """How long running requests may go on after SIGTERM."""
    logs_requests: bool = False


@dataclass(frozen=True, kw_only=True)
class Settings:
    source: str
    alias: str | None = None
    access: Access = Access()

    model: Mapping[str, Any] = field(default_factory=dict)
    """`Model`'s keywords, which a draft model gets too, but for those of the projector."""
    engine: Mapping[str, Any] = field(default_factory=dict)
    """`Engine`'s keywords, but for those that have fields here."""
    n_parallel: int = 16
    max_queued: int = 256
    adapters: tuple[tuple[str, float], ...] = ()
    """The source and the scale of each."""
    speculation: Mapping[str, Any] | None = None
    """`Speculation`'s keywords. With `draft`, they lack the source."""
    draft: str | None = None

    sampling: Mapping[str, Any] = field(default_factory=dict)
    """`Sampler`'s keywords, for whatever a request leaves out."""
    chat: ChatOptions = field(default_factory=ChatOptions)
    """Likewise for a chat."""
    max_tokens: int | None = None
    """No reply is longer, whatever its request asks for."""
    max_schema_bytes: int = MIB
    """For a JSON schema, a grammar or a regex, and for all the tools of a request."""
    pooling: Literal["mean", "cls", "last"] | None = None
    mcp: McpSettings = field(default_factory=McpSettings)

    @property
    def name(self) -> str:
        """What clients call the model."""
        return self.alias or public_name(self.source)


def public_name(source: str) -> str:
    """It does not give away where a file is."""
    path = Path(anchored(source))
    return path.name if path.is_absolute() else source
