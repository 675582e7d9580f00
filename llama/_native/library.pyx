"""The library as a whole. Importing this module sends its log to `logging`."""

from cpython.exc cimport PyErr_SetInterrupt

from llama._native cimport capi

import atexit
import logging

cdef object logger = logging.getLogger("llama")

cdef dict LOG_LEVELS = {
    capi.LLAMA_LOG_LEVEL_DEBUG: logging.DEBUG,
    capi.LLAMA_LOG_LEVEL_WARN: logging.WARNING,
    capi.LLAMA_LOG_LEVEL_ERROR: logging.ERROR,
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
    return capi.llama_supports_gpu_offload()


def max_sequences():
    return capi.llama_max_parallel_sequences()


logger.addHandler(logging.NullHandler())
capi.llama_log_set(forward_log, NULL)
atexit.register(detach_log)
