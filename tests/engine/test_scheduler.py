import pytest

import llama
from engine.driving import Driver, sampler_of, some_tokens
from support.tiny_models import CHATML

KINDS = ["full", "window", "recurrent", "hybrid"]


def alone(model, prompt, **options):
    return llama.Context(model, 4096, 1).generate(prompt, sampler_of(model), **options)


def test_a_long_prompt_stalls_no_writer_and_no_short_prompt(model_of):
    driver = Driver(model_of("full"), prefill_chunk=16)
    writer = driver.add([1], max_tokens=100)
    driver.run(1)
    long, short = driver.add(some_tokens(400), max_tokens=1), driver.add(some_tokens(12, 1), max_tokens=1)
    driver.run(2)
    assert short.is_finished
    driver.run(24)
    assert long.is_finished
    assert len(driver.chunks[writer]) == len(driver.batches) == 27
    assert max(sum(batch.values()) for batch in driver.batches) == 1 + 16


def test_short_prompts_cannot_starve_a_long_one(model_of):
    driver = Driver(model_of("full"), prefill_chunk=16)
    driver.add([1], max_tokens=100)
    driver.run(1)
    long = driver.add(some_tokens(160), max_tokens=1)
    for i in range(60):
        driver.add(some_tokens(16, i + 1), max_tokens=1)
    driver.run(20)
    assert long.is_finished


def test_with_nobody_writing_prompts_fill_a_micro_batch(model_of):
    driver = Driver(model_of("full"), n_ubatch=128)
    for i in range(4):
        driver.add([i] * 30, max_tokens=1)
    driver.run()
    assert [sum(batch.values()) for batch in driver.batches] == [120]


@pytest.mark.parametrize("kind", KINDS)
def test_a_prefix_that_arrives_many_times_at_once_is_computed_once_or_twice(model_of, kind):
    """Where a model cannot step back, the second request is the one to find out where they part."""
    driver, shared = Driver(model_of(kind), n_parallel=6), some_tokens(200)
    for i in range(6):
        driver.add([*shared, *[i] * 30], max_tokens=1)
    driver.run()
    assert driver.n_computed() <= 6 * 30 + 200 * (1 if kind in ("full", "window") else 2)


def test_requests_share_pages_so_more_fit(model_of):
    driver, shared = Driver(model_of("full"), n_ctx=300), some_tokens(200)
    for i in range(4):
        driver.add([*shared, i], max_tokens=10)
    driver.run()
    assert max(map(len, driver.batches)) == 4
    assert driver.scheduler.n_preempted == 0


@pytest.mark.parametrize("kind", KINDS)
def test_conversations_that_take_turns_each_keep_their_tokens(model_of, kind):
    driver = Driver(model_of(kind), n_parallel=1, n_cached=2)
    system = some_tokens(20)
    histories = [[*system, i, *some_tokens(30, i + 1)] for i in range(3)]
    for turn in range(3):
        for history in histories:
            done = driver.complete(history, max_tokens=4)
            assert turn == 0 or done.usage.cached_tokens == len(history) - 10 - 1
            history.extend(done.tokens + some_tokens(10, turn))


def test_the_least_recently_used_goes_first(model_of):
    driver = Driver(model_of("full"), n_parallel=1, n_cached=1)
    cached = [driver.complete([i] * 20, max_tokens=1).usage.cached_tokens for i in (1, 2, 1, 3, 1, 2)]
    assert cached == [0, 0, 19, 0, 19, 0]


def test_room_is_made_from_the_end_of_what_is_kept(model_of):
    driver = Driver(model_of("full"), n_ctx=300)
    driver.complete([1] * 250, max_tokens=1)
    driver.complete([2] * 130, max_tokens=1)
    assert driver.complete([1] * 250, max_tokens=1).usage.cached_tokens == 170


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_rewritten_turn_resumes_from_its_start_though_it_was_read_in_small_pieces(model_of, kind):
    model = model_of(kind)
    end = model.tokenize("<|im_end|>", add_special=False, parse_special=True)
    first, second, third = (some_tokens(150, i) + end for i in range(3))
    driver = Driver(model, prefill_chunk=15, n_checkpoints=3)
    writer = driver.add([1], max_tokens=100)
    driver.run(1)
    request = driver.add(first + second + third, max_tokens=1)
    while not request.is_finished:
        driver.run(1)
    driver.scheduler.remove(writer)
    for kept, rewritten in (first + second, third), (first, second):
        done = driver.complete(prompt := kept + rewritten[:20] + end, max_tokens=4)
        assert len(kept) <= done.usage.cached_tokens <= len(kept) + 20
        assert done == alone(model, prompt, max_tokens=4)


