"""Models without their weights: what they would take of each device, and what work they would make."""

from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from llama._native cimport capi
from llama._native.errors cimport check, last_error
from llama._native.gguf cimport Header, to_bytes, type_id, without_nul

from array import array
from collections import namedtuple

Sizes = namedtuple("Sizes", "architecture n_params n_active_params n_vocab n_ctx_train n_layers n_experts")
Part = namedtuple("Part", "weights tables borrowed context scratch n_layers n_cached_experts n_segment")
Work = namedtuple("Work", "part kind type hosted calls bytes multiply_adds values")

cdef enum:
    MAX_GPUS = 16

cdef dict WORK_KINDS = {
    capi.LLAMA_WORK_KIND_PRODUCTS: "products",
    capi.LLAMA_WORK_KIND_EXPERTS: "experts",
    capi.LLAMA_WORK_KIND_ATTENTION: "attention",
    capi.LLAMA_WORK_KIND_SCANS: "scans",
    capi.LLAMA_WORK_KIND_REST: "rest",
}


def read_header(bytes start not None, str name not None):
    """The header that a file starts with, or None if it goes on beyond these bytes."""
    cdef capi.llama_gguf *handle
    check(capi.llama_gguf_read_header(<const char *>start, len(start), without_nul(to_bytes(name)), &handle))
    if handle == NULL:
        return None
    cdef Header header = Header()
    capi.llama_gguf_free(header.handle)
    header.handle = handle
    return header


cdef class Outline:
    """One thread at a time may use it."""

    cdef capi.llama_outline *handle

    def __cinit__(self, Header header not None, *, bint is_config=False):
        if is_config:
            self.handle = capi.llama_outline_init_from_config(header.handle)
        else:
            self.handle = capi.llama_outline_init(header.handle)
        if self.handle == NULL:
            raise last_error()

    def __dealloc__(self):
        capi.llama_outline_free(self.handle)

    def sizes(self):
        cdef capi.llama_outline_sizes sizes
        check(capi.llama_outline_get_sizes(self.handle, &sizes))
        return Sizes(sizes.architecture.decode(), sizes.n_params, sizes.n_active_params, sizes.n_vocab,
                     sizes.n_ctx_train, sizes.n_layers, sizes.n_experts)

    def set_mix(self, file_type):
        """None restores the header's types. Returns the bytes of all the tensors."""
        cdef int ftype = capi.LLAMA_FTYPE_GUESSED if file_type is None else file_type
        return checked_count(capi.llama_outline_set_mix(self.handle, <capi.llama_ftype>ftype))

    def set_type(self, str type_name not None):
        return checked_count(capi.llama_outline_set_type(self.handle, type_id(type_name)))

    def plan(self, gpus, n_ctx, n_ubatch, int type_k, int type_v, n_checkpoints):
        """A GPU is its total bytes, its free bytes, and whether it is integrated. The host's part comes first."""
        cdef capi.llama_context_params context = capi.llama_context_default_params()
        cdef capi.llama_device devices[MAX_GPUS]
        cdef capi.llama_plan_part parts[MAX_GPUS + 1]
        cdef capi.llama_status status
        cdef int n_gpus = len(gpus)
        if n_gpus > MAX_GPUS:
            raise ValueError(f"a model can use {MAX_GPUS} GPUs, not {n_gpus}")
        context.n_ctx = n_ctx
        context.n_ubatch = n_ubatch
        context.type_k = <capi.llama_type>type_k
        context.type_v = <capi.llama_type>type_v
        context.n_checkpoints = n_checkpoints
        memset(devices, 0, sizeof(devices))
        for i in range(n_gpus):
            devices[i].total_bytes, devices[i].free_bytes, is_integrated = gpus[i]
            devices[i].kind = capi.LLAMA_DEVICE_KIND_INTEGRATED if is_integrated else capi.LLAMA_DEVICE_KIND_DISCRETE
        with nogil:
            status = capi.llama_outline_plan(self.handle, &context, devices, n_gpus, parts)
        check(status)
        return [to_part(&parts[i]) for i in range(n_gpus + 1)]

    def count_work(self, int n_tokens, int depth):
        cdef int capacity = 0, count = 64
        cdef capi.llama_work *work = NULL
        try:
            while count > capacity:
                free(work)
                capacity = count
                work = <capi.llama_work *>malloc(capacity * sizeof(capi.llama_work))
                if work == NULL:
                    raise MemoryError
                count = checked_count(capi.llama_outline_count_work(self.handle, n_tokens, depth, work, capacity))
            return [to_work(&work[i]) for i in range(count)]
        finally:
            free(work)

    def time(self, str device not None, int n_tokens, int depth, int n_repeats):
        """The seconds of each repeat, with noise for weights."""
        cdef bytes raw_device = without_nul(to_bytes(device))
        cdef const char *name = raw_device
        times = array("d", [0] * max(n_repeats, 1))
        cdef double[::1] seconds = times
        cdef double *first = &seconds[0]
        cdef capi.llama_status status
        with nogil:
            status = capi.llama_outline_time(self.handle, name, 0, n_tokens, depth, first, n_repeats)
        check(status)
        return times.tolist()


cdef int64_t checked_count(int64_t count) except -1:
    if count < 0:
        raise last_error()
    return count


cdef object to_part(const capi.llama_plan_part *part):
    return Part(part.weight_bytes, part.table_bytes, part.borrowed_bytes, part.context_bytes, part.scratch_bytes,
                part.n_layers, part.n_cached_experts, part.n_segment)


cdef object to_work(const capi.llama_work *work):
    return Work(work.part, WORK_KINDS[work.kind], capi.llama_type_name(work.type).decode(), work.hosted, work.calls,
                work.bytes, work.multiply_adds, work.values)
