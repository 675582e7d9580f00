"""A file that a flag names is not read far beyond its limit."""

import tracemalloc

import pytest

from llama._text import read_text
from llama.cli.chatting import chat_options
from llama.cli.sampling import sampler_arguments


@pytest.mark.parametrize(
    ("flags", "flag"),
    [
        (sampler_arguments, "grammar_file"),
        (sampler_arguments, "json_schema_file"),
        (chat_options, "chat_template_file"),
    ],
)
def test_a_long_one_is_refused_unread(tmp_path, flags, flag):
    with (path := tmp_path / "long").open("wb") as file:
        file.truncate(100 << 20)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="longer than the limit"):
            flags(**{flag: path})
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_limit_counts_characters(tmp_path, encoding):
    (path := tmp_path / "text").write_text("🦙" * 9, encoding)
    assert read_text(path, 9) == "🦙" * 9
