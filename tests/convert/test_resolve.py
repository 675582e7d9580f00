import shutil
import subprocess
import sys
import threading
from pathlib import Path

import gguf
import pytest

import llama
from llama.convert import cache as cache_module
from llama.convert import convert, resolve_model
from llama.convert.quants import preferred
from llama.convert.resolve import own_files, resolve_unquantized
from llama.convert.source import parse_source
from support.checkpoints import write_checkpoint

QUANTS = [
    "mmproj-F16.gguf",
    "mmproj-m-Q8_0.gguf",
    "m.imatrix.gguf",
    "m-f16-imatrix.gguf",
    "m-BF16.gguf",
    "m-f16.gguf",
    "m-IQ4_XS.gguf",
    "m-Q4_0_4_4.gguf",
    "m-Q4_0.gguf",
    "m.q4_k.gguf",
    "m-Q4_K_M.gguf",
    "m-UD-Q4_K_M.gguf",
    "m-UD-Q4_K_XL.gguf",
    "m-Q5_K_M-imatrix.gguf",
    "Q6_K/m.gguf",
    "m-F32-00001-of-00002.gguf",
    "m-F32-00002-of-00002.gguf",
]
RESOLVE = "import sys, llama.convert; print(llama.convert.resolve_model(sys.argv[1]), 'huggingface_hub' in sys.modules)"


def embedding_type(path):
    return next(t.tensor_type.name for t in gguf.GGUFReader(path).tensors if t.name == "token_embd.weight")


def resolve_elsewhere(source):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", RESOLVE, str(source)], text=True, **pipes)


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("https://huggingface.co/org/repo", "hf://org/repo"),
        ("https://hf.co/org/repo/tree/main", "hf://org/repo"),
        ("https://huggingface.co/org/repo/resolve/main/m-Q4_0.gguf?download=true", "hf://org/repo:m-Q4_0.gguf"),
    ],
)
def test_a_page_on_the_hub_names_its_model(address, name):
    assert parse_source(address) == parse_source(name)


def test_a_file_is_itself(tmp_path):
    (path := tmp_path / "a b:é.gguf").touch()
    assert resolve_model(str(path)) == resolve_model(path) == path


@pytest.mark.parametrize(
    "source",
    [
        "",
        "model.gguf",
        "org/m.GGUF",
        "models/typo",
        "./org/repo",
        "/no/such",
        "~/no/such",
        "a/b/c",
        "https://localhost/m.gguf",
        Path("org/repo"),
    ],
)
def test_a_missing_path_is_never_downloaded(hub, tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    with pytest.raises(llama.ModelNotFoundError):
        resolve_model(source)
    assert hub.requests == []


def test_a_prefix_names_a_repository_that_a_folder_hides(hub, tmp_path, monkeypatch):
    hub.add("org/repo", "m.gguf")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "org").mkdir()
    assert resolve_model("hf://org/repo").read_text() == "m.gguf"


def test_a_folder_is_converted_once_for_each_type(tmp_path, cache, capsys):
    write_checkpoint(folder := tmp_path / "model")
    path = resolve_model(folder)
    assert path.is_relative_to(cache)
    assert embedding_type(path) == "Q8_0"
    assert embedding_type(resolve_model(f"{folder}:bf16")) == "BF16"
    assert resolve_model(f"{folder}:q8_0") == path
    assert capsys.readouterr().err.count("Converting") == 2


def test_a_changed_folder_replaces_its_conversion(tmp_path, cache):
    write_checkpoint(folder := tmp_path / "model")
    before = resolve_model(folder).read_bytes()
    write_checkpoint(folder, seed=1)
    after = resolve_model(folder)
    assert after.read_bytes() != before
    assert list(cache.rglob("*.gguf")) == [after]


def test_two_processes_share_one_conversion(tmp_path):
    write_checkpoint(folder := tmp_path / "model")
    first, second = [process.communicate() for process in [resolve_elsewhere(folder), resolve_elsewhere(folder)]]
    assert first[0] == second[0] == f"{resolve_model(folder)} False\n"
    assert (first[1] + second[1]).count("Converting") == 1


def test_a_cache_that_cannot_be_written(tmp_path, cache):
    write_checkpoint(folder := tmp_path / "model")
    cache.touch()
    with pytest.raises(llama.FileAccessError, match="LLAMA_ENGINE_CACHE"):
        resolve_model(folder)


