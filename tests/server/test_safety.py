import json
import socket
from contextlib import ExitStack, contextmanager

import httpx
import openai
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llama.server import bodies, events, guards, logprobs
from llama.server.bodies import new_router
from llama.server.chat import ChatRequest
from llama.server.completions import CompletionRequest
from llama.server.continuing import NativeRequest
from llama.server.responses.request import ResponseRequest
from support.servers import running, wait_until

QUESTION = [{"role": "user", "content": "Go."}]
CHAT = "/v1/chat/completions"
FRIEND = "https://friend.example"

faulty = new_router()


@faulty.post("/v1/fault")
async def fault():
    raise ValueError("/secret/path")


@pytest.fixture(scope="module")
def strict(endless_model):
    access = {"api_keys": ("one", "two"), "allowed_hosts": ("LLM.example",), "allowed_origins": (FRIEND,)}
    limits = {"n_parallel": 1, "max_queued": 1, "max_schema_bytes": 200}
    with running(endless_model, access=access | {"max_body_bytes": 1000}, routers=[faulty], **limits) as server:
        yield server


@contextmanager
def sent(server, path, body, *, missing=0):
    """A request on a bare socket, which hangs up at the end of the block."""
    data = json.dumps(body).encode()
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nX-Api-Key: {server.key}\r\nContent-Length: {len(data) + missing}"
    )
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=30) as connection:
        connection.sendall(head.encode() + b"\r\n\r\n" + data)
        yield connection


def wait_for_load(server, running, waiting=0):
    def has_come():
        counters = server.service.engine.counters
        return (counters.running, counters.waiting, len(server.service.replies)) == (
            running,
            waiting,
            running + waiting,
        )

    wait_until(has_come)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": "bearer  two"}, 200),
        ({"Authorization": "", "X-Api-Key": "one"}, 200),
        *[({"Authorization": value}, 401) for value in ["", "Bearer", "Bearer on", "Basic one", b"Bearer \xff"]],
        *[
            ({"Host": host}, 200)
            for host in ["localhost:1", "a.localhost", "[::1]:80", "192.0.2.1", "llm.example.:443"]
        ],
        *[({"Host": host}, 403) for host in ["evil.example", "localhost.evil.example", "127.0.0.1.x", "x@localhost"]],
        ({"Host": "localhost:8080", "Origin": "http://localhost:8080"}, 200),
        ({"Origin": FRIEND}, 200),
        *[({"Host": "localhost:8080", "Origin": it}, 403) for it in ["http://localhost:81", "null", f"{FRIEND}.x"]],
    ],
    ids=ascii,
)
def test_who_is_answered(strict, headers, status):
    headers = headers | {"Content-Type": "text/plain"}  # What a page may send without asking first.
    assert strict.http.post("/tokenize", content='{"content": "a"}', headers=headers).status_code == status


def test_only_the_page_and_health_need_no_key(strict):
    paths = [*strict.http.get("/openapi.json").json()["paths"], "/", "/openapi.json", "/web/%2e%2e/props", "/health/"]
    assert {path for path in paths if strict.http.get(path, headers={"Authorization": ""}).is_success} == {
        "/",
        "/health",
    }


def test_cross_origin_access(strict, server):
    asking = {"Origin": FRIEND, "Access-Control-Request-Method": "POST", "Authorization": ""}
    preflight = strict.http.options(CHAT, headers=asking | {"Access-Control-Request-Headers": "authorization"})
    assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (200, FRIEND)
    refusal = strict.http.get("/props", headers=asking)
    assert (refusal.status_code, refusal.headers["access-control-allow-origin"]) == (401, FRIEND)
    by_default = server.http.options(CHAT, headers=asking)
    assert (by_default.status_code, by_default.headers.get("access-control-allow-origin")) == (403, None)


