import importlib
import sys

import numpy as np
import pytest

import llama
from adapters.test_adapters import write_gguf_adapter
from convert.conftest import cache, hub  # noqa: F401 (fixtures)
from llama.compat import Llama, install
from support.embedders import converted, write_case

IDS = list(range(40))


def last_logits(llm):
    llm.eval(IDS)
    return llm.scores[-1].tolist()


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"type_k": 8, "type_v": 2}, {"type_k": "q8_0", "type_v": "q4_0"}),
        ({"rope_freq_base": 500.0}, {"rope_freq_base": 500}),
        (
            {"rope_scaling_type": 2, "rope_freq_scale": 0.25, "yarn_orig_ctx": 64, "yarn_beta_fast": 4},
            {"rope_scaling": "yarn", "rope_freq_scale": 0.25, "yarn_orig_ctx": 64, "yarn_beta_fast": 4},
        ),
    ],
)
def test_options_reach_the_context(tiny, tiny_path, llm, theirs, ours):
    expected = llama.Context(tiny, n_threads=1, **ours).decode(IDS).tolist()
    assert last_logits(Llama(tiny_path, n_threads=1, **theirs)) == expected != last_logits(llm)


def test_an_adapter(tiny, tiny_path, llm, tmp_path):
    factors = {"a": np.full((2, 256), 0.1, np.float32), "b": np.eye(256, 2, dtype=np.float32)}
    path = write_gguf_adapter(tmp_path / "lora.gguf", {f"blk.0.ffn_up.weight.lora_{k}": v for k, v in factors.items()})
    context = llama.Context(tiny, n_threads=1)
    context.set_adapters({llama.Adapter(tiny, path): 0.5})
    adapted = Llama(tiny_path, n_threads=1, lora_path=path, lora_scale=0.5)
    assert last_logits(adapted) == context.decode(IDS).tolist() != last_logits(llm)


def test_sizes(tiny_path, llm):
    assert (llm.n_ctx(), llm.n_vocab(), llm.n_embd()) == (1024, 261, 256)
    sized = Llama(tiny_path, n_ctx=128, n_batch=8, n_ubatch=32, n_threads=-1, n_threads_batch=1, draft_model="lookup")
    assert (sized.n_ctx(), sized._context.n_ubatch, sized._context.n_threads) == (128, 8, 1)
    assert sized._context.speculation_counters is not None


def test_a_bare_vocabulary(tiny_path):
    llm = Llama(tiny_path, vocab_only=True)
    assert llm.tokenize(b"the") == [257]
    assert (llm.metadata["llama.block_count"], llm.metadata["tokenizer.ggml.add_bos_token"]) == ("2", "false")
    assert "tokenizer.ggml.tokens" not in llm.metadata


def test_another_rope_base_than_the_models_is_a_warning(tiny_path, caplog):
    Llama(tiny_path, n_threads=1, rope_freq_base=10000.0, n_parts=-1, f16_kv=True, use_mlock=False, flash_attn=True)
    assert not caplog.records
    Llama(tiny_path, n_threads=1, rope_freq_base=500)
    assert "replaces the model's own 10000" in caplog.text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_contx", 1), ("use_mlock", True), ("split_mode", 4), ("kv_overrides", {"a": 1}), ("type_k", 6)],
        *[("chat_format", "alpaca"), ("n_threads_batch", 2), ("n_batch", 0), ("pooling_type", 4), ("seed", "1")],
    ],
)
def test_no_keyword_is_ignored(tiny_path, name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        Llama(tiny_path, n_threads=1, **{name: value})


def test_embeddings(tmp_path, llm, caplog):
    path, texts = converted(write_case(tmp_path / "bert", "bert", "mean")), ["a", "long " * 9]
    embedder, model = Llama(path, embedding=True, n_ctx=16, n_threads=1), llama.Model(path)
    expected = model.embed(texts, normalize=False, truncate=True, n_ctx=16).tolist()
    assert embedder.embed("a") == expected[0]
    assert not caplog.records
    n_tokens = len(model.tokenize("a")) + 16
    assert embedder.create_embedding(texts, model="mine") == {
        "object": "list",
        "data": [{"object": "embedding", "embedding": vector, "index": i} for i, vector in enumerate(expected)],
        "model": "mine",
        "usage": {"prompt_tokens": n_tokens, "total_tokens": n_tokens},
    }
    assert "1 of 2 texts were cut to 16 tokens" in caplog.text
    assert np.linalg.norm(embedder.embed(texts, normalize=True), axis=1) == pytest.approx([1, 1])
    assert (
        Llama(path, embedding=True, pooling_type=2).embed(["a"])
        == model.embed(["a"], normalize=False, pooling="cls").tolist()
    )
    with pytest.raises(ValueError, match="the limit is 16"):
        embedder.embed(texts, truncate=False)
    with pytest.raises(RuntimeError, match="embedding=True"):
        llm.embed("a")


@pytest.mark.slow
def test_from_pretrained(hub, tiny_path):  # noqa: F811 (a fixture)
    (hub.add("org/repo", "m-Q4_0.gguf") / "m-Q8_0.gguf").write_bytes(tiny_path.read_bytes())
    assert Llama.from_pretrained("org/repo", "*Q8_0.gguf", n_ctx=64, n_threads=1, verbose=False).n_ctx() == 64
    assert hub.downloads == ["m-Q8_0.gguf"]
    for pattern, count in ("*.gguf", 2), ("*Q2*", 0):
        with pytest.raises(llama.ModelNotFoundError, match=f"{count} models .*m-Q4_0"):
            Llama.from_pretrained("org/repo", pattern)


def test_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", sys)
    with pytest.raises(RuntimeError, match="imported already"):
        install()
    del sys.modules["llama_cpp"]
    install()
    install()
    assert importlib.import_module("llama_cpp").Llama is Llama
