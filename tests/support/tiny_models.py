"""Small random models, written with the `gguf` package so that they owe nothing to the engine."""

import gguf
import numpy as np

WEIGHT_TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
RARER_TYPES = [
    *["Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4", "TQ1_0", "TQ2_0", "Q1_0"],
    *["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"],
]
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

# The package cannot encode these. Their blocks are random bytes with the half-float scales at these offsets set so
# that the weights have about zero mean and unit spread.
_SCALES = {
    "Q2_K": {80: 1 / 14, 82: 1.5 / 14},
    "Q3_K": {108: 1 / 43},
    "Q4_K": {0: 1 / 260, 2: 7.5 / 260},
    "Q5_K": {0: 1 / 530, 2: 15.5 / 530},
    "Q6_K": {208: 1 / 1370},
    "IQ4_NL": {0: 1 / 67},
    "IQ4_XS": {0: 1 / 1240},
    "IQ1_S": {0: 1 / 7},
    "IQ2_XXS": {0: 1 / 55},
    "IQ2_XS": {0: 1 / 55},
    "IQ2_S": {0: 1 / 55},
    "IQ3_XXS": {0: 1 / 150},
    "IQ3_S": {0: 1 / 140},
    "Q1_0": {0: 1},
}


def random_weights(rng, shape, weight_type, spread):
    """The stored bytes of a tensor of the given type, one row of bytes for each row of weights."""
    kind = gguf.GGMLQuantizationType[weight_type]
    if weight_type not in {*_SCALES, "IQ1_M", "NVFP4"}:
        values = (rng.standard_normal(shape) * spread).astype(np.float32)
        return gguf.quantize(values, kind).view(np.uint8)
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (int(np.prod(shape)) // block_size, block_bytes), dtype=np.uint8)
    size = rng.uniform(0.7, 1.3, (len(blocks), 1)) * spread
    if weight_type == "IQ1_M":  # Its scale is in the top nibbles of the last four 16-bit fields.
        nibbles = (size / 7).astype(np.float16).view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    elif weight_type == "NVFP4":
        blocks[:, :4] = np.round(8 * np.log2(size / 3) + 56)  # about size / 3, in E4M3
    for offset, scale in _SCALES.get(weight_type, {}).items():
        blocks[:, offset : offset + 2] = (size * scale).astype(np.float16).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def decoded(data, kind):
    """What the gguf package makes of stored bytes. It does not know Q1_0, which is a scale and 128 signs."""
    if kind != gguf.GGMLQuantizationType.Q1_0:
        return gguf.dequantize(data, kind)
    blocks = data.reshape(-1, 18)
    signs = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").astype(np.float32) * 2 - 1
    return (blocks[:, :2].copy().view(np.float16) * signs).reshape(*data.shape[:-1], -1)


def byte_tokens():
    """The characters that byte-level BPE writes for bytes 0 to 255."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = [byte for byte in range(256) if byte not in printable]
    return [chr(byte) if byte in printable else chr(256 + moved.index(byte)) for byte in range(256)]


def _add_vocabulary(writer, chat_template, add_bos):
    tokens = [*byte_tokens(), "th", "the", *SPECIAL_TOKENS]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in SPECIAL_TOKENS else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges(["t h", "th e"])
    writer.add_bos_token_id(tokens.index("<|endoftext|>"))
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_add_bos_token(add_bos)
    if chat_template:
        writer.add_chat_template(chat_template)
    return len(tokens)


def write_tiny_model(
    path,
    arch="llama",
    weight_type="F16",
    seed=0,
    *,
    n_layer=2,
    n_embd=256,
    n_ff=256,
    n_head=4,
    n_head_kv=2,
    head_size=None,
    n_ctx_train=1024,
    n_expert=6,
    n_expert_used=3,
    tied=True,
    biases=False,
    rope_factors=False,
    chat_template=CHATML,
    add_bos=False,
    metadata=None,
    edit=None,
):
    """Write a model whose token ids 0 to 255 are bytes, followed by "th", "the" and SPECIAL_TOKENS.

    A `weight_type` of "mixed" draws one for each tensor. `metadata` adds or replaces keys. `edit` may change the
    dictionary of tensors, which maps a name to (stored bytes or floats, type name), before it is written.
    """
    rng = np.random.default_rng(seed)
    head_size = head_size or n_embd // n_head
    experts = (n_expert,) if arch == "granitemoe" else ()
    writer = gguf.GGUFWriter(path, arch)
    n_vocab = _add_vocabulary(writer, chat_template, add_bos)

    keys = {
        "context_length": n_ctx_train,
        "embedding_length": n_embd,
        "block_count": n_layer,
        "feed_forward_length": n_ff,
        "attention.head_count": n_head,
        "attention.head_count_kv": n_head_kv,
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 10000.0,
        "rope.dimension_count": head_size,
    }
    if arch.startswith("granite"):
        keys |= {"attention.scale": 0.1, "embedding_scale": 3.0, "residual_scale": 0.5, "logit_scale": 0.75}
    if experts:
        keys |= {"expert_count": n_expert, "expert_used_count": n_expert_used}
    for key, value in ({f"{arch}.{key}": value for key, value in keys.items()} | (metadata or {})).items():
        kind = gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if type(value) is int and value >= 0 else kind)

    tensors = {}

    def vector(name, length, mean):
        tensors[name] = ((mean + 0.2 * rng.standard_normal(length)).astype(np.float32), "F32")

    def matrix(name, *shape, kind=None, bias=False):
        kind = kind or (str(rng.choice(WEIGHT_TYPES)) if weight_type == "mixed" else weight_type)
        tensors[f"{name}.weight"] = (random_weights(rng, shape, kind, shape[-1] ** -0.5), kind)
        if bias:
            vector(f"{name}.bias", shape[0], 0)

    matrix("token_embd", n_vocab, n_embd)
    if rope_factors:
        tensors["rope_freqs.weight"] = (np.linspace(1, 8, head_size // 2, dtype=np.float32), "F32")
    for layer in (f"blk.{i}" for i in range(n_layer)):
        vector(f"{layer}.attn_norm.weight", n_embd, 1)
        matrix(f"{layer}.attn_q", n_head * head_size, n_embd, bias=biases)
        matrix(f"{layer}.attn_k", n_head_kv * head_size, n_embd, bias=biases)
        matrix(f"{layer}.attn_v", n_head_kv * head_size, n_embd, bias=biases)
        matrix(f"{layer}.attn_output", n_embd, n_head * head_size, bias=biases)
        vector(f"{layer}.ffn_norm.weight", n_embd, 1)
        if experts:
            matrix(f"{layer}.ffn_gate_inp", n_expert, n_embd, kind="F32")
        for name, shape in [("gate", (n_ff, n_embd)), ("up", (n_ff, n_embd)), ("down", (n_embd, n_ff))]:
            matrix(f"{layer}.ffn_{name}{'_exps' if experts else ''}", *experts, *shape, bias=biases and not experts)
    vector("output_norm.weight", n_embd, 1)
    if not tied:
        matrix("output", n_vocab, n_embd)

    if edit:
        edit(tensors)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
