"""Chat templates that try for files, code, time or memory."""

import time

import jinja2.sandbox
import pytest

import llama
from hardening.processes import confined, linux_only
from llama.chat import masking, meter
from llama.chat.sandbox import compile_template, render_template
from support.chat_models import QUESTION, TOOLS

ESCAPES = [
    "{% include path %}",
    "{% import path as a %}",
    "{% from path import a %}",
    "{% extends path %}",
    "{{ messages.__class__.__mro__ }}",
    "{{ messages['__class__']['__mro__'] }}",
    "{{ (messages | attr('__class__')).mro() }}",
    "{{ ([messages] | map(attribute='__class__') | first).mro() }}",
    "{{ raise_exception.__globals__.keys() }}",
    "{{ cycler.__init__.__globals__ }}",
    "{{ self._TemplateReference__context.environment }}",
    "{{ (messages | select).gi_frame.f_globals }}",
    "{{ '{0.__class__.__mro__}'.format(messages) }}",
    "{{ ('{0.__class__.__mro__}' | attr('format'))(messages) }}",
    "{{ ('{a.__class__.__mro__}' | safe).format_map({'a': messages}) }}",
    "{{ namespace(__html__='{0.__class__}'.format) | e }}",
    "{% macro m() %}{% endmacro %}{{ m._func.__code__ }}",
    "{% set n = namespace() %}{% set n.__class__ = dict %}",
    "{{ messages[0].update(role='system') }}",
    "{{ messages.pop() }}",
    "{{ lipsum(10 ** 9) }}",
]


def render(source, **variables):
    return render_template(compile_template(source)[0], {"messages": [{"role": "user"}], **variables})


@pytest.mark.parametrize("source", ESCAPES)
def test_files_and_code_are_out_of_reach(source, tmp_path):
    (path := tmp_path / "private.jinja").write_text("{% set a = 1 %}")
    with pytest.raises(ValueError, match=r"was stopped|no loader|is undefined"):
        render(source, path=str(path))


BIG = "{% set a = 'a' * 8000000 %}"
NAMESPACE = "{% set n = namespace(a='a', b=()) %}"


def repeated(statement, times=99999):
    return f"{NAMESPACE}{{% for i in range({times}) %}}{statement}{{% endfor %}}"


