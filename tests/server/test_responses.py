import json
from functools import partial

import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llama.server.errors import ApiError
from llama.server.media import MediaReader
from llama.server.responses.catalog import Catalog
from llama.server.responses.history import History
from llama.server.responses.items import ITEMS
from llama.server.responses.store import Store
from support.playbook import call
from support.responding import respond, watch_prompts
from support.servers import wait_until

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "name": "weather", "parameters": SCHEMA}
NOW = {"type": "function", "name": "now"}
THOUGHT = "<think>\nHmm.\n</think>\n\n"


@pytest.fixture(params=[pytest.param(False, marks=pytest.mark.slow), True], ids=["whole", "streamed"])
def ask(request, server):
    return partial(respond, server, streams=request.param)


@pytest.fixture
def prompts(server, monkeypatch):
    return watch_prompts(server, monkeypatch)


def output_of(item, text):
    return {"type": f"{item.type}_output", "call_id": item.call_id, "output": text}


def test_text_reasoning_and_usage(ask, server):
    fields = {"instructions": "Be brief.", "input": "Hi"}
    for _ in range(2):
        response = ask(f"{THOUGHT}Héllo 🦙", **fields, metadata={"a": "b"})
    assert (response.output[0].content[0].text, response.output_text) == ("Hmm.", "Héllo 🦙")
    assert (response.status, response.instructions, response.metadata) == ("completed", "Be brief.", {"a": "b"})
    usage = response.usage
    assert usage.input_tokens == server.openai.responses.input_tokens.count(**fields).input_tokens
    assert usage.input_tokens_details.cached_tokens == usage.input_tokens - 1
    assert 0 < usage.output_tokens_details.reasoning_tokens < usage.output_tokens
    assert [item.type for item in ask("Yes.", reasoning={"effort": "none"}).output] == ["message"]


def test_logprobs_are_those_of_the_answer(ask):
    [part] = ask(f"{THOUGHT}é!", top_logprobs=2).output[1].content
    assert bytes(byte for entry in part.logprobs for byte in entry.bytes) == "é!".encode()
    assert {len(entry.top_logprobs) for entry in part.logprobs} == {2}


def test_a_response_that_is_cut_short(ask, prompts):
    response = ask(call("weather", city="San Francisco"), tools=[WEATHER], max_output_tokens=45)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert [(item.type, item.status) for item in response.output] == [("function_call", "incomplete")]
    ask("Fine.", previous_response_id=response.id, input="Again")
    assert prompts[1] == ["user\nHi\n\nAgain"]


@pytest.mark.parametrize("way", ["previous_response_id", "items", "references"])
def test_calls_and_their_outputs(ask, prompts, way):
    calls = call("weather", city="Łódź") + "\n" + call("now")
    first = ask(f"{THOUGHT}Looking.{calls}", tools=[WEATHER, NOW], instructions="Only now.")
    assert [item.type for item in first.output] == ["reasoning", "message", "function_call", "function_call"]
    assert json.loads(first.output[2].arguments) == {"city": "Łódź"}
    outputs = [output_of(first.output[3], [{"type": "input_text", "text": "noon"}]), output_of(first.output[2], "sun")]
    if way == "previous_response_id":
        ask("Done.", previous_response_id=first.id, input=outputs)
    else:
        earlier = first.output if way == "items" else [{"id": item.id} for item in first.output]
        ask("Done.", input=[{"role": "user", "content": "Hi"}, *earlier, *outputs])
    assert prompts[1] == ["user\nHi", f"assistant\n{THOUGHT}Looking.{calls}", "tool\nsun", "tool\nnoon"]


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "now"},
        {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "now"}]},
    ],
)
def test_tool_choice(ask, choice):
    response = ask("No.", tools=[WEATHER, NOW], tool_choice=choice, reasoning={"effort": "none"})
    assert {item.name for item in response.output} == {"now"}


def test_a_request_as_codex_makes_it(ask, prompts):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    tools = [
        {"type": "custom", "name": "apply_patch", "format": grammar},
        {"type": "namespace", "name": "clock", "description": "Time.", "tools": [NOW]},
        {"type": "web_search", "external_web_access": False},
        NOW | {"strict": False},
    ]
    items = [
        {"type": "message", "role": role, "content": [{"type": "input_text", "text": role}]}
        for role in ["developer", "user", "developer"]
    ]
    fields = {"tools": tools, "store": False, "include": ["reasoning.encrypted_content"], "instructions": "Code."}
    calls = "\n".join([call("apply_patch", input='+ "a"\n'), call("clock__now"), call("now")])
    first = ask(calls, input=items, **fields)
    patch, inner, outer = first.output
    assert (patch.type, patch.input) == ("custom_tool_call", '+ "a"\n')
    assert [(item.name, item.namespace) for item in (inner, outer)] == [("now", "clock"), ("now", None)]
    assert [tool.type for tool in first.tools] == ["custom", "namespace", "function"]

    outputs = [output_of(patch, "ok"), output_of(inner, [{"type": "input_image"}]), output_of(outer, "")]
    ask("Done.", input=[*items, *first.output, *outputs], **fields)
    assert "start: /.+/" in prompts[1][0]
    assert prompts[1][1:] == [
        "system\nCode.\n\ndeveloper",
        "user\nuser\n\ndeveloper",
        f"assistant\n{calls}",
        *["tool\nok", "tool\n[The image cannot be shown.]", "tool\n"],
    ]


