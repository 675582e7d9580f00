"""Python ends a daemon thread when that next asks for the GIL, which may be in a call back from the library."""

import sys

import pytest

from hardening.processes import output_of, run_python

PRELUDE = """
import asyncio, logging, os, sys, threading, time, llama

class SlowToGo:
    '''Keeps the process alive while the other threads meet their end.'''
    def __del__(self, sleep=time.sleep):
        sleep(0.1)

sys.modules["slow_to_go"] = SlowToGo()
model = llama.Model(sys.argv[1])
reached = threading.Semaphore(0)

def dawdle(*_):
    reached.release()
    time.sleep(0.01)

def forever(call):
    def repeat():
        while True:
            call()
    threading.Thread(target=repeat, daemon=True).start()

def context():
    return llama.Context(model, n_threads=2)

dawdling = llama.Sampler(model, logits_processors=[dawdle])
"""

PROGRAMS = {
    "a sampler's function": "forever(lambda: context().generate('a', dawdling))",
    "a log's handler": """
logging.getLogger("llama").setLevel(logging.INFO)
logging.getLogger("llama").addFilter(dawdle)
forever(lambda: llama.Model(sys.argv[1]))
""",
    "a regex": """
sampler = llama.Sampler(model, regex="a*b")
def generate():
    for _ in context().stream("a", sampler):
        reached.release()
for _ in range(3):
    forever(generate)
""",
    "the compiling of schemas": """
import itertools
lengths = itertools.count(1)
def prepare():
    llama.Sampler(model, json_schema={"type": "string", "minLength": next(lengths)})
    reached.release()
prepare()
reached.acquire()
for _ in range(3):
    forever(prepare)
""",
    "an engine's callers": """
engine = llama.Engine(model, n_threads=2)
for _ in range(3):
    forever(lambda: engine.generate("a", dawdling))
""",
    "an engine that is made during the exit": """
import atexit
atexit._clear()
forever(lambda: llama.Engine(model, n_threads=1).generate("a", dawdling))
""",
    "unfinished streams": """
streams = [runner(model, n_threads=2).stream("a", dawdling) for runner in (llama.Context, llama.Engine)]
chunks = list(map(next, streams))
""",
    "an asynchronous engine": """
engine = llama.AsyncEngine(model, n_threads=2)
async def begin():
    await anext(stream := engine.stream("a", dawdling))
    return stream
stream = asyncio.run(begin())
forever(lambda: asyncio.run(engine.generate("a", dawdling)))
while engine.counters.running < 2:
    time.sleep(0.01)
""",
}
QUICK = ["a sampler's function"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in PROGRAMS]
)
def test_the_interpreter_exits_quietly_with_its_own_status(endless_model, name):
    done = run_python(f"{PRELUDE}\n{PROGRAMS[name]}\nreached.acquire()\nsys.exit(7)", endless_model.path)
    assert (done.returncode, done.stderr) == (7, "")


@pytest.mark.skipif(sys.version_info[:2] == (3, 12), reason="this Python starts no thread during the exit")
def test_an_exit_handler_may_use_a_thread_of_its_own(tiny):
    program = """
import atexit, sys, threading

@atexit.register
def finish():
    thread = threading.Thread(target=lambda: print(type(llama.Sampler(model, regex="b")).__name__))
    thread.start()
    thread.join()

import llama
model = llama.Model(sys.argv[1])
llama.Sampler(model, regex="a")
"""
    assert output_of(program, tiny.path) == "Sampler\n"
