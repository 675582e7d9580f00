"""Images and audio in each API, through the official clients, with tiny random models."""

import io
import json
import sys

import anthropic
import numpy as np
import openai
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ImageFile

import llama
from llama.mcp.config import LocalServer, McpSettings
from llama.server import media
from llama.server.responses.items import ITEMS
from llama.server.responses.store import Store
from media.case import write_model
from support import mcp_painter
from support.chat_models import TEMPLATES
from support.pictures import data_url, in_base64, picture
from support.playbook import call
from support.responding import respond, send
from support.servers import running

RED, BLUE = picture("red"), picture("blue")
CHAT, RESPONSES, MESSAGES = APIS = "/v1/chat/completions", "/v1/responses", "/v1/messages"
HERMES = {"chat_template": TEMPLATES["hermes"]}
QUESTION = {"type": "text", "text": "What is this?"}


@pytest.fixture(scope="module")
def seeing(vision_model):
    with running(vision_model, max_tokens=200, engine={"n_ctx": 2048}) as server:
        yield server


@pytest.fixture
def prompts(seeing, monkeypatch):
    return watch_tokens(seeing, monkeypatch)


def watch_tokens(server, monkeypatch):
    """A list that gets the tokens of each prompt from now on."""
    prompts, chat = [], server.service.chat

    async def watched(*arguments, **options):
        reply = await chat(*arguments, **options)
        prompts.append(list(reply.request.tokens[: reply.usage.prompt_tokens]))
        return reply

    monkeypatch.setattr(server.service, "chat", watched)
    return prompts


def media_ids(prompt):
    return [token for token in prompt if token < 0]


def image_part(api, given):
    """`given` is a file's bytes, or whatever is to stand in their place."""
    url = data_url(given) if isinstance(given, bytes) else given
    if api == MESSAGES:
        data = url.removeprefix("data:image/png;base64,")
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    if api == RESPONSES:
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "image_url", "image_url": {"url": url, "detail": "high"}}


def asking(*parts):
    return [{"role": "user", "content": [*parts, QUESTION]}]


def ask(server, api, messages, **fields):
    if api == MESSAGES:
        return server.anthropic.messages.create(model="any", messages=messages, max_tokens=2, **fields)
    if api == RESPONSES:
        return server.openai.responses.create(model="any", input=messages, max_output_tokens=2, **fields)
    return server.openai.chat.completions.create(model="any", messages=messages, max_tokens=2, **fields)


def refusal(server, api, messages):
    with pytest.raises(anthropic.BadRequestError if api == MESSAGES else openai.BadRequestError) as caught:
        ask(server, api, messages)
    error = caught.value.response.json()["error"]
    assert error["type"] == "invalid_request_error"
    return error["message"]


def after_tool(api, *parts):
    if api == MESSAGES:
        use = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "a", "content": parts}
        return [*asking(), {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    if api == RESPONSES:
        use = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
        return [*asking(), use, {"type": "function_call_output", "call_id": "a", "output": parts}]
    use = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "look", "arguments": "{}"}}]}
    return [*asking(), use, {"role": "tool", "tool_call_id": "a", "content": parts}]


def test_every_api_makes_the_same_prompt_and_counts_it(seeing, prompts):
    asked = {api: asking(image_part(api, BLUE), image_part(api, RED)) for api in APIS}
    chat, response, message = (ask(seeing, api, asked[api]).usage for api in APIS)
    assert prompts == [prompts[0]] * 3
    assert media_ids(prompts[0])
    assert response.input_tokens_details.cached_tokens == message.cache_read_input_tokens == len(prompts[0]) - 1
    assert {len(prompts[0])} == {
        chat.prompt_tokens,
        response.input_tokens,
        message.input_tokens + message.cache_read_input_tokens,
        seeing.anthropic.messages.count_tokens(model="any", messages=asked[MESSAGES]).input_tokens,
        seeing.openai.responses.input_tokens.count(model="any", input=asked[RESPONSES]).input_tokens,
    }


def test_the_reply_and_the_cache_depend_on_the_image(seeing, prompts):
    def scores(image):
        reply = ask(seeing, CHAT, asking(image_part(CHAT, image)), logprobs=True, top_logprobs=3, temperature=0)
        return reply.choices[0].logprobs.content, reply.usage.prompt_tokens_details.cached_tokens

    (green, _), (black, n_shared), (again, n_cached) = map(scores, map(picture, ["green", "black", "green"]))
    assert green == again != black
    assert n_shared <= prompts[0].index(media_ids(prompts[0])[0]) < n_cached == len(prompts[0]) - 1


@pytest.mark.parametrize("api", APIS)
def test_a_stream_with_penalties_shows_nothing_of_the_image(seeing, api):
    seeing.say("A square.")
    messages, penalties = asking(image_part(api, RED)), {"repeat_penalty": 1.2, "dry_multiplier": 0.8}
    body = {"input" if api == RESPONSES else "messages": messages, "max_tokens": 20, "stream": True, **penalties}
    response = seeing.http.post(api, json=body | {"repeat_last_n": -1})
    assert response.status_code == 200
    assert '"error":{' not in response.text
    assert in_base64(RED) not in response.text


