"""Small random checkpoints, laid out as transformers saves them."""

import json

import numpy as np

from support.tiny_models import CHATML, SPECIAL_TOKENS, byte_tokens

TOKENS = [*byte_tokens(), "th", "the", *SPECIAL_TOKENS]
ABSENT = object()  # as a setting's value, leaves it out of config.json


def write_safetensors(path, tensors, dtype="BF16"):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in tensors.items():
        if values.dtype == np.int8:
            stored, raw = "I8", values
        elif dtype == "BF16":
            stored, raw = dtype, (values.view(np.uint32) >> 16).astype(np.uint16)
        else:
            stored, raw = dtype, values.astype({"F32": np.float32, "F16": np.float16}[dtype])
        header[name] = {"dtype": stored, "shape": values.shape, "data_offsets": [len(data), len(data) + raw.nbytes]}
        data += raw.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_tokenizer(folder, more_markers=()):
    tokens, markers = [*TOKENS, *more_markers], [*SPECIAL_TOKENS, *more_markers]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": tokens.index(t), "content": t, "special": True, **flags} for t in markers],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": ["t h", "th e"]},
    }
    settings = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>", "chat_template": CHATML}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def _shapes(config):
    width, inner, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    head = config.get("head_dim") or width // heads
    queries, keys = heads * head, (config.get("num_key_value_heads") or heads) * head
    attention = {"q": (queries, width), "k": (keys, width), "v": (keys, width), "o": (width, queries)}
    mlp = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}

    layer = {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
    modules = [("self_attn", attention, config.get("attention_bias"))]
    if experts := config.get("num_local_experts"):
        layer["block_sparse_moe.router.layer.weight"] = (experts, width)
        layer["block_sparse_moe.input_linear.weight"] = (experts, 2 * inner, width)
        layer["block_sparse_moe.output_linear.weight"] = (experts, width, inner)
    else:
        modules.append(("mlp", mlp, config.get("mlp_bias")))
    for module, projections, has_bias in modules:
        for name, shape in projections.items():
            layer[f"{module}.{name}_proj.weight"] = shape
            if has_bias:
                layer[f"{module}.{name}_proj.bias"] = shape[:1]

    shapes = {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (config["vocab_size"], width)
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
    return shapes


def write_checkpoint(folder, model_type="llama", *, dtype="BF16", shards=1, seed=0, edit=None, **settings):
    """Writes a checkpoint and returns its tensors, whose values every stored type holds exactly.

    `settings` go into config.json. `edit` may change the dictionary of tensors before it is written.
    """
    config = {
        "model_type": model_type,
        "vocab_size": len(TOKENS) + 3,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "tie_word_embeddings": True,
        **({"num_local_experts": 4, "num_experts_per_tok": 2} if model_type == "granitemoe" else {}),
        **settings,
    }
    config = {name: value for name, value in config.items() if value is not ABSENT}
    rng = np.random.default_rng(seed)
    tensors = {
        name: (rng.integers(-64, 64, shape) / 256 + ("norm" in name)).astype(np.float32)
        for name, shape in _shapes(config).items()
    }
    tensors = {name: np.round(values * 128) / 128 for name, values in tensors.items()}
    if edit:
        edit(tensors)

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    if shards == 1:
        write_safetensors(folder / "model.safetensors", tensors, dtype)
        return tensors
    files = {name: f"model-{i % shards + 1:05}-of-{shards:05}.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        write_safetensors(folder / file, {name: tensors[name] for name in files if files[name] == file}, dtype)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return tensors


def change_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
