"""Messages in OpenAI's form, fitted to what a template reads."""

import copy
import dataclasses
import datetime as dt
import enum
import re
from decimal import Decimal
from pathlib import PurePosixPath
from uuid import UUID

import numpy as np
import pydantic
import pytest

from llama.chat.turn import Chat
from llama.model import handle_of
from support.chat_models import QUESTION, TEMPLATES, TOOLS, calling
from support.tiny_models import CHATML

CALL = {"id": "call_1", "type": "function", "function": {"name": "get", "arguments": '{"city": "Köln"}'}}
EXCHANGE = [
    *QUESTION,
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "21"},
]


@pytest.fixture(scope="module")
def render(model):
    chat = Chat(handle_of(model))
    return lambda source, messages, **options: chat.turn(messages, chat_template=source, **options).prompt.text


def test_arguments_are_not_encoded_twice_and_messages_are_left_alone(render):
    before = copy.deepcopy((EXCHANGE, TOOLS))
    assert '"arguments": {"city": "Köln"}}' in render(TEMPLATES["hermes"], EXCHANGE, tools=TOOLS)
    assert before == (EXCHANGE, TOOLS)


def test_ids_are_shortened_alike_in_a_call_and_its_result(render):
    source = TEMPLATES["mistral"] + "{{ messages[-1].tool_call_id }}"
    assert re.search(r"\[CALL_ID\]([a-zA-Z0-9]{9})\[ARGS\].*\1$", render(source, EXCHANGE), re.DOTALL)


def test_a_result_gets_its_tools_name(render):
    assert render(TEMPLATES["hermes"] + "{{ messages[-1].name }}", EXCHANGE).endswith("\nget")


def test_results_without_ids_are_named_in_order(render):
    calls = {"role": "assistant", "tool_calls": [{"function": {"name": name}} for name in ("first", "second")]}
    results = [{"role": "tool", "content": "Done"}] * 2
    source = TEMPLATES["hermes"] + "{{ messages[-2].name }} {{ messages[-1].name }}"
    assert render(source, [*QUESTION, calls, *results]).endswith("first second")


def test_a_string_from_an_enum_is_its_value(render):
    role = enum.Enum("Role", {"USER": "user"}, type=str).USER
    text = render(CHATML, [{"role": role, "content": "Hi"}], tools=[{"name": role}])
    assert "<|im_start|>user\nHi" in text
    assert '{"name": "user"}' in text


def test_a_template_that_takes_only_parts_gets_them(render):
    check = "{{ raise_exception('One part') if messages[0].content | length != 1 }}"
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hello", "language": "en"}]}]
    assert render(check + "{{ messages[0].content[0].language }}", messages) == "en"


def test_reasoning_as_a_part_beside_calls_as_text(render):
    messages = [*QUESTION, calling(("now", {}), reasoning="Hm")]
    text = render("{# [THINK] #}" + TEMPLATES["fallback"], messages, tools=TOOLS)
    assert '{"name": "now", "arguments": {}}' in text


def test_parallel_calls_take_turns_where_a_message_holds_one(render):
    results = [{"role": "tool", "tool_call_id": f"call0000{i}", "content": f"result {i}"} for i in (1, 0)]
    text = render(TEMPLATES["llama-3"], [*QUESTION, calling(("first", {}), ("second", {})), *results])
    assert re.findall(r"first|second|result \d", text) == ["first", "result 0", "second", "result 1"]


def test_a_result_that_is_not_text(render):
    messages = [*EXCHANGE[:-1], EXCHANGE[-1] | {"content": {"ok": True}}]
    assert 'tool\n{"ok": true}<' in render(TEMPLATES["hermes"], messages)
    encodes_results = TEMPLATES["hermes"].replace("{{ m.content }}", "{{ m.content | tojson }}")
    assert 'tool\n{"ok": true}<' in render(encodes_results, messages)
    assert "tool\n21.5<" in render(TEMPLATES["hermes"], [*EXCHANGE[:-1], EXCHANGE[-1] | {"content": 21.5}])
    blocks = [*EXCHANGE[:-1], EXCHANGE[-1] | {"content": [{"type": "page", "page": 1}]}]
    assert 'tool\n[{"type": "page", "page": 1}]<' in render(TEMPLATES["hermes"], blocks)


class Visit(pydantic.BaseModel):
    on: dt.date