@pytest.mark.parametrize("api", APIS)
def test_the_image_of_a_tool_is_seen_or_becomes_a_notice(seeing, server, prompts, monkeypatch, api):
    ask(seeing, api, asking(image_part(api, RED)))
    ask(seeing, api, after_tool(api, image_part(api, RED), QUESTION))
    assert media_ids(prompts[1]) == media_ids(prompts[0]) != []

    blind = watch_tokens(server, monkeypatch)
    ask(server, api, after_tool(api, image_part(api, RED)))
    assert "[The image cannot be shown.]" in server.service.model.detokenize(blind[0])


def test_a_stored_conversation_keeps_its_image(seeing, prompts):
    first = send(seeing, streams=True, input=asking(image_part(RESPONSES, picture("navy"))), max_output_tokens=2)
    second = ask(seeing, RESPONSES, "And?", previous_response_id=first.id)
    assert media_ids(prompts[1]) == media_ids(prompts[0]) != []
    assert second.usage.input_tokens_details.cached_tokens > prompts[0].index(media_ids(prompts[0])[-1])


def test_audio_in_both_of_openais_apis(tmp_path, monkeypatch):
    def part(data, form):
        return {"type": "input_audio", "input_audio": {"data": in_base64(data), "format": form}}

    def recording(form):
        soundfile.write(file := io.BytesIO(), np.sin(np.arange(8000) / 9) / 2, 22_050, format=form)
        return part(file.getvalue(), form)

    with running(llama.Model(write_model("qwen2-audio", tmp_path))) as server:
        prompts = watch_tokens(server, monkeypatch)
        assert server.http.get("/props").json()["modalities"] == {"vision": False, "audio": True}
        for form in "wav", "mp3":
            ask(server, CHAT, asking(recording(form)))
            usage = ask(server, RESPONSES, asking(recording(form))).usage
            assert media_ids(prompts[-1]) == media_ids(prompts[-2]) != []
            assert usage.input_tokens_details.cached_tokens == len(prompts[-1]) - 1
        assert "not audio" in refusal(server, CHAT, asking(part(b"no sound", "wav")))
        assert "only text and audio" in refusal(server, CHAT, asking(image_part(CHAT, RED)))


def test_the_store_counts_images():
    store, responses = Store(max_bytes=10_000), [{"id": name, "output": [], "store": True} for name in "ab"]
    for response, size in zip(responses, [6000, 9000], strict=True):
        store.add(response, ITEMS.validate_python(asking(image_part(RESPONSES, bytes(size)))))
    assert [response["store"] for response in responses] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("approval", ["never", "always"])
def test_the_image_of_an_mcp_tool_reaches_the_model_and_stays(vision_model, monkeypatch, approval):
    painter = LocalServer("painter", sys.executable, ["-P", mcp_painter.__file__])
    tools = [{"type": "mcp", "server_label": "painter", "require_approval": approval}]
    with running(vision_model, max_tokens=200, chat=HERMES, mcp=McpSettings((painter,))) as server:
        prompts = watch_tokens(server, monkeypatch)
        server.say(call("paint", colour="red"))
        last = send(server, streams=False, tools=tools, max_tool_calls=1)
        if approval == "always":
            leave = {"type": "mcp_approval_response", "approval_request_id": last.output[-1].id, "approve": True}
            last = respond(server, "Red.", streams=False, tools=tools, input=[leave], previous_response_id=last.id)
        ask(server, RESPONSES, "And?", previous_response_id=last.id)
        assert media_ids(prompts[2]) == media_ids(prompts[1]) != []

        damaged = server.http.post("/mcp/call", json={"name": "paint", "arguments": {"colour": "damaged"}}).json()
        assert damaged == {"content": "[The image (image/png) cannot be shown.]\nPainted.", "is_error": False}


@pytest.mark.parametrize("api", APIS)
def test_what_is_wrong_with_an_image_is_said(seeing, server, api):
    for given_, cause in [
        ("data:image/png;base64,AAA?", "not valid base64"),
        ("data:image/png;base64,AAAAé", "not valid base64"),
        ("data:image/png;base64,", "is empty"),
        (b"no image", "image"),
        (RED[:60], "image"),
        (_enormous(), "pixels"),
    ]:
        assert cause in refusal(seeing, api, asking(image_part(api, given_)))
    assert "takes no images" in refusal(server, api, asking(image_part(api, RED)))
    assert "context" in refusal(seeing, api, asking(*[image_part(api, RED)] * media.MAX_MEDIA))
    assert "up to 256" in refusal(seeing, api, asking(*[image_part(api, RED)] * (media.MAX_MEDIA + 1)))