def test_each_api_has_its_own_errors(strict):
    def refusal(path):
        return strict.http.post(path, headers={"Authorization": "Bearer wrong"}).json()

    common = {"message": "the API key is wrong", "type": "authentication_error"}
    assert refusal(CHAT) == {"error": common | {"param": None, "code": "invalid_api_key"}}
    assert refusal("/v1/messages") == {"type": "error", "error": common}
    assert refusal("/completion") == {"error": common | {"code": 401}}
    assert strict.http.get("/v1/nothing").json()["error"]["type"] == "not_found_error"
    assert strict.http.get(CHAT).status_code == 405


@pytest.mark.parametrize(
    ("path", "status", "advice"),
    [("/v1/v1/messages", 404, "base URL"), ("/api/tags", 404, "Ollama"), ("/v1", 404, "openapi"), (CHAT, 405, "POST")],
)
def test_a_wrong_address_is_set_right(strict, path, status, advice):
    response = strict.http.get(path)
    assert (response.status_code, advice in response.json()["error"]["message"]) == (status, True)


def test_a_refused_origin_is_logged_once(strict, caplog):
    for _ in range(2):
        assert strict.http.head("/health", headers={"Origin": "https://once.example"}).status_code == 403
    assert caplog.text.count("--allow-origin") == 1
    assert strict.http.head("/health").status_code == 200


def test_a_fault_of_ours_is_logged_and_not_told(strict, caplog):
    response = strict.http.post("/v1/fault")
    assert (response.status_code, "secret" in response.text, "secret" in caplog.text) == (500, False, True)


def test_the_limits_on_size(strict):
    fits = b'{"content": "%b"}' % (b"a" * 985)
    for body, status in [(fits, 200), (fits + b" ", 413), (iter([fits]), 200), (iter([fits, b" "]), 413)]:
        assert strict.http.post("/tokenize", content=body).status_code == status
    long = "a" * 200
    for fields in [{"json_schema": {"const": long}}, {"regex": long}, {"tools": [{"name": "f", "description": long}]}]:
        response = strict.http.post(CHAT, json={"messages": QUESTION, **fields})
        assert (response.status_code, "--max-schema-size" in response.text) == (400, True)