@dataclasses.dataclass
class Trip:
    visits: list[Visit]
    note: str | None = None


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (None, "null"),
        (False, "false"),
        (dt.date(2024, 2, 29), "2024-02-29"),
        (Trip([Visit(on=dt.date(2024, 2, 29))]), '{"visits": [{"on": "2024-02-29"}], "note": null}'),
        (
            {dt.date(2024, 2, 29): dt.datetime(2024, 3, 1, 9, tzinfo=dt.UTC)},
            '{"2024-02-29": "2024-03-01T09:00:00+00:00"}',
        ),
        ([Decimal("0.10"), PurePosixPath("a/b"), UUID(int=0)], f'["0.10", "a/b", "{UUID(int=0)}"]'),
        ([enum.Enum("Size", {"LARGE": 3}).LARGE, {10, 9}, {1, "a"}], '[3, [9, 10], ["a", 1]]'),
        ([np.float32(0.5), np.arange(2)], "[0.5, [0, 1]]"),
    ],
)
def test_what_a_function_returns_is_a_result(render, result, text):
    messages = [*EXCHANGE[:-1], EXCHANGE[-1] | {"content": result}]
    for kinds in "m.content is not string", "m.content is iterable and m.content is not string", "false":
        source = TEMPLATES["hermes"].replace(
            "{{ m.content }}", f"{{{{ m.content | tojson if {kinds} else m.content }}}}"
        )
        assert f"tool\n{text}<" in render(source, messages)


def test_a_result_that_holds_itself(render):
    trip = Trip([])
    trip.visits.append(trip)
    with pytest.raises(ValueError, match="nested more than 64"):
        render(CHATML, [*EXCHANGE[:-1], EXCHANGE[-1] | {"content": trip}])


def test_parts_are_joined_unless_the_template_reads_them(render):
    messages = [{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}]
    assert render("{{ messages[0].content }}", messages) == "a\nb"
    assert render("{% for part in messages[0].content %}{{ part.text }}{% endfor %}", messages) == "ab"


def test_a_developer_is_the_system_unless_the_template_knows_one(render):
    messages = [{"role": "developer", "content": "a"}]
    assert render("{{ messages[0].role }}", messages) == "system"
    assert render("{{ messages[0].role == 'developer' }}", messages) == "True"


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_reasoning_is_found_under_each_name(render, key):
    assert "<think>\nHm\n" in render(TEMPLATES["hermes"], [*QUESTION, {"role": "assistant", "content": "", key: "Hm"}])


def test_the_fallback_says_everything_in_text(render):
    text = render(CHATML, EXCHANGE, tools=TOOLS)
    assert re.findall(r"<\|im_start\|>(\w+)", text) == ["system", "user", "assistant", "user", "assistant"]
    assert '"name": "get_more"' in text
    assert '<tool_call>\n{"name": "get", "arguments": {"city": "Köln"}}\n</tool_call>' in text
    assert "<tool_response>\n21\n</tool_response>" in text


def test_the_fallback_does_without_a_system_message(render):
    source = "{{ raise_exception('No system') if messages[0].role == 'system' }}" + CHATML
    assert re.fullmatch(r"<\|im_start\|>user\nYou can call.*Go\..*", render(source, QUESTION, tools=TOOLS), re.DOTALL)


def test_a_template_of_an_unknown_format_keeps_its_way_when_no_tools_are_offered(render):
    calls = "{% for c in m.tool_calls %}!{{ c.function.name }}{% endfor %}"
    source = "{% for m in messages %}{{ m.content }}" + calls + "{% endfor %}"
    assert render(source, EXCHANGE) == "Go.!get21"


def test_tools_are_filled_in_only_for_a_template_that_fails_on_them(render):
    tools = [{"name": "f", "parameters": {"properties": {"a": {"type": ["number", "null"]}}}}]
    assert "description" not in render(TEMPLATES["hermes"], QUESTION, tools=tools)
    fussy = "{% for p in tools[0].function.parameters.properties.values() %}{{ p.type + p.description }}{% endfor %}"
    assert render(fussy + TEMPLATES["hermes"], QUESTION, tools=tools).startswith("number<")


def test_template_options(render):
    assert render("\ufeff{{ reasoning_effort }}", QUESTION, template_options={"reasoning_effort": "low"}) == "low"


@pytest.mark.parametrize(
    ("message", "error", "words"),
    [
        ("Hi", TypeError, "message 1 must be a mapping"),
        ({"content": "Hi"}, ValueError, "message 1 has no role"),
        ({"role": "user", "content": None}, ValueError, "message 1 has no content"),
        ({"role": "user", "content": 1}, TypeError, "must be a str or a list"),
        ({"role": "user", "content": b"Hi"}, TypeError, "not bytes"),
        ({"role": "user", "content": [{"type": "video", "video": ""}]}, ValueError, "'video'"),
        ({"role": "tool", "content": [{"type": "video", "video": ""}]}, ValueError, "'video'"),
        ({"role": "tool"}, ValueError, "message 1 has no content"),
        ({"role": "tool", "content": [b"Hi"]}, TypeError, "result cannot hold bytes"),
        ({"role": "assistant", "tool_calls": CALL}, TypeError, "must be a list"),
        ({"role": "assistant", "tool_calls": [{"id": "a"}]}, ValueError, "has no name"),
    ],
)
def test_mistakes(render, message, error, words):
    with pytest.raises(error, match=words):
        render(CHATML, [*QUESTION, message])
