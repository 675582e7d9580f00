"""llama.cpp runs the files that we make of Qwen's tiny vision models, and writes what we do."""

import pytest
from PIL import Image

import llama
from media.case import picture, write_model
from peers.test_vision import ask
from peers.tools import run_llama_cpp_tool

pytestmark = pytest.mark.peers

LETTERS = "root ::= [a-z]{24}"
PADDED = LETTERS + ' " " [0-9]{300}'  # The tool may exit before it has printed its last tokens.


@pytest.mark.parametrize("name", ["qwen2vl", "qwen25vl", "qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"])
def test_the_greedy_replies_agree(name, tmp_path):
    """The images have whole vectors, so that neither engine resizes them. We put a newline after one."""
    path, side = write_model(name, tmp_path), 28 if name.startswith("qwen2") else 32
    replies = set()
    for seed, (columns, rows) in enumerate([(7, 5), (3, 6)]):
        Image.fromarray(picture(columns * side, rows * side, seed)).save(image := tmp_path / "image.png")
        with llama.Model(path) as model, llama.Context(model, 512, 1) as context:
            ours = context.chat(ask(image, "Well?"), llama.Sampler(model, temperature=0, grammar=LETTERS)).text
        files = ["-m", path, "--mmproj", path.with_name(f"mmproj-{path.name}"), "--image", image]
        options = ["-p", "\nWell?", "--temp", 0, "--grammar", PADDED, "-c", 512, "-t", 1, "--no-warmup", "-fa", "off"]
        assert ours in run_llama_cpp_tool("llama-mtmd-cli", *files, *options).split()
        replies.add(ours)
    assert len(replies) == 2
