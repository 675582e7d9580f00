from llama._native cimport capi
from llama._native.calls cimport SignalWatch
from llama._native.media cimport MediaPlaces
from llama._native.model cimport ModelHandle


cdef class ContextHandle:
    cdef capi.llama_context *context
    cdef capi.llama_memory_t memory
    cdef SignalWatch watch
    cdef list held  # An array of tokens for each sequence.
    cdef list encoded  # Likewise, of what the encoder has read.
    cdef MediaPlaces media
    cdef dict first_edited  # For a sequence that remove() has changed, where it stops matching a fresh run.
    cdef list adapters
    cdef bint decoding
    cdef readonly int window  # 0 if sequences keep all their tokens.
    cdef readonly bint keeps_checkpoints
    cdef readonly ModelHandle model
    cdef readonly object lock

    cdef int check_idle(self) except -1
    cdef int cut(self, int seq, int length) except -1
    cdef int n_computed(self, int seq)
    cdef object behind(self, int seq)
    cdef int catch_up(self, int seq) except -1
    cdef int close_gap(self, int seq, int start, int stop) except -1
    cdef list scope(self, seq)
    cdef object read_state(self, const char *path, int seq)
    cdef int take_on(self, int seq, tokens, encoded) except -1
    cdef list extend(self, dict runs, dict wanted, list shapes)
    cdef int fill(self, capi.llama_batch *batch, dict runs, dict wanted) except -1
    cdef int run(self, dict runs, dict wanted, bint encoding) except -1
    cdef int submit(self, capi.llama_batch batch, bint encoding, bytearray places=*) except -1
    cdef int copy_logits(self, list results) except -1
