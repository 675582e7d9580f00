import json

import anthropic
import pydantic
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent

from support.playbook import call
from support.servers import running

HI = [{"role": "user", "content": "Hi"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"name": "weather", "description": "Tells it.", "input_schema": SCHEMA}]
THINKING = {"type": "enabled", "budget_tokens": 1024}
THOUGHT = "<think>\nHmm.\n</think>\n\n"
EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)


@pytest.fixture(params=["whole", "streamed"])
def ask(request, server):
    """Has the model say a text, and checks all that the server sends against the client's own types."""

    def ask(text, **fields):
        server.say(text)
        fields = {"model": "any", "max_tokens": 500, "messages": HI} | fields
        if request.param == "whole":
            raw = server.anthropic.messages.with_raw_response.create(**fields)
            return Message.model_validate(raw.json(), strict=True)
        with server.anthropic.messages.stream(**fields) as stream:
            return stream.get_final_message()

    return ask


@pytest.fixture
def prompt_of(server, monkeypatch):
    def prompt_of(**fields):
        seen, render = [], server.service.render

        async def watched(*arguments, **options):
            seen.append(await render(*arguments, **options))
            return seen[-1]

        monkeypatch.setattr(server.service, "render", watched)
        server.anthropic.messages.count_tokens(model="any", **fields)
        return seen[0][0].removesuffix("<think>\n\n</think>\n\n")

    return prompt_of


def test_text_and_usage(ask, server):
    fields = {"system": "Be brief, and ünïque."}
    counted = server.anthropic.messages.count_tokens(model="any", messages=HI, **fields).input_tokens
    for _ in range(2):
        message = ask("Héllo 🦙", **fields)
        assert message.usage.input_tokens + message.usage.cache_read_input_tokens == counted
    assert [(block.type, block.text) for block in message.content] == [("text", "Héllo 🦙")]
    assert (message.stop_reason, message.usage.output_tokens) == ("end_turn", len("Héllo 🦙".encode()))
    assert message.usage.input_tokens == 1


def test_the_ways_to_stop(ask):
    message = ask("one, two. three", stop_sequences=["!", "o."])
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == ("one, tw", "stop_sequence", "o.")
    assert ask("one, two", max_tokens=3).stop_reason == "max_tokens"
    assert ask("").content == []
    cut = ask(call("weather", city="San Francisco"), tools=TOOLS, max_tokens=45)
    assert (cut.stop_reason, cut.content[0].name) == ("max_tokens", "weather")


def test_thinking_text_and_calls(ask):
    calls = call("weather", city="Łódź") + "\n" + call("weather", city="Oslo")
    message = ask(f"{THOUGHT}Looking.{calls}", tools=TOOLS, thinking=THINKING)
    thinking, text, first, second = message.content
    assert (thinking.thinking, text.text, message.stop_reason) == ("Hmm.", "Looking.", "tool_use")
    assert (first.input, second.input) == ({"city": "Łódź"}, {"city": "Oslo"})
    assert first.id != second.id
    assert thinking.signature
    assert [block.type for block in ask(f"\n{calls}", tools=TOOLS).content] == ["tool_use"] * 2


def test_omitted_thinking_returns_in_its_signature(ask, prompt_of):
    message = ask(f"{THOUGHT}Yes.", thinking={"type": "adaptive", "display": "omitted"})
    assert message.content[0].thinking == ""
    assert THOUGHT in prompt_of(messages=[*HI, {"role": "assistant", "content": message.content}, *HI])


def test_the_budget_for_thinking(ask):
    message = ask(f"<think>{'a' * 50}</think>b", thinking=THINKING | {"budget_tokens": 9})
    assert 0 < len(message.content[0].thinking) <= 9


def test_tool_choice(ask):
    tools = [*TOOLS, {"name": "now", "input_schema": {"type": "object", "properties": {}}}]
    assert ask("No.", tools=tools[1:], tool_choice={"type": "any"}).content[0].name == "now"
    assert (
        ask(call("weather", city="a"), tools=tools, tool_choice={"type": "tool", "name": "now"}).content[0].input == {}
    )
    single = {"type": "auto", "disable_parallel_tool_use": True}
    assert len(ask(call("now") + "\n" + call("now"), tools=tools, tool_choice=single).content) == 1
    assert ask(call("now"), tools=tools, tool_choice={"type": "none"}).stop_reason == "end_turn"


def test_structured_output(server):
    class Verdict(pydantic.BaseModel):
        is_true: bool

    server.say("Not JSON at all")
    message = server.anthropic.messages.parse(model="any", max_tokens=200, messages=HI, output_format=Verdict)
    assert isinstance(message.parsed_output, Verdict)


