# cython: boundscheck=False
"""GGUF files, weight types and tensor layouts. Types go by name, and shapes have the row length first."""

from cpython.buffer cimport PyBuffer_FillInfo
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t

from llama._native cimport capi
from llama._native.entries cimport read_entries, type_of
from llama._native.errors cimport check, last_error

import os
import threading
from collections import namedtuple
from contextlib import ExitStack

import numpy as np

from llama.errors import ClosedError

Tensor = namedtuple("Tensor", "name type shape size")
LayoutTensor = namedtuple("LayoutTensor", "name shape recipes quant_class optional")

cdef dict QUANT_CLASSES = {
    capi.LLAMA_QUANT_CLASS_EXACT: "exact",
    capi.LLAMA_QUANT_CLASS_EMBEDDING: "embedding",
    capi.LLAMA_QUANT_CLASS_OUTPUT: "output",
    capi.LLAMA_QUANT_CLASS_ATTENTION: "attention",
    capi.LLAMA_QUANT_CLASS_FEED_FORWARD: "feed_forward",
}


# Bytes that are not UTF-8 survive a round trip as lone surrogates.
cdef str to_text(bytes raw):
    return raw.decode("utf-8", "surrogateescape")


cdef bytes to_bytes(text):
    return str.encode(text, "utf-8", "surrogateescape")


cdef bytes without_nul(bytes raw):
    if b"\0" in raw:
        raise ValueError(f"{to_text(raw)[:80]!r} holds a NUL")
    return raw


cdef capi.llama_type type_id(str name) except *:
    cdef const char *known
    cdef bytes wanted = to_bytes(name)
    cdef int candidate
    for candidate in range(256):
        known = capi.llama_type_name(<capi.llama_type>candidate)
        if known != NULL and <bytes>known == wanted:
            return <capi.llama_type>candidate
    raise ValueError(f"unknown weight type {name!r}")


def block_size(str type_name):
    """The weights in one block of a type."""
    return capi.llama_type_block_size(type_id(type_name))


def block_bytes(str type_name):
    return capi.llama_type_size(type_id(type_name))


def encode(str type_name, values, importance=None):
    """Stores floats, a whole number of blocks of them, as a type. Returns the bytes as an array."""
    cdef capi.llama_type target = type_id(type_name)
    cdef const float[::1] source = np.ascontiguousarray(values, np.float32).reshape(-1)
    cdef size_t count = source.shape[0]
    blocks, rest = divmod(source.shape[0], block_size(type_name))
    if rest:
        raise ValueError(f"{count} values are not a whole number of {type_name} blocks")
    cdef const float[::1] weights
    cdef const float *first_weight = NULL
    if importance is not None and count > 0:
        weights = np.ascontiguousarray(np.broadcast_to(importance, np.shape(values)), np.float32).reshape(-1)
        first_weight = &weights[0]
    result = np.empty(blocks * capi.llama_type_size(target), np.uint8)
    cdef unsigned char[::1] out = result
    cdef capi.llama_status status
    if count > 0:
        with nogil:
            status = capi.llama_type_encode_weighted(target, &source[0], first_weight, &out[0], count)
        check(status)
    return result


def decode(str type_name, data):
    """The floats that a buffer of blocks holds."""
    cdef capi.llama_type stored = type_id(type_name)
    cdef const unsigned char[::1] source = np.frombuffer(data, np.uint8)
    blocks, rest = divmod(source.shape[0], int(capi.llama_type_size(stored)))
    if rest:
        raise ValueError(f"{source.shape[0]} bytes are not a whole number of {type_name} blocks")
    result = np.empty(blocks * block_size(type_name), np.float32)
    cdef float[::1] out = result
    cdef capi.llama_status status
    if blocks > 0:
        with nogil:
            status = capi.llama_type_decode(stored, &source[0], &out[0], out.shape[0])
        check(status)
    return result


def architecture_for(str model_type):
    """The GGUF architecture that runs checkpoints of this `model_type`, or None."""
    if not model_type.isprintable():
        return None
    cdef bytes raw = to_bytes(model_type)
    cdef const char *name = capi.llama_architecture_for(raw)
    return None if name == NULL else to_text(name)


