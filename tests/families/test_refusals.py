"""What cannot be honoured is refused by name, and no metadata, however wrong, does harm."""

import json
from contextlib import nullcontext, suppress

import numpy as np
import pytest

import llama
import llama.gguf
from families.case import all_cases, overlaid
from families.tasks import Decoder
from llama.convert.config import Config
from support import embedders

CASES = all_cases()
DECODERS = [name for name, case in CASES.items() if type(case.task) is Decoder]


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("qwen3moe", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        ("qwen3moe", {"decoder_sparse_step": 2}, "decoder_sparse_step"),
        ("gemma2", {"hidden_activation": "gelu"}, "gelu"),
        ("gemma2", {"layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma4-edge", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4-edge", {"per_layer_config": {"2": {"head_dim": 16}}}, "sizes of head"),
        ("gpt-oss", {"swiglu_limit": 9}, "swiglu_limit"),
        ("smollm3", {"no_rope_layers": [1, 0, 1, 0]}, "no_rope_layers"),
        ("muse-glimmer", {"post_norm_eps": 1e-5}, "post_norm_eps"),
        ("muse-glimmer", {"layer_rope_theta": [1e4] * 4}, "layer_rope_theta"),
        ("deepseek2-v3", {"rope_interleave": False}, "rope_interleave"),
        ("deepseek2-v3", {"scoring_func": "softplus"}, "softplus"),
        ("deepseek2-v3", {"n_group": 5}, "5 equal groups"),
        ("deepseek2-v3", {"topk_group": 1}, "4 of 12 experts"),
        ("gemma4-edge", {"num_kv_shared_layers": 3}, "no keys to share"),
    ],
)
def test_settings(name, change, named, tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(overlaid(CASES[name].config, change)))
    with pytest.raises(llama.ModelFormatError, match=named):
        Config(path, name)


@pytest.mark.parametrize(("tied", "has_head"), [(False, False), (False, True), (True, False)])
def test_an_embedder_predicts_only_with_a_head(tied, has_head, tmp_path):
    shapes = {} if has_head else {"lm_head.weight": None}
    folder = embedders.write_case(tmp_path / "model", "llama", "lasttoken", shapes, tie_word_embeddings=tied)
    with llama.Model(embedders.converted(folder)) as model, llama.Context(model, 8, 1) as context:
        assert model.embed(["a", "the"]).shape == (2, model.n_embd)
        with nullcontext() if tied or has_head else pytest.raises(ValueError, match="no output head"):
            assert context.decode([5, 6]).shape == (model.n_vocab,)


def wrong_versions(metadata):
    """With each of the architecture's keys in turn left out, or changed."""
    for key, value in metadata.items():
        if not key.startswith(metadata["general.architecture"] + "."):
            continue
        yield {other: kept for other, kept in metadata.items() if other != key}
        if np.asarray(value).dtype.kind in "iu":
            for wrong in 0, 1, value - 1, value + 1, value * 2, value // 2, 4096, 2**31 - 1:
                yield metadata | {key: np.full_like(value, wrong)[()]}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", DECODERS)
def test_wrong_metadata_is_refused_or_runs(name, converted, tmp_path):
    file, path = llama.gguf.read(converted(name)), tmp_path / "wrong.gguf"
    n_run = 0
    for metadata in wrong_versions(file.metadata):
        llama.gguf.write(path, metadata, file.tensors)
        with suppress(llama.ModelFormatError), llama.Model(path) as model, llama.Context(model, 80, 1) as context:
            assert context.decode(range(70)).shape == (model.n_vocab,)
            n_run += 1
    assert n_run > 0
