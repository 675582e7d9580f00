from llama._native cimport capi


cdef class Header:
    cdef capi.llama_gguf *handle
    cdef int set_texts(self, capi.llama_gguf_entry *entry, list texts) except -1

cdef bytes to_bytes(text)
cdef bytes without_nul(bytes raw)
cdef capi.llama_type type_id(str name) except *
