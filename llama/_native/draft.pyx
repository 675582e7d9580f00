"""What speculation needs to know of models and their tokens, and the calls of a multi-token head."""

from libc.string cimport memcpy, strcmp

from llama._native cimport capi
from llama._native.calls cimport address_of
from llama._native.context cimport ContextHandle
from llama._native.errors cimport check, last_error
from llama._native.model cimport ModelHandle


cdef bint is_text(ModelHandle model, capi.llama_token token) noexcept:
    cdef int text = capi.LLAMA_TOKEN_ATTR_NORMAL | capi.LLAMA_TOKEN_ATTR_BYTE
    return token < model.n_vocab and capi.llama_vocab_get_attr(model.vocab, token) & text != 0


def first_difference(ModelHandle a not None, ModelHandle b not None):
    """The first id that stands for other text in one vocabulary than in the other, or None.

    Padding and added tokens do not count, since models of one family differ in those.
    """
    cdef capi.llama_token token
    for token in range(max(a.n_vocab, b.n_vocab)):
        if not is_text(a, token) and not is_text(b, token):
            continue
        if token >= min(a.n_vocab, b.n_vocab):
            return token
        if strcmp(capi.llama_vocab_get_text(a.vocab, token), capi.llama_vocab_get_text(b.vocab, token)) != 0:
            return token
    return None


def use_head(ContextHandle target not None):
    cdef capi.llama_status status
    with target.lock:
        target.check_idle()
        with nogil:
            status = capi.llama_set_nextn(target.context, True)
        check(status)


def head_logits(ContextHandle target not None, int seq, int position, capi.llama_token token):
    """For what follows `token` at `position`. None if the head lacks the hidden state of the token before."""
    import numpy

    cdef const float *source
    logits = numpy.empty(target.model.n_vocab, numpy.float32)
    with target.lock:
        target.check_idle()
        with nogil:
            source = capi.llama_nextn_predict(target.context, seq, position, token)
        if source != NULL:
            memcpy(address_of(logits), source, logits.nbytes)
            return logits
        if capi.llama_last_status() == capi.LLAMA_STATUS_INVALID_ARGUMENT:
            return None
        raise last_error()
