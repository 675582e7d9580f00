import gguf
import pytest

import llama
from memory.kinds import KINDS, assert_same_bits, write_small_model

TOKENS = list(range(20, 120))


def test_a_state_replaces_only_an_empty_file_or_a_state(tmp_path):
    model = write_small_model(tmp_path / "model.gguf")
    context = llama.Context(llama.Model(model), 64, 1)
    other = tmp_path / "other"
    other.write_text("LLM")
    for path in (model, other):
        before = path.read_bytes()
        with pytest.raises(ValueError, match="not a saved state"):
            context.save_state(path)
        assert path.read_bytes() == before
    other.write_text("")
    context.save_state(other)
    context.save_state(other, 0)
    context.load_state(other, 0)


@pytest.mark.parametrize("kind", KINDS)
def test_generation_does_not_reuse_edited_memory(model_of, kind):
    context = llama.Context(model_of(kind), 512, 1, n_seq_max=2)
    context.decode(TOKENS, seq=1)
    context.remove(5, 40, seq=1)
    context.copy_sequence(1, 0)
    prompt = [*context.tokens(), 5]
    assert context.generate(prompt, max_tokens=1).usage.cached_tokens <= 5
    fresh = llama.Context(model_of(kind), 512, 1).decode([*prompt, 6])
    assert_same_bits(context.decode([6]), fresh)
    assert context.generate([*prompt, 6, 7], max_tokens=1).usage.cached_tokens == len(prompt) + 1


@pytest.mark.parametrize("kind", KINDS)
def test_truncating_returns_to_an_edited_state(model_of, kind):
    context = llama.Context(model_of(kind), 512, 1)
    context.decode(TOKENS)
    context.remove(5, 40)
    first = context.decode([5])
    context.truncate(65)
    assert_same_bits(context.decode([5]), first)


@pytest.mark.parametrize(("kind", "name"), [("adapter", "a LoRA adapter"), ("imatrix", "an importance matrix")])
def test_a_file_that_is_no_model_is_named(tmp_path, kind, name):
    writer = gguf.GGUFWriter(tmp_path / "other.gguf", "llama")
    writer.add_type(kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with pytest.raises(llama.ModelFormatError, match=name):
        llama.Model(tmp_path / "other.gguf")
