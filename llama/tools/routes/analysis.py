"""All that can be told from one trace."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from llama._arguments import integer, real
from llama.tools.routes import locality
from llama.tools.routes.prediction import Machine, seconds_by_layers, seconds_with_cache, tokens_gained
from llama.tools.routes.replays import DEFAULT_CACHE, POLICIES, Cache, Policy, replay
from llama.tools.routes.trace import Trace

DEPTHS = 1, 2, 4, 8, 16, 32
GUESSES = 0, 1, 3, 7


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """Of one replay. Means are over the decoded steps, and predictions are None without a machine."""

    policy: Policy
    n_slots: int
    n_bytes: int
    """Of the whole cache."""
    n_guesses: int
    """In each step, besides its first token."""
    hit_rate: float
    experts_used: float
    """By one layer in a step."""
    promotions: float
    promoted_bytes: float
    predicted_tokens_per_second: float | None
    predicted_without_cache: float | None
    """With the same room given to whole layers of experts."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Analysis:
    model: str
    n_layers: int
    n_experts: int
    n_used: int
    n_prompt_tokens: int
    n_decoded_tokens: int
    popularity: locality.Popularity
    reuse: list[locality.Reuse]
    predictors: dict[str, float]
    policies: list[Outcome]
    """Each policy at each size, in the trace's own steps."""
    speculation: list[Outcome]
    """The cache's policy at each size, with each number of guesses."""
    cache: Cache
    acceptance: float
    machine: Machine | None


def analyze(
    trace: Trace,
    sizes: Sequence[int] | None = None,
    *,
    cache: Cache = DEFAULT_CACHE,
    depths: Sequence[int] = DEPTHS,
    guesses: Sequence[int] = GUESSES,
    acceptance: float = 0.7,
    machine: Machine | None = None,
) -> Analysis:
    """Measure a trace, and replay it.

    Args:
        sizes: Of caches, in slots for each layer. None: an eighth, a quarter, a third and a half of the experts.
        depths: How far back to look for overlap and retention.
        guesses: The depths of speculation to replay.
        acceptance: The chance that a guess holds, if those before it have.
        machine: To predict speeds on.
    """
    n_decoded = int(trace.is_decoded.sum())
    if n_decoded == 0:
        raise ValueError("the trace has only prompts, and no decoded token to study")
    if sizes is None:
        sizes = [max(round(trace.n_experts / part), 1) for part in (8, 4, 3, 2)]
    sizes = sorted({integer("a cache's size", size, 0, trace.n_experts) for size in sizes})
    depths = sorted({integer("a depth", depth, 1) for depth in depths})
    guesses = sorted({integer("a number of guesses", count, 0) for count in guesses})
    acceptance = real("acceptance", acceptance, 0, 1)

    def outcome(steps: Trace, n_slots: int, policy: Policy, n_guesses: int = 0, chance: float = 1) -> Outcome:
        counts, decoded = replay(steps, n_slots, replace(cache, policy=policy)), ~steps.is_prompt
        promotions, n_tokens = counts.promotions[decoded].mean(axis=0), tokens_gained(steps, chance)
        return Outcome(
            policy=policy,
            n_slots=n_slots,
            n_bytes=n_slots * sum(trace.expert_bytes.tolist()),
            n_guesses=n_guesses,
            hit_rate=counts.hit_rate,
            experts_used=float((counts.hits + counts.misses)[decoded].mean()),
            promotions=float(promotions.sum()),
            promoted_bytes=float(promotions @ trace.expert_bytes),
            predicted_tokens_per_second=n_tokens / seconds_with_cache(steps, counts, machine) if machine else None,
            predicted_without_cache=n_tokens / seconds_by_layers(steps, counts, n_slots, machine) if machine else None,
        )

    regrouped = {count: trace.in_steps_of(count + 1) for count in guesses}
    return Analysis(
        model=trace.model,
        n_layers=trace.n_layers,
        n_experts=trace.n_experts,
        n_used=trace.n_used,
        n_prompt_tokens=len(trace.tokens) - n_decoded,
        n_decoded_tokens=n_decoded,
        policies=[outcome(trace, size, policy) for size in sizes for policy in POLICIES],
        speculation=[outcome(regrouped[n], size, cache.policy, n, acceptance) for size in sizes for n in guesses],
        popularity=locality.popularity(trace),
        reuse=locality.reuse(trace, depths),
        predictors=locality.predictors(trace),
        cache=cache,
        acceptance=acceptance,
        machine=machine,
    )
