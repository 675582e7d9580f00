"""Turns the library's failures into exceptions."""

from llama._native cimport capi

from llama import errors

cdef dict KINDS = {
    capi.LLAMA_STATUS_INVALID_ARGUMENT: ValueError,
    capi.LLAMA_STATUS_NOT_FOUND: errors.ModelNotFoundError,
    capi.LLAMA_STATUS_IO: errors.FileAccessError,
    capi.LLAMA_STATUS_BAD_FORMAT: errors.ModelFormatError,
    capi.LLAMA_STATUS_UNSUPPORTED: errors.UnsupportedModelError,
    capi.LLAMA_STATUS_CONTEXT_FULL: errors.ContextFullError,
    capi.LLAMA_STATUS_OUT_OF_MEMORY: errors.OutOfMemoryError,
    capi.LLAMA_STATUS_BACKEND: errors.BackendError,
    capi.LLAMA_STATUS_GRAMMAR: errors.GrammarError,
    capi.LLAMA_STATUS_DEVICE_MEMORY: errors.DeviceMemoryError,
}


cdef object last_error():
    kind = KINDS.get(capi.llama_last_status(), errors.LlamaError)
    return kind(capi.llama_last_error().decode("utf-8", "backslashreplace"))


cdef int check(capi.llama_status status) except -1:
    if status != capi.LLAMA_STATUS_OK:
        raise last_error()
    return 0
