"""Traces that no model made."""

import numpy as np

from llama.tools.routes import Trace


def trace_of(experts, n_experts, step_sizes=None, is_prompt=None, **fields):
    """`experts` is [tokens, layers, used], or [tokens] for one layer and one choice. An expert is 1000 bytes."""
    experts = np.array(experts, np.int16)
    experts = experts.reshape(-1, 1, 1) if experts.ndim == 1 else experts
    step_sizes = np.array([1] * len(experts) if step_sizes is None else step_sizes, np.int32)
    defaults = {"model": "made up", "early": None, "other_bytes": 0, "expert_bytes": np.full(experts.shape[1], 1000)}
    return Trace(
        n_experts=n_experts,
        tokens=np.arange(len(experts), dtype=np.int32),
        experts=experts,
        step_sizes=step_sizes,
        is_prompt=np.array([False] * len(step_sizes) if is_prompt is None else is_prompt),
        **defaults | fields,
    )


def random_trace(rng, n_steps, n_layers, n_experts, n_used):
    """With popular experts, batches, prompts, and a last layer that prompts mostly skip."""
    step_sizes, is_prompt = rng.choice([1, 1, 1, 2, 3], n_steps), rng.random(n_steps) < 0.15
    scores = rng.normal(size=(step_sizes.sum(), n_layers, n_experts)) + rng.normal(size=(n_layers, n_experts))
    experts = np.argsort(-scores)[..., :n_used]
    experts[np.repeat(is_prompt, step_sizes) & (rng.random(len(experts)) < 0.5), -1] = -1
    return trace_of(experts, n_experts, step_sizes, is_prompt)


def steps_of(trace):
    """The set of (layer, expert) that each step uses."""
    for rows in np.split(trace.experts, np.cumsum(trace.step_sizes)[:-1]):
        yield frozenset((layer, int(expert)) for (_, layer, _), expert in np.ndenumerate(rows) if expert >= 0)
