"""The flags that choose a projector, and the images and audio that go with a message."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from llama._arguments import INT32_MAX
from llama.cli.groups import titled
from llama.cli.parsing import UsageError
from llama.media.parts import Attachment, Kind
from llama.media.sources import file_bytes, read_file

_TITLE = "Images and audio"


@titled(_TITLE)
def projector_arguments(
    mmproj: Annotated[
        str | None, Option("-mm", "--mmproj", metavar="FILE", help="The projector. [default: the model's own]")
    ] = None,
    no_mmproj: Annotated[bool, Option("--no-mmproj", help="Load no projector, and take only text.")] = False,
    image_max_tokens: Annotated[
        int | None, Option(min=1, max=INT32_MAX, help="Shrink an image to at most so many tokens.")
    ] = None,
) -> dict[str, Any]:
    """`Model`'s keywords."""
    if no_mmproj and (mmproj is not None or image_max_tokens is not None):
        raise UsageError("--no-mmproj goes with neither --mmproj nor --image-max-tokens")
    return {"mmproj": False if no_mmproj else mmproj, "image_max_tokens": image_max_tokens}


@titled(_TITLE)
def attached_files(
    image: Annotated[
        list[str] | None, Option("--image", metavar="FILE", help="An image for the first message. Repeatable.")
    ] = None,
    audio: Annotated[
        list[str] | None, Option("--audio", metavar="FILE", help="A recording for it. Repeatable.")
    ] = None,
) -> list[Attachment]:
    return [
        *(read_attachment("image", name) for name in image or ()),
        *(read_attachment("audio", name) for name in audio or ()),
    ]


def read_attachment(kind: Kind, name: str) -> Attachment:
    """It holds the bytes, so that the conversation goes on whatever becomes of the file."""
    where = repr(name if len(name) <= 200 else f"{name[:40]}...")
    with Attachment(kind, None, where).named_in_errors():
        if not (os.path.exists(name) and Path(name).is_fifo()):  # noqa: PTH110 (Path's own raises for a long name)
            return Attachment(kind, file_bytes(name), where)
        with Path(name).open("rb") as pipe:
            return Attachment(kind, read_file(pipe), where)


def typed_names(text: str) -> list[str]:
    """One name as it is, or several as a shell reads them. A terminal quotes the files that are dropped on it."""
    if not os.path.exists(os.path.expanduser(text)):  # noqa: PTH110, PTH111 (as above)
        with suppress(ValueError):
            return shlex.split(text)
    return [text]
