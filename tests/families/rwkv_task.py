"""transformers has no RWKV 6 or 7, so their reference is their makers' own `rwkv` package."""

import importlib
import json
import os
import re
from dataclasses import dataclass

from families.tasks import Decoder

# From the names on the hub to those of the package, in order.
RENAMES = {
    r"^(rwkv|model)\.": "",
    "^embeddings": "emb",
    "^layers": "blocks",
    "^norm": "ln_out",
    "^lm_head": "head",
    "pre_ln|pre_norm": "ln0",
    "attn_norm": "ln1",
    "ffn_norm": "ln2",
    "attention|attn": "att",
    "feed_forward": "ffn",
    "g_norm": "ln_x",
    "r_proj": "receptance",
    "k_proj": "key",
    "v_proj": "value",
    "o_proj": "output",
    r"_lora\.lora\.2\.bias": "0",
    r"_lora\.lora\.0\.weight": "1",
    r"_lora\.lora\.2\.weight": "2",
}


def with_biases(width, *norms):
    return {f"{norm}.{part}": [width] for norm in norms for part in ("weight", "bias")}


def prefixed(prefix, shapes):
    return {prefix + name: shape for name, shape in shapes.items()}


def rwkv6_shapes(config):
    width, inner, head = config["hidden_size"], config["intermediate_size"], config["head_size"]
    time = {f"time_maa_{part}": [1, 1, width] for part in "xwkvrg"} | with_biases(width, "ln_x")
    time |= {f"{part}.weight": [width, width] for part in ("receptance", "key", "value", "gate", "output")}
    time |= {"time_maa_w1": [width, 5 * 32], "time_maa_w2": [5, 32, width], "time_faaaa": [width // head, head]}
    time |= {"time_decay": [1, 1, width], "time_decay_w1": [width, 64], "time_decay_w2": [64, width]}
    channel = {"time_maa_k": [1, 1, width], "time_maa_r": [1, 1, width], "receptance.weight": [width, width]}
    channel |= {"key.weight": [inner, width], "value.weight": [width, inner]}
    layer = with_biases(width, "ln1", "ln2") | prefixed("attention.", time) | prefixed("feed_forward.", channel)

    shapes = {name: [config["vocab_size"], width] for name in ("rwkv.embeddings.weight", "head.weight")}
    for index in range(config["num_hidden_layers"]):
        shapes |= prefixed(f"rwkv.blocks.{index}.", layer)
    return shapes | with_biases(width, "rwkv.blocks.0.pre_ln", "rwkv.ln_out")


def rwkv7_shapes(config):
    width, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    time = {f"x_{part}": [1, 1, width] for part in "rwkvag"} | with_biases(width, "g_norm")
    time |= {f"{part}_proj.weight": [width, width] for part in "rkvo"}
    time |= {"k_k": [width], "k_a": [width], "r_k": [width // head, head]}
    for part, setting in {"w": "decay", "a": "a", "v": "v", "g": "gate"}.items():
        rank = config[f"{setting}_low_rank_dim"]
        pair = {"0.weight": [rank, width], "2.weight": [width, rank]} | ({} if part == "g" else {"2.bias": [width]})
        time |= prefixed(f"{part}_lora.lora.", pair)
    layer = with_biases(width, "attn_norm", "ffn_norm") | prefixed("attn.", time)
    layer |= {"ffn.x_k": [width], "ffn.key.weight": [inner, width], "ffn.value.weight": [width, inner]}

    shapes = {name: [config["vocab_size"], width] for name in ("model.embeddings.weight", "lm_head.weight")}
    for index in range(config["num_hidden_layers"]):
        shapes |= prefixed(f"model.layers.{index}.", layer)
    shapes = {name: shape for name, shape in shapes.items() if "layers.0.attn.v_lora" not in name}
    return shapes | with_biases(width, "model.layers.0.pre_norm", "model.norm")


@dataclass(frozen=True)
class Rwkv(Decoder):
    version: int = 7

    def describe(self, folder):
        config = json.loads((folder / "config.json").read_text())
        return config, (rwkv7_shapes if self.version == 7 else rwkv6_shapes)(config)

    def reference(self, folder):
        import torch
        from safetensors.torch import load_file

        tensors = {}
        for name, tensor in load_file(folder / "model.safetensors").items():
            renamed = name
            for pattern, replacement in RENAMES.items():
                renamed = re.sub(pattern, replacement, renamed)
            tensors[renamed] = tensor.t() if "_lora" in name else tensor
        torch.save(tensors, folder / "model.pth")

        # The package picks its version as it is imported.
        os.environ.update(RWKV_V7_ON=str(int(self.version == 7)), RWKV_JIT_ON="0")
        model = importlib.reload(importlib.import_module("rwkv.model")).RWKV(str(folder / "model"), "cpu fp32")
        return model.forward(self.tokens, None, full_output=True)[0].numpy()
