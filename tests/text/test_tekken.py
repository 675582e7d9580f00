import base64
import json
from importlib import resources

import numpy as np
import pytest
import soundfile
from safetensors.numpy import load_file, save_file

import llama
from llama.chat.template import ChatTemplate
from llama.convert import convert
from llama.convert.vocabulary import read_vocabulary
from llama.convert.vocabulary_rules import TEKKEN
from media.case import write_checkpoint
from media.cases.audio import sound
from text import vocabularies as v

SPECIAL = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]
[TOOL_CALLS] <pad> [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT] [AUDIO] [BEGIN_AUDIO] [PREFIX] [SUFFIX]""".split()  # noqa: SIM905
LEARNED = [*(bytes([byte]) for byte in range(256)), b"bc", b"ab", b"abc", b" \xc3", b"xyz", b"zz"]
CONFIG = {"pattern": TEKKEN, "default_vocab_size": 281, "default_num_special_tokens": 20, "version": "v7"}
SPEC = {
    "config": CONFIG,
    "vocab": [{"rank": i, "token_bytes": base64.b64encode(data).decode()} for i, data in enumerate(LEARNED)],
    "special_tokens": [{"rank": i, "token_str": name, "is_control": True} for i, name in enumerate(SPECIAL)],
}
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}}]
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "add", "arguments": {"a": 1, "b": "é"}}}
TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": [{"type": "text", "text": "Add"}, {"type": "text", "text": "these."}]},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "abcdefghi", "content": "3"},
]


def load(folder, spec=SPEC):
    (folder / "tekken.json").write_text(json.dumps(spec))
    keys = read_vocabulary(folder, spec["config"]["default_vocab_size"])
    return llama.Model(v.write_gguf(folder / "vocab.gguf", keys), vocab_only=True)


def prompt_of(model, messages, tools=None):
    return ChatTemplate.of(model._handle).render(messages, {"tools": tools}).text


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("abcab", [b"abc", b"ab"]),
        ("xyz é\n", [b"xyz", b" \xc3", b"\xa9", b"\n"]),
        ("zz", [b"z", b"z"]),  # That token is beyond the vocabulary's size.
    ],
)
def test_learned_tokens_follow_the_special_ones(tmp_path, text, pieces):
    assert load(tmp_path).tokenize(text) == [1, *(20 + LEARNED.index(piece) for piece in pieces)]


def test_the_chat_format_is_that_of_the_version(tmp_path):
    model = load(tmp_path)
    parts = [{"type": "audio"}, {"type": "text", "text": "Who?"}]
    assert prompt_of(model, [*TALK[:3], {"role": "user", "content": parts}]) == (
        "<s>[SYSTEM_PROMPT]Be brief.[/SYSTEM_PROMPT][INST]Hi[/INST]Hello.</s>[INST][BEGIN_AUDIO][AUDIO]Who?[/INST]"
    )
    assert model.is_eog(2)


def test_another_version_gets_no_template(tmp_path):
    assert load(tmp_path, SPEC | {"config": CONFIG | {"version": "v13"}}).chat_template is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"config": CONFIG | {"pattern": r"\w+"}}, "unsupported pattern"),
        ({"config": CONFIG | {"default_vocab_size": 999}}, "979 learned tokens, and lists 262"),
        ({"config": CONFIG | {"default_num_special_tokens": 10**12}}, "special tokens, and lists 18"),
        ({"special_tokens": None}, "without special_tokens"),
        ({"vocab": SPEC["vocab"][::-1]}, "a token of rank 0"),
        ({"vocab": [{"rank": 0, "token_bytes": "é"}, *SPEC["vocab"][1:]]}, "a token of rank 0"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, change, message):
    with pytest.raises(llama.ModelFormatError, match=message):
        load(tmp_path, SPEC | change)


@pytest.mark.peers
def test_texts_and_chats_have_the_tokens_that_mistral_common_gives(tmp_path):
    """On the real vocabulary that it ships, stated as Voxtral's file states it."""
    tokenizers = pytest.importorskip("mistral_common.tokens.tokenizers.mistral")
    from mistral_common.protocol.instruct.request import ChatCompletionRequest

    spec = json.loads((resources.files("mistral_common") / "data/tekken_240718.json").read_bytes())
    spec |= {"config": spec["config"] | {"version": "v7"}, "special_tokens": SPEC["special_tokens"]}
    model, peer = load(tmp_path, spec), tokenizers.MistralTokenizer.from_file(tmp_path / "tekken.json")

    random = np.random.default_rng(0)
    fragments = [*v.FRAGMENTS, *model.detokenize(random.integers(1000, 131072, 5000).tolist()).split(" ")]
    for _ in range(3000):
        text = "".join(fragments[i] for i in random.integers(len(fragments), size=8))
        assert model.tokenize(text) == peer.instruct_tokenizer.tokenizer.encode(text, bos=True, eos=False), text

    for messages, tools in (TALK[1:2], None), (TALK[:4], None), (TALK, TOOLS):
        expected = peer.encode_chat_completion(ChatCompletionRequest(messages=messages, tools=tools)).tokens
        assert model.tokenize(prompt_of(model, messages, tools), add_special=False, parse_special=True) == expected


def test_a_voxtral_checkpoint_chats_about_a_sound_as_it_is_published(tmp_path):
    folder = write_checkpoint("voxtral", tmp_path / "checkpoint")
    for file in folder.glob("tokenizer*"):
        file.unlink()
    config = json.loads((folder / "config.json").read_text())
    tensors = load_file(folder / "model.safetensors")
    n_vocab, size = config["text_config"]["vocab_size"], CONFIG["default_vocab_size"]
    grown = {name: np.resize(t, (size, t.shape[1])) for name, t in tensors.items() if len(t) == n_vocab}
    save_file(tensors | grown, folder / "model.safetensors")
    config["text_config"] |= {"vocab_size": size, "bos_token_id": 1, "eos_token_id": 2}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tekken.json").write_text(json.dumps(SPEC))

    soundfile.write(tmp_path / "sound.wav", sound(8000), 8000)
    parts = [{"type": "audio", "audio": tmp_path / "sound.wav"}, {"type": "text", "text": "abc"}]
    with (
        llama.Model(convert(folder, tmp_path / "model.gguf", progress=False)) as model,
        llama.Context(model, 512) as ctx,
    ):
        reply = ctx.chat([{"role": "user", "content": parts}], max_tokens=1)
    assert reply.usage.prompt_tokens == len(["<s>", "[INST]", "[BEGIN_AUDIO]", "abc", "[/INST]"]) + 375
