from llama._native cimport capi
from llama._native.capi cimport bool


cdef class SignalWatch:
    cdef object error
    cdef int raise_if_interrupted(self) except -1

cdef bint sees_signals() except -1
cdef bool is_interrupted(void *watch) noexcept nogil
cdef void *address_of(object buffer) except? NULL
cpdef object token_array(object ids, int n_vocab)
cpdef Py_ssize_t common_prefix(first, second) except -1
cdef int apply_settings(capi.llama_context_params *params, dict settings) except -1
