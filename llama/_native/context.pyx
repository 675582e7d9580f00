"""The owner of a context. It records the tokens of each sequence, where no interrupt can fall between the two.

A recurrent or windowed sequence may have to step back further than it was asked to. The library then holds only the
start of the recorded tokens, and the rest are computed again with the sequence's next batch.
"""

from libc.stdint cimport int8_t, int32_t
from libc.string cimport memcpy

from llama._native cimport capi
from llama._native.adapter cimport set_adapters
from llama._native.calls cimport (
    SignalWatch,
    address_of,
    apply_settings,
    common_prefix,
    is_interrupted,
    sees_signals,
    token_array,
)
from llama._native.errors cimport check, last_error
from llama._native.media cimport MediaPlaces
from llama._native.model cimport ModelHandle

import logging
import threading
from array import array

from llama.errors import ContextFullError

cdef object empty_array = None  # numpy's, once it has been needed
cdef object float32 = None


cdef object new_logits(shape):
    global empty_array, float32
    if empty_array is None:
        import numpy

        float32, empty_array = numpy.dtype(numpy.float32), numpy.empty
    return empty_array(shape, float32)


cdef object join_lists(list lists):
    """A saved state has one array of tokens, so -1 parts the lists. Empty ones at the end are left out."""
    joined = array("i")
    for tokens in lists:
        joined.extend(tokens)
        joined.append(-1)
    while joined and joined[-1] == -1:
        joined.pop()
    return joined


cdef list split_lists(joined, int count):
    lists = [array("i")]
    for token in joined:
        if token == -1:
            lists.append(array("i"))
        else:
            lists[-1].append(token)
    return lists + [array("i") for _ in range(count - len(lists))]


cdef int raise_if_failed() except -1:
    """For calls that return nothing, after llama_clear_error()."""
    return check(capi.llama_last_status())


