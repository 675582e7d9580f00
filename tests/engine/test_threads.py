import gc
import io
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import llama
from api.test_context import alarm
from engine.driving import PATIENCE, Gate, sampler_of, wait_until
from llama.engine.worker import Worker
from llama.generation import join_chunks
from llama.model import handle_of
from support.scripted_models import write_scripted_model

HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def engine(endless):
    with llama.Engine(endless, n_threads=1, n_parallel=2, max_queued=1) as engine:
        yield engine


def test_the_four_calls_from_many_threads_give_what_a_context_does(tiny):
    def call(runner, i):
        prompt, messages = "Once" * (i + 1), [{"role": "user", "content": "Hi" * i}]
        name, given = [("generate", prompt), ("stream", prompt), ("chat", messages), ("stream_chat", messages)][i % 4]
        result = getattr(runner, name)(given, sampler_of(tiny, seed=i), max_tokens=8, logprobs=1)
        return list(result) if name.startswith("stream") else result

    context = llama.Context(tiny, n_threads=1)
    with llama.Engine(tiny, n_threads=1, n_parallel=5) as engine, ThreadPoolExecutor(12) as pool:
        assert list(pool.map(call, [engine] * 12, range(12))) == [call(context, i) for i in range(12)]
        counters = engine.counters
    assert (counters.finished, counters.completion_tokens, counters.running, counters.waiting) == (12, 96, 0, 0)


def test_streams_hold_back_and_deliver_as_a_context_does(tmp_path):
    model = llama.Model(write_scripted_model(tmp_path / "m.gguf", "x🦙TRE".encode()))
    with llama.Engine(model, n_threads=1) as engine:
        assert [chunk.text for chunk in engine.stream("x", stop="TRE\nAAAA")] == [*[""] * 3, "🦙", *[""] * 3, "TRE"]
        assert engine.generate("x", stop="RE").text == "🦙T"
        assert engine.generate("x", max_tokens=2).text == "\ufffd"
        assert engine.generate("x", max_tokens=0).usage == llama.Usage(
            prompt_tokens=1, completion_tokens=0, cached_tokens=0
        )


def test_a_list_is_one_batch_in_order_and_is_never_refused(engine, endless):
    done = engine.generate(["a", "b", [98], np.array([97]), "c"] * 4, max_tokens=3)
    assert [each.text for each in done] == ["aaa", "cd", "cd", "aaa", "d"] * 4
    assert [each.text for each in engine.generate(np.array([[98], [99]]))] == ["cd", "d"]
    assert engine.generate(np.array([97, 98])).text == "cd"
    assert engine.chat([HI, HI]) == [engine.chat(HI)] * 2

    samplers = [llama.Sampler(endless, logit_bias={token: 1000}) for token in b"xy"]
    assert [each.text for each in engine.generate(["a", "a"], samplers, stop=iter(["xx", "yy"]))] == ["", ""]
    with pytest.raises(ValueError, match="2 samplers for 3 prompts"):
        engine.generate(["a"] * 3, samplers)


def test_a_mistake_in_a_list_is_found_before_any_work(engine):
    with pytest.raises(ValueError, match="the prompt is empty") as caught:
        engine.generate(["a", "b", ""])
    assert "index 2" in caught.value.__notes__[0]
    assert engine.counters == llama.EngineCounters()


@pytest.mark.parametrize(
    ("prompt", "options", "error", "words"),
    [
        ([], {}, ValueError, "empty"),
        (HI, {}, TypeError, r"use chat\(\)"),
        ("a" * 65, {}, llama.ContextFullError, "65 tokens.* 64"),
        ("a", {"temperature": 0}, TypeError, r"Sampler\(model, temperature="),
        ("a", {"tools": []}, TypeError, "option of chat"),
        ("a", {"max_token": 1}, TypeError, "'max_token'.*max_tokens"),
        ("a", {"logprobs": True}, TypeError, "how many"),
        ("a", {"prompt_logprobs": 1025}, ValueError, "from 0 to 1024"),
        ("a", {"choice": -1}, ValueError, "choice"),
        ("a", {"stop": 1}, TypeError, "stop must be"),
    ],
)
def test_mistakes_are_raised_by_the_call(endless, prompt, options, error, words):
    with llama.Engine(endless, 64, 1) as engine:
        for call in engine.generate, engine.stream:
            with pytest.raises(error, match=words):
                call(prompt, **options)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"n_parallel": 0}, ValueError, "n_parallel"),
        ({"n_cached": -1}, ValueError, "n_cached"),
        ({"max_queued": 1.5}, TypeError, "max_queued"),
        ({"prefill_chunk": 0}, ValueError, "prefill_chunk"),
        ({"n_seq_max": 4}, TypeError, "n_parallel says"),
        ({"type_k": "q9"}, ValueError, "type_k"),
    ],
)
def test_wrong_options(endless, options, error, words):
    with pytest.raises(error, match=words):
        llama.Engine(endless, **options)


