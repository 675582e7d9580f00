"""The owner of a model and its vocabulary."""

from libc.stdint cimport INT32_MAX, INT32_MIN, int32_t, uint64_t

from llama._native cimport capi
from llama._native.calls cimport SignalWatch, address_of, apply_settings, is_interrupted, sees_signals, token_array
from llama._native.entries cimport read_entries
from llama._native.errors cimport last_error

from array import array


cdef capi.bool keep_loading(float _progress, void *watch) noexcept nogil:
    return not is_interrupted(watch)


cdef int32_t length_of(items) except -1:
    if len(items) > INT32_MAX:
        raise ValueError(f"the input has a length of {len(items)}, and the limit is {INT32_MAX}")
    return len(items)


cdef bint has_fitted(int32_t count) except -1:
    """Reads the result of a call that fills a buffer. If the buffer was too small, `-count` is the size it needs."""
    if count == INT32_MIN:
        raise last_error()
    return count >= 0


cdef capi.llama_context_params context_params(dict sizes) except *:
    cdef capi.llama_context_params params = capi.llama_context_default_params()
    params.n_ctx = sizes.get("n_ctx", params.n_ctx)
    params.n_ubatch = sizes.get("n_ubatch", params.n_ubatch)
    params.n_seq_max = sizes["n_seq_max"]
    apply_settings(&params, sizes)
    return params


