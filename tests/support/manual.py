"""Reads the README and the pages under docs/."""

import re
import shlex
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]

_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_HEADING = re.compile(r"^#+ (.+)", re.MULTILINE)
_SPAN = re.compile(r"`([^`]+)`")
_LINK = re.compile(r"\]\(([^)\s]+)\)|(?:src|href)=\"([^\"]+)\"")
_OPERATORS = "();<>|&"


class Block(NamedTuple):
    language: str
    code: str
    line: int
    heading: str


class Page:
    def __init__(self, path):
        self.path, self.name = path, path.name
        self.text = path.read_text("utf-8")

    def __str__(self):
        return self.path.relative_to(ROOT).as_posix()

    @cached_property
    def prose(self):
        """With spaces in place of the blocks, so that offsets hold."""
        return _FENCE.sub(lambda fence: " " * len(fence[0]), self.text)

    def blocks(self, *languages):
        """Of these languages, or of any."""
        return [
            Block(
                fence[2],
                re.sub(rf"(?m)^{fence[1]}", "", fence[3]),
                self.text.count("\n", 0, fence.start(3)) + 1,
                _HEADING.findall(self.prose, 0, fence.start())[-1],
            )
            for fence in _FENCE.finditer(self.text)
            if not languages or fence[2] in languages
        ]

    def spans(self):
        return [" ".join(span.split()) for span in _SPAN.findall(self.prose)]

    def links(self):
        """Those within the repository, each as a path and an anchor, which may be empty."""
        for target in map("".join, _LINK.findall(_SPAN.sub("", self.prose))):
            if not re.match(r"[a-z]+:", target):
                path, _, anchor = target.partition("#")
                yield (self.path.parent / path).resolve() if path else self.path, anchor

    def anchors(self):
        """As GitHub makes them."""
        names = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in _HEADING.findall(self.prose)]
        return {f"{name}-{n}" if (n := names[:i].count(name)) else name for i, name in enumerate(names)}


def llama_commands(script):
    """The arguments of each `llama` that a shell would run, also in a pipe or a substitution."""
    for line in re.sub(r"<\(.*?\)", "pipe", script).replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=_OPERATORS)
        lexer.whitespace_split = True
        words = []
        for word in [*lexer, ";"]:
            if not word or word.strip(_OPERATORS):
                if words or not re.match(r"\w+=", word):
                    words.append(word)
                continue
            if words and Path(words[0]).name == "llama":
                yield words[1:]
            words = []


PAGES = {path.name: Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
