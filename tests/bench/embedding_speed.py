"""Times the embedding of many sentences, from text to unit vectors, side by side with llama.cpp."""

import argparse
import json
import os
import re
import statistics
import sys
from pathlib import Path

import numpy as np
from harness import cpu_name, existing_file, markdown_table, positive_count, worker

WORKER = "embedding_worker.py"


def read_sentences(path, count):
    sentences = re.split(r"(?<=[.?!])\s+|\n", path.read_text("utf-8-sig"))
    usable = [sentence.strip() for sentence in sentences if 4 <= len(sentence.split()) <= 64]
    if len(usable) < count:
        sys.exit(f"error: {path} has {len(usable)} sentences, and {count} are wanted")
    return usable[:count]


def measure(options):
    request = {"texts": read_sentences(options.text, options.sentences)}
    setup = options.model, options.ubatch, options.threads
    with (
        worker("ours", *setup, script=WORKER) as ours,
        worker("llama.cpp", *setup, script=WORKER, python=options.peer_python) as peer,
    ):
        first, second = (np.array(engine.ask(request)["sample"]) for engine in (ours, peer))
        seconds = {ours: [], peer: []}
        for turn in range(options.rounds):
            for engine in (peer, ours) if turn % 2 else (ours, peer):
                seconds[engine].append(engine.ask(request)["seconds"])
    ratios = [theirs / own for own, theirs in zip(seconds[ours], seconds[peer], strict=True)]
    return {
        "cpu": cpu_name(),
        "versions": [ours.version, peer.version],
        "ours": options.sentences / statistics.median(seconds[ours]),
        "peer": options.sentences / statistics.median(seconds[peer]),
        "ratio": statistics.median(ratios),
        "lowest_ratio": min(ratios),
        "highest_ratio": max(ratios),
        "lowest_cosine": (first * second).sum(1).min(),
    }


def main():
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("model", type=existing_file, metavar="MODEL.gguf")
    parser.add_argument("text", type=existing_file, metavar="TEXT", help="prose to take the sentences from")
    parser.add_argument("-n", "--sentences", type=positive_count, default=1000, help="sentences")
    parser.add_argument("-ub", "--ubatch", type=positive_count, default=512, help="tokens in one batch")
    parser.add_argument("-t", "--threads", type=positive_count, default=cores, help="threads")
    parser.add_argument("-r", "--rounds", type=positive_count, default=5, help="timed runs of each engine")
    parser.add_argument("--peer-python", type=Path, default=sys.executable, help="one that has llama-cpp-python")
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown")
    options = parser.parse_args()
    result = measure(options)
    if options.json:
        print(json.dumps(result, indent=2))
        return
    cells = "{ours:.0f}|{peer:.0f}|{ratio:.2f}|{lowest_ratio:.2f} to {highest_ratio:.2f}|{lowest_cosine:.5f}"
    header = ["File", "Ours, sentences/s", "llama.cpp", "Ratio", "Spread", "Cosine between them"]
    print(f"{result['cpu']}, {options.threads} threads, {' and '.join(result['versions'])}\n")
    print(markdown_table(header, [[options.model.name, *cells.format(**result).split("|")]]))


if __name__ == "__main__":
    main()
