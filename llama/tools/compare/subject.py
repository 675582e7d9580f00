"""What a comparison needs of a configuration during its turn, and what it keeps."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

from llama.tools.compare.plan import Test
from llama.tools.load import Reply


@dataclass(frozen=True)
class CacheCounts:
    """Of the experts that tokens chose, those that a GPU held and did not hold; and the bytes of experts sent to it."""

    hits: int
    misses: int
    bytes_moved: int

    def since(self, earlier: "CacheCounts") -> "CacheCounts":
        return CacheCounts(
            self.hits - earlier.hits, self.misses - earlier.misses, self.bytes_moved - earlier.bytes_moved
        )


class Subject(Protocol):
    about: dict[str, Any]
    """For the report."""

    def ask(self, test: Test) -> Reply: ...

    def cache_counts(self) -> CacheCounts | None:
        """So far. None if they are not known."""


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
    cache: CacheCounts | None

    @classmethod
    def of(cls, reply: Reply, cache: CacheCounts | None) -> Self:
        waiting = reply.arrivals[0] - reply.sent if reply.arrivals else 0
        writing = reply.arrivals[-1] - reply.arrivals[0] if reply.arrivals else 0
        return cls(
            prompt_tokens=reply.prompt_tokens,
            cached_tokens=reply.cached_tokens,
            completion_tokens=reply.completion_tokens,
            first_token_seconds=waiting or None,
            prefill=_rate(reply.prompt_tokens - reply.cached_tokens, waiting),
            decode=_rate(reply.completion_tokens - 1, writing),
            cache=cache,
        )


def _rate(n_tokens: int, seconds: float) -> float | None:
    return n_tokens / seconds if n_tokens > 0 and seconds > 0 else None
