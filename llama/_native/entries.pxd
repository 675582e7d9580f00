from llama._native cimport capi


cdef capi.llama_gguf_type type_of(object dtype) except *
cdef dict read_entries(const capi.llama_gguf *gguf, str errors)
