"""A file past each limit that the manual states is refused within a second, in a gigabyte of address space."""

import json
import struct
import zlib

import numpy as np
import pytest
import soundfile

import llama
from adapters.test_adapters import write_gguf_adapter
from grammar.test_constraints import chained
from hardening.processes import confined, linux_only
from media.case import write_model
from media.test_audio_files import flac_claiming, saved, tone
from memory.kinds import write_small_model
from support.checkpoints import change_config, write_checkpoint
from support.scripted_models import SENTENCEPIECE

pytestmark = linux_only

UINT32, STRING, ARRAY, I16, I32 = 4, 8, 9, 25, 26


@pytest.fixture
def write(tmp_path):
    def write_file(name, *parts):
        """A number among the parts is a hole of so many zeros, which takes no room on the disk."""
        with (tmp_path / name).open("wb") as file:
            for part in parts:
                file.seek(part, 1) if isinstance(part, int) else file.write(part)
            file.truncate()
        return str(tmp_path / name)

    return write_file


def check(setup, call, cases, seconds=1):
    """`cases` maps each argument of `call` to words of its error. `setup` imports what the first call would."""
    outcomes = confined(setup, {argument: f"{call}({argument!r})" for argument in cases})
    print(max((taken, name) for name, (_, taken) in outcomes.items()))
    assert {name: error for name, (error, _) in outcomes.items() if cases[name] not in error} == {}
    assert {name: taken for name, (_, taken) in outcomes.items() if taken > seconds} == {}


def head(n_tensors, n_keys):
    return b"GGUF" + struct.pack("<IQQ", 3, n_tensors, n_keys)


def text(raw):
    return struct.pack("<Q", len(raw)) + raw


def key(name, value):
    kind, raw = (UINT32, struct.pack("<I", value)) if isinstance(value, int) else (STRING, text(value))
    return text(name) + struct.pack("<I", kind) + raw


def array(name, kind, count):
    return text(name) + struct.pack("<IIQ", ARRAY, kind, count)


def tensor(name, *shape, kind=0, offset=0):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def test_gguf_files(write, tmp_path):
    def model(name, metadata):
        return str(write_small_model(tmp_path / name, metadata=metadata))

    many, long_name = 2**20 + 1, b"n" * 65536
    split = key(b"split.count", 65536), key(b"split.no", 0), key(b"split.tensors.count", 0)
    tokens = [*SENTENCEPIECE["tokenizer.ggml.tokens"][:-1], "<" * 1025]
    cases = {
        write("keys", head(0, many), 16 * many): "keys; the limit is 1048576",
        write("tensors", head(many, 0), 32 * many): "tensors; the limit is 1048576",
        write("key", head(0, 1), key(long_name, 0)): "the limit is 65535",
        write("name", head(1, 0), tensor(long_name, 8), 64): "the limit is 65535",
        write("array", head(0, 1), array(b"a", STRING, 2**26 + 1), 8 * (2**26 + 1)): "the limit is 67108864",
        write("late", head(0, 2), array(b"a", STRING, 2**24), 8 * 2**24, key(long_name, 0)): "the limit is 65535",
        write("string", head(0, 1), text(b"s"), struct.pack("<IQ", STRING, 2**30 + 1)): "the limit is 1073741824",
        write("dimensions", head(1, 0), tensor(b"t", 1, 1, 1, 1, 1), 64): "the limit is 4",
        write("weights", head(1, 0), tensor(b"t", 2**24, 2**24 + 1), 64): "impossible shape",
        write("parts", head(0, 3), *split): "split.count",
        write("alignment", head(0, 1), key(b"general.alignment", 2**25)): "alignment is 33554432",
        model("layers", {"llama.block_count": 4097}): "4096",
        model("head", {"llama.attention.key_length": 4098}): "4096",
        model("marker", SENTENCEPIECE | {"tokenizer.ggml.tokens": tokens}): "the limit is 1024",
    }
    check("import llama, llama.convert.resolve", "llama.Model", cases)


