"""A tiny model that knows every family's markers, small templates in each family's format, and scripted replies."""

import functools
import itertools
import json

import gguf
import numpy as np

import llama
from llama.chat.calls import Delta, join_tool_calls
from llama.chat.turn import Chat
from llama.model import handle_of
from support.tiny_models import byte_tokens, random_weights, write_tiny_model

ENDS = ["<|im_end|>", "<|eot_id|>", "<|return|>", "<|call|>", "<|eot|>", "<turn|>", "<|tool_response>", "</s>"]
ENDS += ["<|end_of_text|>", "<end_of_turn>"]
CONTROLS = ["<s>", "<|im_start|>", "<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>", "<|tool_call|>"]
CONTROLS += ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|eom|>", "<|turn>"]
CONTROLS += ["[INST]", "[/INST]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]"]
# Published files differ on these: they are control tokens, tokens with text, or no tokens at all.
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|channel>", "<channel|>", "<|tool_call>"]
TAGS += ["<tool_call|>", '<|"|>']
TAG_KINDS = ["CONTROL", "USER_DEFINED", None]
CLOSINGS = ["\n</parameter>", "</atem:parameter>", '<|"|>']  # Chance would never spell these.
MERGES = ["t h", "th e", '" }', "} }", "Ċ Ċ", "< /", '" :', '" ,', '{ "', "] }", '" >', "> <", ". <"]


def write_chat_model(path, tags="USER_DEFINED", **options):
    """Ids 0 to 255 are bytes. Some of the other tokens reach across the edges of a call's parts."""
    kinds = dict.fromkeys([*byte_tokens(), *(merge.replace(" ", "") for merge in MERGES)], "NORMAL")
    kinds |= dict.fromkeys(ENDS + CONTROLS, "CONTROL") | dict.fromkeys(TAGS if tags else [], tags)
    metadata = {
        "tokenizer.ggml.tokens": list(kinds),
        "tokenizer.ggml.token_type": [int(gguf.TokenType[kind]) for kind in kinds.values()],
        "tokenizer.ggml.merges": MERGES,
        "tokenizer.ggml.bos_token_id": list(kinds).index("<s>"),
        "tokenizer.ggml.eos_token_id": list(kinds).index("</s>"),
    }

    def edit(tensors):
        tensors["token_embd.weight"] = (random_weights(np.random.default_rng(0), (len(kinds), 32), "F32", 0.2), "F32")

    sizes = {"n_layer": 1, "n_embd": 32, "n_ff": 32, "n_head": 1, "n_head_kv": 1, "n_ctx_train": 1 << 15}
    return write_tiny_model(path, metadata=metadata | options.pop("metadata", {}), edit=edit, **sizes, **options)


def template(call, *, calls="$CALLS", between="", thought="", answer="", head="", end="<|im_end|>", prompt=""):
    """ChatML around the given pieces. $NAME, $JSON, $ID, $CALLS and $THOUGHT stand for a message's parts."""
    head = head or "<|im_start|>assistant\n"
    each = "{% for c in m.tool_calls %}" + call + "{% if not loop.last %}" + between + "{% endif %}{% endfor %}"
    source = (
        "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>{% endif %}"
        "{% for m in messages %}{% if m.role != 'assistant' %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>"
        "{% else %}" + head + "{% if m.reasoning_content %}" + thought + "{% endif %}"
        "{% if m.content %}" + answer + "{{ m.content if m.content is string else m.content[-1].text }}{% endif %}"
        "{% if m.tool_calls %}" + calls.replace("$CALLS", each) + "{% endif %}" + end + "{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}" + head + prompt + "{% endif %}"
    )
    parts = {"NAME": "c.function.name", "JSON": "c.function.arguments | tojson", "ID": "c.id"}
    for word, expression in (parts | {"THOUGHT": "m.reasoning_content"}).items():
        source = source.replace(f"${word}", f"{{{{ {expression} }}}}")
    return source.replace("\n", "{{ '\\n' }}")  # Jinja would trim some.


def _tagged(before, after):
    value = "{{ v if v is string else v | tojson }}"
    return "{% for k, v in c.function.arguments.items() %}" + before + value + after + "{% endfor %}"


_BARE = (
    """{% macro bare(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ '{' }}"""
    "{% for k in v %}{{ k }}:{{ bare(v[k]) }}{{ ',' if not loop.last }}{% endfor %}}{% elif v is sequence %}["
    "{% for i in v %}{{ bare(i) }}{{ ',' if not loop.last }}{% endfor %}]{% else %}{{ v | tojson }}{% endif %}"
    "{% endmacro %}"
)
_THINK = "<think>\n$THOUGHT\n</think>\n\n"
_NO_THINK = "{% if enable_thinking is false %}<think>\n\n</think>\n\n"
_OBJECT = '{"name": "$NAME", "arguments": $JSON'

