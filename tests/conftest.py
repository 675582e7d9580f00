import os
import signal

import pytest
from hypothesis import settings

import llama
from support.tiny_models import write_tiny_model

# Most tests count on the CPU's same bits. Those of the GPUs name their devices.
os.environ["LLAMA_DEVICE"] = "cpu"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """A background job ignores SIGINT, and nohup SIGHUP. Child processes inherit that, but not a handler."""
    for number, handler in (signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, lambda *_: None):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, handler)


@pytest.fixture(scope="session")
def tiny_path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("models") / "tiny.gguf")


@pytest.fixture(scope="session")
def tiny(tiny_path):
    with llama.Model(tiny_path) as model:
        yield model


@pytest.fixture(scope="session")
def slow_path(tmp_path_factory):
    """A model on which a prompt of 30,000 tokens takes long enough to interrupt, on any machine."""
    return write_tiny_model(tmp_path_factory.mktemp("models") / "slow.gguf", n_layer=8, n_ctx_train=1 << 16)


def pytest_terminal_summary(terminalreporter):
    """Prints the figures that tests recorded with `record_property`, as one Markdown table for each set of columns."""
    tables = {}
    for outcome in "passed", "failed":
        for report in terminalreporter.getreports(outcome):
            if report.when == "call" and report.user_properties and "peers" in report.keywords:
                header, row = zip(*report.user_properties, strict=True)
                tables.setdefault(header, []).append(row)
    for header, rows in tables.items():
        terminalreporter.line("")
        for row in header, ["---"] * len(header), *rows:
            terminalreporter.line(f"| {' | '.join(row)} |")
