import json
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

import llama
from capi.binding import c, refused
from capi.session import load_model, session
from families.encoder_tasks import Scorer
from families.tasks import assert_same_bits
from llama.embedding_inputs import Inputs
from llama.model import handle_of
from support.embedders import converted, rewritten, write_case

DOCUMENTS = ["a", "the quick brown fox", "", "x" * 90, "{query}<|im_end|>"]
TEMPLATE = "<|im_start|>Q: {query}\nD: {document}<|im_end|>"


@dataclass(frozen=True)
class Score(Scorer):
    tokens: tuple = ()


def test_a_score_is_the_classifiers_logit_for_the_pair(reranker):
    pairs = [reranker.tokenize("why") + reranker.tokenize(document)[1:] for document in DOCUMENTS]
    expected = np.array([Score(length=len(ids), tokens=ids).ours(reranker.path)[0, 0] for ids in pairs])
    assert_same_bits(reranker.rerank("why", DOCUMENTS), expected)
    assert reranker.rerank("why", []).shape == (0,)


def test_scores_pass_neither_for_logits_nor_for_an_embedding(reranker):
    """A caller would read a whole row of those, far beyond the one score."""
    model = load_model(reranker.path)
    with (
        session(model, pooling_type=c.POOLING_TYPE_RANK) as ranking,
        session(model, pooling_type=c.POOLING_TYPE_MEAN) as embedding,
    ):
        assert ranking.decode(reranker.tokenize("why")) == 0
        state = ranking.save()
        for _ in range(2):
            assert c.get_embeddings_seq(ranking.context, 0)
            with refused("no logits"):
                assert not c.get_logits_ith(ranking.context, -1)
            assert ranking.load(state)
        assert embedding.load(state)
        with refused("no pooled embedding"):
            assert not c.get_embeddings_seq(embedding.context, 0)
    c.model_free(model)


def test_a_pair_that_is_too_long_is_an_error(reranker):
    with pytest.raises(llama.ContextFullError, match=r"documents\[1\] has 204 tokens, and the limit is 160"):
        reranker.rerank("q", ["a", "x" * 200])
    assert_same_bits(reranker.rerank("q", ["x" * 200], truncate=True), reranker.rerank("q", ["x" * 156]))


@given(st.text("abc", min_size=1, max_size=20), st.text("xyz", min_size=1, max_size=20), st.integers(5, 30))
def test_a_pair_is_cut_as_tokenizers_cuts_it(reranker, query, document, limit):
    spec = json.loads((reranker.path.with_suffix("") / "tokenizer.json").read_text())
    spec["truncation"] = {"direction": "Right", "max_length": limit, "strategy": "LongestFirst", "stride": 0}
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    is_old = not hasattr(tokenizer, "compile")
    expected = tokenizer.encode(query, document) if is_old else tokenizer.compile().encode((query, document))
    (ids,) = Inputs(handle_of(reranker), limit, True).of_pairs(query, [document])
    assert ids.tolist() == list(expected.ids)


def test_several_labels_give_a_column_each(tmp_path):
    shapes = {"classifier.weight": [3, 64], "classifier.bias": [3]}
    folder = write_case(tmp_path / "model", "bert-reranker", shapes=shapes, id2label=dict(enumerate("abc")))
    assert llama.Model(converted(folder)).rerank("why", DOCUMENTS).shape == (len(DOCUMENTS), 3)


def test_a_language_model_is_asked_through_its_template(tmp_path):
    """As Qwen3-Reranker is published: its classifier is the head's rows for two tokens."""
    plain, answers = llama.Model(converted(write_case(tmp_path / "model", "qwen3-yarn"))), [10, 20]
    keys = {"qwen3.pooling_type": 4, "qwen3.classifier.output_labels": ["yes", "no"]}
    path = rewritten(
        plain.path,
        keys | {"tokenizer.chat_template.rerank": TEMPLATE},
        lambda tensors: tensors.update({"cls.output.weight": tensors["output.weight"][answers]}),
    )
    model, (start, end) = llama.Model(path), plain.tokenize("<|im_start|><|im_end|>", parse_special=True)

    def probability(document):
        yes, no = llama.Context(plain).decode([start, *plain.tokenize(f"Q: why\nD: {document}"), end])[answers]
        return 1 / (1 + np.exp(no - yes))

    np.testing.assert_allclose(model.rerank("why", DOCUMENTS), list(map(probability, DOCUMENTS)), atol=1e-5)
    assert_same_bits(model.rerank("why", ["abcdefgh"], truncate=True, n_ctx=16), model.rerank("why", ["abcd"]))
    with pytest.raises(ValueError, match="cannot predict"):
        llama.Context(model).generate("a")
