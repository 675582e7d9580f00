import numpy as np
import pytest

import llama
import llama.gguf
from families.conftest import converted  # noqa: F401
from llama.tools.routes import Recorder, record_reading, record_writing
from support.tiny_models import write_tiny_model

TOKENS = list(range(40, 77))


def routes_of(model, pieces, all_logits=True, early=True, **options):
    with llama.Context(model, 64, 1, **options) as context, Recorder(context, early=early) as recorder:
        for piece in pieces:
            context.decode(piece, all_logits)
        return recorder.trace()


def test_routes_are_the_experts_that_products_use(sparse):
    with llama.Context(sparse, 64, 1) as context, Recorder(context) as recorder:
        context._handle.collect_statistics()
        context.decode(TOKENS, all_logits=True)
        trace, statistics = recorder.trace(), context._handle.statistics()
    assert (trace.experts.shape, trace.tokens.tolist(), trace.early) == ((37, 2, 3), TOKENS, None)
    for layer in range(2):
        counts = statistics[f"blk.{layer}.ffn_down_exps.weight"][1]
        assert np.bincount(trace.experts[:, layer].ravel(), minlength=6).tolist() == counts.tolist()


def test_the_sizes_are_those_of_the_file(sparse):
    tensors = llama.gguf.read(sparse.path).tensors
    banks = [tensors[f"blk.1.ffn_{part}_exps.weight"].data.size for part in ("up", "gate", "down")]
    trace = routes_of(sparse, [[1]])
    assert trace.expert_bytes.tolist() == [sum(banks) // 6] * 2
    assert trace.other_bytes == sum(tensor.data.size for tensor in tensors.values() if len(tensor.shape) == 2)


def test_routes_do_not_depend_on_batches(sparse):
    whole, singly = routes_of(sparse, [TOKENS], n_ubatch=8), routes_of(sparse, [[token] for token in TOKENS])
    assert (whole.experts == singly.experts).all()
    assert (whole.early == singly.early).all()
    assert (whole.is_prompt.tolist(), singly.is_prompt.tolist()) == ([True], [False] * 37)

    prompt = routes_of(sparse, [TOKENS], all_logits=False, n_ubatch=8)
    assert (prompt.experts[:, 0] == whole.experts[:, 0]).all()
    assert (prompt.experts[:-1, 1] == -1).all()
    assert (prompt.experts[-1] == whole.experts[-1]).all()


def test_the_early_gate_is_the_next_layers(tmp_path):
    def turn_routers(tensors):
        router, kind = tensors["blk.0.ffn_gate_inp.weight"]
        for layer in (1, 2):
            tensors[f"blk.{layer}.ffn_gate_inp.weight"] = np.roll(router, layer, axis=0), kind

    model = llama.Model(write_tiny_model(tmp_path / "m.gguf", "granitemoe", "F32", n_layer=3, edit=turn_routers))
    trace = routes_of(model, [TOKENS])
    assert (trace.early[:, 0] == -1).all()
    assert (trace.early[:, 1:] == (trace.experts[:, :-1] + 1) % 6).all()


@pytest.mark.parametrize("name", ["deepseek2-v3", "gemma4-experts", "gpt-oss", "jamba", "qwen35moe", "qwen4exp"])
def test_other_families(converted, name):  # noqa: F811
    trace = routes_of(llama.Model(converted(name), device="cpu"), [TOKENS[:9]])
    assert (trace.experts >= 0).all()
    assert (trace.early[:, 1:] >= 0).all()


def test_a_failed_batch_is_left_out(sparse):
    with llama.Context(sparse, 8, 1) as context, Recorder(context) as recorder:
        with pytest.raises(llama.ContextFullError):
            context.decode(TOKENS)
        with pytest.raises(ValueError, match="has run nothing"):
            recorder.trace()
        context.decode([5])
        assert recorder.trace().tokens.tolist() == [5]


def test_reading_marks_each_chunks_prompt(sparse, text):
    trace = record_reading(sparse, [text, text[50:]], n_ctx=16, n_prompt=5, n_chunks=2)
    assert trace.step_sizes.tolist() == [5, *[1] * 11] * 4
    assert trace.is_prompt.tolist() == [True, *[False] * 11] * 4
    assert trace.tokens[:32].tolist() == sparse.tokenize(text)[:32]
    assert (trace.experts[21:32] == routes_of(sparse, [trace.tokens[16:32].tolist()]).experts[5:]).all()


@pytest.mark.parametrize("chat", [False, True])
def test_writing_marks_prompts_and_replies(sparse, chat):
    sampler = llama.Sampler(sparse, temperature=0)
    trace = record_writing(sparse, ["a", "the cat"], 6, chat=chat, sampler=sampler, n_ctx=64)
    assert trace.is_prompt[0]
    assert trace.is_decoded.sum() == 10  # The last token of a reply never runs.
    assert ("assistant" in sparse.detokenize(trace.tokens[~trace.is_decoded].tolist())) == chat


def test_a_dense_model_has_no_routes(tiny_path, text):
    with pytest.raises(ValueError, match="dense"):
        record_reading(llama.Model(tiny_path), [text], n_ctx=16)