TEMPLATES = {
    "hermes": template(
        "<tool_call>\n" + _OBJECT + "}\n</tool_call>", between="\n", thought=_THINK, prompt=_NO_THINK + "{% endif %}"
    ),
    "qwen-xml": template(
        "<tool_call>\n<function=$NAME>\n" + _tagged("<parameter={{ k }}>\n", "\n</parameter>\n") + "</function>"
        "\n</tool_call>",
        between="\n",
        thought=_THINK,
        prompt=_NO_THINK + "{% else %}<think>\n{% endif %}",
    ),
    "llama-3": "{# <|start_header_id|>ipython #}" + template('{"name": "$NAME", "parameters": $JSON}'),
    "mistral-list": template(_OBJECT + ', "id": "$ID"}', calls="[TOOL_CALLS][$CALLS]", between=", "),
    "mistral": template("[TOOL_CALLS]$NAME[CALL_ID]$ID[ARGS]$JSON", thought="[THINK]$THOUGHT[/THINK]"),
    "granite-3": "{# <|tool_call|> #}" + template("", calls=""),
    "gemma-4": _BARE
    + template(
        "<|tool_call>call:$NAME{{ bare(c.function.arguments) }}<tool_call|>",
        thought="<|channel>thought\n$THOUGHT\n<channel|>",
        prompt="{% if not enable_thinking %}<|channel>thought\n<channel|>{% endif %}",
    ),
    "harmony": template(
        " to=functions.$NAME<|channel|>commentary json<|message|>$JSON",
        thought="<|channel|>analysis<|message|>$THOUGHT<|end|><|start|>assistant",
        answer="<|channel|>final<|message|>",
        head="<|end|><|start|>assistant",
        end="<|call|>",
    ),
    "muse": "{# assistant to=self #}"
    + template(
        ' to=$NAME<|message|><atem:function_calls>\n<atem:invoke name="$NAME">\n'
        + _tagged('<atem:parameter name="{{ k }}">', "</atem:parameter>\n")
        + "</atem:invoke>\n</atem:function_calls>",
        between="<|eom|><|start|>assistant",
        thought=" to=self<|message|>$THOUGHT<|eom|><|start|>assistant",
        answer=" to=user<|message|>",
        head="<|start|>assistant",
        end="<|eot|>",
    ),
    "fallback": template("", calls="").replace("if tools", "if false"),
}


def tool(name="f", /, required=(), **properties):
    parameters = {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})
    return {"type": "function", "function": {"name": name, "description": "Does it.", "parameters": parameters}}


def calling(*calls, text="", reasoning=None):
    """The assistant's message, for pairs of a name and arguments."""
    made = [{"name": name, "arguments": arguments} for name, arguments in calls]
    made = [{"id": f"call0000{i}", "type": "function", "function": call} for i, call in enumerate(made)]
    extra = ({"tool_calls": made} if made else {}) | ({"reasoning_content": reasoning} if reasoning else {})
    return {"role": "assistant", "content": text} | extra


def written_reply(chat: Chat, messages, reply, **options):
    """What a model writes for `reply`: the template's own rendering of it, after the prompt and before the end."""
    prompt = chat.turn(messages, **options).prompt.text
    finished = {"template_options": {"add_generation_prompt": False}}
    whole = chat.turn([*messages, reply], **options | finished).prompt.text
    assert whole.startswith(prompt.rstrip("\n")), (prompt, whole)
    text = whole.removeprefix(prompt.rstrip("\n"))
    text = text.removeprefix(prompt[len(prompt.rstrip("\n")) :])
    return text[: min(text.find(end) for end in ENDS if end in text)]


def atoms_of(model, text):
    """Its characters, and its control tokens each as a tuple of the name."""
    handle, atoms = handle_of(model), []
    for has_text, run in itertools.groupby(handle.tokenize(text.encode(), False, ()), lambda t: bool(handle.piece(t))):
        ids = list(run)
        atoms += b"".join(map(handle.piece, ids)).decode() if has_text else [(handle.name(token),) for token in ids]
    return atoms


def parse(parser, atoms, cuts=()):
    """Feeds the text in as few pieces as the control tokens and the cuts allow."""
    total, pending, cuts = Delta(), "", set(cuts)
    for i, atom in enumerate(atoms):
        if i in cuts or isinstance(atom, tuple):
            total, pending = total + parser.feed(pending), ""
        if isinstance(atom, tuple):
            total += parser.feed_marker(*atom)
        else:
            pending += atom
    return total + parser.feed(pending) + parser.finish()


@functools.cache
def _vocabulary(model):
    """The tokens that have text, by that text; one that ends a reply; and odds that favour whatever closes a value."""
    pieces = [handle_of(model).piece(token) for token in range(model.n_vocab)]
    odds = np.array([20.0 if piece[:1] in b'"}]<>' else 1.0 for piece in pieces])
    end = next(filter(model.is_eog, model.tokenize("</s><|im_end|>", False, True)))
    return {piece: token for token, piece in enumerate(pieces) if piece}, end, odds


