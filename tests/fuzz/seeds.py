"""Writes the fuzzer's first inputs, and the sound files that its targets work with, from the tests' tiny models."""

import ctypes
import json
import math
import random
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np

from adapters.cases import CASES as ADAPTERS
from capi.binding import c, types
from capi.session import load_model, session
from families import case as families
from llama import gguf
from llama._native.gguf import Header
from llama.convert import convert, convert_adapter
from llama.convert.config import flattened, settings_of
from llama.convert.projector import _with_flat_lists
from llama.tools.imatrix_file import read_statistics, write_statistics
from llama.tools.routes import write_trace
from media import case as media
from routes.traces import random_trace
from speculation import heads
from support.tiny_models import RARER_TYPES, WEIGHT_TYPES, write_tiny_model
from text import schemes, vocabularies
from tools.test_imatrix_file import DOWN, ROUTER, UP, dat_bytes

PARTIAL = 1  # LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
TESTS = Path(__file__).parents[1]
TEXT = "The<|im_start|> </s>[SEP]" + "".join(vocabularies.samples(4, schemes.FRAGMENTS))
GRAMMARS = [
    (TESTS / "bench/json.gbnf").read_text(),
    'root ::= term (("+" | "*") term)*\nterm ::= [0-9]{1,3} | "(" root ")" # sums\n',
    'root ::= root "a" | other\nother ::= "the"? root "é" |\n',
    'root ::= <|im_start|> !<|im_end|>{,4} <[104]> . "\\x41\\u4e2d\\U0001F600"',
    "root ::= ([^\\n\\]а-я-] | [😀-😏]+ | (a*)*){2,}\r\na ::= ( | [ \\t] )",
    'root ::= "{" [a-z]* "}"\0^[\\s\\S]*?(\\{|<call\\b)(?:\\w+|\\d{2,3})?.$\0ab {cd}',
    'root ::= "=go" [0-9]+\0=go\0a =go12',
]

# A model for each kind of memory, so narrow that its states are mostly structure: the family's case, and new sizes.
NARROW = {"embedding_length": 16, "feed_forward_length": 8, "attention.head_count": 2, "attention.head_count_kv": 1}
HEADS = {"attention.key_length": 4, "attention.value_length": 4, "rope.dimension_count": 4}
SCANS = {"ssm.conv_kernel": 2, "ssm.inner_size": 4, "ssm.state_size": 2, "ssm.time_step_rank": 1, "ssm.group_count": 1}
KINDS = {
    "llama": NARROW | dict.fromkeys(HEADS, 32) | {"block_count": 1},
    "gemma3": NARROW | HEADS | {"block_count": 2, "attention.sliding_window": 8, "attention.sliding_window_pattern": 2},
    "mistral-window": NARROW | HEADS | {"block_count": 1, "attention.sliding_window": 5},
    "mixtral": NARROW | HEADS | {"block_count": 2},
    "mamba2": {"embedding_length": 16, "block_count": 1} | SCANS,
    "t5-flan": NARROW | HEADS | {"block_count": 1, "decoder_block_count": 1},
}
HYBRID = NARROW | HEADS | SCANS | {"embedding_length": 64}  # as wide as its projector's vectors


