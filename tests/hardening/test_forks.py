"""A child uses what it inherits, or is told why it cannot. tests/engine/test_threads.py has a busy engine."""

import pytest

from hardening.processes import linux_only, output_of
from media.case import write_model

pytestmark = linux_only

PRELUDE = """
import os, signal, sys, threading, traceback, llama

model = llama.Model(sys.argv[1])
HI = [{"role": "user", "content": "Hi"}]

def in_a_child(*calls):
    '''Prints what each call gives. The child then leaves as any program does, freeing what it has.'''
    sys.stdout.flush()
    if os.fork() == 0:
        signal.alarm(30)
        for call in calls:
            try:
                print(call())
            except (llama.ClosedError, ValueError) as error:
                print("refused" if "forked" in str(error) else error)
        sys.exit()
    assert os.wait()[1] == 0

def pause_in(call):
    '''Runs call(pause) on a thread until that calls pause(). Returns a function that lets it finish.'''
    reached, released = threading.Event(), threading.Event()
    def pause(*_):
        reached.set()
        released.wait()
    (thread := threading.Thread(target=call, args=[pause], daemon=True)).start()
    reached.wait()
    return lambda: (released.set(), thread.join())
"""


def words_of(program, path):
    return output_of(PRELUDE + program, path).split()


IDLE = """
runners = [llama.Context(model, n_threads=3), llama.Engine(model, n_threads=3)]
uses = [lambda runner=runner: runner.generate("b").text for runner in runners]
stream = runners[0].stream("a", max_tokens=4)
next(stream)
uses[1]()
in_a_child(*uses, lambda: "".join(chunk.text for chunk in stream))
in_a_child(model.close, *(runner.close for runner in runners))
in_a_child()
print(*(use() for use in uses))
"""


@pytest.mark.slow
def test_what_is_idle_can_be_used_or_dropped(endless_model):
    assert words_of(IDLE, endless_model.path) == ["cd", "cd", "aaa", "None", "None", "None", "cd", "cd"]


BUSY = """
context = llama.Context(model, n_threads=2)
stream = context.stream("a")
finish = pause_in(lambda pause: print(context.generate("b", llama.Sampler(model, logits_processors=[pause])).text))
in_a_child(
    lambda: context.generate("b"), lambda: context.decode([1]), context.tokens, lambda: next(stream), context.close,
    lambda: llama.Context(model, n_threads=2).generate("b").text,
)
finish()
"""


def test_a_context_that_another_thread_is_using_is_closed_in_the_child_alone(endless_model):
    assert words_of(BUSY, endless_model.path) == [*["refused"] * 4, "None", "cd", "cd"]


HOLDING_A_LOCK = """
from llama.chat.template import ChatTemplate
from llama.constraints import vocabulary

def fork_within(owner, name, call):
    original = getattr(owner, name)
    def work(pause):
        def once(*arguments):
            setattr(owner, name, original)
            pause()
            return original(*arguments)
        setattr(owner, name, once)
        call()
    finish = pause_in(work)
    in_a_child(call)
    finish()

context = lambda: llama.Context(model, n_threads=1)
fork_within(vocabulary, "token_pieces", lambda: context().generate("b", llama.Sampler(model, regex="cd")).text)
fork_within(ChatTemplate, "render", lambda: context().chat(HI, max_tokens=1).text)
fork_within(ChatTemplate, "__init__", lambda: context().chat(HI, max_tokens=1).text)
"""


@pytest.mark.slow
def test_what_another_thread_is_preparing_is_prepared_again(endless_model):
    assert words_of(HOLDING_A_LOCK, endless_model.path) == ["cd", "a", "a"]


AT_ANY_MOMENT = """
import itertools, numpy, time

def ask(runner, seed, regex="[a-z]{3}"):
    image = numpy.full((40, 40, 3), seed % 256, numpy.uint8)
    messages = [{"role": "user", "content": [{"type": "image", "image": image}]}]
    return len(runner.chat(messages, llama.Sampler(model, regex=regex)).text)

def keep_asking(runner):
    for latest[runner] in itertools.count():
        ask(runner, latest[runner])

runners = [llama.Context(model, n_threads=2), llama.Engine(model, n_threads=2)]
latest = dict.fromkeys(runners, 0)
for runner in runners:
    ask(runner, 0)
    threading.Thread(target=keep_asking, args=[runner], daemon=True).start()
for _ in range(int(sys.argv[2])):
    time.sleep(0.003)
    fresh = [lambda seed=seed: ask(llama.Context(model, n_threads=2), seed) for seed in latest.values()]
    in_a_child(*(lambda runner=runner: ask(runner, 0) for runner in runners), *fresh)
"""


@pytest.mark.slow
def test_a_fork_at_any_moment_of_a_chat_about_images(tmp_path):
    words = output_of(PRELUDE + AT_ANY_MOMENT, write_model("idefics3", tmp_path), n_forks := 30).split()
    assert len(words) == 4 * n_forks
    assert set(words) <= {"3", "refused"}
