"""The owner of a context. It records the tokens of each sequence, where no interrupt can fall between the two."""

from libc.stdint cimport int32_t
from libc.string cimport memcpy

from llama._native cimport capi
from llama._native.adapter cimport set_adapters
from llama._native.calls cimport SignalWatch, address_of, is_interrupted, sees_signals, token_array
from llama._native.errors cimport check, last_error
from llama._native.model cimport ModelHandle

import threading
from array import array

from llama.errors import ContextFullError


cdef Py_ssize_t common_prefix(first, second) except -1:
    cdef const capi.llama_token *a = <capi.llama_token *>address_of(first)
    cdef const capi.llama_token *b = <capi.llama_token *>address_of(second)
    cdef Py_ssize_t length = 0, limit = min(len(first), len(second))
    while length < limit and a[length] == b[length]:
        length += 1
    return length


cdef class ContextHandle:
    """The context is freed with the last reference to this. Callers check sequence ids."""

    cdef capi.llama_context *context
    cdef capi.llama_memory_t memory
    cdef SignalWatch watch
    cdef list held  # An array of tokens for each sequence.
    cdef list encoded  # Likewise, of what the encoder has read.
    cdef list adapters
    cdef bint decoding
    cdef readonly ModelHandle model
    cdef readonly object lock

    def __cinit__(self, ModelHandle model not None, *, int n_ctx, int n_threads, int n_ubatch, int n_seq_max):
        cdef capi.llama_context_params params = capi.llama_context_default_params()
        params.n_ctx = n_ctx
        params.n_threads = params.n_threads_batch = n_threads
        params.n_batch = max(params.n_batch, <unsigned>n_ubatch)
        params.n_ubatch = n_ubatch or params.n_ubatch
        params.n_seq_max = n_seq_max
        with nogil:
            self.context = capi.llama_init_from_model(model.model, params)
        if self.context == NULL:
            raise last_error()
        self.memory = capi.llama_get_memory(self.context)
        self.model = model
        self.watch = SignalWatch()
        self.adapters = []
        self.held = [array("i") for _ in range(n_seq_max)]
        self.encoded = [array("i") for _ in range(n_seq_max)]
        self.lock = threading.RLock()

    def __dealloc__(self):
        with nogil:
            capi.llama_free(self.context)

    @property
    def n_ctx(self):
        return capi.llama_n_ctx(self.context)

    @property
    def n_ubatch(self):
        return capi.llama_n_ubatch(self.context)

    @property
    def n_seq_max(self):
        return len(self.held)

    @property
    def n_threads(self):
        return capi.llama_n_threads(self.context)

    @property
    def has_decoder(self):
        return capi.llama_model_has_decoder(self.model.model)

    @property
    def decoder_start(self):
        """The token that a decoder starts from after an encoder. None for a model that lacks either."""
        if not capi.llama_model_has_encoder(self.model.model) or not self.has_decoder:
            return None
        token = capi.llama_model_decoder_start_token(self.model.model)
        return token if token >= 0 else self.model.special_tokens().get("bos", 0)

    def tokens(self, int seq):
        with self.lock:
            return self.held[seq].tolist()

    def reset(self):
        with self.lock:
            self.check_idle()
            with nogil:
                capi.llama_memory_clear(self.memory, False)
            for tokens in self.held + self.encoded:
                del tokens[:]

    def use_adapters(self, list scaled):
        with self.lock:
            self.check_idle()
            if scaled != self.adapters:
                set_adapters(self.context, scaled)
                self.adapters = scaled
                self.reset()

    def truncate(self, int seq, int length):
        with self.lock:
            self.check_idle()
            if length > len(self.held[seq]):
                raise ValueError(f"cannot keep {length} tokens of sequence {seq}, which has {len(self.held[seq])}")
            self.cut(seq, length)

    def copy(self, int source, int target):
        with self.lock:
            self.check_idle()
            tokens, encoded = self.held[source][:], self.encoded[source][:]
            capi.llama_clear_error()
            capi.llama_memory_seq_cp(self.memory, source, target, -1, -1)
            if capi.llama_last_status() != capi.LLAMA_STATUS_OK:
                raise last_error()
            self.held[target], self.encoded[target] = tokens, encoded

    def encode(self, int seq, ids):
        """Empties a sequence, and gives it the encoder's reading of `ids`."""
        tokens = token_array(ids, self.model.n_vocab)
        if not tokens:
            raise ValueError("there are no tokens to encode")
        if self.decoder_start is None:
            raise ValueError("only a model with both an encoder and a decoder has an input to encode")
        if len(tokens) > self.n_ctx:
            raise ContextFullError(f"{len(tokens)} tokens do not fit in a context of {self.n_ctx}")
        with self.lock:
            self.check_idle()
            self.cut(seq, 0)
            del self.encoded[seq][:]
            self.run({seq: tokens}, False, True)
            self.encoded[seq] = tokens

    def decode(self, dict batch, bint all_logits):
        """Extends each sequence, or on failure none. Returns their logits, in order."""
        runs = {seq: token_array(ids, self.model.n_vocab) for seq, ids in batch.items()}
        with self.lock:
            self.check_idle()
            return self.extend(runs, all_logits)

    def resume(self, tokens, source=None):
        """Makes sequence 0 hold an array of checked tokens. Returns the last one's logits, and how many it had.

        With a `source` for the encoder, that count is of the source's tokens: all or none.
        """
        with self.lock:
            self.check_idle()
            if source is not None:
                is_known = source == self.encoded[0]
                if not is_known:
                    self.encode(0, source)
                return self.resume(tokens)[0], len(source) * is_known
            reused = min(common_prefix(self.held[0], tokens), len(tokens) - 1)
            self.cut(0, reused)
            return self.extend({0: tokens[reused:]}, False)[0], reused

    def collect_statistics(self):
        """Starts summing the squares of each matrix's inputs, from zero."""
        with self.lock:
            self.check_idle()
            check(capi.llama_set_input_statistics(self.context, True))

    def statistics(self):
        """For each matrix's name, copies of its sums, [experts, columns], and of each expert's count of tokens."""
        import numpy

        cdef capi.llama_input_statistics entry
        result = {}
        with self.lock:
            self.check_idle()
            n_entries = capi.llama_n_input_statistics(self.context)
            if n_entries < 0:
                raise last_error()
            for i in range(n_entries):
                check(capi.llama_get_input_statistics(self.context, i, &entry))
                sums = numpy.empty((entry.n_experts, entry.n_columns), numpy.float64)
                counts = numpy.empty(entry.n_experts, numpy.int64)
                memcpy(address_of(sums), entry.sums_of_squares, sums.nbytes)
                memcpy(address_of(counts), entry.counts, counts.nbytes)
                result[entry.name.decode()] = sums, counts
        return result

    cdef int check_idle(self) except -1:
        # The lock keeps out other threads, but not a handler that this thread runs in the middle of llama_decode.
        if self.decoding:
            raise RuntimeError("a signal or log handler cannot use a context that is decoding")
        return 0

    cdef int cut(self, int seq, int length) except -1:
        if not capi.llama_memory_seq_rm(self.memory, seq, length, -1):
            raise last_error()
        del self.held[seq][length:]
        return 0

    cdef list extend(self, dict runs, bint all_logits):
        import numpy

        if not self.has_decoder:
            raise ValueError("this model is an encoder alone: it gives embeddings, and cannot predict tokens")
        cdef Py_ssize_t n_tokens = 0
        for seq, tokens in runs.items():
            if not tokens:
                raise ValueError(f"there are no tokens to decode for sequence {seq}")
            n_tokens += len(tokens)
        if n_tokens > self.n_ctx:
            raise ContextFullError(f"{n_tokens} tokens do not fit in a context of {self.n_ctx}")

        cdef object n_vocab = self.model.n_vocab
        shapes = [[len(tokens), n_vocab] if all_logits else [n_vocab] for tokens in runs.values()]
        results = [numpy.empty(shape, numpy.float32) for shape in shapes]
        try:
            self.run(runs, all_logits, False)
            self.copy_logits(results)
        except BaseException:
            for seq in runs:
                self.cut(seq, len(self.held[seq]))
            raise
        for seq, tokens in runs.items():
            self.held[seq].extend(tokens)
        return results

    cdef int fill(self, capi.llama_batch *batch, dict runs, bint all_logits) except -1:
        cdef capi.llama_pos position
        for seq, tokens in runs.items():
            position = len(self.held[seq])
            for token in tokens:
                batch.token[batch.n_tokens] = token
                batch.pos[batch.n_tokens] = position
                batch.n_seq_id[batch.n_tokens] = 1
                batch.seq_id[batch.n_tokens][0] = seq
                batch.logits[batch.n_tokens] = all_logits
                batch.n_tokens += 1
                position += 1
            batch.logits[batch.n_tokens - 1] = True
        return 0

    cdef int run(self, dict runs, bint all_logits, bint encoding) except -1:
        cdef capi.llama_batch batch = capi.llama_batch_init(sum(map(len, runs.values())), 0, 1)
        if batch.token == NULL:
            raise last_error()
        try:
            self.fill(&batch, runs, all_logits)
            return self.submit(batch, encoding)
        finally:
            capi.llama_batch_free(batch)

    cdef int submit(self, capi.llama_batch batch, bint encoding) except -1:
        cdef int32_t status
        # One token is soon done, and looking for signals would make it wait for the GIL.
        cdef capi.llama_abort_callback callback = NULL
        if batch.n_tokens > 1 and sees_signals():
            callback = is_interrupted
        capi.llama_set_abort_callback(self.context, callback, <void *>self.watch)
        self.decoding = True
        with nogil:
            status = capi.llama_encode(self.context, batch) if encoding else capi.llama_decode(self.context, batch)
        self.decoding = False
        self.watch.raise_if_interrupted()
        if status != 0:
            raise last_error()
        return 0

    cdef int copy_logits(self, list results) except -1:
        cdef const char *source = <const char *>capi.llama_get_logits(self.context)
        cdef void *target
        cdef size_t size
        if source == NULL:
            raise last_error()
        for result in results:
            target, size = address_of(result), result.nbytes
            if result.ndim == 1:
                memcpy(target, source, size)
            else:
                with nogil:
                    memcpy(target, source, size)
            source += size
        return 0
