import gguf
import numpy as np
import pytest

from capi.binding import c
from support.tiny_models import RARER_TYPES, WEIGHT_TYPES, decoded


@pytest.mark.parametrize("name", [*WEIGHT_TYPES, *RARER_TYPES])
def test_random_bytes_decode_exactly_as_in_the_gguf_package(name):
    kind = gguf.GGMLQuantizationType[name]
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    assert (c.type_name(kind), c.type_block_size(kind), c.type_size(kind)) == (name.encode(), block_size, block_bytes)

    # Enough to reach every codebook entry and every scale byte.
    blocks = np.random.default_rng(kind).integers(0, 256, (4000, block_bytes), dtype=np.uint8)
    ours = np.empty((len(blocks), block_size), np.float32)
    assert c.type_decode(kind, blocks.ctypes.data, ours.ctypes.data, ours.size) == c.STATUS_OK
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(ours, decoded(blocks, kind))