def test_a_checkpoint_downloads_only_what_it_needs(hub, capsys):
    folder = hub.add("org/repo", "README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/config.json")
    write_checkpoint(folder, shards=2)
    assert embedding_type(resolve_model("org/repo", progress=False)) == "Q8_0"
    assert sorted(hub.downloads) == sorted(
        path.name for pattern in ("*.json", "model-*") for path in folder.glob(pattern)
    )
    assert capsys.readouterr() == ("", "")


def test_a_cached_model_needs_neither_the_hub_nor_its_client(hub, tmp_path):
    write_checkpoint(hub.add("org/repo"))
    path = resolve_model("org/repo:q8_0")
    hub.requests.clear()
    shutil.rmtree(tmp_path / "downloads")
    assert resolve_elsewhere("org/repo").communicate() == (f"{path} False\n", "")
    assert hub.requests == []


def test_another_type_converts_offline(hub):
    write_checkpoint(hub.add("org/repo"))
    resolve_model("org/repo")
    hub.stop()
    assert embedding_type(resolve_model("org/repo:F16")) == "F16"


def test_what_was_converted_from_part_of_a_download_is_not_kept(hub, tmp_path):
    write_checkpoint(folder := hub.add("org/repo"))
    (folder / "chat_template.jinja").write_text("Hello")
    convert("org/repo", tmp_path / "out.gguf")
    next((tmp_path / "downloads").rglob("snapshots/*/chat_template.jinja")).unlink()
    hub.status = 403
    assert llama.Model("org/repo", vocab_only=True).chat_template != "Hello"
    hub.status = None
    assert llama.Model("org/repo", vocab_only=True).chat_template == "Hello"


def test_an_outage_does_not_change_what_a_name_means(hub):
    hub.add("org/repo", *QUANTS)
    resolve_model("org/repo:Q4_0")
    hub.status = 403
    assert resolve_model("org/repo").read_text() == "m-Q4_0.gguf"
    hub.status = None
    assert resolve_model("org/repo").read_text() == "m-Q4_K_M.gguf"


def test_a_cut_conversion_is_made_again(hub):
    write_checkpoint(hub.add("org/repo"))
    whole = (path := resolve_model("org/repo")).read_bytes()
    path.write_bytes(whole[:1000])
    assert resolve_model("org/repo").read_bytes() == whole


def test_a_new_converter_converts_again(hub, monkeypatch):
    write_checkpoint(hub.add("org/repo"))
    old = resolve_model("org/repo")
    monkeypatch.setattr(cache_module, "CONVERTER_VERSION", cache_module.CONVERTER_VERSION + 1)
    assert resolve_model("org/repo") != old


def test_convert_takes_the_latest_revision(hub, tmp_path):
    results = []
    for seed in (0, 1):
        write_checkpoint(hub.add("org/repo"), seed=seed)
        results.append(convert("org/repo", tmp_path / "out.gguf").read_bytes())
    assert results[0] != results[1]


def test_an_unsupported_model_costs_no_weights(hub):
    write_checkpoint(hub.add("org/repo"), hidden_act="gelu")
    with pytest.raises(llama.UnsupportedModelError, match="gelu"):
        resolve_model("org/repo")
    assert hub.downloads == ["config.json"]


