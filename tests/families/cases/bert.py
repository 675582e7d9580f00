import json
from dataclasses import dataclass

from families.case import Case
from families.encoder_tasks import Encoder, Scorer
from support.checkpoints import TOKENS, write_tokenizer

START, SEPARATOR = "<|im_start|>", "<|im_end|>"

BERT = {
    "model_type": "bert",
    "vocab_size": len(TOKENS),
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 160,
    "layer_norm_eps": 0.01,
}
ROBERTA = BERT | {"model_type": "xlm-roberta", "type_vocab_size": 1, "pad_token_id": 1}
ONE_LABEL = {"id2label": {"0": "LABEL_0"}}
NOMIC = BERT | {"model_type": "nomic_bert", "max_position_embeddings": 2048}


def write_pair_tokenizer(folder):
    write_tokenizer(folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = {"cls": [START, TOKENS.index(START)], "sep": [SEPARATOR, TOKENS.index(SEPARATOR)]}
    tokenizer["post_processor"] = {"type": "BertProcessing", **tokens}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


@dataclass(frozen=True)
class PairScorer(Scorer):
    """The tokens after a separator are in the second segment."""

    @property
    def tokens(self):
        tokens = super().tokens
        tokens[7] = tokens[49] = TOKENS.index(SEPARATOR)
        return tokens

    def forward(self, model, ids):
        import torch

        types = (torch.arange(self.length) > 7).long()[None]
        return torch.cat([model(ids[:, :n], token_type_ids=types[:, :n]).logits for n in self.lengths], dim=1)


def as_first_published(shapes):
    return {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): shape
        for name, shape in shapes.items()
    } | {"cls.predictions.bias": [len(TOKENS)]}


CASES = {
    "bert": Case(
        BERT,
        [{"layer_norm_eps": 0.2}],
        weights={"gamma": lambda noise: 1 + 0.3 * noise, "beta": lambda noise: 0.3 * noise},
        layout=as_first_published,
        write_files=write_pair_tokenizer,
        task=Encoder(),
    ),
    "bert-reranker": Case(
        BERT | ONE_LABEL | {"architectures": ["BertForSequenceClassification"]},
        write_files=write_pair_tokenizer,
        task=PairScorer(),
        llama_cpp_differs="it puts both texts of a pair in the first segment",
    ),
    "bert-xlm-roberta-reranker": Case(
        ROBERTA | ONE_LABEL | {"architectures": ["XLMRobertaForSequenceClassification"]},
        [{"pad_token_id": 0}],
        task=Scorer(),
        seed=1,  # With 0, the scores are so near zero that relative errors mean little.
    ),
    "nomic-bert": Case(NOMIC, [{"rope_theta": 10000.0}], task=Encoder()),
}
