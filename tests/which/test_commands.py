import io
import json
import logging
import subprocess
import sys
from dataclasses import replace

import pytest

from llama.cli.app import main
from llama.convert import cache as downloads
from llama.fit import Machine
from support.mock_web import packaged
from support.scripted_models import write_scripted_model

CARD = "--gpu", "RTX 4090", "--ram", "32"


@pytest.fixture
def run(monkeypatch, capfd):
    def run(*args):
        monkeypatch.setattr(sys, "argv", ["llama", *map(str, args)])
        monkeypatch.setattr(logging.getLogger("llama"), "handlers", [])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capfd.readouterr()

    return run


@pytest.fixture
def scripted(tmp_path):
    return write_scripted_model(tmp_path / 'my "modèl".gguf', b"\nok", b"xyz")


@pytest.fixture
def with_card(monkeypatch):
    machine = Machine.simulate("RTX 4090", ram=32 << 30)
    monkeypatch.setattr(Machine, "detect", lambda cpu_only: replace(machine, gpus=() if cpu_only else machine.gpus))


def test_which_offline_tells_its_dates(run):
    status, out, err = run("which", *CARD, "--top", 20, "-c", "64k", "--details")
    assert (status, err) == (0, "")
    for told in (
        "65,536 tokens",
        "Bundled: the list of models (2026-",
        "HF_HUB_OFFLINE",
        "cannot run: ",
        "https://github.com/",
    ):
        assert told in out
    best = json.loads(run("which", *CARD, "-c", "64k", "--json")[1])["picks"][0]
    assert f"llama cli -hf {best['source']} -c 65536\n" in out
    assert f"{best['score']:.1f} = {best['quality']['points']:.1f} points" in out


def test_which_and_plan_have_one_name_for_packed_experts(run):
    (row,) = (line for line in run("which", *CARD, "--top", 100)[1].splitlines() if " gpt-oss-20b " in line)
    (planned,) = json.loads(run("plan", "gpt-oss-20b", *CARD, "--card", "none", "--json")[1])["quants"]
    assert row.split()[2] == planned["quant"] == "MXFP4_MOE"


def test_which_in_markdown(run):
    rows = [line for line in run("which", *CARD, "--top", 2, "--markdown")[1].splitlines() if line.startswith("|")]
    assert [row.count("|") for row in rows] == [11] * 4


def test_text_from_the_web_stays_text(run, web):
    web.datasets["mathewhe/chatbot-arena-elo"] += [{"Model": "Nova-8B (\x1b[2J\n# Heading\n)", "Arena Score": 1061}]
    web.datasets["open-llm-leaderboard/contents"] += [{"fullname": "Nova-8B (<b>&lt; _x_)", "Average ⬆️": 61}]
    web.models = [packaged("packer/__Nova-8B__", "Q4_K_M")]
    out = run("which", *CARD, "--top", 1, "--details", "--markdown")[1]
    assert all(line.isprintable() and not line.startswith("# ") for line in out.split("\n"))
    assert r"as Nova-8B (\<b>\&lt; \_x\_)" in out
    assert r"| \_\_Nova-8B\_\_ | Q4_K_M |" in out
    assert r"### 1. packer/\_\_Nova-8B\_\_:Q4_K_M" in out


def test_which_finds_a_new_model_on_the_web(run, web):
    web.models.append(packaged("packer/Nova-8B-GGUF", "Q4_K_M"))
    status, out, err = run("which", *CARD, "--json")
    report = json.loads(out)
    assert (status, report["picks"][0]["source"]) == (0, "packer/Nova-8B-GGUF:Q4_K_M")
    assert {each["origin"] for each in report["provenance"]} == {"live"}
    assert err.startswith("llama: reading Hugging Face")


def test_which_ends_though_the_network_hangs(web):
    web.hanging = ""
    done = subprocess.run(
        [sys.executable, "-m", "llama", "which", *CARD], capture_output=True, text=True, check=True, timeout=15
    )
    assert "the Hub is out of reach" in done.stdout


def test_when_nothing_fits(run):
    assert "None fits" in run("which", *CARD, "--min-speed", 1e6, "--quant", "Q8_0", "-c", "2m")[1]
    assert run("upgrade", "RTX 4090", "--gpu", "RTX 3060", "-c", "64m")[1].count("none fits") == 2


@pytest.mark.parametrize("flag", ["--min-speed 5000", "-c 67108864", "--fit cpu"])
def test_the_condition_that_nothing_meets_is_named(run, flag):
    err = run("snippet", "Qwen3.5-9B", *CARD, "--evidence", "direct", *flag.split())[2]
    assert f"{flag} rules out all" in err


def test_the_gpu_and_the_host_each_have_a_column(run):
    flags = "which", "--gpu", "RTX 3060", "--ram", 16, "--top", 1, "--fit", "expert-cache"
    memory = json.loads(run(*flags, "--json")[1])["picks"][0]["estimate"]["memory"]
    sizes = memory["gpus"][0], memory["host"] - memory["mapped"]
    assert "".join(f"| {size / 2**30:.1f} GiB " for size in sizes) in run(*flags, "--markdown")[1]


def test_a_mac_brings_its_own_memory_to_an_upgrade(run):
    out = run("upgrade", "M4 Max", "M4 Max 64GB", "--gpu", "RTX 3060", "--ram", 16)[1]
    assert all(label in out for label in ("M4 Max (27 of 36 GiB)", "M4 Max (48 of 64 GiB)", "its score is cut by"))


