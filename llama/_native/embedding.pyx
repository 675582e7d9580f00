"""The owner of a context that reads whole texts, and keeps nothing of them."""

from libc.stdint cimport int32_t
from libc.string cimport memcpy

from llama._native cimport capi
from llama._native.calls cimport SignalWatch, address_of, is_interrupted, sees_signals
from llama._native.errors cimport last_error
from llama._native.model cimport ModelHandle

POOLINGS = {
    None: capi.LLAMA_POOLING_TYPE_UNSPECIFIED,
    "none": capi.LLAMA_POOLING_TYPE_NONE,
    "mean": capi.LLAMA_POOLING_TYPE_MEAN,
    "cls": capi.LLAMA_POOLING_TYPE_CLS,
    "last": capi.LLAMA_POOLING_TYPE_LAST,
    "rank": capi.LLAMA_POOLING_TYPE_RANK,
}


cdef class EmbeddingHandle:
    """One call at a time may use it."""

    cdef capi.llama_context *context
    cdef ModelHandle model
    cdef SignalWatch watch
    cdef readonly str pooling
    cdef readonly int width
    cdef readonly bint has_position_table

    def __cinit__(self, ModelHandle model not None, *, pooling, int n_ctx, int n_threads, int n_ubatch, int n_seq_max):
        cdef capi.llama_context_params params = capi.llama_context_default_params()
        params.embeddings = True
        params.pooling_type = POOLINGS[pooling]
        params.n_ctx = params.n_batch = n_ctx
        params.n_ubatch = n_ubatch
        params.n_threads = params.n_threads_batch = n_threads
        params.n_seq_max = n_seq_max
        with nogil:
            self.context = capi.llama_init_from_model(model.model, params)
        if self.context == NULL:
            raise last_error()
        self.model = model
        self.watch = SignalWatch()
        self.has_position_table = not capi.llama_memory_can_shift(capi.llama_get_memory(self.context))
        self.pooling = {kind: name for name, kind in POOLINGS.items()}[capi.llama_pooling_type(self.context)]
        if self.pooling == "rank":
            self.width = capi.llama_model_n_cls_out(model.model)
        else:
            self.width = capi.llama_model_n_embd_out(model.model)

    def __dealloc__(self):
        with nogil:
            capi.llama_free(self.context)

    def run(self, list inputs, list indices, results):
        """For each index, fills that row of `results` from that input, an array of tokens."""
        cdef char *rows = <char *>address_of(results)
        cdef size_t row_size = self.width * sizeof(float)
        cdef const float *pooled
        cdef capi.llama_batch batch = capi.llama_batch_init(sum([len(inputs[i]) for i in indices]), 0, 1)
        if batch.token == NULL:
            raise last_error()
        try:
            for seq, index in enumerate(indices):
                add_sequence(&batch, inputs[index], seq)
            self.submit(batch)
            for seq, index in enumerate(indices):
                pooled = capi.llama_get_embeddings_seq(self.context, seq)
                if pooled == NULL:
                    raise last_error()
                memcpy(rows + <size_t>index * row_size, pooled, row_size)
        finally:
            capi.llama_batch_free(batch)
            capi.llama_memory_clear(capi.llama_get_memory(self.context), False)

    cdef int submit(self, capi.llama_batch batch) except -1:
        cdef int32_t status
        cdef bint encodes = capi.llama_model_has_encoder(self.model.model)
        cdef capi.llama_abort_callback callback = NULL
        if sees_signals():
            callback = is_interrupted
        capi.llama_set_abort_callback(self.context, callback, <void *>self.watch)
        with nogil:
            status = capi.llama_encode(self.context, batch) if encodes else capi.llama_decode(self.context, batch)
        self.watch.raise_if_interrupted()
        if status != 0:
            raise last_error()
        return 0


cdef int add_sequence(capi.llama_batch *batch, tokens, capi.llama_seq_id seq) except -1:
    cdef const capi.llama_token *ids = <capi.llama_token *>address_of(tokens)
    cdef capi.llama_pos position
    for position in range(len(tokens)):
        batch.token[batch.n_tokens] = ids[position]
        batch.pos[batch.n_tokens] = position
        batch.n_seq_id[batch.n_tokens] = 1
        batch.seq_id[batch.n_tokens][0] = seq
        batch.logits[batch.n_tokens] = True
        batch.n_tokens += 1
    return 0
