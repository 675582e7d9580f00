"""How processor time and peak memory grow at ten times the usual prompt, batch and vocabulary.

The models are tiny, so that what the engine does around them shows. Each figure comes from a new process, on Linux.
"""

import argparse
import ctypes
import itertools
import json
import random
import re
import string
import sys
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np
from harness import cpu_name, markdown_table, output_of

import llama
from llama.convert import convert

sys.path.insert(0, str(Path(__file__).parents[1]))
from families.case import all_cases, read_fixture
from support.tiny_models import SPECIAL_TOKENS, byte_tokens, random_weights, write_tiny_model

SIZES = {"n_layer": 1, "n_embd": 32, "n_ff": 32, "n_head": 1, "n_head_kv": 1, "n_ctx_train": 1 << 20}
PROMPT, BATCH, VOCABULARY = 4000, 100, 128_000
LEAST_BYTES = 1 << 20  # Less is noise.

# Each takes the folder of models and a size, and returns the work to measure.
CASES = {}


def case(title, usual):
    return lambda prepare: CASES.setdefault(title, (usual, prepare))


def write_vocabulary(path, size):
    """Every token is an earlier one and a letter."""
    words = itertools.chain.from_iterable(itertools.product(string.ascii_lowercase, repeat=n) for n in range(2, 6))
    words = list(map("".join, itertools.islice(words, size - 256 - len(SPECIAL_TOKENS))))
    kinds = [gguf.TokenType.NORMAL] * (size - len(SPECIAL_TOKENS)) + [gguf.TokenType.CONTROL] * len(SPECIAL_TOKENS)
    metadata = {
        "tokenizer.ggml.tokens": [*byte_tokens(), *words, *SPECIAL_TOKENS],
        "tokenizer.ggml.token_type": list(map(int, kinds)),
        "tokenizer.ggml.merges": [f"{word[:-1]} {word[-1]}" for word in words],
        "tokenizer.ggml.bos_token_id": size - len(SPECIAL_TOKENS),
        "tokenizer.ggml.eos_token_id": size - 1,
    }
    table = random_weights(np.random.default_rng(0), (size, SIZES["n_embd"]), "F16", 0.2), "F16"
    write_tiny_model(
        path, metadata=metadata, edit=lambda tensors: tensors.update({"token_embd.weight": table}), **SIZES
    )


def write_models(folder):
    write_tiny_model(folder / "dense.gguf", **SIZES)
    write_tiny_model(folder / "windowed.gguf", metadata={"llama.attention.sliding_window": 128}, **SIZES)
    checkpoint = all_cases()["mamba2"].write_checkpoint(folder / "mamba2", read_fixture("mamba2")["shapes"])
    convert(checkpoint, folder / "recurrent.gguf", progress=False)
    for size in VOCABULARY, 10 * VOCABULARY:
        write_vocabulary(folder / f"{size}.gguf", size)


def load(folder, name):
    return llama.Model(folder / f"{name}.gguf", device="cpu")


def prose(n_characters, seed=0):
    return "".join(random.Random(seed).choices(string.ascii_lowercase + " " * 5, k=n_characters))


def endless(model, **options):
    return llama.Sampler(model, seed=1, ignore_eos=True, **options)


@case("Prompt: tokenize and detokenize, in characters", 100 * PROMPT)
def _(folder, size):
    model, text = load(folder, VOCABULARY), prose(size)
    return lambda: model.detokenize(model.tokenize(text))


@case("Prompt: lay out a chat, in messages", 500)
def _(folder, size):
    context = llama.Context(load(folder, "dense"), n_threads=1)
    messages = [{"role": ("user", "assistant")[i % 2], "content": f"<b>{prose(40, i)}"} for i in range(size + 1)]
    context.stream_chat(messages[:1])
    return lambda: context.stream_chat(messages)


def prefill(kind):
    def prepare(folder, size):
        context, text = llama.Context(load(folder, kind), 1 << 20, 1), prose(size)
        return lambda: context.generate(text, max_tokens=1)

    return prepare


for kind in "dense", "windowed", "recurrent":
    case(f"Prompt: read it, {kind}, in tokens", PROMPT)(prefill(kind))


