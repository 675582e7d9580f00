from llama._native.capi cimport llama_status


# The exception for this thread's latest failure: `raise last_error()` after a call has returned NULL or -1.
cdef object last_error()

# Raises it unless the status is OK.
cdef int check(llama_status status) except -1