class Seeds:
    def __init__(self, folder, scratch):
        self.folder, self.scratch = folder, scratch

    def path(self, name):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def family(self, name):
        if not (path := self.scratch / f"{name}.gguf").exists():
            shapes = families.read_fixture(name)["shapes"]
            convert(
                families.all_cases()[name].write_checkpoint(self.scratch / name, shapes), path, "f32", progress=False
            )
        return path

    def header(self, name, source, changes=None):
        """A file without its weights. A model also loses its tokenizer, which is another target's."""
        file = gguf.read(source)
        metadata = {key: value for key, value in (file.metadata | (changes or {})).items() if value is not None}
        if tokens := metadata.pop("tokenizer.ggml.tokens", None):
            metadata[f"{metadata['general.architecture']}.vocab_size"] = len(tokens)
            dropped = r"tokenizer\.(chat_template|llama_engine|ggml\.(model|merges|token_type$))"
            metadata = {key: value for key, value in metadata.items() if not re.match(dropped, key)}
        gguf.write(path := self.path(f"gguf/{name}"), metadata, file.tensors)
        weights = sum(-(-tensor.data.size // 32) * 32 for tensor in file.tensors.values())
        path.write_bytes(path.read_bytes()[:-weights])

    def write_files(self):
        for name in families.all_cases():
            self.header(name, self.family(name))
        # Older files have no keys for latent heads, and other tensors, which the target gives them.
        older = {f"deepseek2.attention.{key}_length_mla": None for key in ("key", "value")}
        self.header("deepseek2-older", self.family("deepseek2-v2"), older)
        for name in heads.FAMILIES:
            self.header(f"head-{name}", heads.write_model(name, self.scratch / f"head-{name}"))
        for kind in WEIGHT_TYPES + RARER_TYPES:
            arch = "granitemoe" if kind.startswith(("MX", "Q4")) else "llama"
            sizes = {"n_layer": 1, "n_head": 4, "n_head_kv": 1, "n_expert": 2, "n_expert_used": 1}
            self.header(f"type-{kind}", write_tiny_model(self.scratch / kind, arch, kind, **sizes))
        for name in media.all_cases():
            (folder := self.scratch / f"media-{name}").mkdir()
            self.path(f"bases/media-{name}.gguf").write_bytes(media.write_model(name, folder).read_bytes())
            self.header(f"projector-{name}", next(folder.glob("mmproj*")), {"fuzz.base": f"media-{name}"})
        for name, case in ADAPTERS.items():
            self.path(f"bases/{case.base}.gguf").write_bytes(self.family(case.base).read_bytes())
            source = case.write(self.scratch / f"lora-{name}", self.scratch / case.base)
            path = convert_adapter(source, self.family(case.base), source.with_suffix(".gguf"), progress=False)
            self.header(f"adapter-{name}", path, {"fuzz.base": case.base})

    def write_unusual_keys(self):
        """Every key and tensor that the sources name, for the mutator to borrow those that no tiny model has."""
        values = {"positive": 1.0, "flag": True, "text": "none", "counts": [1] * 4, "flags": [True] * 4}
        for architecture, layer in ("llama", "model"), ("clip", "media"):
            keys = {"general.architecture": architecture, "general.alignment": 32}
            keys |= {f"split.{key}": 1 for key in ("no", "count", "tensors.count")}
            tensors, stem = {}, "v." if layer == "media" else ""
            for source in sorted((TESTS.parent / "native" / layer).rglob("*.[ch]*")):
                for name in re.findall(r'\{"(blk\.#\.[\w.]+)"', source.read_text()):
                    tensors[f"{stem}{name.replace('#', '0')}.weight"] = np.ones(1, "f4")
                for owner, getter, key in re.findall(r'(keys|builder)\.(\w+)\("([\w.]+)"', source.read_text()):
                    for side in ["vision.", "audio."] if owner == "builder" else [""]:
                        keys[f"{architecture}.{side}{key}"] = values.get(getter, 2)
            gguf.write(self.path(f"gguf/keys-{layer}"), keys, tensors)

    def write_configs(self):
        configs = {name: settings_of(families.read_fixture(name)["saved_config"]) for name in families.all_cases()}
        for name, case in media.all_cases().items():
            more = {"processor": dict(case.write_files.preprocessor), "projection_width": 64}
            configs[f"projector-{name}"] = flattened(dict(_with_flat_lists(json.loads(json.dumps(case.config | more)))))
        sources = "".join(path.read_text() for path in sorted((TESTS.parent / "native").glob("m[eo]d*/**/*.cpp")))
        names = re.findall(r'checkpoint\.(?:has|count|real|flag|alias)\("([\w.]+)"', sources)
        configs["unusual-keys"] = flattened(dict.fromkeys(names, 2) | {"keep_draft_head": True})
        for name, config in configs.items():
            gguf.write(self.path(f"config/{name}"), config.metadata(), {})

    def write_vocabularies(self):
        others = ["wordpiece", "unigram", "sentencepiece", "gemma3", "gemma4", "rwkv"]
        for index, scheme in enumerate(sorted([*vocabularies.FAMILIES, *others])):
            (folder := self.scratch / f"text-{scheme}").mkdir()
            if scheme in others:
                keys = schemes.keys_of(scheme, folder)
            else:
                pieces = vocabularies.byte_level_pieces()[:400]
                spec = vocabularies.byte_level_spec(scheme)
                spec["model"] |= {"vocab": {piece: i for i, piece in enumerate(pieces)}}
                spec["model"] |= {"merges": vocabularies.merges_of(pieces)}
                spec["added_tokens"] = [token | {"id": 400 + i} for i, token in enumerate(spec["added_tokens"])]
                keys = vocabularies.convert(folder, spec) | {"tokenizer.ggml.bos_token_id": np.uint32(400)}
            is_lossless = scheme not in (*others, *vocabularies.NFC_FAMILIES)
            vocabularies.write_gguf(self.path(f"vocabularies/{scheme}.{'lossless' if is_lossless else 'gguf'}"), keys)
            vocabularies.write_gguf(self.path(f"tokenizer/{scheme}"), keys | {"fuzz.text": TEXT})
            if scheme in others:
                published = schemes.as_published(keys) | {"fuzz.text": TEXT}
                vocabularies.write_gguf(self.path(f"tokenizer/{scheme}-published"), published, "phi3")
            for i, text in enumerate(vocabularies.samples(3, schemes.FRAGMENTS + vocabularies.MARKERS, index)):
                self.path(f"tokenizer/{scheme}-text-{i}").write_bytes(
                    bytes([index, 3 * index + i, *[i] * 6]) + text.encode()
                )
        write_dictionary(self.path("tokenizer.dict"), [*schemes.FRAGMENTS, *vocabularies.MARKERS, "<0x41>", "##"])

    def write_grammars(self):
        for i, grammar in enumerate(GRAMMARS):
            walk = b"" if "\0" in grammar else b"\0\0" + random.Random(i).randbytes(24)
            self.path(f"grammar/{i}").write_bytes(grammar.encode() + walk)
        words = ["root", " ::= ", " | ", "\nx ::= ", " x ", '"a"', "[^a-z]", "{2,3}", "{1000}", "(", ")*", "<[7]>"]
        write_dictionary(self.path("grammar.dict"), words)

    def narrowed(self, name, source, sizes):
        file, header, rng = gguf.read(source), Header(), np.random.default_rng(0)
        architecture = file.metadata["general.architecture"]
        metadata = file.metadata | {f"{architecture}.{key}": np.uint32(size) for key, size in sizes.items()}
        for key, value in metadata.items():
            header.set(key, value)
        shapes = {each.name: each.shape[::-1] for each in header.layout() if not each.optional}
        tensors = {name: rng.normal(size=shape) / math.sqrt(shape[-1]) for name, shape in shapes.items()}
        tensors |= {name: -abs(values) for name, values in tensors.items() if name.endswith("ssm_a")}
        gguf.write(self.path(f"models/{name}.gguf"), metadata, {n: v.astype("f4") for n, v in tensors.items()})

    def write_models(self):
        for name, sizes in KINDS.items():
            self.narrowed(name, self.family(name), sizes)
        self.narrowed("hybrid", self.scratch / "head-qwen35.gguf", HYBRID)
        self.narrowed("seeing", self.folder / "bases/media-qwen35.gguf", HYBRID)
        shutil.copy(next(self.scratch.glob("media-qwen35/mmproj*")), self.path("projectors/seeing.gguf"))
        keys = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
        factors = {"a": np.ones((2, 16), "f4"), "b": np.eye(8, 2, dtype="f4")}
        tensors = {f"blk.0.ffn_up.weight.lora_{name}": factor for name, factor in factors.items()}
        gguf.write(self.path("adapters/llama.gguf"), keys, tensors)

    def write_states(self):
        for path in sorted(self.folder.glob("models/*")):
            projector = self.folder / "projectors" / path.name
            model = load_model(path, device=b"cpu", mmproj=bytes(projector) if projector.exists() else None)
            for length, kv_type in (3, c.TYPE_F16), (70, c.TYPE_Q8_0 if path.stem == "llama" else c.TYPE_F16):
                with session(model, n_ctx=256, n_seq_max=3, n_threads=1, type_k=kv_type, type_v=kv_type) as running:
                    fill(running, model, length)
                    for kind, scope in {"all": (), "one": (1,), "recent": (1, PARTIAL)}.items():
                        self.path(f"state/{path.stem}-{length}-{kind}").write_bytes(running.save(*scope))
            c.model_free(model)

    def write_calls(self):
        for i in range(64):
            chance = random.Random(i)
            self.path(f"calls/{i}").write_bytes(bytes([i]).ljust(24, b"\0") + chance.randbytes(24 * (4 + i % 20)))

    def write_tool_files(self):
        self.path("imatrix/gguf").write_bytes((TESTS / "tools/small.imatrix").read_bytes())
        self.path("imatrix/dat").write_bytes(dat_bytes({DOWN: range(9), ROUTER: [1, 2], UP: range(6)}))
        # These two fit the model that the target quantizes.
        sizes = {"n_layer": 1, "n_embd": 32, "n_ff": 32, "n_head": 1, "n_head_kv": 1, "n_expert": 2, "n_expert_used": 1}
        write_tiny_model(self.path("quantized/model.gguf"), "granitemoe", **sizes)
        entries = {DOWN: range(64), ROUTER: range(32), UP: range(64), "blk.0.attn_q.weight": range(32)}
        self.path("imatrix/fitting-dat").write_bytes(dat_bytes(entries))
        write_statistics(read_statistics(self.path("imatrix/fitting-dat")), self.path("imatrix/fitting-gguf"))

        self.path("trace/version-1").write_bytes((TESTS / "routes/version-1.routes").read_bytes())
        for i, shape in enumerate([(2, 1, 2, 1), (6, 2, 8, 2), (12, 3, 5, 4)]):
            write_trace(random_trace(np.random.default_rng(i), *shape), self.path(f"trace/random-{i}"))


def fill(running, model, length):
    """Two sequences that share their start and have checkpoints. After an image, a state has version 2."""
    tokens = np.arange(length, dtype=np.int32)
    if c.model_has_encoder(model):
        assert c.encode(running.context, c.batch_get_one(tokens.ctypes.data, length)) == 0
    if image := c.media_init_from_image(model, bytes(3 * 64 * 64), 64, 64, 4):
        place = types["llama_media_place"](media=image)
        batch = c.batch_get_one(c.media_tokens(image), c.media_n_tokens(image))
        assert c.decode_media(running.context, batch, ctypes.byref(place), 1) == 0
        c.media_free(image)
    running.extend(tokens)
    c.memory_seq_checkpoint(running.memory, 0)
    c.memory_seq_cp(running.memory, 0, 1, -1, -1)
    assert running.decode([1, 2, 3], seqs=[[0], [0], [1]]) == 0


def write_dictionary(path, words):
    path.write_text("".join('"{}"\n'.format("".join(f"\\x{byte:02x}" for byte in word.encode())) for word in words))


def write_seeds(folder):
    with tempfile.TemporaryDirectory() as scratch:
        seeds = Seeds(folder, Path(scratch))
        seeds.write_files()
        seeds.write_unusual_keys()
        seeds.write_configs()
        seeds.write_vocabularies()
        seeds.write_grammars()
        seeds.write_models()
        seeds.write_states()
        seeds.write_calls()
        seeds.write_tool_files()
