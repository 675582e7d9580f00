"""The owner of a LoRA adapter."""

cimport cython

from llama._native cimport capi
from llama._native.calls cimport address_of
from llama._native.errors cimport last_error
from llama._native.model cimport ModelHandle

from array import array


@cython.no_gc_clear  # The model must go last.
cdef class AdapterHandle:
    def __cinit__(self, ModelHandle model not None, bytes path):
        cdef const char *c_path = path
        self.model = model
        with nogil:
            self.adapter = capi.llama_adapter_lora_init(model.model, c_path)
        if self.adapter == NULL:
            raise last_error()

    def __dealloc__(self):
        capi.llama_adapter_lora_free(self.adapter)


cdef int set_adapters(capi.llama_context *context, list scaled) except -1:
    """`scaled` has pairs of a handle and its scale."""
    cdef Py_ssize_t count = len(scaled)
    scales = array("f", [0]) * (count + 1)
    handles = bytearray((count + 1) * <Py_ssize_t>sizeof(void *))
    cdef float *c_scales = <float *>address_of(scales)
    cdef capi.llama_adapter_lora **c_handles = <capi.llama_adapter_lora **>address_of(handles)
    cdef int status
    for i, (handle, scale) in enumerate(scaled):
        c_handles[i], c_scales[i] = (<AdapterHandle?>handle).adapter, scale
    with nogil:
        status = capi.llama_set_adapters_lora(context, c_handles, count, c_scales)
    if status != 0:
        raise last_error()
    return 0
