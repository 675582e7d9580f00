"""Machines whose figures do not depend on the one that runs the tests."""

from dataclasses import replace

from llama.fit import Machine

GIB = 2**30


def simulated(gpu=None, *, ram=64, **options):
    machine = Machine.simulate(gpu, ram=ram * GIB, cpu_only=gpu is None, **options)
    return replace(machine, n_cores=8, tier="avx512", simulated=True)
