"""Where a model goes, and what happens when there is no room."""

import ctypes

import pytest

import llama
from capi.binding import c, fails
from capi.session import load_model, session, with_fields
from families.tasks import assert_same_bits, some_tokens
from memory.kinds import error_of
from speculation.heads import write_model
from support.tiny_models import write_tiny_model

pytestmark = pytest.mark.slow

SMALL = {"n_ctx": 64, "n_ubatch": 16}


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("placed") / "dense.gguf", n_layer=4, n_ctx_train=1 << 16)


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("placed") / "sparse.gguf", "granitemoe", n_layer=4)


def logits_of(model):
    with llama.Context(model, n_threads=1, **SMALL) as context:
        return context.decode(some_tokens(20))


def least_budget(path, gpu, room_for=SMALL, **options):
    """To within 4 KiB, for the model to lie as it does with no budget."""
    wanted, low, high = llama.Model(path, device=gpu, room_for=room_for, **options).placement, 0, 1 << 28
    while high - low > 1 << 12:
        middle = (low + high) // 2
        try:
            fits = llama.Model(path, device=gpu, room_for=room_for, vram_budget=middle, **options).placement == wanted
        except llama.DeviceMemoryError:
            fits = False
        low, high = (low, middle) if fits else (middle, high)
    return high


def test_the_line_says_where_the_layers_went(gpu, dense):
    assert llama.Model(dense, device=gpu).placement.startswith(f"4 layers on {gpu}")
    assert llama.Model(dense, device=gpu, n_gpu_layers="all").n_gpu_layers == 4
    split = llama.Model(dense, device=gpu, n_gpu_layers=3)
    assert split.n_gpu_layers == 3
    assert split.placement.startswith("1 layer on cpu")
    assert f"3 layers and the output on {gpu}" in split.placement


def test_no_layers_on_the_gpu_is_the_cpu(gpu, dense):
    model = llama.Model(dense, device=gpu, n_gpu_layers=0)
    assert model.n_gpu_layers == 0
    assert_same_bits(logits_of(model), logits_of(llama.Model(dense)))


def test_a_budget_is_enough_for_what_was_planned_within_it(gpu, dense, caplog):
    budget = least_budget(dense, gpu, n_gpu_layers=2)
    options = {"device": gpu, "room_for": SMALL, "vram_budget": budget, "stream_from": "off"}
    caplog.clear()
    model = llama.Model(dense, **options)
    assert model.n_gpu_layers == 2
    assert not caplog.records
    with llama.Context(model, n_threads=1, n_ubatch=16) as context:
        assert SMALL["n_ctx"] <= context.n_ctx < 1024
        context.decode(some_tokens(context.n_ctx))

    assert llama.Model(dense, **options, n_gpu_layers=99).n_gpu_layers == 2
    assert "only 2 of 4 layers fit" in caplog.text


@pytest.mark.parametrize("need", ["all_logits", "speculation"])
def test_there_is_room_for_all_logits_or_the_head_only_if_asked(need, gpu, tmp_path):
    def fill(room_for):
        model = llama.Model(path, device=gpu, room_for=room_for, vram_budget=least_budget(path, gpu, room_for))
        with llama.Context(model, n_threads=1, **sizes, speculation=extra.get("speculation")) as context:
            context.decode(some_tokens(sizes["n_ctx"]), all_logits=need == "all_logits")

    path, sizes = write_model("deepseek2-v3", tmp_path / "drafting"), {"n_ctx": 512, "n_ubatch": 512}
    extra = {"all_logits": True} if need == "all_logits" else {"speculation": "head"}
    fill(sizes | extra)
    with pytest.raises(llama.DeviceMemoryError, match="budget"):
        fill(sizes)


def test_a_longer_context_takes_the_place_of_layers(gpu, dense):
    options = {"device": gpu, "vram_budget": least_budget(dense, gpu), "stream_from": "off"}
    assert 0 < llama.Model(dense, room_for=SMALL | {"n_ctx": 1024}, **options).n_gpu_layers < 4


