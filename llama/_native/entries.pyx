"""The metadata of a GGUF file, as Python values."""

from llama._native cimport capi
from llama._native.errors cimport check

cdef dict DTYPES = {
    capi.LLAMA_GGUF_TYPE_UINT8: "uint8",
    capi.LLAMA_GGUF_TYPE_INT8: "int8",
    capi.LLAMA_GGUF_TYPE_UINT16: "uint16",
    capi.LLAMA_GGUF_TYPE_INT16: "int16",
    capi.LLAMA_GGUF_TYPE_UINT32: "uint32",
    capi.LLAMA_GGUF_TYPE_INT32: "int32",
    capi.LLAMA_GGUF_TYPE_UINT64: "uint64",
    capi.LLAMA_GGUF_TYPE_INT64: "int64",
    capi.LLAMA_GGUF_TYPE_FLOAT32: "float32",
    capi.LLAMA_GGUF_TYPE_FLOAT64: "float64",
    capi.LLAMA_GGUF_TYPE_BOOL: "bool",
}
cdef dict VALUE_TYPES = {dtype: value_type for value_type, dtype in DTYPES.items()}


cdef capi.llama_gguf_type type_of(object dtype) except *:
    if dtype.name not in VALUE_TYPES:
        raise TypeError(f"a GGUF file cannot hold values of type {dtype}")
    return <capi.llama_gguf_type><int>VALUE_TYPES[dtype.name]


cdef dict read_entries(const capi.llama_gguf *gguf, str errors):
    """Numbers are numpy scalars and arrays of the stored type. `errors` is for text that is not UTF-8."""
    cdef capi.llama_gguf_entry entry
    entries = {}
    for i in range(capi.llama_gguf_n_entries(gguf)):
        check(capi.llama_gguf_get_entry(gguf, i, &entry))
        entries[str(<bytes>entry.key, "utf-8", errors)] = value_of(&entry, errors)
    return entries


cdef object value_of(const capi.llama_gguf_entry *entry, str errors):
    import numpy

    cdef const capi.llama_string *texts = <const capi.llama_string *>entry.data
    cdef size_t i, size
    if entry.type == capi.LLAMA_GGUF_TYPE_STRING:
        values = [str(texts[i].data[:texts[i].size], "utf-8", errors) for i in range(entry.count)]
    else:
        dtype = numpy.dtype(DTYPES[entry.type])
        size = entry.count * dtype.itemsize
        values = numpy.frombuffer((<const char *>entry.data)[:size], dtype)
    if entry.is_array:
        return values
    return bool(values[0]) if entry.type == capi.LLAMA_GGUF_TYPE_BOOL else values[0]