cdef class ContextHandle:
    """The context is freed with the last reference to this. Callers check sequence ids."""

    def __cinit__(
        self, ModelHandle model not None, *, int n_ctx, int n_threads, int n_ubatch, int n_seq_max, dict settings=None
    ):
        cdef capi.llama_context_params params = capi.llama_context_default_params()
        params.n_ctx = n_ctx
        params.n_threads = params.n_threads_batch = n_threads
        params.n_batch = max(params.n_batch, <unsigned>n_ubatch)
        params.n_ubatch = n_ubatch or params.n_ubatch
        params.n_seq_max = n_seq_max
        apply_settings(&params, settings or {})
        with nogil:
            self.context = capi.llama_init_from_model(model.model, params)
        if self.context == NULL:
            raise last_error()
        self.memory = capi.llama_get_memory(self.context)
        self.model = model
        self.watch = SignalWatch()
        self.adapters = []
        self.window = 0 if params.swa_full else capi.llama_model_n_swa(model.model)
        self.keeps_checkpoints = params.n_checkpoints > 0 and (model.has_state or self.window > 0)
        self.held = [array("i") for _ in range(n_seq_max)]
        self.encoded = [array("i") for _ in range(n_seq_max)]
        self.media = MediaPlaces()
        self.first_edited = {}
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
    def n_segment(self):
        return capi.llama_n_segment(self.context)

    @property
    def traffic(self):
        cdef capi.llama_perf_context_data perf = capi.llama_perf_context(self.context)
        return perf.n_expert_hits, perf.n_expert_misses, perf.promoted_bytes, perf.streamed_bytes, perf.fetched_bytes

    @property
    def longest(self):
        """The most tokens in one sequence. A model that cannot shift has a table of positions, which may end first."""
        return self.n_ctx if capi.llama_memory_can_shift(self.memory) else min(self.n_ctx, self.model.n_ctx_train)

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
            self.media.clear()
            self.first_edited.clear()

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
            self.media.check_cut(seq, self.held[seq], length)
            self.cut(seq, length)

    def remove(self, int seq, int start, int stop):
        with self.lock:
            self.check_idle()
            tokens = self.held[seq]
            if stop > len(tokens):
                raise ValueError(f"cannot remove tokens up to {stop} from sequence {seq}, which has {len(tokens)}")
            if start == stop:
                return
            if not (rest := tokens[stop:]):
                return self.truncate(seq, start)
            moved = self.media.after_removal(seq, tokens, start, stop)
            # With a multi-section RoPE, media take fewer positions than they have tokens, so no shift closes their gap.
            if min(tokens[start:stop]) >= 0 and capi.llama_memory_can_shift(self.memory):
                self.catch_up(seq)
                self.close_gap(seq, start, stop)
            else:
                self.media.require(seq, tokens[self.reach(seq, start):start] + rest)
                self.cut(seq, start)
                tokens.extend(rest)
            self.media.place(seq, moved)

    def checkpoint(self, int seq):
        with self.lock:
            self.check_idle()
            self.catch_up(seq)
            check(capi.llama_memory_seq_checkpoint(self.memory, seq))

    def copy(self, int source, int target):
        with self.lock:
            self.check_idle()
            self.catch_up(source)
            tokens, encoded = self.held[source][:], self.encoded[source][:]
            capi.llama_clear_error()
            capi.llama_memory_seq_cp(self.memory, source, target, -1, -1)
            raise_if_failed()
            self.held[target], self.encoded[target] = tokens, encoded
            self.media.place(target, self.media.of(source))
            if source in self.first_edited:
                self.first_edited[target] = self.first_edited[source]
            else:
                self.first_edited.pop(target, None)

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
            self.run({seq: tokens}, {}, True)
            self.encoded[seq] = tokens

    def decode(self, dict batch, bint all_logits):
        """Extends each sequence, or on failure none. Returns their logits, in order."""
        n_vocab = self.model.n_vocab
        runs = {seq: token_array(ids, n_vocab) for seq, ids in batch.items()}
        wanted = {seq: len(tokens) if all_logits else 1 for seq, tokens in runs.items()}
        with self.lock:
            self.check_idle()
            return self.extend(runs, wanted, [(count, n_vocab) if all_logits else n_vocab for count in wanted.values()])

    def decode_one(self, ids, seq):
        """The short way for a plain list of one token. Returns None, with nothing done, for whatever else."""
        if type(ids) is not list or len(<list>ids) != 1 or type(seq) is not int or not 0 <= seq < len(self.held):
            return None
        item = (<list>ids)[0]
        if type(item) is not int or not 0 <= item < self.model.n_vocab:
            return None
        cdef capi.llama_token token = item
        cdef capi.llama_seq_id own = seq
        cdef capi.llama_seq_id *owners = &own
        cdef capi.llama_batch batch = capi.llama_batch_get_one(&token, 1)
        cdef int32_t n_owners = 1
        cdef int8_t is_wanted = True
        batch.seq_id, batch.n_seq_id, batch.logits = &owners, &n_owners, &is_wanted
        with self.lock:
            self.check_idle()
            held = self.held[own]
            if not 0 < len(held) == self.n_computed(own):
                return None
            logits = new_logits(self.model.n_vocab)
            self.submit(batch, False)
            memcpy(address_of(logits), capi.llama_get_logits(self.context), self.model.n_vocab * sizeof(float))
            held.append(item)
        return logits

    def advance(self, dict runs, dict wanted):
        """Extends sequences with arrays of checked tokens, or on failure none.

        `wanted` says how many of each run's last tokens have logits. Returns those, a matrix for each run.
        """
        with self.lock:
            self.check_idle()
            return self.extend(runs, wanted, [(wanted[seq], self.model.n_vocab) for seq in runs])

    def place(self, int seq, dict media):
        """Names all the media that a sequence's tokens, held or to come, stand for."""
        with self.lock:
            self.media.place(seq, media)

    def has_placed(self, int seq, dict media):
        with self.lock:
            return self.media.of(seq) == media

    def rewind(self, int seq, int length):
        """Keeps as many of the first `length` tokens as need no computing again. Returns how many that is."""
        with self.lock:
            self.check_idle()
            self.cut(seq, length)
            del self.held[seq][self.n_computed(seq):]
            return self.n_computed(seq)

    def reach(self, int seq, int length):
        """What rewind() would return."""
        with self.lock:
            return capi.llama_memory_seq_reach(self.memory, seq, length)

    def begin_draft(self, int seq):
        """Until its next rewind(), a sequence can return to where it now ends, and takes no checkpoints."""
        with self.lock:
            check(capi.llama_memory_seq_begin_draft(self.memory, seq))

    def length(self, int seq):
        with self.lock:
            return len(self.held[seq])

    def match(self, int seq, tokens):
        """How many of an array's first tokens the sequence holds, as a fresh run would have left them."""
        with self.lock:
            n_same, n_both = common_prefix(self.held[seq], tokens), min(len(self.held[seq]), len(tokens))
            # One id says too little of an image for two that differ to share it.
            while 0 < n_same < n_both and tokens[n_same - 1] < 0 and tokens[n_same] < 0:
                n_same -= 1
            return min(n_same, self.first_edited.get(seq, n_same))

    def has_encoded(self, int seq, tokens):
        with self.lock:
            return self.encoded[seq] == tokens

    def n_tokens(self, seqs=None):
        """How much of `n_ctx` some sequences take, or all, counting what they share once."""
        ids = array("i", seqs or ())
        if seqs is not None and not ids:
            return 0
        cdef const capi.llama_seq_id *listed = NULL if seqs is None else <capi.llama_seq_id *>address_of(ids)
        with self.lock:
            count = capi.llama_memory_n_tokens(self.memory, listed, len(ids))
            if count < 0:
                raise last_error()
            return count

    def save(self, bytes path, seq):
        """Saves one sequence, or for None all of them."""
        cdef const char *name = path
        cdef int which = -1 if seq is None else seq
        cdef const capi.llama_token *data
        cdef size_t count
        cdef bint saved
        with self.lock:
            self.check_idle()
            sequences = self.scope(seq)
            for each in sequences:
                self.catch_up(each)
            tokens = join_lists([lists[each] for each in sequences for lists in (self.held, self.encoded)])
            data, count = <capi.llama_token *>address_of(tokens), len(tokens)
            with nogil:
                if which < 0:
                    saved = capi.llama_state_save_file(self.context, name, data, count)
                else:
                    saved = capi.llama_state_seq_save_file(self.context, name, which, data, count) > 0
            if not saved:
                raise last_error()

    def load(self, bytes path, seq):
        with self.lock:
            self.check_idle()
            sequences = self.scope(seq)
            lists = split_lists(self.read_state(path, -1 if seq is None else seq), 2 * len(sequences))
            n_unnamed = sum([self.take_on(each, lists[2 * i], lists[2 * i + 1]) for i, each in enumerate(sequences)])
        if n_unnamed:
            logging.getLogger("llama").warning("the state lacks the ids of %d tokens, so they are dropped", n_unnamed)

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
        if capi.llama_memory_seq_rewind(self.memory, seq, length) < 0:
            raise last_error()
        del self.held[seq][length:]
        if self.n_computed(seq) <= self.first_edited.get(seq, -1):
            del self.first_edited[seq]
        return 0

    cdef int n_computed(self, int seq):
        return capi.llama_memory_seq_pos_max(self.memory, seq) + 1

    cdef object behind(self, int seq):
        """The recorded tokens that are to be computed again."""
        tokens = self.held[seq][self.n_computed(seq):]
        self.media.require(seq, tokens)
        return tokens

    cdef int catch_up(self, int seq) except -1:
        if behind := self.behind(seq):
            self.run({seq: behind}, {}, False)
        return 0

    cdef int close_gap(self, int seq, int start, int stop) except -1:
        cdef bint removed
        capi.llama_clear_error()
        with nogil:
            removed = capi.llama_memory_seq_rm(self.memory, seq, start, stop)
            if removed:
                capi.llama_memory_seq_add(self.memory, seq, stop, -1, start - stop)
        if not removed:
            raise last_error()
        del self.held[seq][start:stop]
        if capi.llama_last_status() != capi.LLAMA_STATUS_OK:  # The later tokens will be computed again instead.
            capi.llama_memory_seq_rewind(self.memory, seq, start)
            return 0
        self.first_edited[seq] = min(start, self.first_edited.get(seq, start))
        if self.keeps_checkpoints:  # Computing the tokens again could not bring this state back.
            check(capi.llama_memory_seq_checkpoint(self.memory, seq))
        return 0

    cdef list scope(self, seq):
        return list(range(len(self.held))) if seq is None else [seq]

    cdef object read_state(self, const char *path, int seq):
        """Loads a file, and returns its tokens."""
        cdef capi.llama_token *data
        cdef size_t count = min(self.n_ctx + 2 * len(self.held), 1 << 20), capacity = 0
        cdef bint loaded
        while count > capacity:
            tokens, capacity = array("i", [0]) * count, count
            data = <capi.llama_token *>address_of(tokens)
            with nogil:
                if seq < 0:
                    loaded = capi.llama_state_load_file(self.context, path, data, capacity, &count)
                else:
                    loaded = capi.llama_state_seq_load_file(self.context, path, seq, data, capacity, &count) > 0
            if loaded:
                return tokens[:count]
        raise last_error()

    cdef int take_on(self, int seq, tokens, encoded) except -1:
        """Records a loaded sequence's tokens. A C program may have left some out: returns how many that drops."""
        cdef int n_unnamed = max(self.n_computed(seq) - len(tokens), 0)
        self.held[seq], self.encoded[seq] = tokens, encoded
        self.media.place(seq, {})
        self.first_edited.pop(seq, None)
        self.cut(seq, len(tokens))
        return n_unnamed

    cdef list extend(self, dict runs, dict wanted, list shapes):
        if not self.has_decoder:
            raise ValueError("this model is an encoder alone: it gives embeddings, and cannot predict tokens")
        cdef Py_ssize_t n_tokens = 0
        for seq, tokens in runs.items():
            if not tokens:
                raise ValueError(f"there are no tokens to decode for sequence {seq}")
            n_tokens += len(tokens)
        if n_tokens > self.n_ctx:
            raise ContextFullError(f"{n_tokens} tokens do not fit in a context of {self.n_ctx}")

        results = [new_logits(shape) for shape in shapes]
        try:
            self.run({seq: self.behind(seq) + runs[seq] for seq in runs}, wanted, False)
            if any(wanted.values()):
                self.copy_logits(results)
        except BaseException:
            for seq in runs:
                self.cut(seq, len(self.held[seq]))
            raise
        for seq, tokens in runs.items():
            self.held[seq].extend(tokens)
        return results

    cdef int fill(self, capi.llama_batch *batch, dict runs, dict wanted) except -1:
        cdef capi.llama_pos position, first_wanted
        for seq, tokens in runs.items():
            position = self.n_computed(seq)
            first_wanted = position + len(tokens) - wanted.get(seq, 0)
            for token in tokens:
                batch.token[batch.n_tokens] = token
                batch.pos[batch.n_tokens] = position
                batch.n_seq_id[batch.n_tokens] = 1
                batch.seq_id[batch.n_tokens][0] = seq
                batch.logits[batch.n_tokens] = position >= first_wanted
                batch.n_tokens += 1
                position += 1
        return 0

    cdef int run(self, dict runs, dict wanted, bint encoding) except -1:
        """`wanted` says how many of each run's last tokens have logits."""
        cdef capi.llama_batch batch = capi.llama_batch_init(sum(map(len, runs.values())), 0, 1)
        if batch.token == NULL:
            raise last_error()
        try:
            self.fill(&batch, runs, wanted)
            return self.submit(batch, encoding, self.media.packed(runs))
        finally:
            capi.llama_batch_free(batch)

    cdef int submit(self, capi.llama_batch batch, bint encoding, bytearray places=None) except -1:
        cdef int32_t status
        cdef size_t n_places = len(places) // sizeof(capi.llama_media_place) if places else 0
        cdef const capi.llama_media_place *first = <capi.llama_media_place *>address_of(places) if places else NULL
        # One token is soon done, and looking for signals would make it wait for the GIL.
        cdef capi.llama_abort_callback callback = NULL
        if batch.n_tokens > 1 and sees_signals():
            callback = is_interrupted
        capi.llama_set_abort_callback(self.context, callback, <void *>self.watch)
        self.decoding = True
        with nogil:
            if encoding:
                status = capi.llama_encode(self.context, batch)
            else:
                status = capi.llama_decode_media(self.context, batch, first, n_places)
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
            if size <= self.model.n_vocab * sizeof(float):
                memcpy(target, source, size)
            else:
                with nogil:
                    memcpy(target, source, size)
            source += size
        return 0
