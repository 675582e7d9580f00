"""What the owners of handles share when they call the library."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.number cimport PyNumber_Index

from llama._native cimport capi
from llama._native.capi cimport bool

import threading
from array import array
from collections.abc import Mapping, Set


cdef class SignalWatch:
    """Runs signal handlers during a long call, and keeps what they raise until the call has returned."""

    cdef int raise_if_interrupted(self) except -1:
        error, self.error = self.error, None
        if error is not None:
            try:
                raise error
            finally:
                error = None
        return 0


cdef bint sees_signals() except -1:
    """Whether this thread runs signal handlers. No other may call is_interrupted().

    Python ends a thread that asks for the GIL during its exit, and to end one inside the library aborts the process.
    """
    return threading.get_ident() == threading.main_thread().ident


cdef bool is_interrupted(void *watch) noexcept nogil:
    with gil:
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            (<SignalWatch>watch).error = error
        return (<SignalWatch>watch).error is not None


cdef void *address_of(object buffer) except? NULL:
    """The start of a contiguous buffer, which the caller must keep alive and not resize."""
    cdef Py_buffer view
    PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
    cdef void *address = view.buf
    PyBuffer_Release(&view)
    return address


cpdef object token_array(object ids, int n_vocab):
    """A checked copy of `ids`, laid out as the library takes them."""
    if not isinstance(ids, list) and isinstance(ids, (str, bytes, bytearray, Set, Mapping)):
        raise TypeError(f"expected a sequence of token ids, not {type(ids).__name__}")
    tokens = array("i")
    for item in ids:
        if item is True or item is False:
            raise TypeError("a token id must be an integer, not bool")
        token = PyNumber_Index(item)
        if not 0 <= token < n_vocab:
            hint = ". Negative ones stand for the images and audio of a chat: leave them out" if token < -1 else ""
            raise ValueError(f"token id {token} is out of range: the vocabulary has {n_vocab} tokens{hint}")
        tokens.append(token)
    return tokens


cpdef Py_ssize_t common_prefix(first, second) except -1:
    """How many tokens two arrays start with alike."""
    cdef const capi.llama_token *a = <capi.llama_token *>address_of(first)
    cdef const capi.llama_token *b = <capi.llama_token *>address_of(second)
    cdef Py_ssize_t length = 0, limit = min(len(first), len(second))
    while length < limit and a[length] == b[length]:
        length += 1
    return length


cdef int apply_settings(capi.llama_context_params *params, dict settings) except -1:
    """Sets the fields that `settings` names, and leaves the rest."""
    params.type_k = settings.get("type_k", params.type_k)
    params.type_v = settings.get("type_v", params.type_v)
    params.swa_full = settings.get("swa_full", params.swa_full)
    params.n_checkpoints = settings.get("n_checkpoints", params.n_checkpoints)
    params.rope_scaling_type = settings.get("rope_scaling_type", params.rope_scaling_type)
    params.rope_freq_base = settings.get("rope_freq_base", params.rope_freq_base)
    params.rope_freq_scale = settings.get("rope_freq_scale", params.rope_freq_scale)
    params.yarn_orig_ctx = settings.get("yarn_orig_ctx", params.yarn_orig_ctx)
    params.yarn_ext_factor = settings.get("yarn_ext_factor", params.yarn_ext_factor)
    params.yarn_attn_factor = settings.get("yarn_attn_factor", params.yarn_attn_factor)
    params.yarn_beta_fast = settings.get("yarn_beta_fast", params.yarn_beta_fast)
    params.yarn_beta_slow = settings.get("yarn_beta_slow", params.yarn_beta_slow)
    return 0
