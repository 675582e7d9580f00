import re
from datetime import datetime

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import llama
from llama.chat import sandbox
from llama.chat.template import ChatTemplate

MARKERS = ["<s>", "</s>", "<|end|>", "<|user|>", "[INST]"]


def render(source, *contents):
    messages = [{"role": "user", "content": content} for content in contents or ["Hi"]]
    return ChatTemplate(source, {"bos_token": "<s>", "eos_token": "</s>"}, MARKERS).render(messages)


def special(prompt):
    """The markers that the tokenizer would read."""
    spans = list(zip(prompt.plain[::2], prompt.plain[1::2], strict=True))
    found = re.finditer("|".join(map(re.escape, MARKERS)).encode(), prompt.text.encode())
    return [m[0].decode() for m in found if not any(begin < m.end() and m.start() < end for begin, end in spans)]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("  {% if add_generation_prompt %}\n  a\n  {% endif %}\n", "  a\n"),
        ("{{ bos_token }}{{ pad_token }}{{ tools is none }}", "<s>True"),
        ("{{ {'b': '<é>', 'a': none} | tojson }}", '{"b": "<é>", "a": null}'),
        ("{{ {'b': 1, 'a': 2} | tojson(indent=1, sort_keys=true) }}", '{\n "a": 2,\n "b": 1\n}'),
        ("{% for i in range(9) %}{{ i }}{% if i < 2 %}{% continue %}{% endif %}{% break %}{% endfor %}", "012"),
        ("{% generation %}{{ messages[0].content }}{% endgeneration %}", "Hi"),
        ("{% set n = namespace(a=1) %}{% for k, v in dict(x=2).items() %}{% set n.a = v %}{% endfor %}{{ n.a }}", "2"),
        ("{% macro m(a, b=[1]) %}{{ a ~ b }}{% endmacro %}{% set x %}{{ m('é') }}{% endset %}{{ x | upper }}", "É[1]"),
        ("{{ messages | selectattr('role', 'in', ('user',)) | map(attribute='content') | join(', ') }}", "Hi"),
        ("{{ '%3s' % 'a' }}{{ '{:>3}'.format('b') }}{{ '-' * 2 }}{{ 2 ** 3 }}{{ 'c' | center(3) }}", "  a  b--8 c "),
    ],
)
def test_the_dialect(source, text):
    assert render(source).text == text


def test_the_date():
    before = datetime.now().year
    assert before <= int(render("{{ strftime_now('%Y') }}").text) <= datetime.now().year


def test_a_refusal_is_the_templates_own_message():
    with pytest.raises(ValueError, match=r"^Roles must alternate$"):
        render("{{ raise_exception('Roles must alternate') }}")
    with pytest.raises(ValueError, match="cannot render these messages"):
        render("{{ 'a' + messages[0].content }}", [{"type": "text", "text": "b"}])


@pytest.mark.parametrize(
    "source",
    ["{% if %}", "{{ 1 | absent }}", "{{" + "(" * 5000 + "}}", " " * (sandbox.MAX_SOURCE + 1)],
    ids=["syntax", "filter", "nesting", "length"],
)
def test_a_broken_template(source):
    with pytest.raises(llama.ModelFormatError, match="chat template"):
        render(source)


def test_endless_recursion():
    with pytest.raises(ValueError, match="recursion"):
        render("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}")


FRAGMENTS = st.sampled_from([*MARKERS, "<|", "end|>", "<", "s>", " ", "\n", "é", "x", "</think>", "\U00020000"])
CONTENTS = st.lists(st.lists(FRAGMENTS, max_size=6).map("".join), min_size=1, max_size=3)


@pytest.mark.parametrize(
    "expression",
    [
        "m.content",
        "m.content | trim",
        "m.content[1:-1]",
        "m.content.replace('x', '')",
        "m | tojson",
        "m | tojson(ensure_ascii=true)",
        "m",
        "m.content.split('</think>')[-1]",
        "m.content.replace('</think>', '')",
        "m.content.replace('x', '').split('</think>') | join",
        "m.content | escape",
    ],
)
@given(CONTENTS)
@example(["<|</think>end|>", "<xs>"])
def test_only_the_templates_markers_are_special(expression, contents):
    source = "<|{{ messages[0].role }}|>{% for m in messages %}{{ " + expression + " }}{% endfor %}{{ eos_token }}"
    prompt = render(source, *contents)
    unmasked = ChatTemplate(source, {"eos_token": "</s>"}, [])
    if "escape" not in expression or not any("[INST]" in content for content in contents):
        assert prompt.text == unmasked.render([{"role": "user", "content": text} for text in contents]).text
    assert special(prompt) == ["<|user|>", "</s>"]


def test_a_template_may_take_markers_out_of_messages():
    prompt = render("{{ messages[0].content.split('</s>')[-1] }}<|end|>", "a</s>b")
    assert (prompt.text, special(prompt)) == ("b<|end|>", ["<|end|>"])


def test_messages_that_hold_themselves():
    content = []
    content.append(content)
    with pytest.raises(ValueError, match="nested more than 64"):
        render("", content)


def test_too_many_characters_to_hide():
    with pytest.raises(ValueError, match="the limit is 1048576"):
        render("{{ messages[0].content }}", "<" * (1 << 20), "<")
