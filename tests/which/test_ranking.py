from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llama.errors import UnsupportedModelError
from llama.fit import Machine, rank
from llama.fit.models.catalogue import load_catalogue
from llama.fit.models.records import Family
from llama.fit.models.variants import describe_family, variants_of
from support.mock_web import config

GIB = 1 << 30


@pytest.fixture
def bundled():
    return load_catalogue(offline=True)


def card(name="RTX 4090", ram=32, **more):
    return Machine.simulate(name, ram=ram * GIB, **more)


def test_the_bundled_families_run_and_name_their_sources(bundled):
    runnable = []
    for family in bundled.families:
        assert set(family.sources) == {"facts", "config", *["quants"] * bool(family.quants)}
        try:
            description = describe_family(family)
        except UnsupportedModelError:
            continue
        runnable.append(family)
        # These were read in different places. A count may take in a vision tower, or a tied matrix twice.
        assert description.estimated == (family.config is None)
        assert 0.79 < description.n_params / family.n_params < 1.15, family.repo
        assert variants_of(family, description, None)
    assert len(runnable) >= 40
    assert all("https://" in table.source for table in bundled.tables.values())


def test_a_24_gib_card_gets_a_middling_model_whole():
    ranking = rank(card())
    best = ranking.picks[0]
    assert 20e9 < best.family.n_params < 40e9
    assert (best.estimate.fit, best.quality.evidence) == ("gpu", "direct")
    assert 16 * GIB < best.estimate.memory.gpu <= 24 * GIB
    scores = [pick.score for pick in ranking.picks]
    assert scores == sorted(scores, reverse=True)
    assert len({pick.family.repo for pick in ranking.picks}) == 10
    assert "zai-org/GLM-4.7-Flash" in {each.model for each in ranking.unsupported}


@settings(max_examples=3)
@given(st.integers(2, 48), st.integers(4, 64), st.sampled_from([2048, 65536]))
def test_stopping_early_changes_nothing(vram, ram, n_ctx):
    machine, catalogue = card(vram=vram * GIB, ram=ram), load_catalogue(offline=True)
    few, many = (rank(machine, top=top, n_ctx=n_ctx, catalogue=catalogue).picks for top in (2, 6))
    assert [pick.source for pick in few] == [pick.source for pick in many[:2]]
    assert all(pick.estimate.memory.gpu <= vram * GIB and pick.description.n_ctx_train >= n_ctx for pick in many)


@pytest.mark.parametrize(
    ("wish", "holds"),
    [
        ({"quant": "q8_0"}, lambda pick: pick.variant.quant == "Q8_0"),
        ({"min_speed": 80}, lambda pick: pick.estimate.decode.value >= 80),
        ({"fit": "expert-cache"}, lambda pick: pick.description.n_experts and pick.estimate.memory.expert_cache),
        ({"among": ["Qwen3.5-9B"]}, lambda pick: pick.family.repo == "Qwen/Qwen3.5-9B"),
    ],
)
def test_wishes_are_met(wish, holds):
    picks = rank(card("RTX 4070"), top=3, **wish).picks
    assert picks
    assert all(map(holds, picks))
    assert not all(map(holds, rank(card("RTX 4070"), top=3).picks))


@pytest.mark.parametrize(("name", "n_ctx"), [("Qwen3.8-27B", 256 << 10), ("gemma-3-12b-it", 128 << 10)])
def test_a_length_that_was_rounded_to_thousands_still_counts(name, n_ctx):
    assert [bool(rank(card("H200"), among=[name], n_ctx=each).picks) for each in (n_ctx, n_ctx + 1)] == [True, False]


def test_vision_lists_only_what_has_a_projector_here():
    ranking = rank(card(), profile="vision", among=["gemma-3-12b-it", "Qwen3-14B", "Muse-Glimmer-30B"])
    (pick,) = ranking.picks
    assert (pick.family.name, pick.description.extra_bytes) == ("gemma-3-12b-it", GIB)
    assert "vision" in {figure.measure for figure in pick.quality.figures}
    assert [each.cause for each in ranking.unsupported] == ["it runs for text, but not with images"]


def test_copies_of_a_listed_model_are_not_listed(bundled):
    original = next(family for family in bundled.families if family.name == "Qwen3.8-27B")
    copies = [replace(original, repo=f"fan/Copy{letter}-27B", base=original.repo) for letter in "ab"]
    with_copies = replace(bundled, families=[*bundled.families, *copies])
    assert not [pick for pick in rank(card(), catalogue=with_copies).picks if pick.family in copies]
    among = {"among": [copy.repo for copy in copies], "catalogue": with_copies}
    assert [pick.quality.evidence for pick in rank(card(), **among).picks] == ["base"]
    assert not rank(card(), evidence="variant", **among).picks


def test_what_the_disk_cannot_hold_is_left_out(monkeypatch):
    machine = replace(card(), simulated=False, disk_free_bytes=5 * 10**9)
    monkeypatch.setattr("llama.fit.ranking.estimate", as_if_simulated)
    assert 2e9 < max(pick.variant.download_bytes for pick in rank(machine, top=2).picks) <= 5e9


def as_if_simulated(description, quant, machine, n_ctx):
    from llama.fit import estimate

    return estimate(description, quant, replace(machine, simulated=True), n_ctx)


def test_variants_are_published_or_made():
    family = Family("acme/Nova-8B", 8 * 10**9, model_type="llama", config=config())
    description = describe_family(family)
    (made,) = variants_of(family, description, "Q4_K_M")
    assert (made.source, made.is_published, made.download_bytes) == ("acme/Nova-8B:Q4_K_M", False, 16 * 10**9)
    assert made.file_bytes == pytest.approx(4.92e9, rel=0.01)
    assert not variants_of(family, description, "IQ2_XXS")
    assert not variants_of(
        replace(family, config=config(quantization_config={"quant_method": "awq"})), description, None
    )
    published = replace(family, quants={"Q4_0": "a/b", "Q4_K_M": "c/d", "F16": "a/b"})
    sources = [each.source for each in variants_of(published, description, None)]
    assert sources[2:] == ["acme/Nova-8B:Q5_K_M", "c/d:Q4_K_M", "acme/Nova-8B:Q3_K_M"]


def test_a_family_of_gguf_files_is_judged_by_their_architecture():
    family = Family("acme/Nova-GGUF", 10**9, architecture="qwen35moe", has_checkpoint=False)
    assert describe_family(family).estimated
    assert describe_family(replace(family, config=config())).n_params == 10**9
    with pytest.raises(UnsupportedModelError, match="novel"):
        describe_family(replace(family, architecture="novel"))


def test_a_family_of_gguf_files_has_its_bases_packing_and_projector(bundled):
    families = {family.name: family for family in bundled.families}
    assert describe_family(replace(families["gpt-oss-20b"], has_checkpoint=False)).stored_quant == "MXFP4_MOE"
    gemma = families["gemma-3-12b-it"]
    nested = {"model_type": "gemma3", "text_config": gemma.config}
    assert describe_family(replace(gemma, has_checkpoint=False, model_type=None, config=nested)).extra_bytes


@pytest.mark.parametrize(
    "wish", [{"top": 0}, {"profile": "poetry"}, {"quant": "Q9"}, {"min_speed": -1}, {"fit": ""}, {"among": ["nope"]}]
)
def test_a_wrong_argument_is_named(wish):
    with pytest.raises(ValueError, match=next(iter(wish))):
        rank(card(), **wish)
