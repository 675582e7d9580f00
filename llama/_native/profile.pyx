"""Where a context's time goes, and what its device could do."""

from llama._native cimport capi
from llama._native.context cimport ContextHandle
from llama._native.errors cimport check


def start(ContextHandle handle not None):
    with handle.lock:
        check(capi.llama_set_profiling(handle.context, True))


def stop(ContextHandle handle not None):
    """For each kind of op: its name, calls, seconds, bytes, multiply-adds, and whether those are of integers."""
    cdef capi.llama_op_profile op
    ops = []
    with handle.lock:
        for i in range(capi.llama_n_op_profiles(handle.context)):
            check(capi.llama_get_op_profile(handle.context, i, &op))
            name = op.name.decode(errors="replace")
            ops.append((name, op.calls, op.seconds, op.bytes, op.multiply_adds, op.integer))
        check(capi.llama_set_profiling(handle.context, False))
    return ops


def limits(ContextHandle handle not None):
    """Bytes, integer multiply-adds and float multiply-adds in a second."""
    cdef capi.llama_limits found
    cdef capi.llama_status status
    with handle.lock, nogil:
        status = capi.llama_measure_limits(handle.context, &found)
    check(status)
    return found.bytes, found.integer_multiply_adds, found.float_multiply_adds


def probe(ContextHandle handle not None, bytes device not None):
    """The fields of llama_device_probe."""
    cdef const char *name = device
    cdef capi.llama_device_probe found
    cdef capi.llama_status status
    with handle.lock, nogil:
        status = capi.llama_probe_device(handle.context, name, &found)
    check(status)
    return found
