from llama._native.capi cimport bool


cdef class SignalWatch:
    cdef object error
    cdef int raise_if_interrupted(self) except -1

cdef bint sees_signals() except -1
cdef bool is_interrupted(void *watch) noexcept nogil
cdef void *address_of(object buffer) except? NULL
cpdef object token_array(object ids, int n_vocab)
