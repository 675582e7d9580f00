"""Reads tekken.json, which is all that some of Mistral's checkpoints have of a tokenizer and a chat template."""

import base64
from collections.abc import Iterator
from pathlib import Path

from llama.convert.files import quote
from llama.convert.vocabulary_parts import Json, Kind, Token, Vocabulary, member, objects, read_json
from llama.convert.vocabulary_rules import TEKKEN
from llama.errors import ModelFormatError, UnsupportedModelError

ROLES = {"unk": "<unk>", "bos": "<s>", "eos": "</s>", "pad": "<pad>"}
MAX_SPECIAL_TOKENS = 1 << 16
MAX_TOKEN_BYTES = 1024

# GGUF spells a byte that is not a visible character of Latin-1 as one of the characters after those.
INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
STAND_INS = {byte: 0x100 + i for i, byte in enumerate(INVISIBLE)}

# The file only names the version of its chat format. This is the seventh, which is Voxtral's.
V7_TEMPLATE = """\
{%- macro show(content) %}
    {%- if content is string %}{{ content }}
    {%- else %}
        {%- for part in content or [] %}
            {%- if part.type == 'audio' %}[BEGIN_AUDIO][AUDIO]
            {%- elif part.type == 'text' %}
                {%- if not loop.first and loop.previtem.type == 'text' %}{{ '\\n\\n' }}{% endif %}{{ part.text }}
            {%- endif %}
        {%- endfor %}
    {%- endif %}
{%- endmacro %}
{{- bos_token }}
{%- for message in messages %}
    {%- if message.role == 'system' %}[SYSTEM_PROMPT]{{ show(message.content) }}[/SYSTEM_PROMPT]
    {%- elif message.role == 'user' %}
        {%- if tools and not messages[loop.index:] | selectattr('role', 'eq', 'user') | list -%}
            [AVAILABLE_TOOLS]{{ tools | tojson }}[/AVAILABLE_TOOLS]
        {%- endif -%}
        [INST]{{ show(message.content) }}[/INST]
    {%- elif message.role == 'tool' -%}
        [TOOL_RESULTS]{{ message.tool_call_id }}[TOOL_CONTENT]{{ show(message.content) }}[/TOOL_RESULTS]
    {%- else %}
        {{- show(message.content) }}
        {%- for call in message.tool_calls or [] %}
            {{- '[TOOL_CALLS][' if loop.first else ', ' }}
            {{- {'name': call.function.name, 'arguments': call.function.arguments, 'id': call.id} | tojson }}
            {{- ']' if loop.last else '' }}
        {%- endfor %}
        {{- eos_token }}
    {%- endif %}
{%- endfor %}"""


def read_tekken(path: Path) -> Vocabulary:
    """The special tokens come first, and then as many of the learned ones as there is room for."""
    spec = read_json(path)
    config = member(spec, "config", Json())
    if (pattern := config.get("pattern")) != TEKKEN:
        raise UnsupportedModelError(f"tekken.json has an unsupported pattern: {quote(pattern)}")
    special = _special_names(spec, member(config, "default_num_special_tokens", 0))
    n_learned = member(config, "default_vocab_size", 0) - len(special)
    entries = objects(spec, "vocab")
    if not 256 <= n_learned <= len(entries):
        raise ModelFormatError(f"tekken.json calls for {n_learned} learned tokens, and lists {len(entries)}")
    learned = [_spelling(entry, rank) for rank, entry in enumerate(entries[:n_learned])]
    return Vocabulary(
        dict(enumerate([*(Token(name, Kind.CONTROL) for name in special), *map(Token, learned)])),
        "gpt2",
        "tekken",
        merges=list(_merges(learned)),
        add_bos=True,
        roles={role: special.index(name) for role, name in ROLES.items() if name in special},
        templates={"default": V7_TEMPLATE} if config.get("version") == "v7" else {},
    )


def _special_names(spec: Json, count: int) -> list[str]:
    names = [member(entry, "token_str", "") for entry in objects(spec, "special_tokens")]
    if not names:
        raise UnsupportedModelError("tekken.json is of an old kind, without special_tokens: add a tokenizer.json")
    if not len(names) <= count <= MAX_SPECIAL_TOKENS:
        raise ModelFormatError(f"tekken.json calls for {count} special tokens, and lists {len(names)}")
    return names + [f"<SPECIAL_{token_id}>" for token_id in range(len(names), count)]


def _spelling(entry: Json, rank: int) -> str:
    try:
        data = base64.b64decode(member(entry, "token_bytes", ""), validate=True)
    except ValueError:
        data = b""
    if entry.get("rank") != rank or not 0 < len(data) <= MAX_TOKEN_BYTES:
        raise ModelFormatError(f"tekken.json should have a token of rank {rank} where it has {quote(entry)}")
    return data.decode("latin-1").translate(STAND_INS)


def _merges(tokens: list[str]) -> Iterator[str]:
    """Any two tokens merge if they make a third, and the lower its rank, the sooner."""
    known = set(tokens)
    for token in tokens:
        for cut in range(1, len(token)):
            if token[:cut] in known and token[cut:] in known:
                yield f"{token[:cut]} {token[cut:]}"