class Script:
    """Has a model say a text and stop. Where that is forbidden, it notes so, and goes on at random to a quick end.

    Tokens that the engine itself puts in pass it by.
    """

    def __init__(self, model, text, seed=0):
        self._model = model
        self._tokens, self._end, self._odds = _vocabulary(model)
        self._left = [*model.tokenize(text, False, True), self._end][::-1]
        self._random = np.random.default_rng(seed)
        self.refused = None
        """What was left of the text."""

    def sampler(self, **options):
        return llama.Sampler(self._model, temperature=0, logits_processors=[self._steer], **options)

    def _steer(self, _, logits):
        logits[self._choose(np.isfinite(logits))] = 1e6

    def _choose(self, allowed):
        if self.refused is None:
            if (token := self._next(allowed)) is not None:
                return token
            self.refused = self._model.detokenize(self._left[:0:-1], special=True)
            self._left = []
        if allowed[self._end]:
            return self._end
        if not (self._left and allowed[self._left[-1]]):
            self._left = [*self._random.choice(CLOSINGS).encode()][::-1] if self._random.random() < 0.3 else []
        if self._left and allowed[self._left[-1]]:
            return self._left.pop()
        odds = np.cumsum(self._odds * allowed)
        return np.searchsorted(odds, self._random.uniform(0, odds[-1]), side="right")

    def _next(self, allowed):
        """The script's own token, or else whichever is allowed of those that spell the same text."""
        if allowed[self._left[-1]]:
            return self._left.pop()
        ahead = list(itertools.takewhile(bool, map(handle_of(self._model).piece, self._left[:-16:-1])))
        text = b"".join(ahead)
        for length in range(len(text), 0, -1):
            if (token := self._tokens.get(text[:length])) is not None and allowed[token]:
                self._left[-len(ahead) :] = text[length:][::-1]
                return token
        return None


QUESTION = [{"role": "user", "content": "Go."}]
TEXT, NUMBER = {"type": "string"}, {"type": "number"}
TOOLS = [
    tool("get", required=["city"], city=TEXT, days={"type": "integer"}),
    tool(
        "get_more",
        code=TEXT,
        exact={"type": "boolean"},
        limit={"type": ["number", "null"]},
        points={"type": "array", "items": {"type": "object", "properties": {"label": TEXT, "x": NUMBER}}},
    ),
    tool("now"),
]
CALLS = [
    (
        "get_more",
        {
            "code": '  if a < b:\n\tprint("}é🦙\\\\")\n\n',
            "exact": True,
            "limit": None,
            "points": [{"label": "12", "x": -1.5}, {}],
        },
    ),
    ("get", {"days": 3, "city": "42"}),
    ("now", {}),
]


def calls_of(reply):
    """Of a completion or a delta."""
    return [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]


def converse(model, text, *, messages=QUESTION, seed=0, sampling=None, max_tokens=1000, streams_too=False, **options):
    """The reply of a model that means to say `text`, and what it was kept from saying."""
    context = llama.Context(model, n_threads=1)
    script = Script(model, text, seed)
    reply = context.chat(messages, script.sampler(**sampling or {}), max_tokens=max_tokens, **options)
    if not streams_too:
        return reply, script.refused
    sampler = Script(model, text, seed).sampler(**sampling or {})
    chunks = list(context.stream_chat(messages, sampler, max_tokens=max_tokens, **options))
    assert "".join(chunk.text for chunk in chunks) == reply.text
    assert "".join(chunk.reasoning for chunk in chunks) == (reply.reasoning or "")
    assert join_tool_calls(piece for chunk in chunks for piece in chunk.tool_calls) == reply.tool_calls
    return reply, script.refused


def check_round_trip(model, reply, *, stride=1, **options):
    """The template writes the message, and the parser must find it again: however it is cut, and through a context."""
    chat = Chat(handle_of(model))
    text = written_reply(chat, QUESTION, reply, **options)
    turn, atoms = chat.turn(QUESTION, **options), atoms_of(model, text)
    whole = parse(turn.parser(), atoms)
    calls = [(call["function"]["name"], call["function"]["arguments"]) for call in reply.get("tool_calls", ())]
    # Some templates leave reasoning out, or text beside calls.
    expected = [part if part in text else "" for part in (reply["content"], reply.get("reasoning_content", ""))]
    assert [whole.text.rstrip(), whole.reasoning, calls_of(whole)] == [*expected, calls], text
    for cuts in [range(len(atoms)), *([cut] for cut in range(0, len(atoms), stride))]:
        assert parse(turn.parser(), atoms, cuts) == whole

    done, refused = converse(model, text, streams_too=stride == 1, **options)
    assert refused is None, text
    assert (done.text, done.reasoning or "", calls_of(done)) == (whole.text, whole.reasoning, calls)
    assert done.finish_reason == ("tool_calls" if calls else "stop")
    return done
