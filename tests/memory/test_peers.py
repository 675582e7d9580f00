"""llama.cpp's context shift gives the same logits as ours.

YaRN is left out: there its logits change even when all tokens move together, which must change nothing.
"""

import json
import subprocess

import numpy as np
import pytest

import llama
from capi.session import some_tokens
from memory.kinds import error_of
from peers.tools import peer_python

pytestmark = pytest.mark.peers

SCRIPT = """
import json, sys
import llama_cpp as api
import numpy as np

def run(context, tokens):
    ids = (api.llama_token * len(tokens))(*tokens)
    assert api.llama_decode(context, api.llama_batch_get_one(ids, len(ids))) == 0

model = api.llama_model_load_from_file(sys.argv[1].encode(), api.llama_model_default_params())
params = api.llama_context_default_params()
params.n_threads = params.n_threads_batch = 1
context = api.llama_init_from_model(model, params)
memory = api.llama_get_memory(context)
run(context, json.loads(sys.argv[2]))
assert api.llama_memory_seq_rm(memory, 0, 4, 70)
api.llama_memory_seq_add(memory, 0, 70, -1, -66)
run(context, [7])
n_vocab = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
print(json.dumps(np.ctypeslib.as_array(api.llama_get_logits_ith(context, -1), [n_vocab]).tolist()))
"""


@pytest.mark.parametrize("name", ["llama", "qwen2", "gemma3", "granitehybrid-dense-rope", "mamba2"])
def test_a_shift_matches_llama_cpp(path_of, model_of, name):
    python, tokens = peer_python("llama_cpp"), some_tokens(140)
    theirs = json.loads(subprocess.check_output([python, "-c", SCRIPT, path_of(name), json.dumps(tokens)]))
    context = llama.Context(model_of(name))
    context.decode(tokens)
    context.remove(4, 70)
    assert error_of(context.decode([7]), np.array(theirs)) < 0.01
