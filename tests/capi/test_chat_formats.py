import ctypes
import re

import jinja2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capi.binding import ROOT, c, fails, refused, types
from capi.chatting import format_names, message_array, written
from support.tiny_models import CHATML

TALK = [("system", "S"), ("user", "U1"), ("assistant", "A1"), ("user", "U2")]
texts = st.lists(st.sampled_from([*"a é\n\t\x1c\x85\u3000\u200b", "{text}", "{role}", "{system}"]), max_size=6).map(
    "".join
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("llama2-sys-bos", "[INST] <<SYS>>\nS\n<</SYS>>\n\nU1 [/INST] A1 </s><s>[INST] U2 [/INST]"),
        ("mistral-v7-tekken", "[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]U1[/INST]A1</s>[INST]U2[/INST]"),
        ("deepseek3", "S<｜User｜>U1<｜Assistant｜>A1<｜end▁of▁sentence｜><｜User｜>U2<｜Assistant｜>"),
        (
            "<|im_start|>{% for message in messages %}<end_of_utterance>",
            (
                "<|im_start|>System: S<end_of_utterance>\nUser: U1<end_of_utterance>\n"
                "Assistant: A1<end_of_utterance>\nUser: U2<end_of_utterance>\nAssistant:"
            ),
        ),
        ("vicuna", "S\n\nUSER: U1\nASSISTANT: A1</s>\nUSER: U2\nASSISTANT:"),
    ],
)
def test_examples(name, expected):
    assert written(name, TALK) == expected


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(["system", "user", "assistant", "tool"]), texts), max_size=4), st.booleans())
def test_chatml_by_template_by_name_and_by_default(messages, add_ass):
    listed = [{"role": role, "content": text} for role, text in messages]
    expected = jinja2.Template(CHATML).render(messages=listed, add_generation_prompt=add_ass)
    assert [written(template, messages, add_ass) for template in (CHATML, "chatml", None)] == [expected] * 3


@settings(max_examples=40)
@given(texts)
def test_trimming_is_jinjas(text):
    expected = f"<|start_header_id|>user<|end_header_id|>\n\n{text.strip()}<|eot_id|>"
    assert written("llama3", [("user", text)], False) == expected


@pytest.mark.parametrize("name", format_names())
def test_a_conversation_only_grows_and_loses_no_message(name):
    """Programs decode what each turn adds to the last."""
    prompts = [written(name, TALK[:count], False) for count in (2, 3, 4)] + [written(name, TALK)]
    assert all(map(str.startswith, prompts[1:], prompts))
    assert re.findall(r"U1|A1|U2", prompts[-1]) == ["U1", "A1", "U2"]
    for messages in [("system", "§")], [("user", "U"), ("system", "§"), ("assistant", "A")]:
        assert written(name, messages).count("§") == 1


def test_the_manual_lists_every_format():
    manual = (ROOT / "docs/c-api.md").read_text(encoding="utf-8")
    assert [name for name in format_names() if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\\n"])
@pytest.mark.parametrize("quote", "'\"")
def test_a_template_is_recognized_however_it_spells_its_strings(line_break, quote):
    source = "\ufeff{{ '<|user|>' + '\n' + message['content'] + '<|end|>' + '\n<|assistant|>' }}"
    assert written(source.replace("\n", line_break).replace("'", quote), TALK) == written("phi3", TALK)


def test_the_buffer_is_never_overrun():
    full = written("chatml", TALK).encode()
    for length in 0, 5, len(full), len(full) + 1:
        buffer = ctypes.create_string_buffer(b"#" * 200, 200)
        assert c.chat_apply_template(None, message_array(TALK), len(TALK), True, buffer, length) == len(full)
        assert buffer.raw == (full + b"\0")[:length].ljust(200, b"#")
    names = (ctypes.c_char_p * 3)()
    assert c.chat_builtin_templates(names, 2) == len(set(format_names()))
    assert names[1]
    assert not names[2]


@pytest.mark.parametrize("template", ["chatlm", "{{ messages }}", "é" * 100_000], ids=len)
def test_an_unknown_template(template):
    with fails(c.STATUS_UNSUPPORTED, "neither the name of a built-in chat format"):
        assert written(template, TALK) is None


def test_bad_arguments():
    with refused("gemma has no role .tool."):
        assert written("gemma", [("tool", "4")]) is None
    for arguments, message in [
        ((None, 1, True, None, 0), "chat is NULL"),
        ((ctypes.byref(types["llama_chat_message"](b"user", None)), 1, True, None, 0), "content is NULL"),
        ((None, 0, True, None, 9), "buf is NULL"),
        ((None, 0, True, None, -1), "length"),
    ]:
        with refused(message):
            assert c.chat_apply_template(None, *arguments) == -1
    with refused("output is NULL"):
        assert c.chat_builtin_templates(None, 1) == -1
