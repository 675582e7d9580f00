"""Times a new process from its start to the first token about an image, side by side with llama-mtmd-cli."""

import argparse
import sys
import time
from statistics import median

from harness import add_threads, cpu_name, existing_file, in_turns, markdown_table, output_of, positive_count

OURS = "llama-engine"


def seconds_for(command):
    start = time.perf_counter()
    output_of(command)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    for name in "model", "mmproj", "image":
        parser.add_argument(name, type=existing_file)
    parser.add_argument("--peer", type=existing_file, required=True, help="llama.cpp's llama-mtmd-cli")
    parser.add_argument("-r", "--rounds", type=positive_count, default=3, help="timed runs")
    add_threads(parser)
    options = parser.parse_args()

    shared = ["-m", options.model, "--mmproj", options.mmproj, "--image", options.image, "-p", "What is this?"]
    shared += ["-n", 1, "-c", 4096, "-t", options.threads]
    commands = {OURS: [sys.executable, "-m", "llama", "cli", *shared]}
    commands |= {f"llama.cpp -fa {fa}": [options.peer, *shared, "--no-warmup", "-fa", fa] for fa in ("on", "off")}
    for path in options.model, options.mmproj:
        path.read_bytes()  # so that whoever goes first finds it in the cache

    seconds = {name: [] for name in commands}
    for turn in range(options.rounds):
        for name in in_turns(list(commands), turn):
            seconds[name].append(seconds_for(commands[name]))
    ratios = [min(peers) / own for own, *peers in zip(*seconds.values(), strict=True)]
    cells = [f"{median(values):.2f}" for values in (*seconds.values(), ratios)]
    print(f"Seconds, with {options.threads} threads of {cpu_name()}. The ratio is to the faster peer of each round.\n")
    row = [options.model.stem, *cells, f"{min(ratios):.2f} to {max(ratios):.2f}"]
    print(markdown_table(["File", *commands, "Ratio", "Range"], [row]))


if __name__ == "__main__":
    main()