def test_the_events(server):
    server.say(f"{THOUGHT}ab{call('weather', city='c')}")
    body = {"max_tokens": 200, "messages": HI, "tools": TOOLS, "thinking": THINKING, "stream": True}
    stages = []
    for lines in server.http.post("/v1/messages?beta=true", json=body).text.strip().split("\n\n"):
        name, data = lines.split("\n")
        event = EVENT.validate_python(json.loads(data.removeprefix("data: ")), strict=True)
        assert name == f"event: {event.type}"
        if (stage := (event.type, getattr(event, "index", None))) not in stages[-1:]:
            stages.append(stage)
    blocks = [(f"content_block_{stage}", index) for index in range(3) for stage in ("start", "delta", "stop")]
    assert stages == [("message_start", None), *blocks, ("message_delta", None), ("message_stop", None)]


def test_an_agents_conversation(prompt_of):
    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    uses = [{"type": "tool_use", "id": key, "name": "weather", "input": {"city": key}} for key in "ab"]
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    results = [
        {"type": "tool_result", "tool_use_id": "b", "content": "down", "is_error": True},
        {"type": "tool_result", "tool_use_id": "a", "content": [text("sun"), image]},
    ]
    notes = {"type": "document", "title": "Notes", "source": {"type": "text", "media_type": "text/plain", "data": "N"}}
    prompt = prompt_of(
        system=[text("x-anthropic-billing-header: cch=1f;"), text("One."), text("Two.")],
        messages=[
            {"role": "user", "content": [notes, text("Go.")]},
            {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, *uses]},
            {"role": "user", "content": [*results, text("More.")]},
            {"role": "system", "content": "Hurry."},
        ],
    )
    assert prompt.replace("<|im_start|>", "").split("<|im_end|>") == [
        "system\nOne.\n\nTwo.",
        "user\nNotes\nN\n\nGo.",
        f"assistant\n{call('weather', city='a')}\n{call('weather', city='b')}",
        "tool\nsun\n[The image cannot be shown.]",
        "tool\nError: down",
        "user\nMore.\n\nHurry.",
        "assistant\n",
    ]


def test_a_deferred_tool_waits_for_a_reference(prompt_of):
    tools = [{"name": "search", "input_schema": {}}, TOOLS[0] | {"defer_loading": True}]
    use = {"type": "tool_use", "id": "a", "name": "search", "input": {}}
    found = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "tool_reference", "tool_name": "weather"}]}
    later = [*HI, {"role": "assistant", "content": [use]}, {"role": "user", "content": [found]}]
    assert ["Tells it." in prompt_of(messages=messages, tools=tools) for messages in (HI, later)] == [False, True]


def test_only_a_strict_tool_must_be_enforceable(ask):
    tool = {"name": "tag", "input_schema": {"type": "object", "properties": {"x": {"uniqueItems": True}}}}
    assert ask(call("tag", x=[1]), tools=[tool]).content[0].input == {"x": [1]}
    with pytest.raises(anthropic.BadRequestError, match="uniqueItems"):
        ask("", tools=[tool | {"strict": True}])


def _user(block):
    return {"messages": [{"role": "user", "content": [block]}]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [*HI, {"role": "assistant", "content": "{"}]}, "prefill"),
        ({"messages": [{"role": "user", "content": "a" * 40_000}]}, "prompt is too long"),
        (_user({"type": "image", "source": {}}), "takes no images"),
        (_user({"type": "video"}), "'video'"),
        (_user({"type": "tool_result", "tool_use_id": "nope"}), "no earlier tool_use has the id nope"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "no built-in tools"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "other"}}, "other"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "needs a schema"),
        ({"mcp_servers": [{"type": "url"}]}, "mcp_servers"),
        ({"temperature": -1}, "temperature"),
    ],
)
def test_mistakes(server, fields, cause):
    response = server.http.post("/v1/messages", json={"max_tokens": 5, "messages": HI, "stream": True} | fields)
    error = ErrorResponse.model_validate(response.json(), strict=True).error
    assert (response.status_code, error.type) == (400, "invalid_request_error")
    assert cause in error.message


def test_the_key_and_a_full_context(endless_model):
    with running(endless_model, access={"api_keys": ("sesame",)}, engine={"n_ctx": 64}) as server:
        fields = {"model": "any", "max_tokens": 1000, "messages": HI}
        assert server.anthropic.messages.create(**fields).stop_reason == "model_context_window_exceeded"
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            server.anthropic.with_options(api_key="wrong").messages.create(**fields)
