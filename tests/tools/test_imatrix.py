import gguf
import numpy as np
import pytest

import llama
from llama.tools.imatrix import collect_statistics, merge_statistics, require_fit, unused_experts
from support.tiny_models import write_tiny_model


def collect(path, text, device=None, **options):
    with llama.Model(path, device=device) as model:
        return collect_statistics(model, text, **options)


def silence_attention(tensors):
    """Each token then goes through the layers by itself, which is short to state."""
    for name in tensors:
        if "attn_output" in name:
            tensors[name][0][:] = 0


def stated_inputs(path, tokens, n_used=3):
    """For each matrix and expert, the vectors that it is multiplied by in a Granite with silent attention."""
    weights = {tensor.name: tensor.data.astype(np.float64) for tensor in gguf.GGUFReader(path).tensors}
    inputs = {}

    def norm(name, x):
        return x / np.sqrt(np.mean(x**2) + 1e-5) * weights[f"{name}.weight"]

    def times(name, x, expert=0):
        inputs.setdefault((f"{name}.weight", expert), []).append(x)
        matrix = weights[f"{name}.weight"]
        return (matrix[expert] if matrix.ndim == 3 else matrix) @ x

    def mlp(pattern, x, expert=0):
        gate, up = (times(pattern.format(part), x, expert) for part in ("gate", "up"))
        return times(pattern.format("down"), gate / (1 + np.exp(-gate)) * up, expert)

    for token in tokens:
        state = 3 * weights["token_embd.weight"][token]
        for layer in ("blk.0", "blk.1"):
            for part in "qkv":
                times(f"{layer}.attn_{part}", norm(f"{layer}.attn_norm", state))
            x = norm(f"{layer}.ffn_norm", state)
            if f"{layer}.ffn_gate_inp.weight" in weights:
                scores = times(f"{layer}.ffn_gate_inp", x)
                chosen = np.argsort(-scores)[:n_used]
                shares = np.exp(scores[chosen]) / np.exp(scores[chosen]).sum()
                state = state + 0.5 * shares @ [mlp(layer + ".ffn_{}_exps", x, expert) for expert in chosen]
            else:
                state = state + 0.5 * mlp(layer + ".ffn_{}", x)
        times("token_embd", norm("output_norm", state))
    return inputs


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("arch", ["granite", "granitemoe"])
def test_sums_and_counts(tmp_path, text, arch, device):
    shape = {"n_embd": 128, "n_ff": 64, "add_bos": True, "edit": silence_attention}
    path = write_tiny_model(tmp_path / "model.gguf", arch, "F32", **shape)
    tokens = llama.Model(path).tokenize(text)[:48]
    tokens[::16] = [258] * 3
    expected = stated_inputs(path, tokens)

    statistics = collect(path, text, device, n_ctx=16, n_chunks=3, process_output=True, dataset="prose")
    assert (statistics.datasets, statistics.n_chunks, statistics.chunk_size) == (["prose"], 3, 16)
    assert statistics.tensors.keys() - {name for name, _ in expected} == {f"blk.{i}.attn_output.weight" for i in (0, 1)}
    for (name, expert), vectors in expected.items():
        squares, counts = statistics.tensors[name]
        assert counts[expert] == len(vectors), name
        assert counts.sum() == 48 * (3 if "exps" in name else 1)
        np.testing.assert_allclose(squares[expert], np.square(vectors).sum(axis=0), 1e-3, 1e-6, err_msg=name)


def test_every_token_of_a_long_chunk_counts_in_every_layer_and_the_output_is_left_out(tiny, text):
    statistics = collect_statistics(tiny, 2 * text, n_ctx=600, n_chunks=1)
    assert len(statistics.tensors) == 14
    assert {sums.counts.item() for sums in statistics.tensors.values()} == {600}


def test_threads_change_no_bit(experts_path, text):
    one, three = (collect(experts_path, text, n_ctx=32, n_chunks=2, n_threads=n).tensors for n in (1, 3))
    assert all(np.array_equal(one[name].squares, three[name].squares) for name in one)


def test_merging_equals_reading_both_texts(experts_path):
    texts = ["abcdefgh" * 2, "01234567" * 4]
    first = collect(experts_path, texts[0], n_ctx=16, dataset="a", process_output=True)
    merged = merge_statistics(first, collect(experts_path, texts[1], n_ctx=16, dataset="b"))
    assert (merged.datasets, merged.n_chunks) == (["a", "b"], 3)
    assert merged.tensors["token_embd.weight"].counts.tolist() == [16]
    for name, (squares, counts) in collect(experts_path, "".join(texts), n_ctx=16).tensors.items():
        np.testing.assert_allclose(merged.tensors[name].squares, squares)
        assert np.array_equal(merged.tensors[name].counts, counts)


def test_unused_experts(tmp_path):
    path = write_tiny_model(tmp_path / "model.gguf", "granitemoe", "F32", n_ff=32, edit=silence_attention)
    seen = stated_inputs(path, b"a")
    assert unused_experts(collect(path, "a" * 8, n_ctx=8)) == {
        layer: [expert for expert in range(6) if (f"{layer}.ffn_up_exps.weight", expert) not in seen]
        for layer in ("blk.0", "blk.1")
    }


@pytest.mark.parametrize(
    ("shape", "complaint"),
    [
        ({"n_ff": 64}, r"'blk.0.ffn_down.weight' has \(1, 64\) experts and columns, not \(1, 256\)"),
        ({"n_layer": 1}, "the number of layers is 1, not 2"),
        ({"n_layer": 3}, "no matrix 'blk.2|the number of layers is 3, not 2"),
        ({"arch": "granitemoe"}, "(no matrix|it has) 'blk.0.ffn_down_exps"),
    ],
)
def test_another_models_statistics(tiny, tmp_path, text, shape, complaint):
    own = collect_statistics(tiny, text, n_ctx=8, n_chunks=1)
    require_fit(own, tiny)
    foreign = collect(write_tiny_model(tmp_path / "other.gguf", **shape), text, n_ctx=8, n_chunks=1)
    with pytest.raises(ValueError, match=complaint):
        require_fit(foreign, tiny)
    with pytest.raises(ValueError, match=complaint):
        merge_statistics(own, foreign)


def test_nan_weights(nan_path, text):
    with pytest.raises(llama.ModelFormatError, match=r"nan\.gguf' gives values that are not finite"):
        collect(nan_path, text, n_ctx=8)
