"""The Hub, the leaderboards and the caches, against a mock."""

import json
import time
from datetime import UTC, datetime, timedelta
from http.client import BadStatusLine

import pytest

from llama.fit.models import catalogue, hub
from llama.fit.models.boards import BOARDS, aider_rows
from llama.fit.models.catalogue import load_catalogue
from llama.fit.models.variants import describe_family
from llama.fit.models.web import explain
from support.mock_web import AIDER, ANALYSIS, ANCHORS, LIVEBENCH, analysis_page, checkpoint, config, packaged


def found(web, *models, known=None):
    web.models = list(models)
    return {family.repo: family for family in hub.search(known or {}, 30)}


def states(loaded):
    return {each.title: (each.origin, each.failure) for each in loaded.provenance}


def age(cache, hours):
    for path in cache.glob("*.json"):
        stored = json.loads(path.read_text())
        path.write_text(json.dumps(stored | {"read_at": (datetime.now(UTC) - timedelta(hours=hours)).isoformat()}))


def test_search_follows_pages_and_waits_out_429(web):
    web.refusals["cursor=3"] = [429]
    repos = [f"acme/Model{letter}-8B" for letter in "ABCDEFGH"]
    assert list(found(web, *map(checkpoint, repos))) == repos
    assert not web.refusals["cursor=3"]


def test_packagers_join_the_makers_family_and_altered_models_do_not(web):
    families = found(
        web,
        checkpoint("copier/Nova-8B-Instruct", downloads=99_000),
        checkpoint("acme/Nova-8B-Instruct"),
        checkpoint("acme/Nova-8B", downloads=500_000),
        packaged("one/acme_Nova-8B-Instruct-GGUF", "Q4_K_M", "UD-Q5_K_M", base="acme/Nova-8B-Instruct", downloads=9000),
        packaged("two/Nova-8B-Instruct-GGUF", "Q4_K_M", "Q8_0", "mmproj-F16", downloads=800),
        packaged("draft/Nova-8B-Instruct-GGUF", "Q6_K", n_params=500_000_000),
        packaged("raw/Nova-8B-GGUF", "Q2_K"),
        packaged("three/Nova-8B-Instruct-wild-GGUF", "Q4_0", base="acme/Nova-8B-Instruct"),
    )
    assert set(families) == {"acme/Nova-8B-Instruct", "three/Nova-8B-Instruct-wild-GGUF"}
    one, two = "one/acme_Nova-8B-Instruct-GGUF", "two/Nova-8B-Instruct-GGUF"
    assert families["acme/Nova-8B-Instruct"].quants == {"Q4_K_M": one, "Q5_K_M": one, "Q8_0": two}
    assert families["three/Nova-8B-Instruct-wild-GGUF"].base == "acme/Nova-8B-Instruct"


def test_what_cannot_be_used_is_left_out(web):
    families = found(
        web,
        checkpoint("acme/Nova-8B"),
        checkpoint("acme/Other-8B-AWQ"),
        checkpoint("acme/Other-8B-Base"),
        checkpoint("acme/Rare-8B", downloads=3),
        checkpoint("acme/Sizeless", safetensors=None),
        checkpoint("acme/Odd-8B", config=None, **{"model-index": [{"results": 7}]}),
        packaged("acme/Embedder-GGUF", "Q8_0", pipeline_tag="sentence-similarity"),
        packaged("acme/\x1b[2J-GGUF", "Q8_0"),
        {"id": "acme/bare", "pipeline_tag": "text-generation"},
        checkpoint("acme/Broken-8B", safetensors={"total": 1}),
    )
    assert set(families) == {"acme/Nova-8B", "acme/Odd-8B"}


def test_a_gated_config_leaves_the_memory_estimated(web):
    web.configs["acme/Shut-8B"] = config()
    families = found(web, checkpoint("acme/Nova-8B"), checkpoint("acme/Shut-8B", gated="manual"))
    assert [(each.gated, describe_family(each).estimated) for each in families.values()] == [(0, 0), (1, 1)]


def test_a_cards_own_figure_is_read(web):
    results = [{"dataset": {"name": "GPQA Diamond"}, "metrics": [{"type": "acc", "value": 0.5}]}]
    families = found(web, checkpoint("acme/Nova-8B", **{"model-index": [{"results": results}]}))
    assert families["acme/Nova-8B"].claimed_gpqa == 50