@pytest.mark.parametrize("n_gpu_layers", [2, 4])
def test_running_out_is_an_error_that_leaves_the_context_as_it_was(gpu, dense, n_gpu_layers):
    options = {"device": gpu, "n_gpu_layers": n_gpu_layers, "room_for": SMALL}
    model = llama.Model(dense, **options, vram_budget=least_budget(dense, gpu, n_gpu_layers=n_gpu_layers))
    with llama.Context(model, 1 << 16, 1, n_ubatch=16, n_seq_max=1024) as context:
        context.decode(some_tokens(19))
        with pytest.raises(llama.DeviceMemoryError, match=r"KV cache.*budget"):
            context.decode_batch({seq: [1] for seq in range(1, 1024)})
        assert context.tokens(1) == []
        assert error_of(context.decode(some_tokens(20)[-1:]), logits_of(llama.Model(dense))) < 5e-3


def test_running_out_is_no_failure_of_the_device_in_c(gpu, dense):
    room = with_fields(c.context_default_params(), **SMALL)
    model = load_model(
        dense, device=gpu.encode(), room_for=ctypes.addressof(room), vram_budget=least_budget(dense, gpu)
    )
    with session(model, n_ctx=1 << 16, n_ubatch=16, n_seq_max=256) as running, fails(c.STATUS_DEVICE_MEMORY, "budget"):
        assert running.decode([1] * 256, seqs=[[seq] for seq in range(256)]) == -2
    c.model_free(model)


def test_fewer_texts_are_embedded_at_once_if_their_pages_do_not_fit(gpu, dense):
    texts, options = list(map(str, range(40))), {"pooling": "last", "n_threads": 1, "n_ctx": 128, "n_ubatch": 128}
    room = {"n_ctx": 128, "n_ubatch": 128}
    model = llama.Model(dense, device=gpu, room_for=room, vram_budget=least_budget(dense, gpu, room))
    assert max(map(error_of, model.embed(texts, **options), llama.Model(dense).embed(texts, **options))) < 5e-3


def test_a_named_gpu_that_can_hold_nothing_is_an_error(gpu, dense):
    with pytest.raises(llama.DeviceMemoryError, match=r"not one layer fits.* has 10000 bytes to give"):
        llama.Model(dense, device=gpu, vram_budget="10K")


def test_experts_leave_the_gpu_before_layers_do(gpu, sparse):
    budget = least_budget(sparse, gpu, cpu_moe=3)
    model = llama.Model(sparse, device=gpu, room_for=SMALL, vram_budget=budget, expert_cache="off", stream_from="off")
    assert model.n_gpu_layers == 4
    assert model.placement.endswith("the experts of 3 layers on cpu")
    assert error_of(logits_of(model), logits_of(llama.Model(sparse))) < 5e-3
    assert llama.Model(sparse, device=gpu, cpu_moe=True).placement.endswith("the experts of 4 layers on cpu")


def test_an_op_that_no_gpu_can_run_falls_back_and_is_named(gpu, tmp_path):
    path = write_tiny_model(tmp_path / "wide.gguf", n_embd=64, n_head=1, n_head_kv=1, head_size=2048)
    model = llama.Model(path, device=gpu, room_for=SMALL)
    assert "2 ops on cpu (a GPU cannot run attention with keys of more than" in model.placement
    assert error_of(logits_of(model), logits_of(llama.Model(path))) < 5e-3


def test_the_options_for_several_gpus_serve_for_one(gpu, dense):
    for options in {"split_mode": "none"}, {"split_mode": "row"}, {"tensor_split": [3, 1]}:
        assert llama.Model(dense, device=gpu, **options).n_gpu_layers == 4
    with pytest.raises(ValueError, match="main_gpu must be below 1"):
        llama.Model(dense, device=gpu, main_gpu=1)
