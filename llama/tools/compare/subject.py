"""What a comparison needs of a configuration during its turn, and what it keeps."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

from llama.tools.compare.plan import Test
from llama.tools.load import Reply
from llama.traffic import WeightTraffic


class Subject(Protocol):
    about: dict[str, Any]
    """For the report."""

    def ask(self, test: Test) -> Reply: ...

    def traffic(self) -> WeightTraffic | None:
        """So far. None if it is not known."""


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One request. A figure is None if the reply had too few pieces to time."""

    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    first_token_seconds: float | None
    prefill: float | None
    """The prompt's tokens that were computed, over the time to the first of the reply."""
    decode: float | None
    """The reply's later tokens, over the time from the first to the last."""
    traffic: WeightTraffic | None

    @classmethod
    def of(cls, reply: Reply, traffic: WeightTraffic | None) -> Self:
        waiting = reply.arrivals[0] - reply.sent if reply.arrivals else 0
        writing = reply.arrivals[-1] - reply.arrivals[0] if reply.arrivals else 0
        return cls(
            prompt_tokens=reply.prompt_tokens,
            cached_tokens=reply.cached_tokens,
            completion_tokens=reply.completion_tokens,
            first_token_seconds=waiting or None,
            prefill=_rate(reply.prompt_tokens - reply.cached_tokens, waiting),
            decode=_rate(reply.completion_tokens - 1, writing),
            traffic=traffic,
        )


def _rate(n_tokens: int, seconds: float) -> float | None:
    return n_tokens / seconds if n_tokens > 0 and seconds > 0 else None