def test_every_board_is_read(web):
    web.datasets["open-llm-leaderboard/contents"] += [{"fullname": f"o/m{i}", "Average ⬆️": i} for i in range(250)]
    web.datasets["open-llm-leaderboard/contents"] += [{"fullname": "o/none", "Average ⬆️": None}, {"Average ⬆️": 3}]
    web.refusals["offset=100"] = [429, 503]
    scores = {name: board.fetch().scores for name, board in BOARDS.items()}
    assert scores["artificial-analysis"]["general"]["Nova-8B (Reasoning)"] == 60
    assert {measure: column["nova-8b"] for measure, column in scores["livebench"].items()} == {
        "coding": 60,
        "math": 75,
        "general": 67.5,
    }
    assert "unfinished" not in scores["livebench-before"]["general"]
    assert scores["aider"]["coding"]["Nova-8B"] == 60
    assert scores["arena"]["general"]["Nova-8B"] == 1060
    assert len(scores["open-llm"]["general"]) == 257


def test_aider_leaves_out_pairs_of_models():
    text = "- dirname: a\n  model: A + B\n  editor_model: B\n  pass_rate_2: 9\n- model: 'C'\n  pass_rate_2: 7.5\n- x: 1"
    assert aider_rows(text) == [("C", {"coding": 7.5})]


@pytest.mark.parametrize(
    ("path", "page", "title", "cause"),
    [
        (ANALYSIS, "<html>A new design</html>", "Artificial Analysis", "layout may have changed"),
        (ANALYSIS, analysis_page([{"name": "x", "intelligenceIndex": "high"}]), "Artificial Analysis", "layout"),
        (ANALYSIS, analysis_page([{"name": "x", "intelligenceIndex": 3}]), "Artificial Analysis", "too few known"),
        (f"{LIVEBENCH}/public/table_2026_06_25.csv", "name,score\na,1\n", "LiveBench", "not laid out"),
        (AIDER, "{}", "Aider", "layout may have changed"),
    ],
    ids=["no data", "no numbers", "no anchors", "other columns", "no records"],
)
def test_a_changed_page_costs_only_its_own_update(web, path, page, title, cause):
    web.pages[path] = page
    told = states(load_catalogue())
    origin, failure = told.pop(title)
    assert origin == "bundled"
    assert cause in failure
    assert set(told.values()) == {("live", None)}


def test_models_last_six_hours_and_scores_a_day(web, cache):
    assert "acme/Nova-8B" in {family.repo for family in load_catalogue().families}
    age(cache, 5.9)
    web.requests.clear()
    assert set(states(load_catalogue()).values()) == {("cache", None)}
    assert not web.requests

    age(cache, 6.1)
    assert [title for title, (origin, _) in states(load_catalogue()).items() if origin == "live"] == ["Hugging Face"]
    assert not any("config.json" in request for request in web.requests)
    age(cache, 24.1)
    assert set(states(load_catalogue()).values()) == {("live", None)}
    assert set(states(load_catalogue(refresh=True)).values()) == {("live", None)}
    assert not list(cache.glob("*.partial"))


def test_a_failing_source_keeps_its_cache_and_is_left_alone_for_a_while(web, cache):
    load_catalogue()
    age(cache, 30)
    web.refusals[AIDER] = [429] * 3
    loaded = load_catalogue()
    assert states(loaded)["Aider"] == ("cache", "HTTP 429")
    assert "Nova-8B" in loaded.tables["aider"].scores["coding"]
    assert states(load_catalogue())["Aider"] == ("cache", "HTTP 429")
    assert states(load_catalogue(refresh=True))["Aider"] == ("live", None)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: json.dumps(stored)[:-20],
        lambda stored: json.dumps(stored | {"version": 2}),
        lambda stored: json.dumps(stored | {"read_at": 5}),
        lambda stored: json.dumps(stored | {"content": [{"repo": "a/b", "n_params": "many"}]}),
        lambda stored: json.dumps(stored | {"content": {"source": "", "scores": {"general": {"a": None}}}}),
        lambda _: "[" * 100_000,
    ],
)
def test_a_damaged_cache_is_ignored(cache, damage):
    cache.mkdir(parents=True)
    for name in "models", "aider":
        stored = json.loads((catalogue.BUNDLED / f"{name}.json").read_text()) | {"read_at": str(datetime.now(UTC))}
        (cache / f"{name}.json").write_text(damage(stored))
    told = states(load_catalogue())
    assert told["Hugging Face"] == told["Aider"] == ("bundled", "HF_HUB_OFFLINE is set")


def test_a_cache_of_version_1_is_read(cache):
    cache.mkdir(parents=True)
    (cache / "models.json").write_text(
        '{"version": 1, "read_at": "2999-01-01T00:00:00+00:00", "content": '
        '[{"repo": "a/b", "n_params": 7, "quants": {"Q4_0": "c/d"}, "sources": {"facts": "here"}}]}'
    )
    assert load_catalogue().families[-1].quants == {"Q4_0": "c/d"}


