"""What a reply may call, and with what."""

import json

import jsonschema
import pytest

import llama
from llama.chat.schemas import branches
from support.chat_models import (
    CALLS,
    NUMBER,
    QUESTION,
    TEMPLATES,
    TEXT,
    TOOLS,
    Script,
    calls_of,
    converse,
    tool,
    write_chat_model,
)

HERMES = {"chat_template": TEMPLATES["hermes"]}
NOTATIONS = ["hermes", "qwen-xml", "gemma-4", "muse"]


def hermes(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@pytest.mark.parametrize(
    ("name", "choice"),
    [*((name, "required") for name in TEMPLATES), ("mistral", "get"), ("gemma-4", {"function": {"name": "get"}})],
)
def test_a_call_can_be_required(model, name, choice):
    tools = [tool("get", required=["on"], on={"type": "boolean"}), tool("now")]
    options = {"chat_template": TEMPLATES[name], "tools": tools, "tool_choice": choice, "thinking": False}
    reply, refused = converse(model, "No, thanks.", **options)
    assert (reply.text, reply.finish_reason, refused) == ("", "tool_calls", "No, thanks.")
    assert choice == "required" or [call.name for call in reply.tool_calls] == ["get"]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_reply_does_not_run_on_after_its_last_call(model, name):
    options = {"chat_template": TEMPLATES[name], "tools": TOOLS[2:], "thinking": False}
    whole, _ = converse(model, "", tool_choice="now", **options)
    text = model.detokenize(whole.tokens, special=True).removesuffix("</s>").rstrip()
    for choice in "now", "required":
        reply, refused = converse(model, text + " " * 8, tool_choice=choice, **options)
        may_go_on = choice == "required" and name in ("hermes", "qwen-xml", "fallback")
        assert (reply.finish_reason, refused) == ("tool_calls", " " * (6 if may_go_on else 8))


def test_a_choice_of_none_leaves_the_tools_out(model):
    reply, _ = converse(model, hermes("now", {}), tools=TOOLS, tool_choice="none", **HERMES)
    assert (reply.text, reply.tool_calls) == (hermes("now", {}), [])
    assert reply.usage.prompt_tokens == converse(model, "", **HERMES)[0].usage.prompt_tokens


def test_parallel_calls_can_be_forbidden(model):
    text = hermes("now", {}) + "\n" + hermes(*CALLS[1])
    assert calls_of(converse(model, text, tools=TOOLS, **HERMES)[0]) == [("now", {}), CALLS[1]]
    assert calls_of(converse(model, text, tools=TOOLS, parallel_tool_calls=False, **HERMES)[0]) == [("now", {})]


@pytest.mark.parametrize(
    ("name", "arguments", "at"),
    [
        ("gets", {}, 's"'),
        ("get", {"days": 1}, "}"),
        ("get", {"city": 7}, "7"),
        ("get", {"city": "a", "days": 1.5}, ".5"),
        ("get", {"city": "a", "other": 1}, "other"),
    ],
)
def test_a_wrong_call_is_stopped_where_it_goes_wrong(model, name, arguments, at):
    reply, refused = converse(model, hermes(name, arguments), tools=TOOLS, **HERMES)
    assert refused.startswith(at)
    assert reply.finish_reason == "tool_calls"


SHORT = TEXT | {"maxLength": 4}
NODE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}, "n": {"enum": [1, "1", None]}}}
SCHEMAS = [
    {"properties": {"a": SHORT | {"minLength": 2}, "b": {"type": "integer", "minimum": 3, "maximum": 12}}},
    {"properties": {"a": {"enum": ["x y", "true", "<"]}, "b": {"const": 7}, "c": {"type": ["boolean", "null"]}}},
    {"properties": {"a": TEXT | {"pattern": "^[0-9]{2}\\n?$"}, "é $id": TEXT | {"format": "date"}}},
    {"properties": {"a": {"type": "array", "items": SHORT, "minItems": 1, "maxItems": 2}, "b": {"type": "object"}}},
    {"properties": {"a": {"anyOf": [SHORT, NUMBER | {"minimum": 0, "maximum": 1}]}, "b": TEXT}},
    {"$id": "urn:tool", "properties": {"a": {"$ref": "#/$defs/node"}}, "$defs": {"node": NODE}},
    {"additionalProperties": {"type": "boolean"}},
]