cdef class ModelHandle:
    """The model is freed with the last reference to this, so it outlasts every call and context that uses it."""

    def __cinit__(self, bytes path, *, bytes device, int n_gpu_layers, int split_mode, int main_gpu, list tensor_split,
                  uint64_t vram_budget, int n_cpu_moe, int expert_cache, int stream_from, dict room_for,
                  bint vocab_only, bint repack, bint use_mmap, bint check_tensors, bytes mmproj,
                  bint mmproj_is_optional):
        shares = array("f", tensor_split + [0] * <int>capi.llama_max_devices())
        cdef capi.llama_context_params context = context_params(room_for)
        cdef SignalWatch watch = SignalWatch()
        cdef const char *c_path = path
        cdef capi.llama_model_params params = capi.llama_model_default_params()
        if device is not None:
            params.device = device
        params.n_gpu_layers = n_gpu_layers
        params.split_mode = <capi.llama_split_mode>split_mode
        params.main_gpu = main_gpu
        params.tensor_split = <const float *>address_of(shares)
        params.vram_budget = vram_budget
        params.n_cpu_moe = n_cpu_moe
        params.expert_cache = <capi.llama_expert_cache>expert_cache
        params.stream_from = stream_from
        params.room_for = &context
        params.room_for_all_logits = room_for["all_logits"]
        params.room_for_nextn = room_for["nextn"]
        params.vocab_only = vocab_only
        params.use_extra_bufts = repack
        params.use_mmap = use_mmap
        params.check_tensors = check_tensors
        if mmproj is not None:
            params.mmproj = mmproj
        params.mmproj_is_optional = mmproj_is_optional
        if sees_signals():
            params.progress_callback = keep_loading
            params.progress_callback_user_data = <void *>watch
        with nogil:
            self.model = capi.llama_model_load_from_file(c_path, params)
        watch.raise_if_interrupted()
        if self.model == NULL:
            raise last_error()
        self.vocab = capi.llama_model_get_vocab(self.model)
        if self.vocab == NULL:
            raise last_error()
        self.n_vocab = capi.llama_vocab_n_tokens(self.vocab)

    def __dealloc__(self):
        with nogil:
            capi.llama_model_free(self.model)

    @property
    def n_ctx_train(self):
        return capi.llama_model_n_ctx_train(self.model)

    @property
    def n_embd(self):
        return capi.llama_model_n_embd(self.model)

    @property
    def n_layer(self):
        return capi.llama_model_n_layer(self.model)

    @property
    def n_gpu_layers(self):
        return capi.llama_model_n_gpu_layers(self.model)

    @property
    def placement(self):
        return capi.llama_model_placement(self.model).decode("utf-8", "replace")

    @property
    def n_params(self):
        return capi.llama_model_n_params(self.model)

    @property
    def n_bytes(self):
        return capi.llama_model_size(self.model)

    @property
    def chat_template(self):
        cdef const char *source = capi.llama_model_chat_template(self.model, NULL)
        return None if source == NULL else source.decode("utf-8", "replace")

    @property
    def rerank_template(self):
        cdef const char *source = capi.llama_model_chat_template(self.model, b"rerank")
        return None if source == NULL else source.decode("utf-8", "replace")

    @property
    def labels(self):
        """Those of its classifier's scores, if the file names them."""
        cdef const char *label
        labels = []
        while (label := capi.llama_model_cls_label(self.model, len(labels))) != NULL:
            labels.append(label.decode("utf-8", "replace"))
        return labels

    @property
    def has_decoder(self):
        return capi.llama_model_has_decoder(self.model)

    @property
    def has_encoder(self):
        return capi.llama_model_has_encoder(self.model)

    @property
    def has_state(self):
        """Whether it has recurrent layers, which step back only to a checkpoint."""
        return capi.llama_model_is_recurrent(self.model) or capi.llama_model_is_hybrid(self.model)

    def metadata(self):
        entries = read_entries(capi.llama_model_get_gguf(self.model), "replace")
        return {key: value.tolist() if hasattr(value, "tolist") else value for key, value in entries.items()}

    @property
    def add_bos(self):
        return capi.llama_vocab_get_add_bos(self.vocab)

    def special_tokens(self):
        """The id of each of "bos", "eos", "unk", "sep" and "pad" that the vocabulary has."""
        tokens = {
            "bos": capi.llama_vocab_bos(self.vocab),
            "eos": capi.llama_vocab_eos(self.vocab),
            "unk": capi.llama_vocab_unk(self.vocab),
            "sep": capi.llama_vocab_sep(self.vocab),
            "pad": capi.llama_vocab_pad(self.vocab),
        }
        return {role: token for role, token in tokens.items() if token != capi.LLAMA_TOKEN_NULL}

    def markers(self):
        """The names that are tokens with parse_special, and text without."""
        cdef int special = capi.LLAMA_TOKEN_ATTR_CONTROL | capi.LLAMA_TOKEN_ATTR_UNKNOWN
        return [self.name(i) for i in range(self.n_vocab) if capi.llama_vocab_get_attr(self.vocab, i) & special]

    cdef capi.llama_token checked(self, token) except -1:
        return token_array([token], self.n_vocab)[0]

    def name(self, token):
        return capi.llama_vocab_get_text(self.vocab, self.checked(token)).decode("utf-8", "replace")

    def is_eog(self, token):
        return capi.llama_vocab_is_eog(self.vocab, self.checked(token))

    def tokenize(self, bytes text, bint add_special, plain):
        """Markers stay text within `plain`, which has pairs of byte offsets, or everywhere if that is None."""
        spans = array("i", plain or ())
        cdef bint all_plain = plain is None
        cdef const capi.llama_text_span *c_spans = <capi.llama_text_span *>address_of(spans)
        cdef int32_t n_spans = len(spans) // 2
        cdef const char *c_text = text
        cdef int32_t length = length_of(text)
        cdef int32_t count = -(min(length, INT32_MAX - 8) + 8)
        cdef capi.llama_token *out
        while True:
            tokens = array("i", [0]) * -count
            out = <capi.llama_token *>address_of(tokens)
            with nogil:
                if all_plain:
                    count = capi.llama_tokenize(self.vocab, c_text, length, out, -count, add_special, False)
                else:
                    count = capi.llama_tokenize_spans(self.vocab, c_text, length, c_spans, n_spans, out, -count,
                                                      add_special)
            if has_fitted(count):
                return tokens[:count].tolist()

    def tokenize_pair(self, bytes first, bytes second):
        """The ids of two texts as one input, and the type of each id."""
        cdef const char *c_first = first
        cdef const char *c_second = second
        cdef int32_t first_length = length_of(first), second_length = length_of(second)
        cdef int32_t count = -min(len(first) + len(second) + 8, INT32_MAX)
        cdef capi.llama_token *out
        cdef int32_t *out_types
        while True:
            tokens, types = array("i", [0]) * -count, array("i", [0]) * -count
            out, out_types = <capi.llama_token *>address_of(tokens), <int32_t *>address_of(types)
            with nogil:
                count = capi.llama_tokenize_pair(self.vocab, c_first, first_length, c_second, second_length, out,
                                                 out_types, -count)
            if has_fitted(count):
                return tokens[:count].tolist(), types[:count].tolist()

    def detokenize(self, ids, bint special):
        tokens = token_array(ids, self.n_vocab)
        cdef const capi.llama_token *c_tokens = <capi.llama_token *>address_of(tokens)
        cdef int32_t length = length_of(tokens)
        cdef int32_t count = -min(8 * len(tokens) + 8, INT32_MAX)
        cdef char *out
        while True:
            text = bytearray(-count)
            out = text
            with nogil:
                count = capi.llama_detokenize(self.vocab, c_tokens, length, out, -count, not special, special)
            if has_fitted(count):
                return out[:count]

    def piece(self, token, bint special=False):
        """A token's bytes as they are in the middle of a text."""
        cdef capi.llama_token c_token = self.checked(token)
        cdef int32_t count = -64
        cdef char *out
        while True:
            text = bytearray(-count)
            out = text
            count = capi.llama_token_to_piece(self.vocab, c_token, out, -count, 0, special)
            if has_fitted(count):
                return out[:count]