# These must be stopped for their size, long before their time is up.
GREEDY = [
    "{{ 'a' * 10 ** 12 }}",
    "{{ [1] * 10 ** 9 }}",
    "{{ 9 ** (9 ** 9) }}",
    "{{ (('f' * 9999999) | int(base=16)) // 3 }}",
    "{{ 1.5 | round(10 ** 7, 'ceil') }}",
    "{{ (1).to_bytes(10 ** 10, 'big') }}",
    "{{ 'a' | center(10 ** 12) }}",
    "{{ 'a'.ljust(10 ** 12) }}",
    "{{ ('a' | safe).center(10 ** 12) }}",
    "{{ ['a'] | map('center', 10 ** 12) | list }}",
    "{{ ('\t' * 9999).expandtabs(999999) }}",
    "{{ ('a\r' * 99999) | indent(99999) }}",
    "{{ [1] | batch(10 ** 9, 0) | list }}",
    "{{ [1] | slice(10 ** 9) | list }}",
    "{{ [[[1]]] | tojson(indent=10 ** 9) }}",
    "{{ '%1000000000000s' % 'a' }}",
    "{{ '%(a)2000000000s' % {'a': 1} }}",
    "{{ '%*s' | format(2000000000, 1) }}",
    "{{ ('%9999999s' * 999) % ((1,) * 999) }}",
    "{{ '%2000000000d' is odd }}",
    "{{ '%*s' is divisibleby((2000000000, 1)) }}",
    "{{ '{:1000000000000}'.format(1) }}",
    "{{ '{:{}}'.format(1, '2000000000') }}",
    "{{ strftime_now('%999Y' * 999999) }}",
    "{{ {}.fromkeys(range(0, 99999 * (2 ** 61 - 1), 2 ** 61 - 1)) }}",
    "{{ range(0, 99999 * (2 ** 61 - 1), 2 ** 61 - 1) - {}.keys() }}",
    "{{ [range(2 ** 9999, 2 ** 9999)] * 999999 }}",
    "{{ [2 ** 9999] * 999999 }}",
    "{{ ('中 ' * 8000000).split() }}",
    "{{ ('中\n' * 8000000).splitlines() }}",
    "{{ ('中' * 16000000) | list }}",
    "{{ cycler(*('中' * 16000000)) }}",
    "{% for c in '中' * 16000000 if c %}{{ loop.length }}{% endfor %}",
    BIG + "{{ a.replace('a', a) }}",
    BIG + "{{ a | replace(new=a, old='a') }}",
    BIG + "{{ a.translate({97: a}) }}",
    BIG + "{{ a.join(a[:9999]) }}",
    BIG + "{{ a.join(a[:9999] | select) }}",
    BIG + "{{ a[:9999] | select | join(a) }}",
    BIG + "{{ a[:9999] | map(attribute='x', default=a) | join }}",
    BIG + "{{ range(9999) | groupby('x', default=a) }}",
    BIG + "{{ ([namespace(a=a)] * 9999) | sort(attribute='a') }}",
    BIG + "{{ ([namespace(a=a)] * 9999) | join(attribute='a') }}",
    BIG + "{{ ('{0.a}' * 9999).format(namespace(a=a)) }}",
    BIG + "{{ ('%(a)s' * 9999) % {'a': a} }}",
    BIG + "{{ range(9999) | list | tojson(separators=(a, a)) }}",
    BIG + "{{ a | wordwrap(1, wrapstring=a) }}",
    BIG + "{{ a | urlize }}",
    BIG + "{{ a.strip('b' * 999999 + 'a') }}",
    BIG + "{{ a.rfind('ab' + a[:999999]) }}",
    BIG + "{{ a.encode('punycode') }}",
    BIG + "{{ a" + " ~ a" * 999 + " }}",
    BIG + "{% macro m() %}{{ varargs }}{% endmacro %}{{ m(a" + ", a" * 999 + ") }}",
    BIG + "{% macro m(a) %}{{ m(a + 'b') }}{% endmacro %}{{ m(a) }}",
    BIG + "{% macro m(a) %}{{ m(a[1:]) }}{% endmacro %}{{ m(a) }}",
    BIG + repeated("{{ a }}"),
    BIG + repeated("{% filter default(a, true) %}{% endfilter %}"),
    BIG + repeated("{% call '{}'.format(a) %}{% endcall %}"),
    BIG + repeated("{% set n.b = namespace(a=a ~ i, b=n.b) %}"),
    repeated("{% set n.a = n.a ~ n.a %}"),
    repeated("{% set n.a = [n.a, n.a] %}"),
    repeated("{% set n.a = dict(a=n.a, b=n.a) %}"),
    repeated("{% set n.b = n.b + n.b + (1,) %}"),
    repeated("{% set n.b = (n.b,) %}") + "{{ {n.b: 1} }}",
]
ENDLESS = [
    repeated("{% for j in range(99999) %}{% endfor %}"),
    repeated("{% for j in range(99999) if false %}{% endfor %}"),
    repeated("{% for j in range(99999) %}{% set n.b = n.b | select %}{% endfor %}"),
    "{% for i in [60] recursive %}{% if i %}{% set _ = loop([i - 1, i - 1]) %}{% endif %}{% endfor %}",
    "{% macro m(n) %}{% if n %}{% set _ = m(n - 1) + m(n - 1) %}{% endif %}{% endmacro %}{{ m(60) }}",
    "{% set b = [0] * 200000 %}{{ range(1, 99999) | select('in', b) | list }}",
    "{% set b = [0] * 200000 %}{{ [" + "1 in b, " * 999 + "] }}",
    "{{ ([[0]] * 400000) | sum(start=[]) }}",
    "{{ range(0, 99999 * (2 ** 61 - 1), 2 ** 61 - 1) | unique | list }}",
    "{{ dict(range(0, 99998 * (2 ** 61 - 1), 2 ** 61 - 1) | batch(2)) }}",
]
UNCOMPILABLE = [
    "{{ a }}" * 100_000,
    "{{ " + "(" * 5000 + " }}",
    "{{ a" + ".a" * 10_000 + " }}",
    "{% if a %}" * 3000 + "{% endif %}" * 3000,
    "{{ 0x" + "f" * 1_000_000 + " }}",
    "{% autoescape 'a' | center(10 ** 12) %}{% endautoescape %}",
]
SETUP = """
from llama.chat import meter
from llama.chat.sandbox import compile_template, render_template
from datetime import datetime
def run(source, seconds):
    meter.MAX_SECONDS = 5
    template = compile_template(source)[0]
    meter.MAX_SECONDS = seconds
    render_template(template, {"strftime_now": datetime.now().strftime})
"""


@linux_only
@pytest.mark.parametrize(
    ("sources", "seconds", "words"),
    [
        pytest.param(GREEDY[::5], 60, "StoppedError", id="some greedy"),
        pytest.param(GREEDY, 60, "StoppedError", id="greedy", marks=pytest.mark.slow),
        pytest.param(ENDLESS, 0.05, "it runs for more than", id="endless", marks=pytest.mark.slow),
        pytest.param(ENDLESS[2:3], 60, "it holds more than", id="hoarding", marks=pytest.mark.slow),
        pytest.param(UNCOMPILABLE, 60, "ModelFormatError", id="uncompilable", marks=pytest.mark.slow),
    ],
)
def test_a_runaway_is_stopped_within_a_gigabyte(sources, seconds, words):
    outcomes = confined(SETUP, {source[:200]: f"run({source!r}, {seconds})" for source in sources})
    print(sorted(((round(taken, 2), source[-70:]) for source, (_, taken) in outcomes.items()), reverse=True)[:5])
    assert {source: error for source, (error, _) in outcomes.items() if words not in error} == {}
    assert {source: taken for source, (_, taken) in outcomes.items() if taken > 10 * min(seconds + 0.5, 3)} == {}