@pytest.mark.parametrize(
    ("suffix", "file"),
    [
        ("", "m-Q4_K_M.gguf"),
        (":q4_k_m", "m-Q4_K_M.gguf"),
        (":Q4_K", "m.q4_k.gguf"),
        (":Q4_0", "m-Q4_0.gguf"),
        (":F16", "m-f16.gguf"),
        (":bf16", "m-BF16.gguf"),
        (":Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        (":UD-Q4_K_M", "m-UD-Q4_K_M.gguf"),
        (":Q5_K_M", "m-Q5_K_M-imatrix.gguf"),
        (":Q6_K", "Q6_K/m.gguf"),
        (":m-IQ4_XS.gguf", "m-IQ4_XS.gguf"),
    ],
)
def test_the_named_quant_alone_is_downloaded(hub, suffix, file):
    hub.add("org/repo", "config.json", *QUANTS)
    assert resolve_model(f"org/repo{suffix}").read_text() == file
    assert hub.downloads == [file]
    hub.requests.clear()
    assert resolve_model(f"org/repo{suffix}").read_text() == file
    assert hub.requests == []


def test_a_quant_does_not_change_what_another_name_means(hub):
    hub.add("org/repo", *QUANTS)
    resolve_model("org/repo:Q4_0")
    assert resolve_model("org/repo").read_text() == "m-Q4_K_M.gguf"


@pytest.mark.parametrize(
    ("files", "suffix", "error_type", "message"),
    [
        (QUANTS, ":Q8_0", llama.ModelNotFoundError, "no 'Q8_0'.*: BF16, F16, F32, IQ4_XS, Q4_0, Q4_0_4_4, Q4_K, "),
        (["m-F32-00001-of-00002.gguf"], ":F32", llama.ModelNotFoundError, "lacks part.*00002-of-00002"),
        (["m-BF16.gguf"], ":F16", llama.ModelNotFoundError, "one of: BF16$"),
        (["a-Q4_0.gguf", "b-Q4_0.gguf"], "", llama.ModelNotFoundError, "'a-Q4_0.gguf', 'b-Q4_0.gguf'"),
        (["config.json", "model.safetensors"], ":Q9_K", llama.ModelNotFoundError, "BF16, F16, F32, .*Q4_K_M, .*Q8_0"),
        (["config.json", "model.safetensors"], ":IQ2_XS", llama.UnsupportedModelError, "importance matrix"),
        (["README.md"], "", llama.ModelNotFoundError, "holds no model"),
    ],
)
def test_nothing_is_downloaded_without_a_clear_choice(hub, files, suffix, error_type, message):
    hub.add("org/repo", *files)
    with pytest.raises(error_type, match=message):
        resolve_model(f"org/repo{suffix}")
    assert hub.downloads == []


@pytest.mark.parametrize(
    ("trouble", "error_type", "message"),
    [
        (lambda hub, _: shutil.rmtree(hub.root), llama.ModelNotFoundError, "neither a local path nor a repository"),
        (lambda hub, _: hub.gated.add("org/repo"), llama.DownloadError, "is gated.*HF_TOKEN"),
        (lambda hub, _: hub.stop(), llama.DownloadError, "cannot download.*refused"),
        (lambda hub, _: setattr(hub, "status", 403), llama.DownloadError, "HTTP 403"),
        (lambda hub, _: setattr(hub, "status", 200), llama.DownloadError, "cannot download"),
        (lambda _, patch: patch("huggingface_hub.constants.HF_HUB_OFFLINE", True), llama.DownloadError, "OFFLINE"),
    ],
    ids=["missing", "gated", "unreachable", "forbidden", "nonsense", "offline"],
)
def test_trouble_with_the_hub_is_one_line(hub, monkeypatch, trouble, error_type, message):
    hub.add("org/repo", "m.gguf")
    trouble(hub, monkeypatch.setattr)
    with pytest.raises(error_type, match=message) as caught:
        resolve_model("org/repo")
    assert "'org/repo'" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_offline_an_absent_quant_blames_the_network(hub):
    hub.add("org/repo", *QUANTS)
    resolve_model("org/repo")
    hub.stop()
    with pytest.raises(llama.DownloadError):
        resolve_model("org/repo:Q4_0")


@pytest.mark.network
def test_a_published_checkpoint():
    path = resolve_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert embedding_type(path) == "Q8_0"


@pytest.mark.parametrize("dtype", ["BF16", "F16"])
def test_a_checkpoints_unquantized_weights_are_kept_beside_its_default(hub, dtype):
    write_checkpoint(hub.add("org/repo"), dtype=dtype)
    default, exact = resolve_model("org/repo"), resolve_unquantized("org/repo")
    assert (embedding_type(default), embedding_type(exact)) == ("Q8_0", dtype)
    hub.requests.clear()
    assert (resolve_model("org/repo"), resolve_unquantized("org/repo")) == (default, exact)
    assert resolve_unquantized("org/repo:Q8_0") == default
    assert "config.json" in [file.name for file in own_files("org/repo")]
    assert hub.requests == []


def test_unquantized_files_come_first_and_their_lack_is_told(hub, caplog):
    hub.add("org/both", "m-Q4_K_M.gguf", "m-F16.gguf")
    hub.add("org/small", "m-Q4_K_M.gguf")
    assert resolve_unquantized("org/both").name == "m-F16.gguf"
    assert "no unquantized" not in caplog.text
    assert resolve_unquantized("org/small").name == "m-Q4_K_M.gguf"
    assert "no unquantized" in caplog.text


def test_nvfp4_is_the_last_choice():
    assert preferred(["m-NVFP4.gguf", "m-IQ1_S.gguf"]) == ["m-IQ1_S.gguf"]


def test_waiting_for_the_cache_is_announced(tmp_path, monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr(cache_module, "announce", lambda _: waiting.set())

    def take():
        with cache_module._locked(tmp_path, "F16", progress=True):
            pass

    with cache_module._locked(tmp_path, "F16", progress=True):
        assert not waiting.is_set()
        (other := threading.Thread(target=take)).start()
        assert waiting.wait(10)
    other.join()