@pytest.mark.parametrize(
    ("api", "system", "in_message", "in_result"),
    [
        (CHAT, {}, "messages[0].content[1]", "messages[2].content[0]"),
        (RESPONSES, {"instructions": "Look."}, "input[0].content[1]", "input[2].output[0]"),
        (MESSAGES, {"system": "Look."}, "messages[0].content[1]", "messages[2].content[0].content[0]"),
    ],
)
def test_a_damaged_image_is_named_by_its_place_in_the_request(seeing, api, system, in_message, in_result):
    sound, cut = image_part(api, RED), image_part(api, RED[:60])
    for messages, place in (asking(sound, cut), in_message), (after_tool(api, cut), in_result):
        body = {"input" if api == RESPONSES else "messages": messages, "max_tokens": 1, **system}
        assert seeing.http.post(api, json=body).json()["error"]["message"].startswith(f"{place}: the PNG file")


def _enormous():
    """A GIF that claims 65,535 pixels each way."""
    data = picture(form="GIF")
    return data[:6] + b"\xff" * 4 + data[10:]


def test_references_and_other_media_are_refused(seeing):
    address = f"{seeing.url}/web/icon.svg"
    for api, part, cause in [
        (CHAT, image_part(CHAT, address), "own content"),
        (RESPONSES, image_part(RESPONSES, address), "own content"),
        (RESPONSES, {"type": "input_image", "file_id": "file-1"}, "own content"),
        (MESSAGES, {"type": "image", "source": {"type": "file", "file_id": "file_1"}}, "own content"),
        (MESSAGES, {"type": "image", "source": {"type": "url", "url": address}}, "own content"),
        (CHAT, {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}, "takes no audio"),
        (RESPONSES, {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}, "takes no audio"),
        (CHAT, {"type": "file", "file": {"file_id": "file-1"}}, "only text, images and audio"),
    ]:
        assert cause in refusal(seeing, api, asking(part))
    assert seeing.http.post("/completion", json={"prompt": "a", "image_data": [{"data": "AAAA"}]}).status_code == 400


def test_no_string_is_read_as_a_path(seeing, prompts, tmp_path):
    (file := tmp_path / "red.png").write_bytes(RED)
    for name in str(file), file.as_uri():
        for api in APIS:
            refusal(seeing, api, asking(image_part(api, name)))
        for kind in "image", "image_url", "audio", "input_audio":
            for key in kind, "image", "path", "url":
                part = {"type": kind, key: name}
                for role in "user", "tool":
                    for fields in {"content": [part]}, {"content": part}, {"content": "a", "images": [name]}:
                        seeing.http.post(CHAT, json={"messages": [{"role": role, **fields}], "max_tokens": 1})
    assert not any(map(media_ids, prompts))


def test_the_data_of_a_tool_is_not_taken_for_parts(seeing):
    rows = [{"type": "file", "name": "a.png"}, {"type": ["odd"]}]
    prompt = seeing.http.post("/apply-template", json={"messages": after_tool(CHAT, *rows)}).json()["prompt"]
    assert json.dumps(rows) in prompt


def test_base64_may_have_lines(seeing, prompts):
    for data in in_base64(RED), f"{in_base64(RED)[:76]}\r\n{in_base64(RED)[76:]}\n":
        ask(seeing, MESSAGES, asking(image_part(MESSAGES, data)))
    assert prompts[0] == prompts[1]


@pytest.mark.parametrize("api", APIS)
def test_the_server_answers_while_an_image_is_decoded(seeing, monkeypatch, api):
    healths, decode = [], ImageFile.ImageFile.load

    def decode_later(image):
        healths.append(seeing.http.get("/health", timeout=10).status_code)
        return decode(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", decode_later)
    ask(seeing, api, asking(image_part(api, picture((1, 2, len(api))))))
    assert set(healths) == {200}


def test_the_server_says_what_it_takes(seeing, server):
    for each, sees in (seeing, True), (server, False):
        assert each.http.get("/props").json()["modalities"] == {"vision": sees, "audio": False}
        models = each.http.get("/v1/models").json()
        assert ("multimodal" in models["models"][0]["capabilities"]) == sees
        assert models["data"][0]["architecture"]["input_modalities"] == ["text", "image"][: 1 + sees]


_leaves = st.sampled_from([None, 1, "", "a", "AAAA", "data:,", "data:;base64,AAAA", data_url(RED), in_base64(RED)])
_types = st.sampled_from(["image", "image_url", "input_image", "input_audio", "audio", "base64", "text", None, []])
_keys = st.sampled_from(["image", "image_url", "input_audio", "source", "url", "data", "text"])
_parts = st.recursive(
    _leaves, lambda inner: st.builds(lambda kind, key, value: {"type": kind, key: value}, _types, _keys, inner)
)


@settings(max_examples=60)
@given(st.sampled_from(APIS), st.sampled_from(["user", "assistant", "system", "tool"]), _parts)
def test_no_part_is_a_fault_of_ours(seeing, api, role, part):
    messages = after_tool(api, part) if role == "tool" else [{"role": role, "content": [part]}, *asking()]
    body = {"input" if api == RESPONSES else "messages": messages, "max_tokens": 1, "max_output_tokens": 1}
    assert seeing.http.post(api, json=body).status_code in (200, 400)
