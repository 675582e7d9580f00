"""Finding devices by name, and listing them. Most of this needs no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import llama
from gpu.test_placement import least_budget
from llama.hardware import backend_remarks
from support.tiny_models import write_tiny_model

APIS = "cuda", "metal", "vulkan"
LAYER_SETTINGS = Path(__file__).parents[1] / "native" / "devices" / "vk_layer_settings.txt"


def python(*args, **variables):
    """With the machine's own default device, unless `variables` say otherwise."""
    environment = {name: value for name, value in os.environ.items() if name != "LLAMA_DEVICE"} | variables
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, env=environment, input="", capture_output=True, text=True, check=False, timeout=3000)


def test_the_cpu_comes_first_and_every_backend_is_accounted_for():
    cpu, *gpus = llama.devices()
    assert (cpu.name, cpu.kind, cpu.is_default) == ("cpu", "cpu", True)
    assert cpu.n_cores > 0 < cpu.total_bytes
    assert {gpu.name.partition(":")[0] for gpu in gpus} | backend_remarks().keys() == set(APIS)


def test_the_command_lists_them_and_software_is_never_the_default():
    listing = json.loads(python("-m", "llama", "hardware", "--json").stdout)
    assert [device["name"] for device in listing["devices"]] == [device.name for device in llama.devices()]
    defaults = {device["kind"] for device in listing["devices"] if device["is_default"]}
    assert defaults in ({"cpu"}, {"discrete"}, {"integrated"})
    lines = python("-m", "llama", "hardware", LLAMA_DEVICE="abacus").stdout.partition("\n\n")[0].splitlines()
    assert f"{listing['devices'][0]['tier']} kernels" in lines[0]
    assert len(lines) == len(listing["devices"]) + len(listing["remarks"])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_plug_in_is_loaded_unless_a_gpu_may_be_used(tiny_path, gpu):
    program = """if True:
        import llama, sys
        for options in {"vocab_only": True, "n_gpu_layers": 9}, {"device": "cpu"}, {"n_gpu_layers": 0}, {}:
            llama.Model(sys.argv[1], **options)
            print("libllama-engine-" in open("/proc/self/maps").read())
    """
    assert python("-c", program, tiny_path).stdout.split() == ["False", "False", "False", "True"]


def test_a_broken_plug_in_is_harmless_until_it_is_named(tiny_path, tmp_path):
    for api in APIS:
        (tmp_path / f"libllama-engine-{api}.so").write_text("not a module")
    command = "-m", "llama", "cli", "-m", tiny_path, "-p", "Hi", "-n", 1, "-t", 1
    assert python(*command, LLAMA_BACKEND_PATH=str(tmp_path)).returncode == 0
    named = python(*command, "--device", "vulkan", LLAMA_BACKEND_PATH=str(tmp_path))
    assert named.returncode == 1
    assert "there is no device 'vulkan': its plug-in does not load" in named.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_plug_in_under_anothers_name_is_refused(gpu, tmp_path):
    api = gpu.partition(":")[0]
    module = next(word for word in Path("/proc/self/maps").read_text().split() if word.endswith(f"engine-{api}.so"))
    (tmp_path / "libllama-engine-metal.so").symlink_to(module)
    listing = json.loads(python("-m", "llama", "hardware", "--json", LLAMA_BACKEND_PATH=str(tmp_path)).stdout)
    assert [device["name"] for device in listing["devices"]].count(gpu) == 1
    assert listing["remarks"]["metal"].endswith(f"is the plug-in for {api}")


def test_a_broken_vulkan_loader_is_named(gpu, tmp_path):
    if not gpu.startswith("vulkan"):
        pytest.skip("the GPU is not Vulkan's")
    (loader := tmp_path / "libvulkan.so.1").write_text("not a library")
    assert str(loader) in python("-m", "llama", "hardware", LD_LIBRARY_PATH=str(tmp_path)).stdout


@pytest.mark.parametrize("name", ["abacus", "cuda:99", "vulkan:-1", "vulkan:", "Vulkan99999999999999999999", ","])
def test_an_absent_device_is_an_error(name, tiny_path, monkeypatch):
    with pytest.raises(llama.BackendError, match="there is no device"):
        llama.Model(tiny_path, device=name, n_gpu_layers=0)
    monkeypatch.setenv("LLAMA_DEVICE", name)
    with pytest.raises(llama.BackendError, match="LLAMA_DEVICE is set, but there is no device"):
        llama.Model(tiny_path)
    assert llama.Model(tiny_path, device="none").placement.startswith("2 layers on cpu")


