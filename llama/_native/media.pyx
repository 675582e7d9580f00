"""The owner of an image or a sound, as a model's projector has prepared it."""

from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from llama._native cimport capi
from llama._native.calls cimport address_of
from llama._native.errors cimport last_error
from llama._native.model cimport ModelHandle

from array import array

MODALITIES = {"image": capi.LLAMA_MODALITY_IMAGE, "audio": capi.LLAMA_MODALITY_AUDIO}


def media_marker(ModelHandle model not None, str kind):
    """What the model's template writes for one item, and the text that goes on both sides. None: it takes none."""
    cdef capi.llama_modality modality = MODALITIES[kind]
    cdef const char *marker = capi.llama_model_media_marker(model.model, modality)
    if marker == NULL:
        return None
    return marker.decode(), capi.llama_model_media_padding(model.model, modality).decode()


cdef class MediaHandle:
    """It keeps its vectors once they have been computed."""

    def __dealloc__(self):
        capi.llama_media_free(self.media)

    @staticmethod
    def image(ModelHandle model not None, pixels, int max_tokens=0):
        view = memoryview(pixels)
        if view.format != "B" or view.ndim != 3 or view.shape[2] != 3 or not view.c_contiguous:
            raise ValueError("pixels must be contiguous bytes, of the shape [height, width, 3]")
        cdef const uint8_t *rgb = <uint8_t *>address_of(view)
        cdef int height = view.shape[0], width = view.shape[1]
        cdef capi.llama_media *media
        with nogil:
            media = capi.llama_media_init_from_image(model.model, rgb, width, height, max_tokens)
        return owner_of(media)

    @staticmethod
    def audio(ModelHandle model not None, samples, int rate):
        view = memoryview(samples)
        if view.format != "f" or view.ndim != 1 or not view.c_contiguous:
            raise ValueError("samples must be one contiguous row of float32")
        cdef const float *first = <float *>address_of(view)
        cdef size_t count = len(view)
        cdef capi.llama_media *media
        with nogil:
            media = capi.llama_media_init_from_audio(model.model, first, count, rate)
        return owner_of(media)

    @property
    def n_encoded(self):
        return capi.llama_media_n_encoded(self.media)

    @property
    def n_bytes(self):
        """The most that it will hold from now on. Encoding lets go of its pixels or samples."""
        return capi.llama_media_n_bytes(self.media)

    def next_cut(self, int n_tokens):
        """The least count of its tokens, from `n_tokens` up, after which a batch may end."""
        return capi.llama_media_next_cut(self.media, n_tokens)


cdef MediaHandle owner_of(capi.llama_media *media):
    if media == NULL:
        raise last_error()
    cdef MediaHandle owner = MediaHandle.__new__(MediaHandle)
    owner.media = media
    owner.tokens = array("i", [0]) * capi.llama_media_n_tokens(media)
    memcpy(address_of(owner.tokens), capi.llama_media_tokens(media), len(owner.tokens) * sizeof(capi.llama_token))
    return owner


cdef bytearray pack_places(dict media_by_seq):
    """An array of llama_media_place, for each sequence's media by their positions. It borrows them."""
    cdef capi.llama_media_place place
    packed = bytearray()
    for place.seq_id, media in media_by_seq.items():
        for place.pos, item in media.items():
            place.media = (<MediaHandle?>item).media
            packed += (<char *>&place)[:sizeof(place)]
    return packed
