"""A projector fits only a model that has tokens of its own for its marker."""

import gguf
import pytest

import llama
from media.case import write_model
from support.checkpoints import TOKENS
from support.tiny_models import write_tiny_model

Kind = gguf.TokenType
BYTES = {f"<0x{byte:02X}>": Kind.BYTE for byte in range(256)}


@pytest.fixture(scope="module")
def projector(tmp_path_factory):
    return write_model("idefics3", tmp_path_factory.mktemp("models")).with_name("mmproj-idefics3.gguf")


def write_sentencepiece_model(path, kinds):
    kinds = {"<unk>": Kind.UNKNOWN, **kinds}
    kinds |= {f"filler{i}": Kind.NORMAL for i in range(len(TOKENS) - len(kinds))}
    vocabulary = {"model": "llama", "tokens": list(kinds), "token_type": list(map(int, kinds.values()))}
    return write_tiny_model(path, n_embd=64, metadata={f"tokenizer.ggml.{k}": v for k, v in vocabulary.items()})


@pytest.mark.parametrize("kind", [Kind.CONTROL, Kind.USER_DEFINED])
def test_a_marker_of_either_kind_serves(projector, tmp_path, kind):
    with llama.Model(write_sentencepiece_model(tmp_path / "m.gguf", {"<image>": kind}), mmproj=projector) as model:
        assert "image" in model.modalities


@pytest.mark.parametrize("kinds", [BYTES, {}], ids=["bytes", "unknown"])
def test_tokens_that_only_look_like_markers_do_not(projector, tmp_path, kinds):
    with pytest.raises(llama.ModelFormatError, match="no token for '<image>'"):
        llama.Model(write_sentencepiece_model(tmp_path / "m.gguf", kinds), mmproj=projector)
