"""Makes a model with the shape of Qwen3.5-0.8B and random weights, for measuring speed."""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from llama.convert import convert
from llama.tools.quantize import quantize

sys.path.append(str(Path(__file__).parents[1]))
from support.checkpoints import write_tokenizer

WIDTH, INNER, N_LAYERS, N_VOCAB = 1024, 3584, 24, 248320
CONFIG = {
    "model_type": "qwen3_5_text",
    "vocab_size": N_VOCAB,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": N_LAYERS,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "max_position_embeddings": 262144,
    "rope_theta": 1e7,
    "tie_word_embeddings": True,
}
EVERY_LAYER = {
    "input_layernorm.weight": (WIDTH,),
    "post_attention_layernorm.weight": (WIDTH,),
    "mlp.gate_proj.weight": (INNER, WIDTH),
    "mlp.up_proj.weight": (INNER, WIDTH),
    "mlp.down_proj.weight": (WIDTH, INNER),
}
ATTENTION = {
    "self_attn.q_proj.weight": (4096, WIDTH),
    "self_attn.k_proj.weight": (512, WIDTH),
    "self_attn.v_proj.weight": (512, WIDTH),
    "self_attn.o_proj.weight": (WIDTH, 2048),
    "self_attn.q_norm.weight": (256,),
    "self_attn.k_norm.weight": (256,),
}
DELTA_NET = {
    "linear_attn.in_proj_qkv.weight": (6144, WIDTH),
    "linear_attn.in_proj_z.weight": (2048, WIDTH),
    "linear_attn.in_proj_a.weight": (16, WIDTH),
    "linear_attn.in_proj_b.weight": (16, WIDTH),
    "linear_attn.conv1d.weight": (6144, 1, 4),
    "linear_attn.A_log": (16,),
    "linear_attn.dt_bias": (16,),
    "linear_attn.norm.weight": (128,),
    "linear_attn.out_proj.weight": (WIDTH, 2048),
}


def tensors():
    shapes = {"model.embed_tokens.weight": (N_VOCAB, WIDTH), "model.norm.weight": (WIDTH,)}
    for layer in range(N_LAYERS):
        own = EVERY_LAYER | (ATTENTION if layer % 4 == 3 else DELTA_NET)
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in own.items()}
    noise = np.random.default_rng(0).standard_normal(1_000_003)
    return {name: np.resize((noise / math.sqrt(shape[-1])).astype(np.float16), shape) for name, shape in shapes.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    parser.add_argument("type", nargs="?", default="Q4_K_M", help="a weight type or a mix (default: %(default)s)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.output.parent) as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(CONFIG))
        save_file(tensors(), folder / "model.safetensors")
        write_tokenizer(folder)
        quantize(convert(folder, folder / "f16.gguf", "f16"), options.output, options.type)


if __name__ == "__main__":
    main()
