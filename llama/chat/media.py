"""Images and audio on their way through a template, where a marker stands for each."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from llama.chat.masking import Mixed, Own
from llama.chat.template import Prompt
from llama.media.parts import Attachment, Kind

Markers = Mapping[Kind, str]
"""What a template writes for one item, of each kind that the model takes."""


class Placeholder(Own):
    """A marker that knows what it stands for."""

    attachment: Attachment

    def __new__(cls, attachment: Attachment, markers: Markers) -> Self:
        placeholder = super().__new__(cls, markers[attachment.kind])
        placeholder.attachment = attachment
        return placeholder


class MediaPart(dict[str, Any]):
    """A template sees only its kind, which some look for as a key."""

    def __init__(self, placeholder: Placeholder) -> None:
        self.kind = placeholder.attachment.kind
        self.text = Mixed([placeholder])
        super().__init__({"type": self.kind, self.kind: ""})


class Placed(NamedTuple):
    attachment: Attachment
    start: int
    """Of its marker, in the prompt's bytes."""


def place_media(
    prompt: Prompt, given: Sequence[Mapping[str, Any]], rendered: Sequence[Mapping[str, Any]], markers: Markers
) -> list[Placed]:
    """In the prompt's order. `rendered` is what became of the `given` messages before the template had them."""
    attachments, kept = list(_attachments(given)), list(_attachments(rendered))
    placed: list[Placed] = []
    for kind, marker in markers.items():
        if not (n_given := sum(attachment.kind == kind for attachment in attachments)):
            continue
        own = [attachment for attachment in kept if attachment.kind == kind]
        starts = list(marker_starts(prompt, marker))
        if not len(starts) == len(own) == n_given:
            cure = ": it may not show that role, or older messages" if len(starts) < n_given else ""
            raise ValueError(
                f"the messages have {n_given} of the type {kind!r} among their parts, "
                f"and the chat template writes {marker} for {len(starts)}{cure}"
            )
        placed += map(Placed, own, starts)
    return sorted(placed, key=lambda item: item.start)


def marker_starts(prompt: Prompt, marker: str) -> Iterator[int]:
    """Leaves out those that a message merely mentions."""
    text, wanted = prompt.text.encode(), marker.encode()
    start = text.find(wanted)
    while start >= 0:
        is_plain = bisect_right(prompt.plain, start) % 2
        if not is_plain:
            yield start
        start = text.find(wanted, start + (1 if is_plain else len(wanted)))


def _attachments(messages: Sequence[Mapping[str, Any]]) -> Iterator[Attachment]:
    for message in messages:
        for part in content if isinstance(content := message["content"], list) else [content]:
            text = part.text if isinstance(part, MediaPart) else part.get("text") if isinstance(part, dict) else part
            if isinstance(text, Mixed):
                yield from (piece.attachment for piece in text.parts if isinstance(piece, Placeholder))