def test_an_encoder_is_refused(model_of):
    with pytest.raises(ValueError, match="encoder alone"):
        llama.Engine(model_of("bert"))


@pytest.mark.parametrize(("is_terminal", "progress"), [(True, True), (True, False), (False, True)])
def test_the_progress_bar(engine, monkeypatch, is_terminal, progress):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    engine.generate(["b"] * 3, progress=progress)
    shown = screen.getvalue()
    assert ("3/3" in shown and "6 tokens" in shown) if is_terminal and progress else not shown


def test_the_queue_is_bounded_and_cancelling_frees_a_place(engine, endless):
    streams = [(gate := Gate()).hold(engine, endless), engine.stream("b"), engine.stream("b")]
    for call in engine.stream, engine.generate:
        with pytest.raises(llama.QueueFullError, match="2 requests to run and 1 to wait"):
            call("b")
    counters = engine.counters
    assert (counters.running, counters.waiting, counters.refused) == (1, 2, 2)
    streams.pop().close()
    streams.append(engine.stream("b"))
    gate.opened.set()
    assert [join_chunks(stream).text for stream in streams] == ["cd"] * 3
    assert (engine.counters.finished, engine.counters.cancelled) == (3, 1)


@pytest.mark.parametrize("way", ["close", "with", "break"])
def test_ways_to_cancel(engine, way):
    if way == "break":
        for _ in engine.stream("a"):
            break
    elif way == "with":
        with engine.stream("a") as stream:
            next(stream)
    else:
        threading.Timer(0.01, (stream := engine.stream("a")).close).start()
        assert all(chunk.finish_reason is None for chunk in stream)
    wait_until(lambda: engine.counters.cancelled == 1)
    assert engine.generate("b").text == "cd"


def test_cancelling_stops_a_prefill_within_a_micro_batch_and_keeps_what_was_read(slow_path):
    with llama.Engine(llama.Model(slow_path), n_threads=1, n_ubatch=16) as engine:
        stream = engine.stream([1] * 30_000)
        wait_until(lambda: engine.counters.steps >= 2)
        stream.close()
        n_steps = engine.counters.steps
        wait_until(lambda: engine.counters.cancelled == 1)
        assert engine.counters.steps <= n_steps + 1
        assert engine.generate([1] * 33, max_tokens=1).usage.cached_tokens == 32


@pytest.mark.parametrize(
    "call", [lambda e: e.generate("a"), lambda e: e.generate(["a"] * 9), lambda e: [*e.stream("a")]]
)
def test_ctrl_c_cancels(engine, call):
    with alarm(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        call(engine)
    wait_until(lambda: engine.counters.running == engine.counters.waiting == 0)
    assert engine.generate("b").text == "cd"


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
def test_a_failing_sampler_fails_its_own_request_alone(engine, endless, error):
    def fail_at_the_third(ids, logits):
        if len(ids) == 3:
            raise error

    other = engine.stream("a", max_tokens=50)
    failing = engine.stream("a", llama.Sampler(endless, logits_processors=[fail_at_the_third]))
    assert [next(failing).text, next(failing).text] == ["a", "a"]
    with pytest.raises(error):
        next(failing)
    assert join_chunks(other).text == "a" * 50
    assert (engine.counters.failed, engine.counters.finished) == (1, 1)


def test_a_sampler_cannot_wait_for_its_own_engine(engine, endless):
    with pytest.raises(RuntimeError, match="cannot use the engine"):
        engine.generate("b", llama.Sampler(endless, logits_processors=[lambda *_: engine.generate("b")]))


def test_a_failing_batch_fails_its_requests(tmp_path):
    path = write_scripted_model(tmp_path / "m.gguf", b"aa")
    with llama.Engine(llama.Model(path), n_threads=1) as engine:
        with path.open("ab") as file:
            file.write(b"more")
        with pytest.raises(llama.LlamaError, match="changed"):
            engine.generate(["a", "b"])


def test_closing_ends_running_and_waiting_requests(engine):
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(engine.generate, "a") for _ in range(3)]
        wait_until(lambda: engine.counters.running == 2 and engine.counters.waiting == 1)
        engine.close()
        assert all(isinstance(future.exception(), llama.ClosedError) for future in futures)
    engine.close()
    with pytest.raises(llama.ClosedError, match="the engine is closed"):
        engine.stream("a")


def test_the_end_of_a_block_waits_even_after_close(endless):
    with llama.Engine(endless, n_threads=1) as engine:
        stream = (gate := Gate()).hold(engine, endless)
        engine.close()
        threading.Timer(0.05, gate.opened.set).start()
    assert gate.opened.is_set()
    with pytest.raises(llama.ClosedError):
        list(stream)