def assert_random_calls_are_valid(model, name, schemas, seeds):
    context = llama.Context(model, n_threads=1)
    for schema in schemas:
        schema = {"type": "object", "required": list(schema.get("properties", ()))[:2]} | schema  # noqa: PLW2901
        options = {"tools": [{"name": "f", "parameters": schema}], "tool_choice": "f", "thinking": False}
        n_whole = 0
        for seed in seeds:
            sampler = Script(model, "", seed).sampler()
            reply = context.chat(QUESTION, sampler, max_tokens=600, chat_template=TEMPLATES[name], **options)
            if reply.finish_reason != "length":
                n_whole += 1
                assert (reply.text, len(reply.tool_calls)) == ("", 1), model.detokenize(reply.tokens, special=True)
                jsonschema.validate(calls_of(reply)[0][1], schema)
        assert n_whole, schema


@pytest.mark.parametrize("name", NOTATIONS[:3])
def test_random_calls_are_valid(model, name):
    assert_random_calls_are_valid(model, name, SCHEMAS[:3], [0])


@pytest.mark.slow
@pytest.mark.parametrize("tags", ["USER_DEFINED", "CONTROL", None])
@pytest.mark.parametrize("name", TEMPLATES)
def test_many_random_calls_are_valid(model_with, name, tags):
    assert_random_calls_are_valid(model_with(tags), name, SCHEMAS, range(1, 5))


@pytest.mark.parametrize("name", NOTATIONS[:3])
def test_a_keyword_that_cannot_be_enforced(model, name):
    strict = tool(tags={"type": "array", "uniqueItems": True})
    options = {"chat_template": TEMPLATES[name], "tool_choice": "f", "thinking": False, "max_tokens": 80}
    with pytest.raises(llama.GrammarError, match=r'tool f: #/properties/tags/uniqueItems .* "strict": false'):
        converse(model, "", tools=[strict], **options)
    reply, _ = converse(model, "", tools=[strict["function"] | {"strict": False}], **options)
    assert reply.tool_calls[0].name == "f"


@pytest.mark.parametrize(
    ("other", "text", "value"),
    [
        (NUMBER | {"maximum": 9}, "7", 7),
        (NUMBER | {"maximum": 9}, "12", "12"),
        ({"type": "array", "items": NUMBER}, "[1, 2]", [1, 2]),
        ({"type": "array", "items": NUMBER}, '["a"]', '["a"]'),
    ],
)
def test_a_tagged_value_is_a_string_unless_it_fits_its_other_type(model, other, text, value):
    call = f"</think><tool_call>\n<function=f>\n<parameter=a>\n{text}\n</parameter>\n</function>\n</tool_call>"
    reply, _ = converse(model, call, tools=[tool(a={"anyOf": [TEXT, other]})], chat_template=TEMPLATES["qwen-xml"])
    assert calls_of(reply) == [("f", {"a": value})]


def test_a_name_that_would_end_its_tag_is_refused(model):
    with pytest.raises(llama.GrammarError, match="'a>b'"):
        converse(model, "", tools=[tool(**{"a>b": TEXT})], chat_template=TEMPLATES["qwen-xml"])


@pytest.mark.parametrize("name", NOTATIONS[:3])
def test_a_union_with_optional_tags_and_a_count_with_a_point(model, name):
    pets = [{"type": "object", "properties": {"kind": {"const": kind}}} for kind in ("cat", "dog")]
    pet = {"oneOf": pets, "discriminator": {"propertyName": "kind"}}
    assert_random_calls_are_valid(model, name, [{"properties": {"a": pet, "b": TEXT | {"maxLength": 4.0}}}], [0])


