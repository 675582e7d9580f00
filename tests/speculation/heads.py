"""Tiny checkpoints with a multi-token head, and a numpy statement of that head on the checkpoint's own tensors."""

import dataclasses
import re

import numpy as np
from safetensors.numpy import load_file, save_file

from families.case import all_cases, overlaid, read_fixture
from llama.convert import convert

FAMILIES = "qwen35", "qwen35moe", "qwen3next", "deepseek2-v3"
WIDTH = 64


def with_head(shapes, n_layers, is_qwen):
    layer = "mtp.layers.0." if is_qwen else f"model.layers.{n_layers}."
    last = re.compile(rf"model\.(language_model\.)?layers\.{n_layers - 1}\.")
    shapes |= {last.sub(layer, tensor): shape for tensor, shape in shapes.items() if last.match(tensor)}
    joining, *norms = own_names(is_qwen, layer)
    shapes |= {f"{joining}.weight": [WIDTH, 2 * WIDTH]} | {f"{norm}.weight": [WIDTH] for norm in norms}
    if not is_qwen:
        shapes |= {f"{layer}{table}.weight": shapes["lm_head.weight"] for table in ("embed_tokens", "shared_head.head")}
    return shapes


def write_checkpoint(name, folder, edit=None, **settings):
    """A family's test case, with a head that is shaped like its last layer and named as in published checkpoints."""
    case, shapes = all_cases()[name], read_fixture(name)["shapes"]
    is_qwen = name.startswith("qwen")
    config = overlaid(case.config, settings if is_qwen else settings | {"rope_scaling": None})
    n_layers = config.get("text_config", config)["num_hidden_layers"]
    dataclasses.replace(case, config=config).write_checkpoint(folder, with_head(shapes, n_layers, is_qwen))
    if edit:
        tensors = load_file(folder / "model.safetensors")
        edit(tensors)
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def write_model(name, folder, edit=None, **settings):
    return convert(write_checkpoint(name, folder, edit, **settings), folder.with_suffix(".gguf"), "f32", progress=False)


def own_names(is_qwen, layer):
    """Of the joining matrix, and of the norms of the token, the hidden state and the result."""
    if is_qwen:
        return "mtp.fc", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.norm"
    return tuple(layer + name for name in ("eh_proj", "enorm", "hnorm", "shared_head.norm"))


