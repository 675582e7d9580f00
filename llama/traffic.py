"""What a GPU does about the weights that it has no room for."""

from dataclasses import astuple, dataclass
from operator import sub


@dataclass(frozen=True, slots=True)
class WeightTraffic:
    """All 0 for a model that lies wholly on its devices. Subtract an earlier one for what has happened since."""

    expert_hits: int = 0
    """Experts that ran from the GPU's cache. One counts once in a step, and not in a prompt."""
    expert_misses: int = 0
    """Those that it lacked."""
    promoted_bytes: int = 0
    """Uploaded into the cache."""
    streamed_bytes: int = 0
    """Uploaded for long prompts."""
    fetched_bytes: int = 0
    """Of missed experts that the GPU read over the link, while the CPU ran the others."""

    @property
    def hit_rate(self) -> float | None:
        n_uses = self.expert_hits + self.expert_misses
        return self.expert_hits / n_uses if n_uses else None

    def __sub__(self, earlier: "WeightTraffic") -> "WeightTraffic":
        return WeightTraffic(*map(sub, astuple(self), astuple(earlier)))

    def __str__(self) -> str:
        moved = f"{(self.promoted_bytes + self.streamed_bytes + self.fetched_bytes) / 2**20:.0f} MiB uploaded"
        return moved if self.hit_rate is None else f"{self.hit_rate:.0%} expert cache hits, {moved}"