@pytest.mark.slow
def test_a_header_of_over_a_gibibyte(write):
    """Such a file cannot even be mapped in a gigabyte."""
    strings = (part for name in (b"a", b"b") for part in (text(name), struct.pack("<IQ", STRING, 2**29), 2**29))
    path = write("header", head(0, 2), *strings)
    with pytest.raises(llama.ModelFormatError, match="limit of 1073741824 bytes"):
        llama.Model(path)
    check("import llama, llama.convert.resolve", "llama.Model", {path: "OutOfMemoryError"})


@pytest.mark.slow
def test_checkpoints(write, tmp_path, monkeypatch):
    def checkpoint(name, **settings):
        write_checkpoint(tmp_path / name)
        change_config(tmp_path / name, **settings)
        return str(tmp_path / name)

    monkeypatch.setenv("LLAMA_ENGINE_CACHE", str(tmp_path / "cache"))
    cases = {
        checkpoint("vocabulary", vocab_size=2**22 + 1): "4194304",
        checkpoint("layers", num_hidden_layers=4097): "4096",
        checkpoint("head", head_dim=4098): "4096",
        checkpoint("config"): "limit of 100000000 bytes",
        checkpoint("tokenizer"): "limit of 100000000 bytes",
    }
    write("config/config.json", 2**31)
    write("tokenizer/tokenizer.json", 2**31)
    check("import llama, llama.convert.conversion", "llama.Model", cases)


@pytest.mark.slow
def test_constraints(write, path_of):
    """Each is about as large as a constraint's text may be."""

    def case(name, **options):
        return write(name, json.dumps(options).encode())

    setup = f"""
import llama, pathlib
model = llama.Model({str(path_of("full"))!r})
llama.Sampler(model, json_schema={{}})
def constrain(path):
    llama.Sampler(model, **json.loads(pathlib.Path(path).read_text()))
"""
    names = list(map(str, range(200_000)))
    cases = {
        case("parentheses", grammar="root ::= " + "(" * 4_000_000): "at most 256 deep",
        case("signs", grammar="root ::= [a]" + "?" * 4_000_000): "at most 4 repetitions",
        case("count", grammar="root ::= [a]{" + "9" * 4_000_000 + "}"): "at most 1000000000",
        case("instructions", grammar="root ::= " + "[^a]" * 1_000_000): "instructions",
        case("levels", json_schema='{"items":' * 400_000 + "{}" + "}" * 400_000): "more than 120 deep",
        case("chain", json_schema=chained(50_000)): "more than 400",
        case("list", json_schema={"anyOf": [{"$ref": f"#/anyOf/{i + 1}"} for i in range(50_000)]}): "more than 400",
        case("optional", json_schema={"properties": dict.fromkeys(names, True)}): "2000",
        case("required", json_schema={"required": names}): "2000",
        case("patterns", json_schema={"patternProperties": dict.fromkeys(names, True)}): "100 patterns",
        case("parts", json_schema={"allOf": [{"type": "null"}] * 200_000}): "more than 500",
        case("repetitions", regex="a?" * 2_000_000): "5000 repetitions",
        case("groups", regex="(a)" * 1_000_000): "5000 groups",
    }
    check(setup, "constrain", cases)


@pytest.mark.slow
def test_files_that_commands_read(write, tmp_path, path_of):
    setup = f"""
import contextlib, io, sys, llama.cli.app, llama.chat.turn, llama.constraints
def run(flag):
    with contextlib.redirect_stderr(errors := io.StringIO()), contextlib.suppress(SystemExit):
        sys.argv = ["llama", "cli", "-m", {str(path_of("full"))!r}, "-p", "Hi", "-n", "1", *flag.split("=")]
        llama.cli.app.main()
    raise ValueError(errors.getvalue())
"""
    huge = write("huge", 2**31)
    ranks = {"a": (4097, 64), "b": (64, 4097)}
    factors = {f"blk.0.attn_q.weight.lora_{side}": np.ones(shape, np.float32) for side, shape in ranks.items()}
    cases = {
        f"--grammar-file={write('grammar', b'root ::= [a] #'.ljust(2**22 + 1))}": "4194304",
        f"--json-schema-file={write('schema', json.dumps({'const': 'a' * 2**22}).encode())}": "4194304",
        f"--chat-template-file={write('template', b'{{ 1 }}'.ljust(2**20 + 1))}": "1048576",
        f"--grammar-file={huge}": "limit of 4,194,304",
        f"--json-schema-file={huge}": "limit of 4,194,304",
        f"--chat-template-file={huge}": "limit of 1,048,576",
        f"--lora={write_gguf_adapter(tmp_path / 'lora.gguf', factors)}": "the limit is 4096",
    }
    check(setup, "run", cases)


