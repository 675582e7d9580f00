"""Records which experts tokens choose, and replays that through the expert cache's policies."""

from libc.stdint cimport int16_t, int32_t
from libc.string cimport memset

from llama._native cimport capi
from llama._native.calls cimport address_of
from llama._native.context cimport ContextHandle
from llama._native.errors cimport check


def start(ContextHandle handle not None, bint early):
    with handle.lock:
        check(capi.llama_set_route_recording(handle.context, True, early))


def stop(ContextHandle handle not None):
    with handle.lock:
        check(capi.llama_set_route_recording(handle.context, False, False))


cdef object copied(const void *data, Py_ssize_t count, str dtype):
    import numpy as np

    return np.frombuffer((<const char *>data)[: count * np.dtype(dtype).itemsize] if count else b"", dtype)


def recorded(ContextHandle handle not None):
    """The fields of llama_routes, with their arrays in shape."""
    cdef capi.llama_routes routes
    with handle.lock:
        check(capi.llama_get_routes(handle.context, &routes))
        shape = routes.n_tokens, routes.n_layers, routes.n_used
        n_choices = routes.n_tokens * routes.n_layers * routes.n_used
        return {
            "n_experts": routes.n_experts,
            "step_sizes": copied(routes.step_sizes, routes.n_steps, "int32"),
            "tokens": copied(routes.tokens, routes.n_tokens, "int32"),
            "experts": copied(routes.experts, n_choices, "int16").reshape(shape),
            "early": copied(routes.early, n_choices, "int16").reshape(shape) if routes.early != NULL else None,
            "expert_bytes": copied(routes.expert_bytes, routes.n_layers, "int64"),
            "other_bytes": routes.other_bytes,
        }


def default_constants():
    """The memory and the margin of the engine's own policy."""
    cdef capi.llama_replay_params params = capi.llama_replay_default_params()
    return params.memory, params.margin


def replay(experts, int n_experts, step_sizes, is_prompt, dict settings not None):
    """Hits, misses and promotions: int32[steps, layers, 3]. The settings are the fields of llama_replay_params."""
    import numpy as np

    experts, step_sizes = np.ascontiguousarray(experts, np.int16), np.ascontiguousarray(step_sizes, np.int32)
    is_prompt = np.ascontiguousarray(is_prompt, bool)
    if is_prompt.size != step_sizes.size:
        raise ValueError("a replay needs to know of each step whether it is a prompt")
    cdef capi.llama_routes routes
    memset(&routes, 0, sizeof(routes))
    routes.n_tokens, routes.n_layers, routes.n_used = experts.shape
    routes.n_experts, routes.n_steps = n_experts, step_sizes.size
    routes.step_sizes, routes.experts = <int32_t *>address_of(step_sizes), <int16_t *>address_of(experts)

    cdef capi.llama_replay_params params = capi.llama_replay_default_params()
    params.policy, params.n_slots, params.shared = settings["policy"], settings["n_slots"], settings["shared"]
    params.budget, params.prompt_budget = settings["budget"], settings["prompt_budget"]
    params.memory, params.margin = settings["memory"], settings["margin"]

    counts = np.empty((routes.n_steps, routes.n_layers, 3), np.int32)
    cdef void *prompts = address_of(is_prompt)
    cdef void *out = address_of(counts)
    cdef capi.llama_status status
    with nogil:
        status = capi.llama_replay_routes(&routes, prompts, params, <capi.llama_replay_counts *>out)
    check(status)
    return counts