def test_a_schema_for_the_answer_leaves_tools_callable(model):
    options = {"tools": TOOLS[2:], "sampling": {"json_schema": {"enum": [12]}}, **HERMES}
    assert calls_of(converse(model, hermes("now", {}), **options)[0]) == [("now", {})]
    assert converse(model, "12", **options)[0].text == "12"
    assert converse(model, "Twelve", **options)[1] == "Twelve"
    with pytest.raises(ValueError, match="GBNF cannot be combined"):
        converse(model, "", **options | {"sampling": {"grammar": 'root ::= "a"'}})


@pytest.mark.parametrize("sampling", [{"json_schema": {}}, {"regex": "(?s).*"}], ids=["schema", "regex"])
@pytest.mark.parametrize(
    ("name", "opening", "call"),
    [
        ("llama-3", "<|python_tag|>", '{"name": "get", "parameters": {"city": CITY}}'),
        ("granite-3", "<tool_call>", '[{"name": "get", "arguments": {"city": CITY}}]'),
    ],
)
def test_an_answer_is_a_call_only_if_it_is_a_valid_one(model, name, opening, call, sampling):
    options = {"tools": TOOLS[:1], "sampling": sampling, "chat_template": TEMPLATES[name], "streams_too": True}
    valid, invalid = call.replace("CITY", '"Oslo"'), call.replace("CITY", "7")
    for text in valid, opening + valid:
        reply, _ = converse(model, text, **options)
        assert (reply.text, calls_of(reply), reply.finish_reason) == ("", [("get", {"city": "Oslo"})], "tool_calls")
    reply, _ = converse(model, invalid, **options)
    assert (reply.text, reply.tool_calls, reply.finish_reason) == (invalid, [], "stop")
    assert converse(model, opening + invalid, **options)[1].startswith("7")


@pytest.mark.parametrize(
    ("name", "sampling", "text"),
    [
        ("qwen-xml", {"json_schema": TEXT}, '"<tool_call><function=get></function></tool_call>"'),
        ("hermes", {"regex": "(?s).*"}, "So: " + hermes("get", {})),
    ],
)
def test_a_call_within_an_answer_is_text(model, name, sampling, text):
    reply, _ = converse(model, text, tools=TOOLS, sampling=sampling, thinking=False, chat_template=TEMPLATES[name])
    assert (reply.text, reply.tool_calls) == (text, [])


def test_a_call_that_is_cut_short_says_so_and_can_be_sent_back(model):
    reply, _ = converse(model, hermes("get", {"city": "x" * 99}), tools=TOOLS, max_tokens=50, **HERMES)
    assert reply.finish_reason == "length"
    assert reply.tool_calls[0].arguments.startswith('{"city": "xx')
    assert converse(model, "OK", messages=[*QUESTION, reply.message, *QUESTION], tools=TOOLS, **HERMES)[0].text == "OK"


def test_ids_differ_by_call_turn_and_choice(model):
    text = hermes("now", {}) * 2
    first, _ = converse(model, text, tools=TOOLS, **HERMES)
    other, _ = converse(model, text, tools=TOOLS, choice=1, **HERMES)
    later, _ = converse(model, text, messages=[*QUESTION, first.message], tools=TOOLS, **HERMES)
    assert len({call.id for reply in (first, other, later) for call in reply.tool_calls}) == 6


def test_tools_need_a_reply_that_can_end(model):
    with pytest.raises(ValueError, match="ignore_eos"):
        converse(model, "", tools=TOOLS, sampling={"ignore_eos": True}, **HERMES)


def test_stop_strings_do_not_cut_a_call(model):
    reply, _ = converse(model, hermes(*CALLS[1]), tools=TOOLS, stop=["\n", "42"], **HERMES)
    assert calls_of(reply) == [CALLS[1]]


