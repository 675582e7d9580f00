"""A comparison's file."""

from pathlib import Path

import pytest

import llama
from llama.tools.compare import read_plan

FIXTURES = Path(__file__).parent / "fixtures"
ENGINE = '[configs.a]\nmodel = "m.gguf"\n'
SERVER = '[configs.a]\nurl = "localhost:1"\n'


def test_a_file_of_version_1_still_reads():
    plan = read_plan(FIXTURES / "version-1.toml")
    cpu, drafting, server = plan.configs
    assert (plan.rounds, plan.seed, plan.probes) == (3, 7, False)
    assert [(t.name, len(t.prompt.split()), t.max_tokens) for t in plan.tests] == [("short", 1, 5), ("long", 40, 128)]
    assert (cpu.model, cpu.settings) == ("org/repo:Q4_K_M", {"n_threads": 2, "device": "cpu"})
    assert (drafting.name, drafting.model) == ("with a draft", str(FIXTURES / "large.gguf"))
    assert drafting.settings == {"n_threads": 1, "speculation": {"model": str(FIXTURES / "small.gguf"), "max_depth": 4}}
    assert (server.endpoint.url, server.model, server.timeout) == ("http://localhost:8080/v1", "served", 60)
    assert (server.body, server.command[:2]) == ({"cache_prompt": False}, ["llama", "serve"])


def test_the_manuals_example_reads_and_takes_another_model():
    plan = read_plan(Path(__file__).parents[2] / "docs/examples/compare.toml", "other.gguf")
    assert [config.model for config in plan.configs] == ["other.gguf"] * 3


def test_files_saved_on_windows_read_alike(tmp_path):
    (tmp_path / "prompt.txt").write_bytes("Hé\r\nho".encode("utf-8-sig"))
    text = ENGINE + '[tests.t]\nprompt_file = "prompt.txt"\n'
    (tmp_path / "plan.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_plan(tmp_path / "plan.toml").tests[0].prompt == "Hé\nho"


def test_a_projector_may_be_a_repositorys(write):
    assert read_plan(write(ENGINE + 'mmproj = "org/repo"')).configs[0].settings == {"mmproj": "org/repo"}
    assert Path(read_plan(write(ENGINE + 'mmproj = "p.gguf"')).configs[0].settings["mmproj"]).is_absolute()


def test_a_keyword_that_context_gains_is_a_key_too(write, monkeypatch):
    monkeypatch.setattr(llama.Context, "__init__", lambda self, model, *, brand_new=0: None)
    assert read_plan(write(ENGINE + "brand_new = 3")).configs[0].settings == {"brand_new": 3}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "nothing to compare"),
        ("\n\n[configs.a\n", "line 3"),
        (ENGINE + ENGINE, "line 3"),
        ("version = 2\nnovelty = 1", "version 2"),
        ("round = 3", "unknown key round: did you mean rounds"),
        ("rounds = 1\n" + ENGINE, "rounds must be from 2 to 1000"),
        ("rounds = true\n" + ENGINE, "rounds must be a whole number"),
        ("[[configs]]", "configs must be a table"),
        ("[configs]\nn_ctx = 1", "configs.n_ctx must be a table"),
        ("[configs.a]", "configs.a needs a url or a model"),
        ("[defaults]\nn-ctx = 1", "unknown key defaults.n-ctx: did you mean n_ctx"),
        (ENGINE + "vocab_only = true", "unknown key configs.a.vocab_only"),
        (ENGINE + "command = []", "configs.a.command is only for a configuration that has a url"),
        (ENGINE + "speculation = {depth = 1}", "configs.a.speculation.depth: did you mean max_depth"),
        (ENGINE + 'speculation = {model = "d.gguf", source = "head"}', "not both"),
        (SERVER + "n_threads = 1", "unknown key configs.a.n_threads beside a url"),
        (SERVER + 'command = "llama serve"', "configs.a.command must be a list"),
        (SERVER + 'command = ["--port", 1]', "configs.a.command must be a list of strings"),
        (SERVER + "body = {day = 2020-01-01}", "configs.a: .*JSON"),
        (SERVER + 'api_key_env = "NO_SUCH_KEY"', "configs.a.api_key_env must name a variable"),
        ('[configs.a]\nurl = "ftp://localhost"', "configs.a: the URL must be like"),
        (ENGINE + '[tests.t]\nwords = 1\nprompt = ""', "tests.t takes only one of"),
        (ENGINE + "[tests.t]\nmax_tokens = 0", "tests.t.max_tokens must be from 1"),
        (SERVER + '[tests.t]\nimages = ["plan.toml"]', "must end in one of .png"),
        ('[configs."a\\nb"]', "configs needs a name that can be printed"),
        (ENGINE + '[tests.""]', "tests needs a name"),
        (ENGINE + 'speculation = "d.gguf"', 'configs.a.speculation must be .* { model = "small.gguf" }'),
        (ENGINE + '[tests.t]\nprompt_file = "a.png"', "tests.t has an empty prompt"),
        (ENGINE + '[tests.t]\nprompt_file = "no.txt"', "tests.t.prompt_file: cannot read .*no.txt': No such file"),
        (SERVER + '[tests.t]\nimages = ["no.png"]', "tests.t.images: cannot read .*no.png': No such file"),
        pytest.param("".join(f"[configs.c{i}]\n" for i in range(65)), "limit is 64", id="many"),
        pytest.param("#" * (2**20 + 1), "it is larger than 1 MiB", id="long"),
        pytest.param("a = " + "[" * 5000, "nested", id="deep"),
    ],
)
def test_a_mistake_names_its_line_or_key(write, tmp_path, text, complaint):
    (tmp_path / "a.png").touch()
    with pytest.raises(ValueError, match=f"plan.toml: .*{complaint}"):
        read_plan(write(text))
