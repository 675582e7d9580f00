from dataclasses import dataclass

from families.case import Case
from families.encoder_tasks import Encoder, EncoderDecoder
from support.checkpoints import TOKENS

T5 = {
    "model_type": "t5",
    "vocab_size": len(TOKENS),
    "d_model": 64,
    "d_kv": 32,
    "d_ff": 96,
    "num_layers": 2,
    "num_heads": 3,
    "decoder_start_token_id": 0,
}
FLAN = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_layers": 3, "num_decoder_layers": 2}
# Scores are not scaled, so queries are trained to be small.
WEIGHTS = {r"\.q\.": lambda noise: noise / 40, "relative_attention_bias": lambda noise: 1.5 * noise}
NEARER = {"relative_attention_max_distance": 40}


@dataclass(frozen=True)
class TextEncoder(Encoder):
    """llama.cpp runs T5's encoder only through llama_encode."""

    auto_class: str = "AutoModelForTextEncoding"

    def compute(self, call, *arguments, **fields):
        def encoding(name, *values):
            return call("encode" if name == "decode" else name, *values)

        return super().compute(encoding, *arguments, **fields)


def with_tensor(name, shape):
    return lambda shapes: shapes | {name: shape}


CASES = {
    "t5-flan": Case(FLAN, [NEARER], WEIGHTS, with_tensor("lm_head.weight", [len(TOKENS), 64]), task=EncoderDecoder()),
    "t5-tied-relu": Case(
        T5 | NEARER,
        [{"tie_word_embeddings": False}, {"relative_attention_max_distance": 128}],
        WEIGHTS,
        with_tensor("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight", [32, 3]),
        task=EncoderDecoder(length=70),
        llama_cpp_differs="it leaves the logits of a tied model unscaled, and takes the bias's reach to be 128",
    ),
    "t5encoder": Case(T5 | {"architectures": ["T5EncoderModel"]}, [NEARER], WEIGHTS, task=TextEncoder()),
    "t5encoder-umt5": Case(
        FLAN | {"model_type": "umt5", "architectures": ["UMT5EncoderModel"]},
        weights=WEIGHTS,
        task=TextEncoder(length=70),
    ),
}