def test_a_template_for_tools_is_used_only_with_them(tmp_path):
    metadata = {"tokenizer.chat_template.tool_use": "For tools" + TEMPLATES["mistral"]}
    model = llama.Model(write_chat_model(tmp_path / "m.gguf", metadata=metadata))
    context = llama.Context(model, n_threads=1)
    for tools in TOOLS, None:
        context.chat(QUESTION, tools=tools, max_tokens=1)
        assert model.detokenize(context.tokens()).startswith("For tools") == bool(tools)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"tools": TOOLS[0]}, TypeError, "must be a list"),
        ({"tools": ["get"]}, TypeError, "tool 0 must be a function or a mapping"),
        ({"tools": [{"type": "web_search"}]}, ValueError, "'web_search'"),
        ({"tools": [{"description": "x"}]}, ValueError, "tool 0 has no name"),
        ({"tools": [tool("a b")]}, ValueError, "not 'a b'"),
        ({"tools": TOOLS * 2}, ValueError, "two tools have the name get"),
        ({"tools": [{"name": "f", "parameters": TEXT}]}, ValueError, "Schema of an object"),
        ({"tools": [{"name": "f", "input_schema": {}}]}, ValueError, 'under "parameters"'),
        ({"tools": [tool(a={"type": "text"})]}, llama.GrammarError, "#/properties/a/type"),
        ({"tools": [{"name": "f", "parameters": {"properties": []}}]}, llama.GrammarError, "tool f"),
        ({"tools": [{"name": "f", "parameters": {"required": "a"}}]}, llama.GrammarError, "tool f"),
        ({"tools": [{"name": "f", "parameters": {"city": TEXT}}]}, llama.GrammarError, "'city', which is no keyword"),
        ({"tools": [tool(a={"enum": []})]}, llama.GrammarError, "tool f"),
        ({"tools": TOOLS, "tool_choice": "any"}, ValueError, "not 'any'"),
        ({"tools": TOOLS, "tool_choice": 1}, ValueError, "not 1"),
        ({"tool_choice": "required"}, ValueError, "there are no tools"),
        ({"parallel_tool_calls": "no"}, TypeError, "parallel_tool_calls"),
        ({"thinking": "off"}, TypeError, "thinking"),
        ({"thinking_budget": -1}, ValueError, "thinking_budget"),
        ({"thinking_budget_message": 1}, TypeError, "thinking_budget_message"),
        ({"template_options": {"tools": []}}, ValueError, "cannot set tools"),
        ({"template_options": "a=1"}, TypeError, "template_options"),
        ({"chat_template": "chatml"}, ValueError, "text of a Jinja template"),
        ({"chat_template": "{% if %}"}, ValueError, "line 1"),
        ({"temperature": 0}, TypeError, "temperature"),
    ],
)
def test_mistakes(model, options, error, words):
    with pytest.raises(error, match=words):
        llama.Context(model, n_threads=1).stream_chat(QUESTION, **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\n  <think>", {"sampling": {"regex": "x{9}"}}),
        ("\n" + hermes("now", {}), {"sampling": {"regex": "x{9}"}, "tools": TOOLS}),
        (hermes("get_more", {}), {"tools": TOOLS, "tool_choice": "required"}),
    ],
)
@pytest.mark.parametrize("tags", ["USER_DEFINED", None])
def test_a_held_reply_that_is_cut_has_no_text_that_its_grammar_forbids(model_with, tags, text, options):
    for length in (1, 4, 9, 15):
        reply, refused = converse(model_with(tags), text, max_tokens=length, **HERMES, **options)
        assert (reply.text.strip("x"), reply.finish_reason) == ("", "length"), refused


@pytest.mark.parametrize(("regex", "text", "length"), [(" {3}", "   ", 9), ("<t", "<t", 9), ("x {9}", "x  ", 3)])
def test_a_held_answer_may_begin_like_reasoning(model, regex, text, length):
    assert converse(model, text, sampling={"regex": regex}, max_tokens=length, **HERMES)[0].text == text


def test_a_tool_without_parameters_leaves_no_room_to_dawdle(model):
    text = hermes("now", {}).replace("{}", "{\n\t\t}")
    reply, refused = converse(model, text, tools=TOOLS, **HERMES)
    assert (calls_of(reply)[0], refused[:3]) == (("now", {}), "\t\t}")


def test_a_reference_may_lead_through_a_list():
    root = {"properties": {"a": {"anyOf": [TEXT, NUMBER]}}}
    assert branches({"$ref": "#/properties/a/anyOf/1"}, root) == branches(NUMBER, root)
