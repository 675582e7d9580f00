import json
import os

import pytest

import llama

pytestmark = pytest.mark.network

GRANITE = os.environ.get("LLAMA_TEST_GRANITE", "ibm-granite/granite-3.1-1b-a400m-instruct")


def get_temperature(city: str) -> float:
    """Get the current temperature in a city, in degrees Celsius.

    Args:
        city: The name of the city.
    """
    return {"Paris": 17.5, "Oslo": -3.0}[city]


def get_stock_price(ticker: str) -> float:
    """Get the current price of a stock.

    Args:
        ticker: Its symbol.
    """
    raise NotImplementedError


@pytest.fixture(scope="module")
def ask():
    model = llama.Model(GRANITE)
    context, sampler = llama.Context(model, n_ctx=2048), llama.Sampler(model, temperature=0)
    tools = [get_stock_price, get_temperature]
    return lambda messages, **options: context.chat(messages, sampler, tools=tools, max_tokens=80, **options)


def test_granite_calls_a_tool_and_uses_its_result(ask):
    messages = [{"role": "user", "content": "What is the temperature in Paris right now?"}]
    reply = ask(messages)
    assert (reply.finish_reason, reply.text) == ("tool_calls", "")
    (call,) = reply.tool_calls
    assert call.name == "get_temperature"
    result = get_temperature(**json.loads(call.arguments))
    answer = ask([*messages, reply.message, {"role": "tool", "tool_call_id": call.id, "content": result}])
    assert (answer.finish_reason, answer.tool_calls) == ("stop", [])
    assert "17.5" in answer.text
    assert answer.usage.cached_tokens >= reply.usage.prompt_tokens
