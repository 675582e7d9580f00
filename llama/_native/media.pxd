from llama._native cimport capi


cdef class MediaHandle:
    cdef capi.llama_media *media
    cdef readonly object tokens


cdef class MediaPlaces:
    cdef dict by_seq

    cdef dict of(self, int seq)
    cdef int place(self, int seq, dict media) except -1
    cdef int clear(self) except -1
    cdef int require(self, int seq, tokens) except -1
    cdef int check_cut(self, int seq, held, int length) except -1
    cdef dict after_removal(self, int seq, held, int start, int stop)
    cdef bytearray packed(self, seqs)
    cdef list among(self, int seq, held)
