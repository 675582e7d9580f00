"""The owner of an image or a sound, as a model's projector has prepared it, and their places in a context."""

from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from llama._native cimport capi
from llama._native.calls cimport address_of, common_prefix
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


cdef class MediaPlaces:
    """For each sequence, the images and sounds among its tokens, by their first ones. `held` is the tokens so far.

    Some may be yet to come, or have been cut off since they were placed.
    """

    def __cinit__(self):
        self.by_seq = {}

    cdef dict of(self, int seq):
        return self.by_seq.get(seq, {})

    cdef int place(self, int seq, dict media) except -1:
        if media:
            self.by_seq[seq] = media
        else:
            self.by_seq.pop(seq, None)
        return 0

    cdef int clear(self) except -1:
        self.by_seq.clear()
        return 0

    cdef int require(self, int seq, tokens) except -1:
        """For tokens that are to be computed again."""
        if tokens and min(tokens) < 0 and seq not in self.by_seq:
            raise ValueError(f"sequence {seq} must read an image or a sound again, which its saved state does not hold")
        return 0

    cdef int check_cut(self, int seq, held, int length) except -1:
        """What is kept may have to be computed again, and then needs the vectors that it sees."""
        for first, end, item in self.among(seq, held):
            if length < end and item.next_cut(length - first) > length - first:
                raise ValueError(f"an image has tokens {first} to {end}, which see each other: keep all or none")
        return 0

    cdef dict after_removal(self, int seq, held, int start, int stop):
        """What to place once held[start:stop] has gone."""
        moved = {}
        for first, end, item in self.among(seq, held):
            if first < start < end or first < stop < end:
                raise ValueError(f"an image or a sound has tokens {first} to {end}: remove all of them or none")
            if not start <= first < stop:
                moved[first if first < start else first - (stop - start)] = item
        return moved

    cdef bytearray packed(self, seqs):
        """An array of llama_media_place for a batch of these sequences. It borrows the media."""
        cdef capi.llama_media_place place
        packed = bytearray()
        for seq, media in self.by_seq.items():
            if seq in seqs:
                for place.pos, item in media.items():
                    place.seq_id, place.media = seq, (<MediaHandle?>item).media
                    packed += (<char *>&place)[:sizeof(place)]
        return packed

    cdef list among(self, int seq, held):
        """The first token, the end and the handle of each that has vectors there."""
        found = []
        for first, item in self.of(seq).items():
            end = first + common_prefix(held[first:first + len(item.tokens)], item.tokens)
            if min(held[first:end], default=0) < 0:
                found.append((first, end, item))
        return found