def test_a_cache_that_cannot_be_written_is_a_warning(web, cache, caplog):
    cache.parent.write_text("a file")
    assert set(states(load_catalogue()).values()) == {("live", None)}
    assert "cannot write" in caplog.text


def test_a_network_that_hangs_is_given_up_at_once(web, monkeypatch):
    monkeypatch.setattr(catalogue, "PROBE_SECONDS", 0.1)
    web.hanging = ""
    start = time.monotonic()
    cause = "the Hub is out of reach: no answer in 0.1 s (--refresh waits longer)"
    assert states(load_catalogue())["Hugging Face"] == ("bundled", cause)
    assert time.monotonic() - start < 5
    assert len(web.requests) <= 1


def test_one_source_that_hangs_holds_up_no_other(web, monkeypatch):
    monkeypatch.setattr(catalogue, "PATIENCE_SECONDS", 1.5)
    web.hanging = AIDER
    told = states(load_catalogue())
    assert (told["Aider"], told["Arena"]) == (("bundled", "no answer in 1.5 s"), ("live", None))


def test_a_namesake_cannot_take_a_bundled_familys_place(web):
    web.models = [checkpoint(f"stranger/{ANCHORS[0]}", downloads=10**7)]
    repos = [family.repo for family in load_catalogue().families if family.name == ANCHORS[0]]
    assert repos == [f"Qwen/{ANCHORS[0]}"]


def test_the_size_of_a_download_counts_every_part(web):
    parts = [{"rfilename": f"Q8_0/m-Q8_0-0000{i}-of-00002.gguf", "size": 10 * i} for i in (1, 2)]
    parts += [{"rfilename": "mmproj-F16.gguf", "size": 2}, {"rfilename": "mmproj-F32.gguf", "size": 4}]
    web.models += [packaged("a/b", siblings=[*parts, {"rfilename": "m-Q4_0.gguf", "size": 5}])]
    assert (hub.download_size("a/b", "Q8_0"), hub.download_size("acme/Nova-8B", None)) == (32, 16_060_000_000)


@pytest.mark.parametrize(
    "oddity",
    [
        {"downloads": "many"},
        {"tags": ["conversational", 7]},
        {"gguf": "yes"},
        {"config": ["llama"]},
        {"siblings": [{"rfilename": None}]},
    ],
    ids=lambda oddity: next(iter(oddity)),
)
def test_an_odd_entry_costs_only_itself(web, oddity):
    assert list(found(web, checkpoint("acme/Odd-8B", **oddity), checkpoint("acme/Nova-8B"))) == ["acme/Nova-8B"]


def test_a_config_that_is_nested_too_deeply_is_not_kept(web):
    web.pages["/acme/Nova-8B/resolve/main/config.json"] = '{"a":' * 600 + "0" + "}" * 600
    assert load_catalogue().families[-1].config is None


def test_a_search_adds_to_the_bundled_files_and_replaces_the_cached(web):
    def files():
        families = {family.name: family for family in load_catalogue(refresh=True).families}
        return families["Qwen3-8B"].quants, families["Nova-8B"].quants

    web.models += [packaged("a/Qwen3-8B-GGUF", "Q8_0"), packaged("a/Nova-8B-GGUF", "Q8_0")]
    qwen, nova = files()
    assert (qwen["Q8_0"], qwen["Q4_K_M"], nova) == (
        "a/Qwen3-8B-GGUF",
        "unsloth/Qwen3-8B-GGUF",
        {"Q8_0": "a/Nova-8B-GGUF"},
    )
    web.models.pop()
    assert not files()[1]


def test_a_page_cannot_keep_its_reader_busy(web):
    web.pages[f"{LIVEBENCH}/src/lib/constants.js"] = "RELEASES=[" * 30_000
    start = time.process_time()
    with pytest.raises(LookupError):
        BOARDS["livebench"].fetch()
    assert time.process_time() - start < 1


def test_a_servers_words_in_an_error_are_printable():
    assert explain(BadStatusLine("\x1b[2Jgone\r\n")).isprintable()


def test_the_token_goes_only_to_the_hub(web, monkeypatch):
    monkeypatch.setattr(hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    load_catalogue()
    assert {path.split("/")[1] for path in web.authorized} == {"api", "acme"}


def test_a_page_in_place_of_json_is_called_so():
    with pytest.raises(json.JSONDecodeError) as caught:
        json.loads("<html>")
    assert explain(caught.value) == "its reply is not JSON"
