"""Every call that takes a handle refuses a NULL or freed one."""

import ctypes
import re

import pytest

from capi.binding import PROTOTYPES, c, refused, succeeds, types
from capi.session import Session, fresh_logits, load_model, new_context

HANDLE = re.compile(
    r"(?:const )?(?:struct )?"
    r"llama_(model|vocab|context|batch_ext|sampler|gguf_writer|gguf|layout|outline|memory_t) (?!\*\*)"
)
CALLS = {
    name.removeprefix("llama_"): found[1] for _, name, parameters in PROTOTYPES if (found := HANDLE.match(parameters))
}
FREES = [name for name in CALLS if name.endswith("free")]


def call_with(name, handle):
    """Its other arguments are harmless ones."""
    function = getattr(c, name)
    scratch = ctypes.create_string_buffer(1024)
    others = [
        scratch if kind in (ctypes.c_void_p, ctypes.c_char_p) else kind() if hasattr(kind, "_fields_") else 1
        for kind in function.argtypes[1:]
    ]
    if name == "gguf_add_tensor":
        others = [ctypes.byref(types["llama_gguf_tensor"](name=b"tensor", n_dims=1, shape=(1, 1, 1, 1)))]
    if name == "gguf_set_entry":
        others = [ctypes.byref(types["llama_gguf_entry"](key=b"key", count=1, data=ctypes.addressof(scratch)))]
    function(handle, *others)


@pytest.fixture
def freed(model_path, tmp_path):
    model = load_model(model_path)
    context = new_context(model)
    header = c.gguf_init()
    handles = {
        "model": model,
        "vocab": c.model_get_vocab(model),
        "context": context,
        "memory_t": c.get_memory(context),
        "batch_ext": c.batch_ext_init(context),
        "sampler": c.sampler_init_greedy(),
        "gguf": header,
        "gguf_writer": c.gguf_writer_open(header, bytes(tmp_path / "out.gguf")),
        "layout": c.layout_init(c.model_get_gguf(model)),
        "outline": c.outline_init(c.model_get_gguf(model)),
    }
    assert all(handles.values())
    with succeeds():
        for name in reversed(FREES):
            getattr(c, name)(handles[CALLS[name]])
    return handles


def test_null_handles():
    assert len(CALLS) > 80
    for name in CALLS:
        with succeeds() if name in FREES else refused("NULL"):
            call_with(name, None)


def test_freed_handles(freed):
    for name, kind in CALLS.items():
        with refused("freed"):
            call_with(name, freed[kind])


def test_a_context_outlives_its_freed_model(model, model_path):
    own = load_model(model_path)
    running = Session(new_context(own))
    c.model_free(own)
    assert running.extend([1, 2, 3]) == fresh_logits(model, [1, 2, 3])
    sampler = c.sampler_init_greedy()
    with succeeds():
        assert c.sampler_sample(sampler, running.context, -1) >= 0
        c.sampler_free(sampler)
        c.free(running.context)


def test_a_borrowed_handle_cannot_be_freed(model):
    with refused():
        c.gguf_free(c.model_get_gguf(model))
    assert c.gguf_n_tensors(c.model_get_gguf(model)) > 0
