"""SmolVLM on real photos, against transformers and llama.cpp."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import llama
from peers.test_real_models import log_softmax
from peers.tools import HERE, cached, convert, peer_python, run, run_llama_cpp_tool

pytestmark = pytest.mark.peers

REPOSITORY = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "Describe this image in detail."
# Photos that come with scikit-image, and the part of each that is used.
PHOTOS = {
    "square": ("astronaut.png", None),
    "landscape": ("chelsea.png", None),
    "portrait": ("coffee.png", (200, 0, 391, 400)),
    "strip": ("rocket.jpg", (0, 250, 640, 377)),
}


@pytest.fixture(scope="module")
def path():
    def make(folder):
        folder.mkdir()
        convert(REPOSITORY, folder / "f16.gguf", "f16")

    return cached("smolvlm", make) / "f16.gguf"


@pytest.fixture(scope="module")
def word(tmp_path_factory):
    image = Image.new("RGB", (640, 160), "white")
    ImageDraw.Draw(image).text((320, 80), "HARBOUR", "black", ImageFont.load_default(96), anchor="mm")
    image.save(file := tmp_path_factory.mktemp("images") / "word.png")
    return file


def photo(shape):
    if (package := importlib.util.find_spec("skimage")) is None:
        pytest.skip("needs the photos of scikit-image")
    name, box = PHOTOS[shape]
    image = Image.open(Path(package.origin).with_name("data") / name).convert("RGB").crop(box)
    image.info.clear()  # We would apply its colour profile, and transformers would not.
    return cached(f"{shape}.png", image.save)


def ask(image, question):
    return [{"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": question}]}]


@pytest.mark.parametrize("shape", PHOTOS)
def test_tokens_and_logits_match_transformers(path, shape, record_property):
    image, script = photo(shape), HERE / "run_transformers_vision.py"
    python = peer_python("torch", "transformers")
    expected = np.load(
        cached(f"smolvlm-{shape}.npz", lambda out: run(python, script, REPOSITORY, image, QUESTION, out))
    )
    with llama.Model(path) as model, llama.Context(model, 2048) as context:
        context.chat(ask(image, QUESTION), max_tokens=1)
        prompt = context.tokens()
        assert np.maximum(prompt, -1).tolist() == expected["prompt"].tolist()
        context.truncate(len(prompt) - 1)
        logits = context.decode([prompt[-1], *expected["reply"][:-1]], all_logits=True)

    pairs = zip(map(log_softmax, expected["logits"]), map(log_softmax, logits), strict=True)
    kl = np.mean([(np.exp(p) * (p - q)).sum() for p, q in pairs])
    record_property("Photo", "{} by {}".format(*Image.open(image).size))
    record_property("Prompt tokens", str(len(prompt)))
    record_property("Reply tokens", str(len(logits)))
    record_property("Mean KL", f"{kl:.2g}")
    assert kl < 1e-3


def test_it_reads_a_word(path, word):
    with llama.Model(path) as model, llama.Context(model, 2048) as context:
        reply = context.chat(ask(word, "What word is this?"), llama.Sampler(model, temperature=0), max_tokens=16)
    assert "harbour" in reply.text.lower()


def test_llama_cpp_reads_it_with_our_files(path, word):
    files = ["-m", path, "--mmproj", path.with_name(f"mmproj-{path.name}"), "--image", word]
    output = run_llama_cpp_tool("llama-mtmd-cli", *files, "-p", "What word is this?", "--temp", 0, "-n", 16)
    assert "harbour" in output.lower()
