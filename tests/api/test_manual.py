"""Holds the README and docs/ to the code: their examples run, parse or compile, and their links lead somewhere."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys

import pytest
import typer

import llama
from adapters.cases import CASES as ADAPTERS
from llama.cli.app import app
from llama.convert import convert_adapter
from llama.mcp import McpSettings, parse_config
from llama.tools.imatrix import collect_statistics
from llama.tools.imatrix_file import write_statistics
from media.case import write_checkpoint
from support import mcp_plain
from support.embedders import converted, write_case
from support.manual import PAGES, ROOT, Page, llama_commands
from support.pictures import picture
from support.playbook import Playbook, call, last_result, write_hermes_model
from support.scripted_models import write_scripted_model
from support.servers import running
from support.tiny_models import write_tiny_model

# ---- Python ---------------------------------------------------------------------------------------------------------

# The blocks that do not run with their page, by their headings.
EXEMPT = {
    ("compat.md", "LangChain and LlamaIndex"): "it needs both, so it has a test of its own",
    ("ray.md", "Batch jobs"): "tests/scale/test_ray_data.py runs it, on a Ray that is kept to this machine",
}

# What a page prints with the real models.
REAL_OUTPUTS = {
    "README.md": r"Once upon a time.*light",
    "chat.md": r"17\.5",
    "embeddings.md": r"3\.5 million inhabitants\. Berlin has 3\.5",
    "engine.md": r"Paris",
    "grammars.md": r"^name=.* is_capital=\w+\n1\d{3}\n(yes|no)\n$",
    "media.md": r"\w+.*\n.*\w+",
    "memory.md": r"^A that many questions",
    "plan.md": r"^gpu ",
    "python.md": r"light.*Das Haus",
    "routes.md": r"^0\.\d+ ",
    "speculation.md": r"^[01]\.\d+\n$",
}

SERVER = "http://127.0.0.1:8080"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
TEXT = "The quick brown fox jumps over the lazy dog. " * 30


def programs_of(page):
    return [block for block in page.blocks("python") if (page.name, block.heading) not in EXEMPT]


def run(page, server=SERVER, blocks=None):
    """In order and in one namespace, with the page's own line numbers in a traceback."""
    names = {"__name__": "__main__", "input": lambda _: "y"}
    for block in blocks or programs_of(page):
        code = "\n" * (block.line - 1) + block.code.replace(SERVER, server)
        exec(compile(code, page.path, "exec"), names)
    return names


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A folder with something tiny under each name that the examples use. A path comes before a repository."""
    folder = tmp_path_factory.mktemp("manual")

    def place(name):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    for name in "SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct":
        write_scripted_model(place(f"HuggingFaceTB/{name}"), b"\nHi", n_ctx_train=4096)
    for name in "HuggingFaceTB/SmolLM2-1.7B-Instruct", "path/to/folder":
        write_case(place(name), "llama")
    write_checkpoint("idefics3", place("HuggingFaceTB/SmolVLM-256M-Instruct"))
    write_tiny_model(place(GRANITE), "granitemoe", n_embd=64, n_ff=32, n_expert=12)
    write_case(place("google/flan-t5-small"), "t5-flan")
    write_case(place("sentence-transformers/all-MiniLM-L6-v2"), "bert", "mean")
    write_case(place("cross-encoder/ms-marco-MiniLM-L6-v2"), "bert-reranker")

    base = converted(write_case(place("org/base"), "llama"))
    convert_adapter(ADAPTERS["projections"].write(place("french-lora")), base, place("terse.gguf"))

    exact = write_tiny_model(place("model-f16.gguf"), n_layer=1, n_embd=64, n_ff=32)
    shutil.copy(exact, place("model.gguf"))
    llama.quantize(exact, place("model-q4_0.gguf"), "Q4_0", progress=False)
    with llama.Model(exact) as model:
        write_statistics(collect_statistics(model, TEXT), place("imatrix.gguf"))
    for name in "text.txt", "calibration.txt", "evaluation.txt":
        place(name).write_text(TEXT)
    place("photo.jpg").write_bytes(picture(form="JPEG"))
    return folder


@pytest.fixture
def offline(stand_ins, tmp_path, monkeypatch):
    """Works in a copy of the stand-ins. Its value is the list of addresses that may be reached."""
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    monkeypatch.setenv("LLAMA_ENGINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("llama.convert.hub.HubRepository", lambda name, **_: pytest.fail(f"{name} needs a stand-in"))
    allowed, look_up = [], socket.getaddrinfo

    def only_allowed(host, port, *arguments, **options):
        if port and f"http://{host}:{port}" not in allowed:
            pytest.fail(f"a request was about to go to {host}:{port}")
        return look_up(host, port, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_allowed)
    return allowed


CLIENTS = [name for name, page in PAGES.items() if any(SERVER in block.code for block in programs_of(page))]
OTHERS = [name for name, page in PAGES.items() if programs_of(page) and name not in [*CLIENTS, "chat.md"]]


@pytest.mark.parametrize("name", OTHERS)
def test_the_python_runs_on_tiny_models(name, offline):
    run(PAGES[name])


@pytest.mark.parametrize("name", CLIENTS)
def test_the_clients_run_against_a_tiny_server(name, offline, tmp_path, capsys):
    source, settings, replies = "HuggingFaceTB/SmolVLM-256M-Instruct", {}, ["Hello."] * 9
    if name == "mcp.md":
        config = mcp_plain.write_config(tmp_path / "mcp.json", files=mcp_plain.entry())
        source = write_hermes_model(tmp_path / "tools.gguf")
        settings["mcp"] = McpSettings(parse_config(config.read_text(), config.name))
        replies.insert(0, call("echo", text="milk"))
    with llama.Model(source) as model, running(model, max_tokens=200, **settings) as server:
        offline.append(server.url)
        server.say(*replies)
        run(PAGES[name], server.url)
    assert capsys.readouterr().out.startswith("Hello.")


def test_the_chat_calls_its_tool(offline, tmp_path, monkeypatch, capsys):
    write_hermes_model(tmp_path / "tools.gguf").replace(GRANITE)
    with llama.Model(GRANITE) as model:
        sampler = Playbook(call("get_temperature", city="Paris"), last_result).sampler(model)
        monkeypatch.setattr(llama, "Sampler", lambda *_, **__: sampler)
        run(PAGES["chat.md"])
    assert capsys.readouterr().out == "17.5"


def test_the_stage_in_python_does_what_its_name_says(offline):
    names = run(PAGES["sampling.md"])
    sampler = llama.Sampler(names["model"], temperature=0, logits_processors=[names["no_immediate_repeat"]])
    assert [sampler.sample(-names["np"].arange(names["model"].n_vocab)) for _ in range(3)] == [0, 1, 0]


@pytest.mark.network
@pytest.mark.parametrize("name", REAL_OUTPUTS)
def test_the_python_runs_on_the_real_models(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photo.jpg").write_bytes(picture("red", (480, 64), "JPEG"))
    run(PAGES[name])
    assert re.search(REAL_OUTPUTS[name], capsys.readouterr().out, re.DOTALL)


@pytest.mark.peers
def test_the_frameworks_take_the_example(offline, monkeypatch):
    pytest.importorskip("langchain_community")
    pytest.importorskip("llama_index.core")
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    del sys.modules["llama_cpp"]
    names = run(PAGES["compat.md"], blocks=PAGES["compat.md"].blocks("python"))
    assert isinstance(names["chat"].client, llama.compat.Llama)


def test_no_block_escapes():
    blocks = [(name, block) for name, page in PAGES.items() for block in page.blocks()]
    known = {"python", "sh", "c", "cpp", "text", "json", "toml", "gbnf"}
    assert [(name, block.line) for name, block in blocks if block.language not in known] == []
    places = [(name, block.heading) for name, block in blocks if block.language == "python"]
    assert {place: places.count(place) for place in EXEMPT} == dict.fromkeys(EXEMPT, 1)


# ---- Commands -------------------------------------------------------------------------------------------------------

PROGRAM = typer.main.get_command(app)

# Pages that speak of other programs' flags.
OF_OTHER_PROGRAMS = {"llama-cpp.md", "performance.md", "platforms.md", "robustness.md"}


def command_for(words):
    """The innermost command that they name, and the rest of them."""
    command = PROGRAM
    while words and not words[0].startswith("-") and hasattr(command, "commands"):
        assert words[0] in command.commands, f"there is no command {words[0]}"
        command, words = command.commands[words[0]], words[1:]
    return command, words


def parse(words):
    command, arguments = command_for(words)
    command.make_context("llama", arguments)


def flags_of(command):
    own = {flag for parameter in command.params for flag in [*parameter.opts, *parameter.secondary_opts]}
    return own.union(["-h"], *map(flags_of, getattr(command, "commands", {}).values()))


def flags_in(text):
    return set(re.findall(r"(?<!\S)--?[a-z][\w-]*(?![\w*-])", text))


@pytest.mark.parametrize("name", PAGES)
def test_the_commands_parse(name):
    for block in PAGES[name].blocks("sh"):
        for words in llama_commands(block.code):
            parse(words)


@pytest.mark.parametrize("name", PAGES)
def test_the_flags_in_the_text_exist(name):
    for span in PAGES[name].spans():
        if span.startswith("llama ") and "COMMAND" not in span:
            assert flags_in(span) <= flags_of(command_for(span.split()[1:])[0]), span
        elif span.startswith("--") and name not in OF_OTHER_PROGRAMS:
            assert flags_in(span) <= flags_of(PROGRAM), span


def test_commands_are_found_wherever_they_stand():
    script = "A=1 llama a \\\n -p 'x | y' > f && bin/llama b <(c d) # llama e\ncc $(llama f -g) -o h | llama i ''"
    assert list(llama_commands(script)) == [["a", "-p", "x | y"], ["b", "pipe"], ["f", "-g"], ["i", ""]]


@pytest.mark.parametrize("line", ["cli -m a --no-such", "cli -m a -n many", "cli", "routes replay", "split one"])
def test_a_wrong_command_is_noticed(line):
    with pytest.raises((typer.TyperException, AssertionError)):
        parse(line.split())


# ---- C and C++ ------------------------------------------------------------------------------------------------------

# What the fragments take for granted.
GIVEN_IN_C = """
#include <llama.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct llama_model *model;
const struct llama_vocab *vocab;
struct llama_context *ctx;
struct llama_sampler *chain, *samplers[2];
struct llama_gguf *header;
llama_memory_t memory;
llama_batch batch;
llama_token token, *tokens, written[2][16];
int32_t n_vocab, n_tokens, n_unchanged, n_keep, n_discard;
void fail(const char *cause);
"""


def compile_blocks(language, source_of, *flags, given=""):
    variable, default = ("CC", "cc") if language == "c" else ("CXX", "c++")
    compiler = shlex.split(os.environ.get(variable, default))
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    blocks = [(page, block) for page in PAGES.values() for block in page.blocks(language)]
    assert blocks
    parts = [f'#line {block.line} "{page.name}"\n{source_of(i, block.code)}' for i, (page, block) in enumerate(blocks)]
    strict = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-Wno-unused-variable", f"-I{ROOT / 'include'}"]
    subprocess.run([*compiler, *strict, *flags, "-"], input="\n".join([given, *parts]).encode(), check=True)


def test_the_c_compiles():
    def in_a_function(i, code):
        return code if code.startswith("static ") else f"void example_{i}(void) {{ {code}}}"

    compile_blocks("c", in_a_function, "-std=c99", "-pedantic", "-xc", given=GIVEN_IN_C)


@pytest.mark.slow
def test_the_cpp_compiles():
    flags = "-std=c++20", "-Wno-missing-field-initializers", f"-I{ROOT / 'native'}", "-xc++"
    compile_blocks("cpp", lambda _, code: code, *flags)


# ---- Links ----------------------------------------------------------------------------------------------------------


def dead_links(page):
    return [
        f"{path.name}#{anchor}"
        for path, anchor in page.links()
        if not path.exists() or (anchor and anchor not in Page(path).anchors())
    ]


@pytest.mark.parametrize("page", [*PAGES.values(), *map(Page, sorted(ROOT.glob("tests/*/README.md")))], ids=str)
def test_the_links_lead_somewhere(page):
    assert dead_links(page) == []


def test_a_dead_link_is_noticed(tmp_path):
    text = '# A `b.c`, d?\n[1](#a-bc-d) [2](#e) [3](f.md) [4](https://g) `[5](h)` <img src="i.png">\n```sh\n# E\n```\n'
    (tmp_path / "page.md").write_text(text)
    assert dead_links(Page(tmp_path / "page.md")) == ["page.md#e", "f.md#", "i.png#"]


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in PAGES["README.md"].links()}
    assert [name for name, page in PAGES.items() if page.path not in linked] == ["README.md"]