@case("Prompt: write 1,000 tokens after it, windowed, with penalties, DRY and lookup", PROMPT)
def _(folder, size):
    context, text = llama.Context(model := load(folder, "windowed"), 1 << 20, 1, speculation="lookup"), prose(size)
    sampler = endless(model, repeat_penalty=1.1, dry_multiplier=0.8)
    context.generate(text, max_tokens=1)
    return lambda: context.generate(text, sampler, max_tokens=1000)


@case("Reply: write it, windowed, with a stop string, in tokens", 1000)
def _(folder, size):
    context = llama.Context(model := load(folder, "windowed"), 1 << 20, 1)
    return lambda: context.generate("a", endless(model), max_tokens=size, stop="never this")


@case("Batch: one micro-batch with all logits, windowed, in tokens", 512)
def _(folder, size):
    context = llama.Context(load(folder, "windowed"), 1 << 20, 1, n_ubatch=size)
    return lambda: context.decode([1] * size, all_logits=True)


@case("Batch: requests that run at once", 24)
def _(folder, size):
    engine = llama.Engine(model := load(folder, "dense"), n_threads=1, n_parallel=size)
    prompts = [prose(100, seed) for seed in range(size)]
    return lambda: engine.generate(prompts, endless(model), max_tokens=32, progress=False)


@case("Batch: prompts in one list, 16 at once", 4 * BATCH)
def _(folder, size):
    engine = llama.Engine(model := load(folder, "dense"), n_threads=1)
    prompts = [prose(30, seed) for seed in range(size)]
    return lambda: engine.generate(prompts, endless(model), max_tokens=8, progress=False)


@case("Batch: texts to embed", 10 * BATCH)
def _(folder, size):
    model, texts = load(folder, "dense"), [prose(30, seed) for seed in range(size)]
    return lambda: model.embed(texts, pooling="mean", n_threads=1)


@case("Vocabulary: load", VOCABULARY)
def _(folder, size):
    load(folder, "dense")
    return lambda: load(folder, size)


def reply(**options):
    def prepare(folder, size):
        def chat(model):
            messages = [{"role": "user", "content": "Hi"}]
            llama.Context(model, 512, 1).chat(messages, llama.Sampler(model, seed=1, **options), max_tokens=16)

        chat(load(folder, "dense"))
        model = load(folder, size)
        return lambda: chat(model)

    return prepare


case("Vocabulary: a first reply", VOCABULARY)(reply())
case("Vocabulary: the same with top-p alone", VOCABULARY)(reply(top_k=0, min_p=0))
case("Vocabulary: the same with a grammar", VOCABULARY)(reply(grammar="root ::= [a-m]{99}"))
case("Vocabulary: the same with a schema", VOCABULARY)(reply(json_schema={"type": "string", "minLength": 99}))


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(title, folder, size):
    """Seconds, and the most bytes that it added."""
    work = CASES[title][1](Path(folder), int(size))
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before, start = resident("VmRSS"), time.process_time()
    work()
    return time.process_time() - start, max(resident("VmHWM") - before, LEAST_BYTES)


def row(title, folder):
    usual = CASES[title][0]
    commands = ([sys.executable, __file__, "--measure", title, folder, str(size)] for size in (usual, 10 * usual))
    (seconds, n_bytes), (more_seconds, more_bytes) = (json.loads(output_of(command)[0]) for command in commands)
    time_cells = f"{seconds * 1000:.0f}", f"{more_seconds / seconds:.1f}"
    return title, f"{usual:,}", *time_cells, f"{n_bytes >> 20}", f"{more_bytes / n_bytes:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="run the cases whose titles have this")
    parser.add_argument("--models", type=Path, metavar="FOLDER", help="keep the models here for the next run")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(*arguments.measure)))
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.models or Path(temporary)).absolute()
        if not (folder / f"{10 * VOCABULARY}.gguf").exists():
            folder.mkdir(parents=True, exist_ok=True)
            write_models(folder)
        rows = [row(title, str(folder)) for title in CASES if arguments.only in title]
    print(f"{cpu_name()}, one thread\n")
    print(markdown_table(["Work", "Usual size", "ms", "Time at 10×", "MiB", "Memory at 10×"], rows))


if __name__ == "__main__":
    main()