def test_a_body_that_stalls(strict, monkeypatch):
    monkeypatch.setattr(guards, "BODY_PATIENCE", 0.01)
    with sent(strict, CHAT, {}, missing=1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_a_stranger_need_not_finish_a_body(strict):
    with socket.create_connection(("127.0.0.1", httpx.URL(strict.url).port), timeout=30) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\nContent-Length: 900\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 200"


def test_a_reader_that_stalls_loses_its_place(endless, monkeypatch):
    monkeypatch.setattr(guards, "READER_PATIENCE", 0.05)
    with sent(endless, "/completion", {"prompt": "a", "stream": True, "n_probs": 128}) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        wait_for_load(endless, 0)


def test_the_limits_on_values(server, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_OBJECTS", 3)
    monkeypatch.setattr(bodies, "MAX_VALUES", 12)
    for text in "a", '\\"{[,' * 20 + "\\":
        for more, status in [([{}] * 2, 200), ([{}] * 3, 413), ([0] * 10, 200), ([0] * 11, 413), ([[]] * 6, 413)]:
            assert server.http.post("/tokenize", json={"content": text, "more": more}).status_code == status


@pytest.mark.parametrize(("kind", "field"), [(ChatRequest, "logit_bias"), (ResponseRequest, "metadata")])
def test_the_check_of_an_object_ends_at_its_first_fault(kind, field):
    with pytest.raises(pydantic.ValidationError) as refusal:
        kind.model_validate({"messages": QUESTION, field: dict.fromkeys(map(str, range(100)))})
    assert refusal.value.error_count() < 5


def test_the_limit_on_logprobs(endless, monkeypatch):
    monkeypatch.setattr(logprobs, "MAX_LISTED", 12)

    def post(path, **fields):
        return endless.http.post(path, json={"messages": QUESTION, "input": "Go.", **fields})

    for path, fields, length, text in [
        (CHAT, {"logprobs": True, "top_logprobs": 1, "n": 2}, "max_tokens", "aaa"),
        ("/v1/completions", {"logprobs": 1, "prompt": ["a", "a"]}, "max_tokens", "aaa"),
        ("/completion", {"n_probs": 3, "prompt": "a"}, "n_predict", "aaa"),
        ("/v1/responses", {"top_logprobs": 3}, "max_output_tokens", "aaa"),
    ]:
        assert f'"{text}"' in post(path, **fields).text
        assert [post(path, **fields, **{length: count}).status_code for count in (3, 4)] == [200, 400]
    scoring = {"echo": True, "logprobs": 1, "max_tokens": 0}
    statuses = [post("/v1/completions", prompt=["aaa", last], **scoring).status_code for last in ("aaa", "aaaa")]
    assert statuses == [200, 400]


def test_a_full_queue_and_the_wait_in_it(strict, monkeypatch):
    monkeypatch.setattr(events, "KEEP_ALIVE_SECONDS", 0.01)
    with ExitStack() as stack:
        stack.enter_context(sent(strict, "/completion", {"prompt": "a"}))
        wait_for_load(strict, 1)
        queued = stack.enter_context(sent(strict, "/completion", {"prompt": "a", "stream": True}))
        assert b": keep-alive\n" in stack.enter_context(queued.makefile("rb"))
        with pytest.raises(openai.RateLimitError) as refusal:
            strict.openai.completions.create(model="any", prompt="b")
        assert refusal.value.response.headers["retry-after"] == "1"
        assert [slot["is_processing"] for slot in strict.http.get("/slots").json()] == [True]
        assert strict.http.get("/slots?fail_on_no_slot=1").status_code == 503
        assert strict.http.get("/health").is_success
    wait_for_load(strict, 0)
    assert strict.openai.completions.create(model="any", prompt="b").choices[0].text == "cd"
    with pytest.raises(openai.BadRequestError, match="3 replies"):  # To try again would not help.
        strict.openai.completions.create(model="any", prompt="b", n=3)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", [CHAT, "/v1/completions", "/completion"])
def test_a_dropped_client_frees_its_work(endless, path, stream):
    with sent(endless, path, {"messages": QUESTION, "prompt": "a", "n": 2, "max_tokens": -1, "stream": stream}):
        wait_for_load(endless, 2)
    wait_for_load(endless, 0)


def test_one_bad_prompt_frees_those_before_it(endless):
    assert endless.http.post("/completion", json={"prompt": ["a", ""]}).status_code == 400
    wait_for_load(endless, 0)


def test_requests_that_outlast_the_drain_are_told(endless_model):
    with running(endless_model) as server, sent(server, "/completion", {"prompt": "a"}) as whole:
        stream = server.openai.chat.completions.create(model="any", messages=QUESTION, stream=True)
        wait_for_load(server, 2)
        server.server.should_exit = True
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        assert whole.recv(12) == b"HTTP/1.1 503"


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ('"temperature": NaN', "not valid JSON"),
        ('"json_schema": {"maximum": 1e999}', "too large"),
        ('"temperature": 1e300', "temperature"),
        ('"temperature": "inf"', "temperature"),
        ('"temperature": -1', "temperature"),
        (f'"top_k": {10**30}', "top_k"),
        (f'"seed": {"9" * 5000}', "not valid JSON"),
        (f'"x": {"[" * 5000}{"]" * 5000}', "not valid JSON"),
        ('"stop": "\\ud800"', "not valid JSON"),
        ('"stop": [1]', "stop[0]"),
        (f'"stop": "{"a" * 1025}"', "stop"),
        ('"n": 0', "n: "),
        ('"logit_bias": {"99999": 1}', "99999"),
        ('"grammar": "root ::= ("', "grammar"),
        ('"response_format": {"type": "xml"}', "response_format.type"),
        ('"response_format": {"type": "json_schema"}', "json_schema"),
        ('"top_logprobs": 2', "logprobs"),
        ('"modalities": ["audio"]', "only text"),
        ('"tool_choice": "required"', "no tools"),
        ('"messages": []', "messages: it must not be empty"),
        ('"response_format": "json"', "response_format: it must be an object"),
        ('"messages": [{"role": "human", "content": "a"}]', "the role 'human'"),
        ('"messages": [{"role": "user", "content": "a", "images": ["AA"]}]', "image_url"),
        ('"continue_final_message": true', "/apply-template"),
        ('"format": "json"', "response_format"),
        ('"guided_choice": ["a", "b"]', "regex"),
        ('"web_search_options": {}', "search"),
        ('"samplers": "kpz"', "samplers has 'kpz'"),
        ('"messages": [{"content": "a"}]', "role"),
        ('"messages": [{"role": "user"', "not valid JSON"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_named(server, field, cause):
    response = server.http.post(CHAT, content=f'{{"messages": {json.dumps(QUESTION)}, "stream": true, {field}}}')
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("path", "fields", "place"),
    [
        ("/v1/responses", {"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools[0].name"),
        ("/v1/responses", {"input": [{"role": "human", "content": "a"}]}, "input[0].role"),
        ("/v1/responses", {"tool_choice": {"type": "function", "function": {"name": "f"}}}, "tool_choice.name"),
        (
            "/v1/messages",
            {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
            "messages[0].content[0].text",
        ),
        ("/v1/messages", {"system": [{"type": "text", "text": 1}]}, "system[0].text"),
        (CHAT, {"response_format": {"type": "json_schema", "json_schema": {"name": 1}}}, "json_schema.name"),
    ],
)
def test_a_mistakes_place_is_in_the_clients_own_body(server, path, fields, place):
    response = server.http.post(path, json={"messages": QUESTION, "max_tokens": 1, **fields})
    assert response.json()["error"]["message"].partition(":")[0].removeprefix("response_format.") == place


def test_odd_bodies(server):
    assert server.http.post("/tokenize", content=b"\x1f\x8b", headers={"Content-Encoding": "gzip"}).status_code == 415
    assert server.http.post("/tokenize", content='\ufeff{\r\n"content": "Infinity\\u0000"}\r\n').status_code == 200
    for body in [b"", b"null", b"[]", b"\xff", b'{"content": "\xff"}']:
        assert server.http.post("/tokenize", content=body).status_code == 400


def test_a_request_reads_no_file_and_fetches_nothing(server, tmp_path):
    (file := tmp_path / "schema.json").write_text('{"const": "secret"}')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for url in file.as_uri(), f"http://127.0.0.1:{listener.getsockname()[1]}/":
            picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
            for fields in {"messages": picture}, {"messages": QUESTION, "json_schema": {"$ref": url}}:
                assert server.http.post(CHAT, json=fields).status_code == 400
        with pytest.raises(BlockingIOError):
            listener.accept()
    template = {"messages": QUESTION, "chat_template": "{{ 6 * 7 }}"}
    assert "42" not in server.http.post("/apply-template", json=template).json()["prompt"]


_scalars = st.sampled_from([None, True, -1, 0, 1, 2, 0.5, 2**31, -(2**63), 10**40, 1e308, 1e-320, "", "a", "\0", "٣"])
_keys = st.sampled_from(["type", "role", "content", "function", "name", "id", "schema", "1", "²"])
_values = st.recursive(
    _scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_keys, inner), max_leaves=4
)
_BODIES = {CHAT: ChatRequest, "/v1/completions": CompletionRequest, "/completion": NativeRequest}


@settings(max_examples=60)
@given(st.sampled_from(list(_BODIES)), st.data())
def test_no_value_of_any_field_is_a_fault_of_ours(endless, path, data):
    names = st.sampled_from([name for name in _BODIES[path].model_fields if name != "max_completion_tokens"])
    fields = data.draw(st.dictionaries(names, _values, min_size=1, max_size=2))
    response = endless.http.post(path, json={"messages": QUESTION, "prompt": "b", "max_completion_tokens": 2, **fields})
    assert response.status_code in (200, 400), response.text
    assert "server_error" not in response.text