@pytest.mark.parametrize("while_submitting", [False, True])
def test_memory_returns_though_closing_has_ended_a_call(endless, monkeypatch, while_submitting):
    def submit_and_wait(worker, job, submit=Worker.submit, **options):
        submit(worker, job, **options)
        worker.join()

    if while_submitting:
        monkeypatch.setattr(Worker, "submit", submit_and_wait)
    model = llama.Model(endless.path)
    engine, handle = llama.Engine(model, n_threads=1), weakref.ref(handle_of(model))
    with llama.Sampler(model, logits_processors=[lambda *_: engine.close()]) as sampler:
        model.close()
        with engine, pytest.raises(llama.ClosedError) as caught:
            engine.generate(["a"] * 40, sampler)
    assert handle() is None
    assert caught.value.__traceback__  # It is still held.


def test_memory_returns_though_closing_has_overtaken_a_stream(endless, monkeypatch):
    def close_and_submit(worker, job, submit=Worker.submit):
        engine.close()
        submit(worker, job)

    monkeypatch.setattr(Worker, "submit", close_and_submit)
    with llama.Model(endless.path) as model:
        engine, handle = llama.Engine(model, n_threads=1), weakref.ref(handle_of(model))
    with pytest.raises(llama.ClosedError) as caught:
        next(engine.stream("a"))
    assert handle() is None
    assert caught.value.__traceback__


def test_ctrl_c_while_the_thread_starts_leaves_no_second_one(engine, endless, monkeypatch):
    late = []

    def interrupted(thread):
        late.append(thread)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", interrupted)
        with pytest.raises(KeyboardInterrupt):
            engine.generate("b")
    stream = (gate := Gate()).hold(engine, endless)
    late[0].start()
    late[0].join(PATIENCE / 2)
    has_left = not late[0].is_alive()
    gate.opened.set()
    assert has_left
    assert join_chunks(stream).text == "cd"


@pytest.mark.parametrize("runner", [llama.Context, llama.Engine])
def test_memory_returns_when_the_last_user_ends(tiny_path, runner):
    gc.disable()
    try:
        model, draft = llama.Model(tiny_path), llama.Model(tiny_path)
        handles = [weakref.ref(handle_of(each)) for each in (model, draft)]
        with runner(model, n_threads=1, speculation=draft) as running:
            model.close()
            draft.close()
            assert running.generate("a", max_tokens=3).usage.prompt_tokens == 1
            assert running.chat(HI, max_tokens=3).usage.prompt_tokens > 1
            assert all(handle() for handle in handles)
        wait_until(lambda: not any(handle() for handle in handles))
    finally:
        gc.enable()


def test_an_idle_engine_has_no_thread_and_a_stream_outlives_its_engines_name(endless):
    before = set(threading.enumerate())
    assert join_chunks(llama.Engine(endless, n_threads=1).stream("a", max_tokens=20)).text == "a" * 20
    wait_until(lambda: set(threading.enumerate()) <= before)


EXIT_WHILE_RUNNING = """
import sys, time, llama
model = llama.Model(sys.argv[1])
sampler = llama.Sampler(model, logits_processors=[lambda *_: time.sleep(0.01)])
stream = llama.Engine(model, n_threads=1).stream("a", sampler)
next(stream)
assert "asyncio" not in sys.modules
"""


def test_the_interpreter_may_exit_while_requests_run(endless):
    done = subprocess.run([sys.executable, "-c", EXIT_WHILE_RUNNING, endless.path], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")


FORK = """
import os, signal, sys, llama
model = llama.Model(sys.argv[1])
engine = llama.Engine(model, n_threads=1)

def in_a_child(call):
    if os.fork() == 0:
        signal.alarm(int(sys.argv[2]))
        try:
            print(call())
        except llama.ClosedError as error:
            print("forked" in str(error))
        engine.close()
        sys.exit()
    assert os.wait()[1] == 0

engine.generate("b")
in_a_child(lambda: engine.generate("b").text)
stream = engine.stream("a")
next(stream)
in_a_child(lambda: engine.generate("b").text)
in_a_child(lambda: list(stream))
print(engine.generate("b").text)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only there is it safe to fork beside threads")
def test_a_forked_child_can_use_an_engine_only_if_it_was_idle(endless):
    words = subprocess.check_output([sys.executable, "-c", FORK, endless.path, str(PATIENCE)], text=True).split()
    assert words == ["cd", "True", "True", "cd"]


def test_the_end_of_a_block_waits_for_a_thread_that_is_on_its_way_out(endless, monkeypatch):
    work, is_idle, has_left = Worker._work, threading.Event(), threading.Event()

    def linger(worker):
        work(worker)
        is_idle.set()
        has_left.wait(0.05)
        has_left.set()

    monkeypatch.setattr(Worker, "_work", linger)
    with llama.Engine(endless, n_threads=1) as engine:
        engine.generate("a", max_tokens=1)
        assert is_idle.wait(30)
    assert has_left.is_set()
