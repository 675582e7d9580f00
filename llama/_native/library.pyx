"""The library as a whole. Importing this module sends its log to `logging`."""

from cpython.exc cimport PyErr_SetInterrupt

from llama._native cimport capi
from llama._native.errors cimport last_error

import atexit
import logging

cdef object logger = logging.getLogger("llama")

cdef dict LOG_LEVELS = {
    capi.LLAMA_LOG_LEVEL_DEBUG: logging.DEBUG,
    capi.LLAMA_LOG_LEVEL_WARN: logging.WARNING,
    capi.LLAMA_LOG_LEVEL_ERROR: logging.ERROR,
}
cdef dict DEVICE_KINDS = {
    capi.LLAMA_DEVICE_KIND_CPU: "cpu",
    capi.LLAMA_DEVICE_KIND_DISCRETE: "discrete",
    capi.LLAMA_DEVICE_KIND_INTEGRATED: "integrated",
    capi.LLAMA_DEVICE_KIND_SOFTWARE: "software",
}


cdef void forward_log(capi.llama_log_level level, const char *text, void *_unused) noexcept with gil:
    try:
        logger.log(LOG_LEVELS.get(level, logging.INFO), text.decode("utf-8", "backslashreplace").rstrip("\n"))
    except KeyboardInterrupt:
        PyErr_SetInterrupt()  # It cannot pass through the library, so let it strike again.


def detach_log():
    capi.llama_log_set(NULL, NULL)


def version():
    return capi.llama_version().decode()


def system_info():
    return capi.llama_print_system_info().decode()


def has_gpu():
    cdef bint has_one
    with nogil:
        has_one = capi.llama_supports_gpu_offload()
    return has_one


def list_devices():
    """The fields of each."""
    cdef int count
    with nogil:
        count = capi.llama_device_count()
    if count < 0:
        raise last_error()
    return [describe_device(i) for i in range(count)]


cdef dict describe_device(int i):
    cdef capi.llama_device device
    cdef capi.llama_status status
    with nogil:
        status = capi.llama_device_get(i, &device)
    if status != capi.LLAMA_STATUS_OK:
        raise last_error()
    return {
        "name": device.name.decode(),
        "description": device.description.decode("utf-8", "replace"),
        "kind": DEVICE_KINDS[device.kind],
        "total_bytes": device.total_bytes,
        "free_bytes": device.free_bytes,
        "is_default": device.is_default,
        "tier": None if device.tier == NULL else device.tier.decode(),
        "n_cores": device.n_cores or None,
    }


def backend_remarks():
    """Why a GPU backend has no devices, or why it left some out, by its name."""
    cdef const char *remark
    cdef int i = 0
    remarks = {}
    while capi.llama_backend_name(i) != NULL:
        with nogil:
            remark = capi.llama_backend_remark(i)
        if remark == NULL:
            raise last_error()
        if remark[0]:
            remarks[capi.llama_backend_name(i).decode()] = remark.decode("utf-8", "replace")
        i += 1
    return remarks


def max_devices():
    return capi.llama_max_devices()


def max_sequences():
    return capi.llama_max_parallel_sequences()


logger.addHandler(logging.NullHandler())
capi.llama_log_set(forward_log, NULL)
atexit.register(detach_log)
