import json

import pytest

from hardening.processes import linux_only, output_of

ROUNDS = """
import ctypes, gc, json, os, sys, time, llama, psutil

class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "_0 _1 _2 _3 mapped _5 _6 used _8 _9".split()]

def usage():
    process, libc = psutil.Process(), ctypes.CDLL(None)
    counts = {"resident": process.memory_info().rss, "objects": sys.getallocatedblocks(), "files": process.num_fds()}
    if hasattr(libc, "mallinfo2"):
        libc.mallinfo2.restype = Heap
        counts["heap"] = (heap := libc.mallinfo2()).used + heap.mapped
    deadline = time.monotonic() + 10  # The system counts a thread for a moment after it has been joined.
    while process.num_threads() > 1 and time.monotonic() < deadline:
        time.sleep(0.01)
    return counts | {"threads": process.num_threads(), "mappings": len(open("/proc/self/maps").readlines())}

def live():
    with llama.Model(sys.argv[1]) as model, getattr(llama, sys.argv[2])(model, n_threads=2) as runner:
        sampler = llama.Sampler(model, seed=1, grammar="root ::= [a-z]+")
        runner.generate("Once upon a time", sampler, max_tokens=3)
        runner.chat([{"role": "user", "content": "Hi"}], max_tokens=2)
        next(runner.stream("Once more"))

def after(n_rounds):
    for _ in range(n_rounds):
        live()
    mapped = sys.argv[1] in open("/proc/self/maps").read()
    gc.collect()
    return usage() | {"models": int(mapped)}

gc.disable()  # close() must not need it.
print(json.dumps([after(int(sys.argv[3])), after(int(sys.argv[4]))]))
"""

# Less than one object, or one block of the heap, for each round.
MOST_GROWTH = {"resident": 4 << 20, "heap": 6000, "objects": 150, "mappings": 16, "files": 0, "threads": 0}


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize("runner", ["Context", "Engine"])
@pytest.mark.parametrize("kind", ["full", "hybrid"])
def test_200_rounds_leave_memory_threads_and_files_flat(path_of, kind, runner):
    before, after = json.loads(output_of(ROUNDS, path_of(kind), runner, 40, 200))
    growth = {name: after[name] - before[name] for name in MOST_GROWTH if name in after}
    print(growth)
    assert {name: amount for name, amount in growth.items() if amount > MOST_GROWTH[name]} == {}
    assert (after["threads"], after["models"]) == (1, 0)
