from families.case import SMALL, Case
from families.encoder_tasks import Scorer

GPT2 = {"model_type": "gpt2", "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 300} | {
    name: SMALL[name] for name in ("vocab_size", "bos_token_id", "eos_token_id")
}


def as_published(shapes):
    return {name.removeprefix("transformer."): shape for name, shape in shapes.items()} | {"h.0.attn.bias": [1, 4, 4]}


CASES = {
    "gpt2": Case(GPT2, [{"scale_attn_weights": False}], layout=as_published),
    "gpt2-classifier": Case(
        GPT2 | {"architectures": ["GPT2ForSequenceClassification"], "id2label": {"0": "LABEL_0"}, "n_inner": 96},
        task=Scorer(),
        llama_cpp_differs="its GPT-2 has no classifier",
    ),
}