def test_the_names_of_a_gpu(gpu, tiny_path):
    api, _, number = gpu.partition(":")
    assert gpu in llama.Model(tiny_path, device=f"{api.upper()}{number}").placement
    assert f"on {api}:" in llama.Model(tiny_path, device=api).placement
    for names, complaint in (f"{gpu},{gpu}", "one card twice"), (f"{gpu},cpu", "only GPUs"):
        with pytest.raises(ValueError, match=complaint):
            llama.Model(tiny_path, device=names)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("vram_budget", 0), ("vram_budget", 1.5), ("vram_budget", 2**70), ("cpu_moe", -1), ("cpu_moe", "yes")],
        *[("expert_cache", "lru"), ("expert_cache", True), ("stream_from", 0), ("stream_from", "never")],
        *[("vram_budget", "lots"), ("room_for", {"speculation": "hed"})],
        *[("split_mode", "half"), ("main_gpu", -1), ("room_for", 0), ("room_for", {"n_threads": 1})],
        *[
            ("tensor_split", "3,1"),
            ("tensor_split", [-1]),
            ("tensor_split", [float("nan")]),
            ("tensor_split", [1] * 17),
        ],
    ],
)
def test_a_mistake_is_named_before_the_model_is_looked_for(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        llama.Model("absent.gguf", **{name: value})


def test_the_commands_take_the_flags_and_show_the_line(gpu, converted):
    model = "-m", converted("granitemoe"), "-t", 1, "--device", gpu
    done = python("-m", "llama", "cli", *model, "--raw", "-p", "Hi", "-n", 2, "--cpu-moe", "--vram-budget", "1G")
    assert done.returncode == 0
    assert done.stderr.splitlines()[0].endswith("the experts of 2 layers on cpu")
    done = python("-m", "llama", "bench", *model, "-p", 0, "-n", 1, "-r", 1, "-ngl", 1, "-ts", "1/0", "--json")
    assert json.loads(done.stdout)["placement"].startswith("1 layer on cpu")
    assert python("-m", "llama", "embed", *model, "-p", "Hi", "--vram-budget", "much").returncode == 2


def test_the_line_is_not_written_onto_a_progress_bar(gpu, tiny_path, tmp_path):
    (text := tmp_path / "text").write_text("Some words. " * 20)
    command = "-m", "llama", "perplexity", "-m", tiny_path, "-f", text, "-c", 8, "--chunks", 1, "--device", gpu
    shown = python(*command, FORCE_COLOR="1", TERM="xterm").stderr
    assert "\x1b[2Kllama: 2 layers on" in shown  # The code erases the line.


def test_embed_keeps_room_for_a_micro_batch_of_short_texts(gpu, tmp_path):
    path = write_tiny_model(tmp_path / "deep.gguf", n_layer=4)
    budget = least_budget(path, gpu, {"n_ctx": 512}, n_gpu_layers=1)
    flags = "--device", gpu, "--vram-budget", budget, "--pooling", "last", "-c", 16, "-t", 1
    done = python("-m", "llama", "embed", "-m", path, "-p", "Hi", *flags)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "selection",
    [
        ["test_features.py", "-k", "copied and qwen35"],
        pytest.param(["test_features.py", "test_families.py"], marks=pytest.mark.slow),
    ],
    ids=["a few", "all"],
)
def test_vulkans_validation_layer_has_nothing_to_say(selection, gpu):
    if not gpu.startswith("vulkan"):
        pytest.skip("the GPU is not Vulkan's")
    layer = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation", "VK_LAYER_SETTINGS_PATH": str(LAYER_SETTINGS)}
    if "Insert instance layer" not in python("-m", "llama", "hardware", VK_LOADER_DEBUG="layer", **layer).stderr:
        pytest.skip("needs vulkan-validationlayers")
    arguments = [Path(__file__).with_name(word) if word.endswith(".py") else word for word in selection]
    done = python("-m", "pytest", "-qs", "-p", "no:cacheprovider", *arguments, **layer)
    assert done.returncode == 0, done.stdout
    assert "Validation" not in done.stdout + done.stderr
