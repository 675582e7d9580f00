"""Real servers with scripted models, and Chromium. Playwright is imported late, for the default run does without it."""

import shutil
from contextlib import ExitStack

import pytest

import llama
from media.case import write_model
from support.chat_models import TEMPLATES, write_chat_model
from support.scripted_models import write_scripted_model
from support.servers import running


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("web") / "chat.gguf"
    return llama.Model(write_chat_model(path, chat_template=TEMPLATES["hermes"]))


@pytest.fixture(scope="session")
def vision_model(tmp_path_factory):
    return llama.Model(write_model("idefics3", tmp_path_factory.mktemp("vision")))


@pytest.fixture(scope="session")
def endless_model(tmp_path_factory):
    """It writes "ab ab ab" until it is stopped."""
    path = tmp_path_factory.mktemp("web") / "endless.gguf"
    return llama.Model(write_scripted_model(path, b"\nab a", n_ctx_train=1 << 20))


@pytest.fixture(scope="module")
def server(chat_model):
    with running(chat_model, alias="tiny", max_tokens=2000) as server:
        yield server


@pytest.fixture(scope="module")
def endless(endless_model):
    with running(endless_model) as server:
        yield server


@pytest.fixture(scope="module")  # No longer: while Playwright lives, other tests cannot call asyncio.run.
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[only_loopback])


@pytest.fixture
def visit(browser):
    """Opens a server's page in a fresh profile. A script's error, or a request to anywhere else, fails the test."""
    from web.tabs import Tab

    faults = []
    with ExitStack() as profiles:

        def visit(server, path="/", script="", **options):
            profile = profiles.enter_context(browser.new_context(**options))
            own = (server.url, f"blob:{server.url}")
            profile.add_init_script(script)
            profile.on("weberror", lambda error: faults.append(error.error.stack))
            profile.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
            profile.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
            return Tab(profile, server, server.url + path)

        yield visit
    assert not faults


@pytest.fixture
def tab(visit, server):
    return visit(server)