@pytest.mark.parametrize("kind", KINDS)
def test_when_the_context_fills_the_youngest_waits_and_is_computed_again(model_of, kind):
    driver, prompts = Driver(model_of(kind), n_ctx=128), [some_tokens(20, i) for i in range(3)]
    requests = [driver.add(prompt, max_tokens=70, logprobs=0) for prompt in prompts]
    driver.run()
    assert driver.scheduler.n_preempted >= 2
    assert all(requests[0] in batch for batch in driver.batches[:70])
    for request, prompt in zip(requests, prompts, strict=True):
        assert driver.result(request) == alone(model_of(kind), prompt, max_tokens=70, logprobs=0)
        assert driver.result(request).usage.cached_tokens == 0


def test_a_large_request_is_not_passed_over(model_of):
    driver = Driver(model_of("full"), n_ctx=128)
    driver.add([1] * 40, max_tokens=10)
    large, small = driver.add([2] * 120, max_tokens=9), driver.add([3], max_tokens=1)
    driver.run()
    assert list(driver.chunks)[1:] == [large, small]


@pytest.mark.parametrize("error", [llama.OutOfMemoryError, llama.DeviceMemoryError])
def test_when_the_machine_runs_out_fewer_run(model_of, error):
    model = model_of("hybrid")
    driver, prompts = Driver(model), [some_tokens(20, i) for i in range(4)]

    def fail_beyond(n_tokens):
        if parts.n_tokens() > n_tokens:
            raise error("no memory for another page")

    parts, driver.fails = driver.stepper.context, lambda: fail_beyond(100)
    requests = [driver.add(prompt, max_tokens=20) for prompt in prompts]
    greedy = driver.add([1], max_tokens=200)
    driver.run()
    assert driver.scheduler.n_preempted > 0
    assert [driver.result(each) for each in requests] == [alone(model, prompt, max_tokens=20) for prompt in prompts]
    assert isinstance(driver.errors[greedy], error)
    assert len(driver.chunks[greedy]) == 101


@pytest.mark.parametrize(("error", "is_shortage"), [(llama.DeviceMemoryError, True), (llama.BackendError, False)])
def test_only_a_shortage_is_tried_again(model_of, error, is_shortage):
    driver = Driver(model_of("full"))
    requests = [driver.add([token], max_tokens=9) for token in (1, 2)]

    def fail():
        raise error("the device cannot")

    driver.fails = fail
    driver.run(1)
    assert set(driver.errors) == set([] if is_shortage else requests)
    assert driver.scheduler.n_preempted == is_shortage


def test_a_table_of_positions_ends_each_request_by_itself(model_of):
    model = model_of("gpt2")
    driver = Driver(model, n_ctx=4 * model.n_ctx_train)
    long, short = driver.add([1] * (model.n_ctx_train - 2)), driver.add([2], max_tokens=9)
    driver.run()
    assert [len(driver.result(each).tokens) for each in (long, short)] == [3, 9]


@pytest.mark.parametrize(
    "kind", ["full", "window", "recurrent", pytest.param("hybrid", marks=pytest.mark.slow)], ids=str
)
@pytest.mark.parametrize("runner", [llama.Engine, pytest.param(llama.Context, marks=pytest.mark.slow)])
def test_the_second_turn_of_a_long_chat_evaluates_only_its_new_tokens(model_of, kind, runner):
    model = model_of(kind)
    letters = model.tokenize("b", add_special=False)
    sampler, options = llama.Sampler(model, logit_bias={letters[0]: 1000}), {"max_tokens": 8, "chat_template": CHATML}
    messages = [{"role": "user", "content": "A long story. " * 290}]
    with runner(model, 8192, 1) as running:
        first = running.chat(messages, sampler, **options)
        second = running.chat([*messages, first.message, {"role": "user", "content": "And?"}], sampler, **options)
    assert first.usage.prompt_tokens > 4000
    assert second.usage.cached_tokens == first.usage.total_tokens - 1  # The reply's last token was never decoded.
    assert second.usage.prompt_tokens - second.usage.cached_tokens < 30
