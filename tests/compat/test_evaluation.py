import pickle
from itertools import islice

import numpy as np
import pytest

import llama
from llama.compat import Llama

IDS = list(b"a short text")


@pytest.fixture(scope="module")
def expected(tiny):
    return llama.Context(tiny, n_threads=1).decode(IDS, all_logits=True)


def test_tokenize_and_detokenize(llm):
    assert llm.tokenize(b"the<|im_end|>", special=True) == [257, 260]
    assert llm.detokenize(llm.tokenize(b"the<|im_end|>\xff")) == b"the<|im_end|>\xff"
    assert [llm.detokenize([257, 260], special=special) for special in (False, True)] == [b"the", b"the<|im_end|>"]
    with pytest.raises(TypeError, match="bytes"):
        llm.tokenize("the")


def test_the_tokenizer_takes_text(llm):
    tokenizer = llm.tokenizer()
    assert tokenizer.encode("the<|im_end|>") == [257, 260]
    assert tokenizer.decode(tokenizer.encode("thé<|im_end|>")) == "thé"


@pytest.mark.parametrize("logits_all", [False, True])
def test_eval_and_taking_tokens_back(tiny_path, expected, logits_all):
    llm = Llama(tiny_path, n_threads=1, logits_all=logits_all)
    assert (llm.scores.shape, list(llm.eval_logits)) == ((0, 261), [])
    for part in IDS[:4], [], np.array(IDS[4:6]), [1, 2]:
        llm.eval(part)
    llm.n_tokens = 6
    assert llm.sample(temp=0) == expected[5].argmax()
    llm.eval(IDS[6:])
    assert (llm.n_tokens, llm.input_ids.tolist(), list(llm.eval_tokens)) == (len(IDS), IDS, IDS)
    assert list(llm.eval_logits) == expected[0 if logits_all else -1 :].tolist()
    assert llm.sample(temp=0, idx=2) == expected[2].argmax()
    np.testing.assert_array_equal(llm.scores, expected)
    llm.reset()
    assert llm.n_tokens == 0
    with pytest.raises(ValueError, match="call eval"):
        llm.sample()


def test_scores_follow_a_completion(llm, expected):
    llm.eval([1, 2, 3])
    llm(IDS, max_tokens=1)
    np.testing.assert_array_equal(llm.scores, expected)


def test_generate(scripted):
    assert list(islice(scripted.generate(list(b"wx")), 3)) == [*b"yz", scripted.token_eos()]
    assert list(islice(scripted.generate(list(b"x"), reset=False), 1)) == list(b"y")
    assert bytes(scripted.input_ids.tolist()) == b"wxyzx"
    assert bytes(scripted.generate(list(b"wa"), stopping_criteria=lambda ids, _: len(ids) == 5)) == b"aaa"
    steered = scripted.generate(list(b"a"))
    assert [next(steered), steered.send(list(b"x"))] == list(b"ay")


def test_a_state_is_pickled_and_loaded_elsewhere(tiny_path, expected):
    llm, other = (Llama(tiny_path, n_threads=1, seed=seed) for seed in (1, 2))
    llm.eval(IDS[:-1])
    state = pickle.loads(pickle.dumps(llm.save_state()))
    assert (state.n_tokens, state.llama_state_size) == (len(IDS) - 1, len(state.llama_state))
    other.eval([5, 6])
    other.load_state(state)
    other.eval(IDS[-1:])
    assert other.eval_logits[-1] == expected[-1].tolist()
    assert other(IDS)["choices"] == llm(IDS)["choices"]


def test_close(llm):
    llm.close()
    llm.close()
    with pytest.raises(llama.ClosedError):
        llm("a")
