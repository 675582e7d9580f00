"""Whisper's encoder on sounds of any length and rate, and on its real weights."""

import json
import shutil
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
import soundfile
from safetensors.numpy import load_file, save_file

import llama
from capi.binding import c
from capi.session import load_model, new_context
from llama._native.media import MediaHandle
from llama.convert import convert
from media.case import write_checkpoint, write_model
from media.cases.audio import CHUNK, RATE, VOXTRAL, VOXTRAL_CONFIG, sound
from peers.tools import run_llama_cpp_tool

NAMES = ["qwen2-audio", "voxtral"]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return {name: write_model(name, tmp_path_factory.mktemp("audio")) for name in NAMES}


def encode(path, samples, rate=RATE):
    samples = np.ascontiguousarray(samples, np.float32)
    with ExitStack() as stack:
        model = load_model(path, mmproj=bytes(path.with_name(f"mmproj-{path.name}")))
        assert model, c.last_error()
        stack.callback(c.model_free, model)
        stack.callback(c.free, context := new_context(model, n_ctx=64, n_threads=2, n_threads_batch=2))
        stack.callback(c.media_free, media := c.media_init_from_audio(model, samples.ctypes.data, len(samples), rate))
        assert media, c.last_error()
        vectors = np.empty((c.media_n_vectors(media), c.model_n_embd_inp(model)), np.float32)
        assert c.media_encode(context, media, vectors.ctypes.data) == c.STATUS_OK, c.last_error()
        return vectors


def error_of(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize(
    ("n_samples", "rate", "n_for_qwen", "n_for_voxtral"),
    [
        (1, RATE, 1, 375),
        (1, 768_000, 1, 375),
        (960, RATE, 1, 375),
        (961, RATE, 2, 375),
        (CHUNK, RATE, 750, 375),
        (CHUNK + 1, RATE, 751, 750),
        (61_000, 1000, 1525, 1125),
        (44_101, 44_101, 25, 375),
    ],
)
def test_every_sample_is_in_a_vector(paths, n_samples, rate, n_for_qwen, n_for_voxtral):
    counts = [len(encode(paths[name], sound(n_samples), rate)) for name in NAMES]
    assert counts == [n_for_qwen, n_for_voxtral]


@pytest.mark.parametrize("name", NAMES)
def test_a_later_chunk_is_heard_as_a_first_one_would_be(paths, name):
    speech = np.pad(sound(20_000), (400, 0))
    alone = encode(paths[name], speech)
    assert error_of(encode(paths[name], np.pad(speech, (2 * CHUNK, 0)))[-len(alone) :], alone) < 1e-6


@pytest.mark.parametrize("rate", [8000, 22_050, 44_100, 47_999, 192_000])
def test_the_rate_does_not_matter(paths, rate):
    def chord(rate):
        time = np.arange(rate) / rate
        return sum(np.sin(2 * np.pi * hertz * time) for hertz in (220, 1310, 3500)) * np.sin(np.pi * time) ** 4 / 3

    path = paths["qwen2-audio"]
    assert error_of(encode(path, chord(rate), rate), encode(path, chord(RATE))) < 1e-3


def test_silence_and_the_loudest_samples_give_finite_vectors(paths):
    for level in (0, 3e38):
        assert np.isfinite(encode(paths["qwen2-audio"], np.full(5000, level))).all()


def test_tokens_are_counted_without_encoding(paths):
    with llama.Model(paths["voxtral"]) as model:
        handle = MediaHandle.audio(model._handle, np.zeros(3600 * 1000, np.float32), 1000)
        assert (len(handle.tokens), handle.n_encoded) == (1 + 120 * 375, 0)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("preprocessor_config.json", {"hop_length": 128}, "another processor.hop_length than 160"),
        ("config.json", {"projector_hidden_act": "relu"}, "the activation 'relu'"),
    ],
)
def test_another_front_end_or_head_is_left_out(tmp_path, caplog, file, change, message):
    path = write_checkpoint("voxtral", tmp_path / "checkpoint") / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    convert(path.parent, tmp_path / "model.gguf", progress=False)
    assert message in caplog.text
    assert not list(tmp_path.glob("mmproj*"))