@pytest.mark.slow
def test_traces_and_comparisons(write):
    keys = key(b"general.type", b"routes"), key(b"routes.version", 1)
    tensors = tensor(b"tokens", 8, kind=I32), tensor(b"experts", 2**28 + 1, kind=I16, offset=32)
    trace = write("trace", head(2, 2), *keys, *tensors, 2**29 + 128)
    check("from llama.tools.routes import read_trace", "read_trace", {trace: "limit of 268435456 choices"})

    huge, plan = write("huge.png", 2**31), '[configs.a]\nmodel = "m.gguf"\n[tests.a]\n{}'.format
    cases = {
        huge: "larger than 1 MiB",
        write("prompt.toml", plan('prompt_file = "huge.png"').encode()): "larger than 16 MiB",
        write("image.toml", plan('images = ["huge.png"]').encode()): "larger than 16 MiB",
    }
    check("from llama.tools.compare import read_plan", "read_plan", cases)


def png(width, height):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(1000))) + chunk(b"IEND")


def chat_about(kind, path, n_ctx):
    return f"""
import llama, llama.media.audio, llama.media.images, soundfile
context = llama.Context(llama.Model({str(path)!r}), {n_ctx}, 1)
context.chat([{{"role": "user", "content": "Hi"}}], max_tokens=1)
def chat(file):
    context.chat([{{"role": "user", "content": [{{"type": {kind!r}, {kind!r}: file}}]}}], max_tokens=1)
"""


@pytest.mark.slow
def test_images(write, tmp_path):
    jpeg = b"\xff\xd8\xff\xc0" + struct.pack(">HBHHB3B", 11, 8, 16385, 16384, 1, 1, 17, 0) + b"\xff\xda\0\2"
    cases = {
        write("bytes", png(1, 1), 2**28): "limit of 256 MiB",
        write("area", png(8193, 8192)): "67,108,864",
        write("side", png(65537, 1)): "65,536 a side",
        write("halved", jpeg): "67,108,864",
        write("slow", b"P2 2049 2048 255 ", b"0 " * 1000): "limit of 4,194,304 pixels",
    }
    check(chat_about("image", write_model("idefics3", tmp_path), 4096), "chat", cases)


def silence(path, seconds, rate, *, is_stated=True):
    """It takes a few bytes for each second."""
    with soundfile.SoundFile(path, "w", rate, 1, format="FLAC", compression_level=0) as file:
        for _ in range(seconds):
            file.write(np.zeros(rate, np.int16))
    return str(path) if is_stated else restated(path, 0)


def restated(path, n_frames):
    with path.open("r+b") as file:
        file.seek(22)
        file.write(struct.pack(">I", n_frames))
    return str(path)


@pytest.mark.slow
def test_recordings(write, tmp_path):
    def claiming(name, n_frames, rate):
        write(name, saved(tone(seconds=0.01), rate, "FLAC"))
        return restated(tmp_path / name, n_frames)

    cases = {
        write("bytes", saved(tone()), 2**28): "limit of 256 MiB",
        write("minutes", flac_claiming(3601 * 16000)): "limit of 60 minutes",
        claiming("samples", 2**29 + 1, 192_000): "limit of 536,870,912 samples",
        write("slow", saved(tone(), 999)): "from 1000 to 768000",
        write("fast", saved(tone(), 768_001)): "from 1000 to 768000",
        claiming("tokens", 2**29, 192_000): "has 69907 tokens in 2796 seconds, and the context holds 2048",
        silence(tmp_path / "piped", 400, 8000, is_stated=False): "seconds, and the context holds 2048",
    }
    check(chat_about("audio", write_model("qwen2-audio", tmp_path), 2048), "chat", cases)


@pytest.mark.slow
def test_a_recording_that_hides_its_length_takes_time_to_refuse_but_little_memory(tmp_path):
    path = silence(tmp_path / "piped", 3601, 72_000, is_stated=False)
    check("from llama.media.audio import read_audio", "read_audio", {path: "limit of 60 minutes"}, seconds=60)
