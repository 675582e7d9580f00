from llama._native cimport capi


cdef class ModelHandle:
    cdef capi.llama_model *model
    cdef const capi.llama_vocab *vocab
    cdef readonly int n_vocab
    cdef public str why_no_projector  # For errors, if it has none. Only its maker knows.
    cdef object __weakref__

    cdef capi.llama_token checked(self, token) except -1
