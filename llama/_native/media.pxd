from llama._native cimport capi


cdef class MediaHandle:
    cdef capi.llama_media *media
    cdef readonly object tokens


cdef bytearray pack_places(dict media_by_seq)
