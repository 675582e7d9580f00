"""What published models are asked, and how transformers and llama.cpp answer. The peers' interpreter runs it as

python -m embedding.real_models REPOSITORY MODEL.gguf OUTPUT.json
"""

import json
import sys
from pathlib import Path

import numpy as np

from families.encoder_tasks import POOLING_RANK, call_llama_cpp, open_engine

EMBEDDERS = ["sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
GENERATORS = {
    "openai-community/gpt2": ["The capital of France is", "Once upon a time, there was", "def fibonacci(n):"],
    "google/flan-t5-small": [
        "Translate English to German: The house is wonderful, and the garden is even better.",
        "Answer step by step: why is the sky blue?",
        "Summarize:" + " The council met on Monday to discuss the new bridge, which has been delayed by floods." * 9,
    ],
    "google-t5/t5-small": ["translate English to French: The house is wonderful, and the garden is even better."],
}
NEW_TOKENS = 32
QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
    "Berlin is well known for its museums.",
    "Der schnelle braune Fuchs springt über den faulen Hund.",
    "東京は日本の首都です。 Москва — столица России.",
    "Hi",
    "The river rose in the night, and by morning the lower town had to be cleared. " * 24,
]


def transformers_answers(repository):
    """The inputs' ids, and the answers."""
    import torch
    import transformers

    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    if repository in GENERATORS:
        is_t5 = "t5" in repository
        loader = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
        model, inputs = loader.from_pretrained(repository), tokenizer(GENERATORS[repository]).input_ids
        wholes = [model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=NEW_TOKENS)[0] for ids in inputs]
        news = [whole[1 if is_t5 else len(ids) :].tolist() for ids, whole in zip(inputs, wholes, strict=True)]
        return inputs, [{"ids": new, "text": tokenizer.decode(new, skip_special_tokens=True)} for new in news]
    if repository == RERANKER:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(repository)
        inputs = [tokenizer(QUERY, text, return_tensors="pt") for text in TEXTS]
        # With segments, and without.
        answers = [[model(**each).logits.item(), model(each.input_ids).logits.item()] for each in inputs]
    else:
        model = transformers.AutoModel.from_pretrained(repository)
        inputs = [tokenizer(text, return_tensors="pt") for text in TEXTS]
        answers = [model(**each).last_hidden_state[0].mean(0).tolist() for each in inputs]
    return [each.input_ids[0].tolist() for each in inputs], answers


def llama_cpp_continuation(path, ids, n_new):
    with open_engine(call_llama_cpp, path, kv_unified=True, n_threads=1, n_threads_batch=1) as engine:
        if call_llama_cpp("model_has_encoder", engine.model):
            engine.run("encode", {0: ids})
            ids = [call_llama_cpp("model_decoder_start_token", engine.model)]
        n_vocab, new = call_llama_cpp("vocab_n_tokens", call_llama_cpp("model_get_vocab", engine.model)), []
        for _ in range(n_new):
            step = np.ctypeslib.as_ctypes(np.array(new[-1:] or ids, np.int32))
            assert call_llama_cpp("decode", engine.context, call_llama_cpp("batch_get_one", step, len(step))) == 0
            new.append(int(engine.read("get_logits_ith", [-1], n_vocab).argmax()))
        return new


def llama_cpp_pooled(path, inputs):
    with open_engine(call_llama_cpp, path, embeddings=True, n_threads=1, n_threads_batch=1) as engine:
        ranks = call_llama_cpp("pooling_type", engine.context) == POOLING_RANK
        width = 1 if ranks else call_llama_cpp("model_n_embd", engine.model)
        for ids in inputs:
            engine.run("decode", {0: ids})
            yield engine.read("get_embeddings_seq", [0], width).squeeze().tolist()


def main(repository, path, output):
    inputs, expected = transformers_answers(repository)
    if repository in GENERATORS:
        theirs = [llama_cpp_continuation(path, ids, len(new["ids"])) for ids, new in zip(inputs, expected, strict=True)]
    else:
        theirs = list(llama_cpp_pooled(path, inputs))
    Path(output).write_text(json.dumps({"transformers": expected, "llama.cpp": theirs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
