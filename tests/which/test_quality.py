import pytest
from hypothesis import given
from hypothesis import strategies as st

from llama.fit.models import names
from llama.fit.models.quality import Judge, link
from llama.fit.models.records import Family, Table

ANCHORS = {f"anchor{letter}": 10.0 * place for place, letter in enumerate("abcde", 1)}
REFERENCE = Table("here", {"general": ANCHORS, "gpqa": {name: 20 + value for name, value in ANCHORS.items()}})


def family(name, billions, **more):
    return Family(name if "/" in name else f"acme/{name}", int(billions * 1e9), **more)


def judged(families, scores, board="livebench", profile="general", **columns):
    table = Table("there", {name: ANCHORS | column for name, column in ({"general": scores} | columns).items()})
    judge = Judge(families, {board: table}, REFERENCE, profile)
    return [judge.quality(each) for each in families]


@pytest.mark.parametrize(
    "spellings",
    [
        ["google/gemma-3-27b-it", "bartowski/google_gemma-3-27b-it-GGUF", "Gemma 3 27B Instruct (Reasoning)"],
        ["meta-llama/Llama-3.1-8B-Instruct", "x/Meta-Llama-3.1-8B-Instruct-GGUF", "llama3.1-8b"],
        ["deepseek-ai/DeepSeek-R1-0528", "DeepSeek R1 (0528)"],
        ["openai/gpt-oss-120b", "gpt-oss-120b (high)"],
    ],
)
def test_spellings_of_one_model(spellings):
    assert len(set(map(names.key_of, spellings))) == 1


def test_names_of_different_models():
    models = ["Qwen3-4B", "Qwen3.5-4B", "Qwen3-1.7B", "Qwen3-17B", "Qwen3-4B-Thinking-2507", "Qwen3-4B-Instruct-2507"]
    assert len(set(map(names.key_of, models))) == len(models)


@given(st.text(max_size=40))
def test_any_name_is_taken(name):
    assert names.key_of(name).startswith(names.stem_of(name))
    assert (names.generation_of(name) or ("", 0))[1] < 100
    assert (names.active_params_in(name) or 1) > 0


@given(
    st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), min_size=5, unique_by=lambda pair: pair[0]),
    st.integers(-50, 150),
    st.integers(0, 50),
)
def test_a_link_keeps_order_and_ignores_units(pairs, value, step):
    convert = link(pairs, extrapolates=True)
    in_elo = link([(1000 + 4 * own, target) for own, target in pairs], extrapolates=True)
    assert 0 <= convert(value) <= convert(value + step) + 1e-9
    assert in_elo(1000 + 4 * value) == pytest.approx(convert(value), abs=1e-9)


def test_each_kind_of_evidence():
    families = [
        family("Nova-8B", 8),
        family("Nova-16B", 16),
        family("Nova-8B-Thinking-2507", 8),
        family("fan/Tuned-8B", 8, base="acme/Nova-8B"),
        family("Nova-11B", 128**0.5),
        family("fan/Boast-8B", 8, claimed_gpqa=99),
        family("fan/Modest-8B", 8, claimed_gpqa=35),
        family("fan/Unknown-8B", 8),
    ]
    assert [(each.evidence, round(each.value, 1)) for each in judged(families, {"nova-8b": 20, "nova-16b": 40})] == [
        ("direct", 20),
        ("direct", 40),
        ("variant", 18),
        ("base", 16),
        ("interpolated", 22.5),
        ("self-reported", 24),
        ("self-reported", 9),
        ("none", 10),
    ]


def test_nothing_is_inherited_across_very_different_sizes():
    heirs = [family("fan/Draft", 0.5, base="acme/Nova-70B"), family("Nova-70B-MTP", 1), family("Nova-8B", 8)]
    heirs.append(family("fan/Orphan-8B", 8, base="acme/anchore"))
    _, *scores = judged([family("Nova-70B", 70), *heirs], {"nova-70b": 50})
    assert {(each.evidence, each.value) for each in scores} == {("none", 0)}


def test_old_generations_and_frozen_boards_are_demoted():
    families = [family(f"Nova{version}-8B", 8) for version in ("3", "2.5", "2")]
    assert [each.age for each in judged(families, {each.name: 30 for each in families})] == [1, 0.97, 0.97**2]
    (tuned_to_it,) = judged(families[:1], {"Nova3-8B": 95}, board="open-llm")
    assert tuned_to_it.value == 50 * 0.85


def test_a_current_board_outweighs_a_frozen_one():
    tables = {"livebench": 40, "arena": 10}
    tables = {board: Table("", {"general": ANCHORS | {"nova": value}}) for board, value in tables.items()}
    assert Judge([], tables, REFERENCE, "general").quality(family("Nova", 8)).value == pytest.approx(35)


def test_a_profiles_figures_count_three_times():
    scores = [
        judged([family("Nova", 8)], {"nova": 10}, profile=each, coding={"nova": 50}) for each in ("math", "coding")
    ]
    assert [each.value for (each,) in scores] == [10, 40]


def test_a_small_model_gets_nothing_from_a_large_name():
    drafts = [family("fan/Nova-70B-GGUF", 0.5), family("Star-70B-MTP", 1), family("Moon-V3-MTP", 10)]
    scores = judged([*drafts, family("Star-70B-QAT", 70)], {"nova-70b": 50, "star-70b": 50, "moon-v3": 50})
    assert [each.evidence for each in scores] == ["none", "none", "none", "variant"]
