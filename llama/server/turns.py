"""Makes a chat's messages of the blocks or items in which other APIs give a conversation."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from llama.media.parts import Attachment

Piece = str | Attachment


class Turns:
    """Many templates insist on one system message, first, and on roles that alternate. So neighbours are joined."""

    def __init__(self) -> None:
        self._turns: list[dict[str, Any]] = []

    def messages(self) -> list[dict[str, Any]]:
        def joined(turn: dict[str, Any]) -> dict[str, Any]:
            return turn | {key: _content(turn[key]) for key in ("content", "reasoning_content") if key in turn}

        return list(map(joined, self._turns))

    def instruct(self, text: str) -> None:
        """A later instruction stays in its place, as the user's. To move it up would change the cached prefix."""
        if text:
            is_opening = not self._turns or self._turns[-1]["role"] == "system"
            self._turn("system" if is_opening else "user")["content"].append(text)

    def ask(self, *pieces: Piece) -> None:
        self._turn("user")["content"] += pieces

    def think(self, text: str) -> None:
        if text:
            self._turn("assistant").setdefault("reasoning_content", []).append(text)

    def say(self, text: str) -> None:
        self._turn("assistant")["content"] += [text] if text else []

    def call(self, call_id: str, name: str, arguments: str | dict[str, Any]) -> None:
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        self._turn("assistant").setdefault("tool_calls", []).append(call)

    def report(self, call_id: str, result: Sequence[Piece]) -> None:
        self._turns.append({"role": "tool", "tool_call_id": call_id, "content": result})

    def _turn(self, role: str) -> dict[str, Any]:
        if not self._turns or self._turns[-1]["role"] != role:
            self._turns.append({"role": role, "content": []})
        return self._turns[-1]


def with_texts_joined(pieces: Iterable[Piece], separator: str = "\n") -> list[Piece]:
    joined: list[Piece] = []
    for is_text, run in groupby(pieces, lambda piece: isinstance(piece, str)):
        alike = list(run)
        joined += [separator.join(map(str, alike))] if is_text else alike
    return joined


def _content(pieces: Sequence[Piece]) -> str | list[dict[str, str] | Attachment]:
    joined = with_texts_joined(pieces, "\n\n")
    if all(isinstance(piece, str) for piece in joined):
        return "".join(map(str, joined))
    return [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in joined if piece]
