"""Measures prefill and decode side by side with llama.cpp: the same file, threads and tokens."""

import json
import os
import shutil
import sys
import time
from statistics import median

from harness import count, cpu_name, markdown_table, model_parser, one_by_one, positive_count, random_tokens, worker

SETTLE_SECONDS = 0.05  # lets the other engine's threads stop spinning


def alternate(ours, peer, batches, history, rounds):
    """Each engine's tokens per second in each round. A first round warms up, and they take turns to go first."""
    n_tokens = sum(map(len, batches))
    rates = {ours: [], peer: []}
    for engine in ours, peer:
        engine.run(batches)
    for index in range(rounds):
        for engine in (ours, peer) if index % 2 else (peer, ours):
            time.sleep(SETTLE_SECONDS)
            rates[engine].append(n_tokens / engine.run(batches, history)["seconds"])
    return rates[ours], rates[peer]


def summarize(our_rates, peer_rates):
    ratios = [ours / peer for ours, peer in zip(our_rates, peer_rates, strict=True)]
    return {
        "ours": median(our_rates),
        "peer": median(peer_rates),
        "ratio": median(ratios),
        "lowest_ratio": min(ratios),
        "highest_ratio": max(ratios),
        "rounds": {"ours": our_rates, "peer": peer_rates},
    }


def compare(path, options):
    n_ctx = options.depth + max(options.prefill, options.decode)
    with (
        worker("ours", path, n_ctx, options.threads, repack=not options.no_repack) as ours,
        worker("llama.cpp", path, n_ctx, options.threads, python=options.peer_python) as peer,
    ):
        tokens = random_tokens(n_ctx, ours.n_vocab)
        history, fresh = tokens[: options.depth], tokens[options.depth :]
        tests = [
            ("prefill", options.prefill, [fresh[: options.prefill]]),
            ("decode", options.decode, one_by_one(fresh[: options.decode])),
        ]
        for test, n_tokens, batches in tests:
            if n_tokens:
                print(f"{path.name}: {test}", file=sys.stderr)
                labels = {"file": path.name, "test": test, "tokens": n_tokens, "depth": options.depth}
                figures = summarize(*alternate(ours, peer, batches, history, options.rounds))
                yield labels | figures | {"versions": [ours.version, peer.version]}


def as_markdown(report):
    rows = [
        [
            row["file"],
            f"{row['test']} {row['tokens']}" + (f" after {row['depth']}" if row["depth"] else ""),
            f"{row['ours']:.1f}",
            f"{row['peer']:.1f}",
            f"{row['ratio']:.2f}",
            f"{row['lowest_ratio']:.2f} to {row['highest_ratio']:.2f}",
        ]
        for row in report["results"]
    ]
    table = markdown_table(["File", "Test", "llama-engine", "llama.cpp", "Ratio", "Spread"], rows)
    return (
        f"{table}\n\nTokens/s, the median of {report['rounds']} alternating rounds. {report['threads']} threads on "
        f"{report['cpu']}. {' and '.join(report['results'][0]['versions'])}."
    )


def main():
    parser = model_parser(__doc__)
    parser.add_argument("-d", "--depth", type=count, default=0, help="tokens already in the context")
    parser.add_argument("-r", "--rounds", type=positive_count, default=5, help="timed rounds")
    parser.add_argument("--no-repack", action="store_true", help="run our engine straight from the mapped file")
    parser.add_argument(
        "--peer-python",
        default=os.environ.get("LLAMA_PEER_PYTHON", sys.executable),
        help="an interpreter that has llama-cpp-python; also LLAMA_PEER_PYTHON",
    )
    options = parser.parse_args()
    if not options.prefill and not options.decode:
        parser.error("there is nothing to measure")
    if not shutil.which(options.peer_python):
        parser.error(f"there is no interpreter {options.peer_python}")
    results = [row for path in options.models for row in compare(path, options)]
    report = {"cpu": cpu_name(), "threads": options.threads, "rounds": options.rounds, "results": results}
    print(json.dumps(report, indent=2) if options.json else as_markdown(report))


if __name__ == "__main__":
    main()
