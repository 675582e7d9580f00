"""Recordings of every kind, as one channel of floats."""

import base64
import io
import struct
import sys
import wave
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from llama.errors import LlamaError
from llama.media import audio
from llama.media.audio import read_audio


def tone(rate=16000, seconds=0.5, pitch=440):
    return (0.4 * np.sin(2 * np.pi * pitch * np.arange(int(rate * seconds)) / rate)).astype(np.float32)


def saved(samples, rate=16000, form="WAV", subtype=None, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=form, **options)
    return file.getvalue()


def assert_reads(source, expected, rate=16000, tolerance=1e-4):
    sound = read_audio(source)
    assert (sound.rate, sound.samples.dtype, sound.samples.shape) == (rate, np.float32, expected.shape)
    assert sound.samples.flags.c_contiguous
    assert np.abs(sound.samples - expected).max() <= tolerance


def flac_claiming(n_frames):
    data = bytearray(saved(tone(), form="FLAC"))
    data[22:26] = struct.pack(">I", n_frames)
    return bytes(data)


def test_every_source_gives_the_same_samples(tmp_path):
    with wave.open(str(path := tmp_path / "tone.raw"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((tone() * 32768).astype("<i2").tobytes())
    data = path.read_bytes()
    for source in path, str(path), data, io.BytesIO(data), f"data:audio/wav;base64,{base64.b64encode(data).decode()}":
        assert_reads(source, tone())


@pytest.mark.parametrize(
    ("form", "subtype", "rate", "tolerance"),
    [
        ("WAV", "PCM_U8", 8000, 0.01),
        ("WAV", "ULAW", 8000, 0.02),
        ("WAV", "PCM_24", 96000, 1e-6),
        ("WAV", "FLOAT", 11025, 1e-6),
        ("FLAC", None, 44100, 1e-4),
        ("AIFF", None, 22050, 1e-4),
        ("CAF", None, 22050, 1e-4),
        ("MP3", None, 44100, 0.05),
        ("OGG", "VORBIS", 32000, 0.05),
    ],
)
def test_stereo_is_mixed_in_every_format(form, subtype, rate, tolerance):
    left, right = tone(rate), tone(rate, pitch=660)
    assert_reads(saved(np.stack([left, right], 1), rate, form, subtype), (left + right) / 2, rate, tolerance)


def test_blocks_of_an_mp3_join_without_a_click(monkeypatch):
    data = saved(tone(seconds=2), form="MP3")
    monkeypatch.setattr(audio, "_BLOCK", 5000)
    assert_reads(data, soundfile.read(io.BytesIO(data))[0], tolerance=1e-5)


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_an_mp3_whose_first_frame_misleads_is_read_to_its_end(rate):
    loud_then_quiet = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, rate // 2), np.zeros(3 * rate)])
    data = saved(loud_then_quiet, rate, "MP3", bitrate_mode="VARIABLE", compression_level=0)
    untagged = data[data.index(data[:2], 100) :]
    beginning = soundfile.read(io.BytesIO(untagged))[0]
    assert len(beginning) < len(loud_then_quiet)
    for tag in b"", b"ID3\3\0\0\0\0\1\0" + bytes(128):
        samples = read_audio(tag + untagged).samples
        assert 0 <= len(samples) - len(loud_then_quiet) < 3 * 1152
        assert np.abs(samples[: len(beginning)] - beginning).max() < 1e-4


def test_files_that_were_written_to_a_pipe_do_not_know_their_length():
    wav = bytearray(saved(tone()))
    wav[4:8] = wav[40:44] = b"\xff" * 4
    assert_reads(wav, tone())
    assert_reads(flac_claiming(0), tone())


def test_arrays_in_the_usual_layouts_and_types():
    samples = tone()
    six = np.stack([samples] * 6)
    integers = (samples * 2**15).astype(np.int16), (samples * 2**31).astype(np.int32)
    for array in samples, samples.astype(float), samples.tolist(), six, six.T, samples[None], *integers:
        assert_reads((array, 16000), samples)
    assert_reads(((samples * 128 + 128).astype(np.uint8), 16000), samples, tolerance=0.01)
    for source in (16000, samples), [samples, 16e3], {"array": samples, "sampling_rate": np.int64(16000)}:
        assert_reads(source, samples)


def test_floats_on_another_scale_are_brought_down():
    assert_reads((tone() * 32768, 16000), tone() / 0.4)
    assert_reads((tone() * 3, 16000), tone() * 3)


@pytest.mark.parametrize("form", ["WAV", "FLAC", "MP3", "AIFF", "OGG"])
def test_a_file_that_is_cut_short(form):
    data = saved(np.random.default_rng(0).uniform(-0.5, 0.5, 64000), form=form)
    for length in 30, len(data) * 2 // 3:
        with pytest.raises(ValueError, match="cut short"):
            read_audio(data[:length])


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        (b"", ValueError, "file is empty"),
        (saved(np.zeros(0)), ValueError, "audio is empty"),
        (b"Hello, this is some text.", ValueError, "not audio of a known format"),
        (b"\x89PNG\r\n", ValueError, "is PNG, and audio must be"),
        (b"\0\0\0\x20ftypM4A ", ValueError, "is M4A"),
        (flac_claiming(2**32 - 1), ValueError, "limit of 60 minutes"),
        (saved(tone(), rate=1), ValueError, "sample rate must be from 1000"),
        (saved(np.array([0, np.inf]), subtype="FLOAT"), ValueError, "not finite"),
        ("http://example.invalid/a.wav", ValueError, "never fetched"),
        (tone(), TypeError, r"\(samples, rate\), not ndarray"),
        ((tone(), 16.5), TypeError, "sample rate must be an integer"),
        ((np.zeros(0), 16000), ValueError, "empty"),
        ((np.zeros((100, 100)), 16000), ValueError, r"not \(100, 100\)"),
        ((np.array([0, np.nan]), 16000), ValueError, "not finite"),
        ((np.zeros(9, np.int64), 16000), TypeError, "not int64"),
        ((np.broadcast_to(0.0, (2**27, 8)), 48000), ValueError, "over all its channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes(source, error, words):
    with pytest.raises(error, match=words):
        read_audio(source)


def test_the_limit_holds_for_a_file_of_unknown_length(monkeypatch):
    monkeypatch.setattr(audio, "MAX_SAMPLES", 5000)
    with pytest.raises(ValueError, match="limit of 5,000 samples"):
        read_audio(flac_claiming(0))


def test_only_files_need_the_extra(monkeypatch):
    data = saved(tone())
    monkeypatch.setitem(sys.modules, "soundfile", None)
    assert_reads((tone(), 16000), tone())
    with pytest.raises(LlamaError, match=r"pip install '\.\[audio\]'"):
        read_audio(data)


FILES = [saved(tone(seconds=0.1), form=form) for form in ("WAV", "FLAC", "MP3", "OGG", "AIFF")]


@pytest.mark.filterwarnings("error")
@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(FILES), st.dictionaries(st.integers(0, 200), st.integers(0, 255), min_size=1, max_size=4))
def test_damage_gives_samples_or_a_value_error(file, changes):
    data = bytearray(file)
    for place, byte in changes.items():
        data[place] = byte
    with suppress(ValueError):
        assert np.isfinite(read_audio(data).samples).all()