def test_a_range_is_short():
    with pytest.raises(ValueError, match="100000"):
        render("{{ range(10 ** 9) | list }}")


def test_a_template_that_spins_costs_a_chat_its_limit_once(tiny, monkeypatch):
    compile_template(ENDLESS[0])
    context = llama.Context(tiny, n_threads=1)
    context.chat(QUESTION, max_tokens=1)
    monkeypatch.setattr(meter, "MAX_SECONDS", 0.2)
    start = time.thread_time()
    with pytest.raises(ValueError, match="was stopped"):
        context.chat(QUESTION, chat_template=ENDLESS[0], tools=TOOLS)
    assert time.thread_time() - start < 1


def test_a_branch_that_changes_a_list_leaves_the_rest_of_a_template_usable(tiny):
    template = (
        "{% for m in messages %}{% if m.tool_calls %}{% set _ = [].append(1) %}{% endif %}{{ m.content }}{% endfor %}"
    )
    reply = llama.Context(tiny, n_threads=1).chat(QUESTION, chat_template=template, tools=TOOLS, max_tokens=1)
    assert reply.usage.completion_tokens == 1


def test_a_long_conversation_may_be_grouped_and_encoded():
    messages = [{"role": "user", "content": "é" * 5000}] * 2
    source = "{{ (messages | groupby('role'))[0].list | length }} {{ messages[0].content.encode() | length }}"
    assert render(source, messages=messages) == "2 10000"


def test_a_template_cannot_multiply_what_is_hidden_from_it(tiny, monkeypatch):
    monkeypatch.setattr(masking, "MAX_SHOWN", 99)
    with pytest.raises(ValueError, match="more than 99 times"):
        llama.Context(tiny).chat([{"role": "user", "content": "<"}], chat_template="{{ messages[0].content * 100 }}")


def test_what_is_no_longer_used_does_not_count(monkeypatch):
    monkeypatch.setattr(meter, "MAX_HELD", 1 << 20)
    source = repeated("{% set n.a = n.a ~ text %}{% set n.b = n.b + (i,) %}", 1000) + "{{ n.a | length }} {{ n.b[-1] }}"
    assert render(source, text="b" * 100) == "100001 999"


HONEST = [
    "{{ text.split() | map('title') | unique | sort(reverse=true) | join('-') }}",
    "{{ text | wordwrap(5) }}{{ text | indent(2, first=true) }}{{ text | trim('o') }}{{ text | replace('o', 0, 1) }}",
    "{{ text.rsplit(' ', 1) }}{{ text.splitlines(keepends=true) }}{{ text.zfill(30) }}{{ text.encode() | length }}",
    "{{ rows | groupby('a') }}{{ rows | sum(attribute='b') }}{{ rows | max(attribute='b') }}{{ rows | pprint }}",
    "{{ rows | join(', ', attribute='b') }}{{ rows | batch(2, 0) | list }}{{ rows | slice(2) | list }}",
    "{{ none | select | list }}{{ absent | map('upper') | list }}{{ absent | join }}{{ absent ~ 1 ~ none ~ [2] }}",
    "{{ '%(a)5s' % rows[0] }}{{ '%*d' | format(3, 1) }}{{ '{0[b]:{1}}{x!r}'.format(rows[0], 4, x='y') }}",
    "{{ 4 is even }}{{ 9 is divisibleby 3 }}{{ 1 < 2 < rows | length }}{{ 2.567 | round(1) }}{{ 7 - 2 }}",
    "{{ dict(rows[0].items(), c=1) }}{{ rows[0].keys() - ['a'] }}{{ rows[1:] + rows[:1] }}{{ ', '.join(rows[0]) }}",
    "{% for r in rows if r.b > 1 %}{{ loop.length }}{{ loop.cycle(*'xy') }}{{ text.split(' ', 1) }}{% endfor %}",
    "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}",
    "{% macro m() %}<{{ caller() }}{{ varargs }}>{% endmacro %}{% call m(1) %}a{% endcall %}",
    "{% filter upper | center(9) %}a{% endfilter %}{% autoescape false %}{{ '<' }}{% endautoescape %}",
]


@pytest.mark.parametrize("source", HONEST)
def test_the_meter_changes_no_result(source):
    variables = {"text": "one two\nthree one", "rows": [{"a": "x", "b": 1}, {"a": "y", "b": 2}, {"a": "x", "b": 3}]}
    assert render(source, **variables) == jinja2.sandbox.SandboxedEnvironment().from_string(source).render(variables)
