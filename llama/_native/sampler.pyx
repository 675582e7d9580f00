"""The owner of a sampler chain. Its calls are short and keep the GIL, which lets threads share it."""

from llama._native cimport capi
from llama._native.calls cimport address_of, token_array
from llama._native.errors cimport check, last_error


cdef class SamplerHandle:
    """A chain, which starts empty."""

    cdef capi.llama_sampler *chain
    cdef readonly int n_vocab

    def __init__(self, int n_vocab):
        cdef capi.llama_sampler_chain_params params = capi.llama_sampler_chain_default_params()
        params.no_perf = True
        self.own(capi.llama_sampler_chain_init(params), n_vocab)

    def __dealloc__(self):
        capi.llama_sampler_free(self.chain)

    cdef int own(self, capi.llama_sampler *chain, int n_vocab) except -1:
        if chain == NULL:
            raise last_error()
        self.chain, self.n_vocab = chain, n_vocab
        return 0

    cdef int add(self, capi.llama_sampler *stage) except -1:
        if stage == NULL:
            raise last_error()
        capi.llama_clear_error()
        capi.llama_sampler_chain_add(self.chain, stage)
        return check(capi.llama_last_status())

    def add_penalties(self, int last_n, float repeat, float frequency, float presence):
        self.add(capi.llama_sampler_init_penalties(last_n, repeat, frequency, presence))

    def add_top_k(self, int k):
        self.add(capi.llama_sampler_init_top_k(k))

    def add_top_p(self, float p):
        self.add(capi.llama_sampler_init_top_p(p, 1))

    def add_min_p(self, float p):
        self.add(capi.llama_sampler_init_min_p(p, 1))

    def add_temperature(self, float temperature):
        self.add(capi.llama_sampler_init_temp(temperature))

    def add_greedy(self):
        self.add(capi.llama_sampler_init_greedy())

    def add_draw(self, seed):
        self.add(capi.llama_sampler_init_dist(capi.LLAMA_DEFAULT_SEED if seed is None else seed))

    def clone(self):
        cdef SamplerHandle twin = SamplerHandle.__new__(SamplerHandle)
        twin.own(capi.llama_sampler_clone(self.chain), self.n_vocab)
        return twin

    def reset(self):
        capi.llama_clear_error()
        capi.llama_sampler_reset(self.chain)
        check(capi.llama_last_status())

    def accept(self, token):
        cdef capi.llama_token checked = token_array([token], self.n_vocab)[0]
        capi.llama_clear_error()
        capi.llama_sampler_accept(self.chain, checked)
        check(capi.llama_last_status())

    def prime(self, ids):
        tokens = token_array(ids, self.n_vocab)
        check(capi.llama_sampler_prime(self.chain, <capi.llama_token *>address_of(tokens), len(tokens)))

    def sample(self, logits):
        import numpy

        values = numpy.asarray(logits)
        if values.dtype.kind not in "fiu":
            raise TypeError(f"logits must be real numbers, not {values.dtype}")
        if values.shape != (self.n_vocab,):
            raise ValueError(f"logits must have the shape ({self.n_vocab},), not {values.shape}")
        values = numpy.ascontiguousarray(values, numpy.float32)
        if not values.flags.aligned:
            values = values.copy()
        token = capi.llama_sampler_sample_logits(self.chain, <float *>address_of(values), self.n_vocab)
        if token == capi.LLAMA_TOKEN_NULL:
            raise last_error()
        return token
