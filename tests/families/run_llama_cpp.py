"""Runs llama.cpp on each CASE.gguf of a folder, and writes CASE.npy and CASE.log beside it."""

import multiprocessing
import os
import sys
from pathlib import Path

import llama_cpp  # noqa: F401 (loaded once, before the forks)
import numpy as np

from families.case import all_cases


def run_case(case, path):
    with path.with_suffix(".log").open("w") as log:
        os.dup2(log.fileno(), 2)
    np.save(path.with_suffix(".npy"), case.task.llama_cpp(path))


if __name__ == "__main__":
    cases = all_cases()
    for path in Path(sys.argv[1]).glob("*.gguf"):
        # It aborts on some files, which must not take the other cases along.
        process = multiprocessing.get_context("fork").Process(target=run_case, args=(cases[path.stem], path))
        process.start()
        process.join()
