"""Programs that may crash, hang or take all the memory, each in a process of its own."""

import json
import os
import subprocess
import sys

import pytest

PATIENCE = 120  # Seconds on the wall, which only a hang reaches.

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc, limits and forks")

# A library's idle threads would each take address space.
_FEW_THREADS = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}

_CONFINED = """
import json, resource, sys, time
{setup}
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
outcomes = {{}}
for name, call in json.load(sys.stdin).items():
    print(name, file=sys.stderr, flush=True)
    start = time.process_time()
    try:
        exec(call)
        outcome = "no error"
    except Exception as error:
        outcome = f"{{type(error).__name__}}: {{error}}"[:1000]
    outcomes[name] = outcome, time.process_time() - start
print(json.dumps(outcomes))
"""


def run_python(program, *arguments, stdin=None):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program, *map(str, arguments)]
    environment = os.environ | _FEW_THREADS
    return subprocess.run(
        command, input=stdin, env=environment, capture_output=True, text=True, timeout=PATIENCE, check=False
    )


def output_of(program, *arguments, stdin=None):
    done = run_python(program, *arguments, stdin=stdin)
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr[-2000:]}"
    return done.stdout


def confined(setup, calls):
    """Runs named statements in 1 GB of address space. Gives each one's error, and its seconds of processor time."""
    return json.loads(output_of(_CONFINED.format(setup=setup), stdin=json.dumps(calls)))
