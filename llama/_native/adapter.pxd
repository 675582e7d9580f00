from llama._native cimport capi
from llama._native.model cimport ModelHandle


cdef class AdapterHandle:
    cdef capi.llama_adapter_lora *adapter
    cdef readonly ModelHandle model


cdef int set_adapters(capi.llama_context *context, list scaled) except -1