@pytest.mark.peers
@pytest.mark.parametrize("weight_type", ["f16", "bf16", "q8_0"])
@pytest.mark.parametrize("name", NAMES)
def test_llama_cpp_runs_our_files(tmp_path, name, weight_type):
    path = write_model(name, tmp_path, weight_type)
    soundfile.write(tmp_path / "sound.wav", sound(RATE), RATE)
    files = "-m", path, "--mmproj", path.with_name(f"mmproj-{path.name}"), "--audio", tmp_path / "sound.wav"
    run_llama_cpp_tool("llama-mtmd-cli", *files, "-p", "What is it?", "-n", 4, "-t", 1, "--no-warmup")


@pytest.fixture(scope="module")
def whisper():
    transformers = pytest.importorskip("transformers")
    classes = transformers.WhisperProcessor, transformers.WhisperForConditionalGeneration
    return [kind.from_pretrained("openai/whisper-tiny") for kind in classes]


@pytest.fixture(scope="module")
def whisper_path(whisper, tmp_path_factory):
    """A Voxtral with that encoder. Its head passes the rows through, since gelu(x) - gelu(-x) = x."""
    import transformers

    encoder, folder = whisper[1].model.encoder, tmp_path_factory.mktemp("whisper")
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 4, "num_attention_heads": 6}
    config = transformers.VoxtralConfig(
        audio_config=VOXTRAL_CONFIG["audio_config"] | sizes,
        text_config=VOXTRAL_CONFIG["text_config"] | {"hidden_size": 3072},
    )
    model = transformers.VoxtralForConditionalGeneration(config)
    model.model.audio_tower.load_state_dict(encoder.state_dict())
    model.save_pretrained(folder)
    both_signs = np.kron([[1], [-1]], np.eye(1536))
    heads = {"linear_1.weight": both_signs, "linear_2.weight": np.pad(both_signs.T, [(0, 1536), (0, 0)])}
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        tensor[:] = heads.get(name.partition("multi_modal_projector.")[2], tensor)
    save_file(tensors, folder / "model.safetensors")
    VOXTRAL(folder)
    return convert(folder, folder / "whisper.gguf", "f16", progress=False)


@pytest.mark.peers
@pytest.mark.network
@pytest.mark.parametrize("rate", [RATE, 8000, 44_100])
def test_the_encoder_matches_whisper_tiny(whisper, whisper_path, tmp_path, rate):
    """transformers gets other rates through soxr, as from librosa."""
    import torch
    from transformers.modeling_outputs import BaseModelOutput

    soxr = pytest.importorskip("soxr")
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")
    text = "The weather is cold today, so we will stay at home and read a book about the history of the world."
    subprocess.run(["espeak-ng", "-s", "140", "-w", tmp_path / "speech.wav", text], check=True)
    samples = soxr.resample(*soundfile.read(tmp_path / "speech.wav", dtype="float32"), rate)

    processor, model = whisper
    features = processor(soxr.resample(samples, rate, RATE), sampling_rate=RATE, return_tensors="pt").input_features
    with torch.no_grad():
        expected = model.model.encoder(features).last_hidden_state[0].numpy()
    ours = encode(whisper_path, samples, rate)[:, :1536].reshape(expected.shape)
    heard, wanted = (
        model.generate(encoder_outputs=BaseModelOutput(torch.tensor(rows)[None]), language="en")[0].tolist()
        for rows in (ours, expected)
    )
    print(f"{rate} Hz: relative error {error_of(ours, expected):.1e}, heard as {processor.decode(heard)!r}")
    assert error_of(ours, expected) < 2e-3
    assert heard == wanted