def make_it_guess_well(tensors):
    """The layers then add little to a token's embedding, which the head passes on: it is often right, not always."""
    for name in list(tensors):
        if re.search(r"(o_proj|out_proj|down_proj)(\.weight)?$", name):
            tensors[name] = tensors[name] / 8
        elif re.search(r"(embed_tokens|lm_head|shared_head\.head)\.weight", name):
            seed = "head" in name
            tensors[name] = np.random.default_rng(seed).standard_normal(tensors[name].shape, np.float32) / 2
        elif re.search(r"(mtp\.fc|eh_proj)\.weight", name):
            tensors[name] = np.eye(WIDTH, 2 * WIDTH, dtype=np.float32)
        elif re.search(r"(model\.norm|mtp\.norm|shared_head\.norm|enorm|norm_embedding)\.weight", name):
            tensors[name] = np.full(WIDTH, 0 if "mtp.fc.weight" in tensors else 1, np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def turned(first, second, base):
    """RoPE on [token, head, pair]."""
    n_tokens, _, n_pairs = first.shape
    angles = np.arange(n_tokens)[:, None, None] * base ** -(np.arange(n_pairs) / n_pairs)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def attend(queries, keys, values):
    """Causal, on [token, head, size]."""
    keys, values = (part.repeat(queries.shape[1] // part.shape[1], 1) for part in (keys, values))
    scores = np.einsum("qhd,khd->hqk", queries, keys) / np.sqrt(queries.shape[-1])
    return np.einsum("hqk,khd->qhd", softmax(np.where(np.tri(len(keys)), scores, -np.inf)), values)


class Statement:
    """logits = output(norm(layer(join(norm(embedding of a token), norm(hidden state of the token before)))))."""

    def __init__(self, folder):
        stored = load_file(folder / "model.safetensors")
        self.tensors = {name.replace("language_model.", ""): values.astype(float) for name, values in stored.items()}
        self.is_qwen = "mtp.fc.weight" in stored
        self.layer = "mtp.layers.0." if self.is_qwen else "model.layers.2."

    def __call__(self, tokens, hidden):
        """For each pair of a token and a hidden state, the logits and the head's own hidden state."""
        joining, token_norm, hidden_norm, last_norm = own_names(self.is_qwen, self.layer)
        embedded = self.first_of(self.layer + "embed_tokens", "model.embed_tokens")[tokens]
        x = np.hstack([self.norm(token_norm, embedded), self.norm(hidden_norm, hidden)]) @ self.first_of(joining).T
        attention = self.gated_attention if self.is_qwen else self.latent_attention
        attended = attention(self.norm(self.layer + "input_layernorm", x))
        x = x + self.project("self_attn.o_proj", attended.reshape(len(x), -1))
        feed_forward = self.qwen_mlp if self.is_qwen else self.deepseek_experts
        x = x + np.array([feed_forward(row) for row in self.norm(self.layer + "post_attention_layernorm", x)])
        x = self.norm(last_norm, x)
        return x @ self.first_of(self.layer + "shared_head.head", "lm_head", "model.embed_tokens").T, x

    def first_of(self, *names):
        return next(self.tensors[f"{name}.weight"] for name in names if f"{name}.weight" in self.tensors)

    def project(self, name, x):
        return x @ self.first_of(self.layer + name).T

    def norm(self, name, x):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * (self.first_of(name) + self.is_qwen)

    def gated_attention(self, x):
        def heads(name, size):
            return self.project(f"self_attn.{name}_proj", x).reshape(len(x), -1, size)

        def placed(name, part):
            part = self.norm(f"{self.layer}self_attn.{name}_norm", part)
            return np.concatenate([turned(part[..., :8], part[..., 8:16], 500.0), part[..., 16:]], -1)

        queries, gates = np.split(heads("q", 128), 2, -1)
        return attend(placed("q", queries), placed("k", heads("k", 64)), heads("v", 64)) * sigmoid(gates)

    def latent_attention(self, x):
        def expanded(name, low):
            normed = self.norm(f"{self.layer}self_attn.{name}_a_layernorm", low)
            return np.split(self.project(f"self_attn.{name}_b_proj", normed).reshape(len(x), 4, -1), [32], -1)

        def placed(fixed, turning):
            return np.concatenate([fixed, turned(turning[..., ::2], turning[..., 1::2], 10000.0)], -1)

        latent, turning_key = np.split(self.project("self_attn.kv_a_proj_with_mqa", x), [64], -1)
        keys, values = expanded("kv", latent)
        queries = placed(*expanded("q", self.project("self_attn.q_a_proj", x)))
        return attend(queries, placed(keys, turning_key[:, None].repeat(4, 1)), values)

    def mlp(self, name, row):
        gate, up = (self.project(f"{name}.{part}_proj", row) for part in ("gate", "up"))
        return self.project(f"{name}.down_proj", gate * sigmoid(gate) * up)

    def expert(self, i, row):
        if f"{self.layer}mlp.experts.down_proj" not in self.tensors:
            return self.mlp(f"mlp.experts.{i}", row)
        gate, up = np.split(self.tensors[f"{self.layer}mlp.experts.gate_up_proj"][i] @ row, 2)
        return self.tensors[f"{self.layer}mlp.experts.down_proj"][i] @ (gate * sigmoid(gate) * up)

    def mixture(self, row, scores, chosen):
        return sum(scores[i] * self.expert(i, row) for i in chosen) / scores[chosen].sum()

    def qwen_mlp(self, row):
        if f"{self.layer}mlp.gate.weight" not in self.tensors:
            return self.mlp("mlp", row)
        scores = softmax(self.project("mlp.gate", row))
        shared = sigmoid(self.project("mlp.shared_expert_gate", row)) * self.mlp("mlp.shared_expert", row)
        return self.mixture(row, scores, scores.argsort()[-2:]) + shared

    def deepseek_experts(self, row):
        scores = sigmoid(self.project("mlp.gate", row))
        groups = (scores + self.tensors[f"{self.layer}mlp.gate.e_score_correction_bias"]).reshape(4, 3)
        groups[np.sort(groups)[:, -2:].sum(-1).argsort()[:2]] = -np.inf
        return 2.5 * self.mixture(row, scores, groups.ravel().argsort()[-4:]) + self.mlp("mlp.shared_experts", row)