def test_calibration_tells_each_step(run, monkeypatch):
    amounts = iter([(1.0, 1.0), (1.0, 9.0)] * 99)
    monkeypatch.setattr("llama.fit.calibration.Calibration._run", lambda *_: (next(amounts), 1.0))
    assert "llama: timing Q8_0 on cpu" in run("plan", "100M", "--cpu-only", "-q", "Q8_0", "--card", "none")[2]


def test_auto_is_planned_as_the_best(run):
    pick = json.loads(run("which", *CARD, "--top", 1, "--json")[1])["picks"][0]
    assert json.loads(run("plan", "auto", *CARD, "--card", "none", "--json")[1])["quants"] == [pick["estimate"]]


def test_upgrade(run):
    flags = "upgrade", "RTX 4090", "2x RTX 4090", "--gpu", "RTX 4060", "--ram", 8
    report = json.loads(run(*flags, "--json")[1])
    one, two = report["upgrades"]
    assert 0 == report["now"]["gain"] < one["gain"] <= two["gain"]
    assert one["same_model_decode"]["value"] > 2 * report["now"]["same_model_decode"]["value"]
    assert f"{one['gain']:+.1f}" in run(*flags)[1]


@pytest.mark.parametrize(
    ("args", "status", "cause"),
    [
        (["which", "--quant", "Q9"], 2, "no quantization 'Q9'"),
        (["which", "--json", "--markdown"], 2, "not both"),
        (["which", "--min-speed", "nan"], 2, "--min-speed"),
        (["upgrade"], 2, "GPU"),
        (["upgrade", "Voodoo 9000"], 1, "Voodoo 9000"),
        (["snippet", "qwen3.5"], 1, "it could be 'Qwen3.5-"),
        (["snippet", "nonesuch"], 1, "ORG/REPO"),
        (["snippet", "missing.gguf"], 1, "no such file"),
        (["snippet", "GLM-4.7-Flash"], 1, "not supported"),
        (["snippet", "DeepSeek-R1", *CARD], 1, "fits this machine: its smallest needs "),
        (["snippet", "qwen3.5-9c"], 1, "it could be 'Qwen3.5-9B'"),
        (["snippet", "a/b:Q4_0", "--quant", "Q8_0"], 2, "one file already"),
    ],
)
def test_a_mistake_is_one_line(run, args, status, cause):
    code, out, err = run(*args)
    assert (code, out, err.count("\n")) == (status, "", 1)
    assert cause in err


def test_a_snippet_runs(run, scripted, capfd):
    prompt = 'Say """ \\n {x} \n \u2028 😀'
    program, variables = run("snippet", scripted, "-p", prompt, "-c", 256, "-n", 8)[1], {}
    exec(program, variables)
    assert (capfd.readouterr().out, variables["prompt"]) == ("ok\n", prompt)


def test_a_snippet_for_a_name_has_the_file_that_suits(run):
    assert 'Model("unsloth/Qwen3.5-9B-GGUF:Q' in run("snippet", "qwen3.5 9b", *CARD)[1]
    assert 'Model("a/b:Q5_K_M")' in run("snippet", "a/b", "--quant", "q5_k")[1]


def test_a_listed_name_is_planned_as_it_was_ranked(run):
    pick = json.loads(run("which", *CARD, "--top", 1, "--json")[1])["picks"][0]
    name, quant = pick["model"].partition("/")[2], pick["variant"]["quant"]
    assert json.loads(run("plan", name, *CARD, "-q", quant, "--card", "none", "--json")[1])["quants"] == [
        pick["estimate"]
    ]


@pytest.mark.usefixtures("with_card")
class TestAuto:
    def test_it_tells_the_size_before_it_downloads(self, run, web):
        web.models.append(packaged("packer/Nova-8B-GGUF", "Q4_K_M"))
        _, _, err = run("cli", "-hf", "auto", "-p", "x")
        assert "auto is packer/Nova-8B-GGUF:Q4_K_M: 4.3 GB to download" in err.splitlines()[1]

    def test_offline_it_announces_no_download(self, run, monkeypatch):
        from huggingface_hub import constants

        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        status, _, err = run("cli", "-hf", "auto", "-p", "x")
        assert (status, "HF_HUB_OFFLINE is set" in err, "GB to download" in err) == (1, True, False)

    def test_a_terminal_may_decline(self, run, web, monkeypatch):
        answer = io.StringIO("n\n")
        answer.isatty = lambda: True
        monkeypatch.setattr(sys, "stdin", answer)
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        status, _, err = run("serve", "-hf", "auto")
        assert status == 130
        assert err.endswith("16.1 GB to download, and then quantized here\nDownload it? [Y/n] ")

    def test_without_the_hub_it_runs_the_best_that_is_here(self, run, web, scripted):
        web.refusals["/api/"] = [404] * 9
        downloads.remember("unsloth/Qwen3.5-9B-GGUF", "Q4_K_M", scripted)
        status, out, err = run("cli", "-hf", "auto", "-p", "x", "--no-stdin", "-c", 512)
        assert (status, out) == (0, "ok\n")
        assert "auto is unsloth/Qwen3.5-9B-GGUF:Q4_K_M: already downloaded" in err

    def test_a_file_of_that_name_comes_first(self, run, scripted, monkeypatch):
        monkeypatch.chdir(scripted.rename(scripted.with_name("auto")).parent)
        assert run("cli", "-m", "auto", "-p", "x", "--no-stdin")[:2] == (0, "ok\n")