def projector_type_for(str model_type):
    """Likewise, the type of their projector."""
    cdef bytes raw = to_bytes(model_type if model_type.isprintable() else "")
    cdef const char *name = capi.llama_projector_type_for(raw)
    return None if name == NULL else to_text(name)


cdef tuple to_shape(const int64_t *shape, int n_dims):
    return tuple([shape[i] for i in range(n_dims)])


cdef class Header:
    """The metadata and tensor list of the file at `path`, or an empty one to fill in and write.

    With `all_parts`, the first part of a split model comes with the tensors of the others.
    """

    def __cinit__(self, path=None, *, bint all_parts=False):
        cdef const char *c_path
        if path is None:
            self.handle = capi.llama_gguf_init()
        else:
            raw_path = without_nul(os.fsencode(path))
            c_path = raw_path
            with nogil:
                self.handle = capi.llama_gguf_open_model(c_path) if all_parts else capi.llama_gguf_open(c_path)
        if self.handle == NULL:
            raise last_error()

    def __dealloc__(self):
        capi.llama_gguf_free(self.handle)

    @property
    def version(self):
        return capi.llama_gguf_version(self.handle)

    def file_size(self):
        """The bytes that this header and its tensors take when written as one file."""
        cdef int64_t size = capi.llama_gguf_file_size(self.handle)
        if size < 0:
            raise last_error()
        return size

    def metadata(self):
        """Every key, in order. Numbers are numpy scalars and arrays, whose dtype is the stored type."""
        return read_entries(self.handle, "surrogateescape")

    def is_part(self):
        """Whether it is one of a split model's files. A merged file may still have the key, with a count of 0."""
        count = self.metadata().get("split.count")
        return isinstance(count, np.integer) and bool(count > 1)

    def tensors(self):
        cdef capi.llama_gguf_tensor tensor
        result = []
        for i in range(capi.llama_gguf_n_tensors(self.handle)):
            check(capi.llama_gguf_get_tensor(self.handle, i, &tensor))
            type_name = to_text(capi.llama_type_name(tensor.type))
            result.append(Tensor(to_text(tensor.name), type_name, to_shape(tensor.shape, tensor.n_dims), tensor.size))
        return result

    def tensor_data(self, int64_t index):
        """A read-only view of a tensor's bytes, which keeps the file mapped."""
        cdef MappedBytes mapped = MappedBytes()
        check(capi.llama_gguf_get_tensor(self.handle, index, &mapped.tensor))
        if mapped.tensor.data == NULL:
            raise ValueError("the tensor has no data, because it was not read from a file")
        mapped.owner = self
        return memoryview(mapped)

    def set(self, str key, value):
        """Adds or replaces a key. The value is of a kind that `metadata` returns."""
        cdef bytes raw_key = without_nul(to_bytes(key))
        cdef capi.llama_gguf_entry entry
        entry.key = raw_key
        entry.is_array = isinstance(value, (list, np.ndarray))
        if isinstance(value, (str, list)):
            self.set_texts(&entry, [to_bytes(text) for text in (value if entry.is_array else [value])])
            return
        if not isinstance(value, (bool, np.generic, np.ndarray)) or np.ndim(value) > 1:
            raise TypeError(f"{key!r} takes a str, a list of str, a bool, or a numpy scalar or vector")
        numbers = np.asarray(value)
        entry.type = type_of(numbers.dtype)
        cdef bytes packed = numbers.astype(numbers.dtype.name).tobytes()  # by name, so in native byte order
        entry.count = numbers.size
        entry.data = <const char *>packed
        check(capi.llama_gguf_set_entry(self.handle, &entry))

    cdef int set_texts(self, capi.llama_gguf_entry *entry, list texts) except -1:
        cdef capi.llama_string *views = <capi.llama_string *>PyMem_Malloc(len(texts) * sizeof(capi.llama_string))
        cdef bytes text
        cdef Py_ssize_t i
        if views == NULL:
            raise MemoryError
        try:
            for i, text in enumerate(texts):
                views[i].data = text
                views[i].size = len(text)
            entry.type = capi.LLAMA_GGUF_TYPE_STRING
            entry.count = len(texts)
            entry.data = views
            return check(capi.llama_gguf_set_entry(self.handle, entry))
        finally:
            PyMem_Free(views)

    def add_tensor(self, str name, str type_name, shape):
        cdef bytes raw_name = without_nul(to_bytes(name))
        cdef capi.llama_gguf_tensor tensor
        tensor.name = raw_name
        tensor.type = type_id(type_name)
        tensor.n_dims = len(shape)
        for i in range(4):
            tensor.shape[i] = shape[i] if i < tensor.n_dims else 1
        check(capi.llama_gguf_add_tensor(self.handle, &tensor))

    def layout(self):
        """Every tensor that a model with this metadata has or may have."""
        return read_layout(capi.llama_layout_init(self.handle))[1]

    def convert(self):
        """Reads this as a checkpoint's settings. Returns the model's metadata, and the tensors that it may have."""
        return read_layout(capi.llama_layout_init_from_config(self.handle))


