"""Tiny models that take images or audio, as cases of tests/families. Their outputs are the logits of a whole prompt."""

import importlib
import json
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from families.case import SMALL, Case
from families.tasks import Decoder, assert_same_bits
from support.checkpoints import TOKENS, write_tokenizer

HERE = Path(__file__).parent


def picture(width, height, seed=0):
    """Waves and noise, so that both a pixel's place and the filter matter."""
    y, x, channel = np.ogrid[:height, :width, :3]
    noise = (np.random.PCG64(seed).random_raw(height * width * 3) % 96).reshape(height, width, 3)
    return (80 + 79 * np.sin(x / (3 + channel) + y / (7 - 2 * channel) + seed) + noise).astype(np.uint8)


@dataclass(frozen=True)
class Looking(Decoder):
    """A prompt with images of these widths and heights. Other kinds of input override the methods that differ."""

    auto_class: str = "AutoModelForImageTextToText"
    marker: str = "<image>"
    sizes: Sequence[tuple[int, int]] = ((90, 50), (23, 61))
    kind = "image"

    @property
    def items(self):
        return [picture(*size, seed) for seed, size in enumerate(self.sizes)]

    @property
    def text(self):
        return "See " + "".join(f"{self.marker}, then " for _ in self.items) + "tell the difference."

    def inputs(self, folder):
        """The arguments of transformers' model."""
        import transformers
        from PIL import Image

        processor = transformers.AutoProcessor.from_pretrained(folder)
        return processor(text=[self.text], images=[list(map(Image.fromarray, self.items))], return_tensors="pt")

    def forward(self, model, _):
        return model(**self.inputs(model.name_or_path), use_cache=False).logits[0]

    def handles(self, model):
        from llama._native.media import MediaHandle

        return [MediaHandle.image(model._handle, item) for item in self.items]

    def prompt(self, model):
        """Its tokens, and its media by their places."""
        from llama._native.media import media_marker

        marker, padding = media_marker(model._handle, self.kind)
        first, *rest = self.text.replace(marker, padding + marker + padding).split(marker)
        tokens, media = array("i", model.tokenize(first, add_special=False)), {}
        for handle, text in zip(self.handles(model), rest, strict=True):
            media[len(tokens)] = handle
            tokens += handle.tokens + array("i", model.tokenize(text, add_special=False))
        return tokens, media

    def ours(self, path, *, n_threads=1, n_ubatch=512, step=1 << 30, **loading):
        import llama

        with llama.Model(path, **loading) as model:
            tokens, media = self.prompt(model)
            with llama.Context(model, len(tokens), n_threads, n_ubatch=n_ubatch) as context:
                context._handle.place(0, media)
                logits, begin = [], 0
                while begin < len(tokens):
                    end = min(begin + step, len(tokens))
                    end = max(at + handle.next_cut(end - at) for at, handle in media.items())
                    logits += context._handle.advance({0: tokens[begin:end]}, {0: end - begin})
                    begin = end
                return np.concatenate(logits)

    def check_same_bits(self, path, expected):
        assert_same_bits(self.ours(path, n_threads=3, n_ubatch=3, repack=False), expected)
        assert_same_bits(self.ours(path, n_threads=2, step=5), expected)


@dataclass(frozen=True)
class Files:
    """Writes what a checkpoint has beside its config and weights."""

    markers: Sequence[str]  # They follow the usual tokens.
    preprocessor: Mapping
    processor: Mapping = field(default_factory=dict)
    tokenizer: Mapping = field(default_factory=dict)

    def id_of(self, marker):
        return len(TOKENS) + self.markers.index(marker)

    @property
    def text_config(self):
        return SMALL | {"vocab_size": len(TOKENS) + len(self.markers), "max_position_embeddings": 4096}

    def __call__(self, folder):
        write_tokenizer(folder, self.markers)
        settings = json.loads((folder / "tokenizer_config.json").read_text())
        settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<|endoftext|>", **self.tokenizer}
        for name, content in (
            ("tokenizer", settings),
            ("preprocessor", self.preprocessor),
            ("processor", self.processor),
        ):
            (folder / f"{name}_config.json").write_text(json.dumps(content))


def media_case(config, files, task, weights=None, **options):
    """A convolution's weights are scaled by all its inputs, and a table of positions is as large as the patches."""
    usual = {
        r"patch_embed.*weight|conv\d\.weight": lambda noise: noise / np.sqrt(noise[0].size),
        r"pos(ition)?_embed|embed_positions": lambda noise: 0.5 * noise,
    }
    return Case(config, write_files=files, task=task, weights={**(weights or {}), **usual}, **options)


def all_cases():
    modules = (importlib.import_module(f"media.cases.{path.stem}") for path in sorted(HERE.glob("cases/*.py")))
    return {name: case for module in modules for name, case in module.CASES.items()}


def fixture_path(name):
    return HERE / "fixtures" / f"{name}.json"


def write_checkpoint(name, folder):
    return all_cases()[name].write_checkpoint(folder, json.loads(fixture_path(name).read_text())["shapes"])


def write_model(name, folder, weight_type="f32"):
    """Returns the path of a case's GGUF file, which has its projector beside it. Its template is ChatML."""
    from llama.convert import convert

    return convert(write_checkpoint(name, folder / name), folder / f"{name}.gguf", weight_type, progress=False)
