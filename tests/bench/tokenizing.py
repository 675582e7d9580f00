"""Times `llama_tokenize` on one thread, side by side with llama.cpp's, on the same vocabularies and text."""

import argparse
import ctypes
import json
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from statistics import median

from harness import cpu_name, existing_file, markdown_table, positive_count

TESTS = Path(__file__).parents[1]
PRETOKENIZERS = ["llama-bpe", "qwen2", "qwen35", "tekken", "gpt-4o", "deepseek-llm", "deepseek-v3"]


def our_tokenizer(path):
    from capi.binding import c
    from capi.session import load_model

    return c.tokenize, c.model_get_vocab(load_model(Path(path), vocab_only=True))


def peer_tokenizer(path):
    import llama_cpp as c

    params = c.llama_model_default_params()
    params.vocab_only = True
    if not (model := c.llama_model_load_from_file(path.encode(), params)):
        sys.exit(f"llama.cpp cannot load {path}")
    return c.llama_tokenize, c.llama_model_get_vocab(model)


def serve(engine, text_path):
    """Answers each line, which names a vocabulary, with the seconds of one call and a checksum of its ids."""
    text = Path(text_path).read_bytes()
    ids = (ctypes.c_int32 * (2 * len(text) + 8))()
    loaded = {}
    for path in map(json.loads, sys.stdin):
        if path not in loaded:
            loaded[path] = (our_tokenizer if engine == "ours" else peer_tokenizer)(path)
        tokenize, vocab = loaded[path]
        start = time.thread_time()
        count = tokenize(vocab, text, len(text), ids, len(ids), False, False)
        seconds = time.thread_time() - start
        print(json.dumps([seconds, zlib.crc32(memoryview(ids)[:count])]), flush=True)


def restated(path, folder):
    """The same tokens under the other rules that they suit, for the families whose own vocabularies are not at hand."""
    import numpy as np

    import llama
    from text import vocabularies as v

    with llama.Model(path, vocab_only=True) as model:
        keys = {key: value for key, value in model.metadata.items() if key.startswith("tokenizer.ggml.")}
        tokens = keys["tokenizer.ggml.tokens"]
    variants = {}
    if keys.get("tokenizer.ggml.pre") == "gpt-2":
        variants = {name: v.ggml_keys(pre=name) for name in PRETOKENIZERS}
        literals = [repr(v.unspell(token))[2:-1] for token in tokens]
        variants["rwkv"] = v.ggml_keys(model="rwkv", pre=None, merges=None, tokens=literals)
    elif keys["tokenizer.ggml.model"] == "llama":
        merges = [" ".join(pair) for pair in v.merges_of(tokens)]
        variants["gemma4"] = v.ggml_keys(model="gemma4", pre="gemma4", merges=merges, add_space_prefix=False)
    for name, changes in variants.items():
        numbered = {key: np.uint32(value) for key, value in keys.items() if key.endswith("_token_id")}
        yield v.write_gguf(folder / f"{path.stem} as {name}.gguf", keys | numbered | changes)


def ask(worker, log, path):
    print(json.dumps(str(path)), file=worker.stdin, flush=True)
    if answer := worker.stdout.readline():
        return json.loads(answer)
    log.seek(0)
    sys.exit(f"error: a worker ended on {path}: {log.read().decode(errors='replace').strip().splitlines()[-1]}")


def measure(workers, log, path, size, rounds):
    """A row of the table. The first round warms up."""
    answers = [[ask(worker, log, path) for worker in workers] for _ in range(rounds + 1)][1:]
    times = [[seconds for seconds, _ in answer] for answer in answers]
    rates = [f"{size / median(seconds) / 1e6:.1f}" for seconds in zip(*times, strict=True)]
    ratio = median(peer / ours for ours, peer in times)
    (_, our_ids), (_, peer_ids) = answers[0]
    return [path.stem, *rates, f"{ratio:.1f}", "yes" if our_ids == peer_ids else "no"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("vocabularies", nargs="+", type=existing_file, metavar="MODEL.gguf")
    parser.add_argument("-f", "--file", type=existing_file, required=True, help="the text")
    parser.add_argument("-r", "--rounds", type=positive_count, default=5, help="rounds")
    parser.add_argument("--restate", action="store_true", help="also run GPT-2's and Llama's tokens by other rules")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter with llama-cpp-python")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        paths = []
        for path in args.vocabularies:
            paths += [path, *(restated(path, Path(folder)) if args.restate else [])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}
        with (
            subprocess.Popen([sys.executable, __file__, "--serve", "ours", args.file], **pipes) as ours,
            subprocess.Popen([args.peer_python, __file__, "--serve", "peer", args.file], **pipes) as peer,
        ):
            size = args.file.stat().st_size
            rows = [measure([ours, peer], log, path, size, args.rounds) for path in paths]
    print(markdown_table(["Vocabulary", "Ours, MB/s", "llama.cpp, MB/s", "Ratio", "Same ids"], rows))
    print(f"\n{size:,} bytes of {args.file.name}, on one thread of {cpu_name()}.")


if __name__ == "__main__":
    sys.path.append(str(TESTS))
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else main()