cdef tuple read_layout(capi.llama_layout *layout):
    """Frees it too."""
    cdef capi.llama_layout_tensor tensor
    if layout == NULL:
        raise last_error()
    tensors = []
    try:
        for i in range(capi.llama_layout_n_tensors(layout)):
            check(capi.llama_layout_get_tensor(layout, i, &tensor))
            tensors.append(to_layout_tensor(&tensor))
        return read_entries(capi.llama_layout_get_metadata(layout), "replace"), tensors
    finally:
        capi.llama_layout_free(layout)


cdef object to_layout_tensor(const capi.llama_layout_tensor *tensor):
    return LayoutTensor(
        name=to_text(tensor.name),
        shape=to_shape(tensor.shape, tensor.n_dims),
        recipes=to_text(tensor.recipes),
        quant_class=QUANT_CLASSES[tensor.quant_class],
        optional=tensor.optional,
    )


cdef class MappedBytes:
    cdef Header owner
    cdef capi.llama_gguf_tensor tensor

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, <void *>self.tensor.data, self.tensor.size, 1, flags)


cdef class Writer:
    """Writes a header and then its tensors' bytes. Leaving its `with` block without an error publishes the file."""

    cdef capi.llama_gguf_writer *handle
    cdef object lock

    def __cinit__(self, Header header not None, path):
        raw_path = without_nul(os.fsencode(path))
        self.lock = threading.Lock()
        self.handle = capi.llama_gguf_writer_open(header.handle, raw_path)
        if self.handle == NULL:
            raise last_error()

    def __dealloc__(self):
        capi.llama_gguf_writer_free(self.handle)

    def write(self, data):
        """Takes the next bytes of the tensors, in pieces of any size."""
        cdef const unsigned char[::1] piece = np.frombuffer(data, np.uint8)
        cdef const unsigned char *start = &piece[0] if piece.shape[0] > 0 else NULL
        cdef capi.llama_status status = capi.LLAMA_STATUS_OK
        with self.lock:
            if self.handle == NULL:
                raise ClosedError("the GGUF writer is closed")
            with nogil:
                status = capi.llama_gguf_writer_write(self.handle, start, piece.shape[0])
        check(status)

    def close(self):
        """Drops the file, unless it has been published."""
        with self.lock:
            capi.llama_gguf_writer_free(self.handle)
            self.handle = NULL

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, traceback):
        try:
            if error_type is None:
                finish_parts([self])
        finally:
            self.close()


def finish_parts(list writers not None):
    """Publishes the parts of a split model, given in order, so that they never mix with an earlier set."""
    cdef size_t count = len(writers)
    cdef capi.llama_gguf_writer **handles = <capi.llama_gguf_writer **>PyMem_Malloc(count * sizeof(void *))
    cdef capi.llama_status status
    cdef Writer writer
    if handles == NULL:
        raise MemoryError
    try:
        with ExitStack() as locks:
            for writer in dict.fromkeys(writers):
                locks.enter_context(writer.lock)
            for i, writer in enumerate(writers):
                handles[i] = writer.handle
            with nogil:
                status = capi.llama_gguf_writer_finish_parts(handles, count)
            check(status)
    finally:
        PyMem_Free(handles)