def test_the_clients_helpers(server):
    class Verdict(pydantic.BaseModel):
        is_true: bool

    fields = {"model": "any", "input": "Hi", "reasoning": {"effort": "none"}}
    server.say("Not JSON", "Nor this", call("Verdict", is_true=True))
    assert isinstance(server.openai.responses.parse(**fields, text_format=Verdict).output_parsed, Verdict)
    with server.openai.responses.stream(**fields, text_format=Verdict) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Verdict)
    with server.openai.responses.stream(**fields, tools=[openai.pydantic_function_tool(Verdict)]) as stream:
        assert stream.get_final_response().output[0].parsed_arguments == Verdict(is_true=True)


def test_stored_responses(ask, server, prompts):
    responses = server.openai.responses
    first = ask("One.")
    second = ask("Two.", previous_response_id=first.id)
    assert responses.retrieve(first.id).output == first.output
    responses.delete(first.id)
    ask("Three.", previous_response_id=second.id)
    assert prompts[2] == ["user\nHi", "assistant\nOne.", "user\nHi", "assistant\nTwo.", "user\nHi"]
    for gone in first.id, ask("", store=False).id:
        for action in responses.retrieve, responses.delete:
            with pytest.raises(openai.NotFoundError):
                action(gone)


@pytest.mark.parametrize("limit", [{"max_responses": 2}, {"max_bytes": 2500}])
def test_the_store_drops_the_least_recently_used(limit):
    store = Store(**limit)
    for name in "abc":
        store.add({"id": name, "output": [], "padding": "x" * 1000}, [])
        store.response("a")
    store.response("c")
    with pytest.raises(ApiError, match="b is not stored"):
        store.response("b")


CALL = {"type": "function_call", "call_id": "c1", "name": "now", "arguments": "{}"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"input": []}, "input is empty"),
        ({"input": [{"role": "robot", "content": ""}]}, "role"),
        ({"input": [{"type": "computer_call"}]}, "computer_call"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "reads only text"),
        ({"input": [CALL]}, "c1 has no function_call_output"),
        ({"input": [{"type": "function_call_output", "call_id": "c2", "output": ""}]}, "no such call"),
        ({"input": "a" * 40_000}, "the context holds"),
        ({"previous_response_id": "resp_0"}, "resp_0 is not stored"),
        ({"extra_body": {"tools": [NOW | {"name": f"f{i}"} for i in range(1025)]}}, "up to 1024 tools"),
        ({"tools": [NOW, NOW]}, "two tools"),
        ({"tools": [{"type": "file_search"}]}, "file_search"),
        ({"tools": [{"type": "mcp", "server_label": "a"}]}, "without --mcp-config"),
        ({"tools": [NOW], "tool_choice": {"type": "function", "name": "then"}}, "not among the tools"),
        ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "needs a schema"),
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "previous_response_id"),
    ],
)
def test_mistakes_come_before_the_stream(server, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        respond(server, streams=True, **fields)


_MCP = {"server_label": "a", "name": "now", "arguments": "{"}
_ITEMS = [
    *({"role": role, "content": "x"} for role in ["user", "assistant", "system"]),
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "x"}]},
    CALL,
    CALL | {"status": "incomplete"},
    {"type": "function_call_output", "call_id": "c1", "output": []},
    {"type": "mcp_call", "id": "m1", "error": {"content": [1]}, **_MCP},
    {"type": "mcp_call", "id": "m2", "approval_request_id": "r1", **_MCP},
    {"type": "mcp_approval_request", "id": "r1", **_MCP},
    *({"type": "mcp_approval_response", "approval_request_id": "r1", "approve": each} for each in [True, False]),
]


@given(st.lists(st.sampled_from(_ITEMS), max_size=8))
def test_in_any_history_each_call_is_followed_by_its_result(items):
    try:
        messages = History(ITEMS.validate_python(items), Catalog([], None)).messages("Be brief.", MediaReader({"text"}))
    except ApiError:
        return
    owed = []
    for message in messages[1:]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == owed.pop(0)
        else:
            assert (owed, message["role"] == "system") == ([], False)
            owed = [each["id"] for each in message.get("tool_calls", ())]
    assert owed == []


def test_a_client_that_leaves_frees_its_work(endless):
    with endless.openai.responses.create(model="any", input="Hi", stream=True) as stream:
        next(event for event in stream if event.type == "response.output_text.delta")
    wait_until(lambda: endless.service.engine.counters.running == 0)
