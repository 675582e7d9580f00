"""The quantizer. Mixes and types go by name."""

from libc.string cimport strcpy

from llama._native cimport capi
from llama._native.calls cimport SignalWatch, address_of, is_interrupted, sees_signals
from llama._native.errors cimport check, last_error
from llama._native.gguf cimport Header, to_bytes, type_id, without_nul

import functools
import os

import numpy as np


@functools.cache
def file_types():
    """Each mix's id, by its name."""
    cdef const char *name
    cdef int ftype
    ids = {}
    for ftype in range(<int>capi.LLAMA_FTYPE_GUESSED):
        name = capi.llama_mix_name(<capi.llama_ftype>ftype)
        if name != NULL:
            ids[name.decode()] = ftype
    return ids


def mixes():
    """The name of each mix, and whether it needs an importance matrix."""
    return {name: capi.llama_mix_needs_imatrix(<capi.llama_ftype><int>ftype) for name, ftype in file_types().items()}


cdef class Progress(SignalWatch):
    cdef object report

    def __init__(self, report):
        self.report = report or (lambda share: None)


cdef capi.bool keep_going(float share, void *progress) noexcept nogil:
    with gil:
        try:
            (<Progress>progress).report(share)
        except BaseException as error:
            (<Progress>progress).error = error
            return False
    return not is_interrupted(progress)


cdef int copy_text(char *field, str text) except -1:
    """Fills a text of llama_model_kv_override, with as many whole characters as fit."""
    cdef bytes raw = without_nul(text.encode("utf-8", "replace")[:127].decode("utf-8", "ignore").encode())
    strcpy(field, raw)
    return 0


cdef class Recipe:
    """How to quantize: the library's parameters, and the memory that they point to."""

    cdef capi.llama_model_quantize_params params
    cdef list kept
    cdef readonly str mix

    def __cinit__(self, str mix not None, *, importance=None, tensor_types=(), metadata=None, output_type=None,
                  embedding_type=None, bint pure=False, bint allow_requantize=False, bint quantize_output=True,
                  bint keep_split=False, int n_threads=0):
        self.kept = []
        self.mix = mix
        self.params = capi.llama_model_quantize_default_params()
        self.params.ftype = <capi.llama_ftype><int>file_types()[mix]
        self.params.nthread = n_threads
        self.params.pure = pure
        self.params.allow_requantize = allow_requantize
        self.params.quantize_output_tensor = quantize_output
        self.params.keep_split = keep_split
        if output_type is not None:
            self.params.output_tensor_type = type_id(output_type)
        if embedding_type is not None:
            self.params.token_embedding_type = type_id(embedding_type)
        self.set_importance(importance or {})
        self.set_tensor_types(list(tensor_types))
        self.set_metadata(metadata or {})

    cdef void *keep(self, buffer) except NULL:
        self.kept.append(buffer)
        return address_of(buffer)

    cdef void *new_list(self, size_t length, size_t item_size) except NULL:
        """It has one more item, left zeroed to end it."""
        return self.keep(bytearray((length + 1) * item_size))

    cdef int set_importance(self, importance) except -1:
        cdef capi.llama_model_imatrix_data *items = <capi.llama_model_imatrix_data *>self.new_list(
            len(importance), sizeof(capi.llama_model_imatrix_data))
        for i, (name, values) in enumerate(importance.items()):
            values = np.ascontiguousarray(values, np.float32)
            items[i].name = <const char *>self.keep(without_nul(to_bytes(name)))
            items[i].data = <const float *>self.keep(values)
            items[i].size = values.size
        self.params.imatrix = items
        return 0

    cdef int set_tensor_types(self, list pairs) except -1:
        cdef capi.llama_model_tensor_override *items = <capi.llama_model_tensor_override *>self.new_list(
            len(pairs), sizeof(capi.llama_model_tensor_override))
        for i, (pattern, type_name) in enumerate(pairs):
            items[i].pattern = <const char *>self.keep(without_nul(to_bytes(pattern)))
            items[i].type = type_id(type_name)
        self.params.tt_overrides = items
        return 0

    def set_metadata(self, metadata):
        cdef capi.llama_model_kv_override *items = <capi.llama_model_kv_override *>self.new_list(
            len(metadata), sizeof(capi.llama_model_kv_override))
        for i, (key, value) in enumerate(metadata.items()):
            copy_text(items[i].key, key)
            if isinstance(value, str):
                items[i].tag = capi.LLAMA_KV_OVERRIDE_TYPE_STR
                copy_text(items[i].val_str, value)
            else:
                items[i].tag = capi.LLAMA_KV_OVERRIDE_TYPE_INT
                items[i].val_i64 = value
        self.params.kv_overrides = items

    def calibrate(self, chunks, max_file_size=0):
        """`chunks` are tokens, [chunks, their size]. A size replaces the mix."""
        chunks = np.ascontiguousarray(chunks, np.int32)
        self.params.n_calibration_chunks, self.params.calibration_chunk_size = chunks.shape
        self.params.calibration_tokens = <const capi.llama_token *>self.keep(chunks)
        self.params.max_file_size = max_file_size

    cdef capi.llama_model_quantize_params watched_by(self, Progress progress) except *:
        cdef capi.llama_model_quantize_params params = self.params
        if sees_signals():
            params.progress_callback = keep_going
            params.progress_callback_user_data = <void *>progress
        return params

    def plan(self, source, report=None):
        """The header that `run` would write. For a size, that takes measuring, and `report` is as in `run`."""
        cdef bytes raw_source = without_nul(os.fsencode(source))
        cdef const char *c_source = raw_source
        cdef Header header = Header()
        cdef Progress progress = Progress(report)
        cdef capi.llama_model_quantize_params params = self.watched_by(progress)
        cdef capi.llama_gguf *planned
        with nogil:
            planned = capi.llama_model_quantize_plan(c_source, &params)
        if planned != NULL:
            capi.llama_gguf_free(header.handle)
            header.handle = planned
        progress.raise_if_interrupted()
        if planned == NULL:
            raise last_error()
        return header

    def rehearse(self, source):
        """Logs the warnings that `run` would, and why it would refuse for want of an importance matrix."""
        cdef bytes raw_source = without_nul(os.fsencode(source))
        cdef capi.llama_model_quantize_params params = self.params
        params.dry_run = True
        check(<capi.llama_status>capi.llama_model_quantize(raw_source, NULL, &params))

    def run(self, source, output, report):
        """On the main thread, `report` is called with the share that is done. What it raises cancels the work."""
        cdef bytes raw_source = without_nul(os.fsencode(source)), raw_output = without_nul(os.fsencode(output))
        cdef const char *c_source = raw_source
        cdef const char *c_output = raw_output
        cdef Progress progress = Progress(report)
        cdef capi.llama_model_quantize_params params = self.watched_by(progress)
        cdef capi.llama_status status
        with nogil:
            status = <capi.llama_status>capi.llama_model_quantize(c_source, c_output, &params)
        progress.raise_if_interrupted()
        check(status)
