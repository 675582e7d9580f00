"""The flags that say where a server listens, and whom it answers."""

import os
import re
from pathlib import Path
from typing import Annotated

from typer import Option

from llama._arguments import real
from llama._text import read_text
from llama.cli.groups import titled
from llama.cli.options import checked_by
from llama.cli.parsing import UsageError
from llama.server.settings import MIB, Access

_DAY = 24 * 60 * 60
_SIZE = re.compile(r"(\d{1,12}) ?([kmg]?)(?:i?b)?", re.ASCII)
_HOST = re.compile(r"\*|(?P<name>[\w.-]+)(:\d+)?", re.ASCII)
_ORIGIN = re.compile(r"\*|null|[a-z][a-z0-9+.-]*://[\w.:\[\]-]+", re.ASCII)


@titled("Access")
def access_flags(
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. 0.0.0.0 lets other machines in.")
    ] = Access.host,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = Access.port,
    api_key: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="A key that clients must send. Repeatable. [default: $LLAMA_API_KEY]"),
    ] = None,
    api_key_file: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A file of keys, one a line. Repeatable.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name by which clients reach the server, or '*'. Repeatable.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        Option(
            "--allow-origin",
            "--cors-origins",
            metavar="URL",
            help="A site whose pages may call it, or '*'. Repeatable.",
        ),
    ] = None,
    max_body_size: Annotated[
        str, Option(metavar="SIZE", help="The largest request.")
    ] = f"{Access.max_body_bytes // MIB}M",
    drain_timeout: Annotated[
        float, Option(callback=checked_by(real, 0, _DAY), help="The seconds that requests get to finish after SIGTERM.")
    ] = Access.drain_seconds,
    log_requests: Annotated[bool, Option("--log-requests", help="Print each client, route and status.")] = False,
) -> Access:
    if not (host := host.strip().removeprefix("[").removesuffix("]")):
        raise UsageError("--host is empty: for every address of this machine, give 0.0.0.0")
    return Access(
        host=host,
        port=port,
        api_keys=_keys(api_key or [], api_key_file or []),
        allowed_hosts=tuple(map(_host, _items(allow_host or []))),
        allowed_origins=tuple(map(_origin, _items(allow_origin or []))),
        max_body_bytes=size_in_bytes("--max-body-size", max_body_size),
        drain_seconds=drain_timeout,
        logs_requests=log_requests,
    )


def size_in_bytes(flag: str, text: str) -> int:
    if not (match := _SIZE.fullmatch(text.strip().lower())) or int(match[1]) == 0:
        raise UsageError(f"{flag} takes a size such as 500K or 16M, not {text!r}")
    return int(match[1]) << 10 * " kmg".index(match[2] or " ")


def _items(values: list[str]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _keys(given: list[str], files: list[Path]) -> tuple[str, ...]:
    """An empty source is an error: a variable that was never set must not leave the server open."""
    if not given and not files and "LLAMA_API_KEY" in os.environ:
        return _keys_in("LLAMA_API_KEY", _items([os.environ["LLAMA_API_KEY"]]), UsageError)
    keys = [key for value in given for key in _keys_in("--api-key", _items([value]), UsageError)]
    for file in files:
        lines = map(str.strip, read_text(file).splitlines())
        keys += _keys_in(str(file), [line for line in lines if line and not line.startswith("#")], ValueError)
    return tuple(keys)


def _keys_in(origin: str, keys: list[str], refusal: type[Exception]) -> tuple[str, ...]:
    if not keys:
        raise refusal(f"{origin} holds no key")
    if not all(key.isascii() and key.isprintable() for key in keys):
        raise refusal(f"{origin} holds a key that is not printable ASCII, which clients cannot send in a header")
    return tuple(keys)


def _host(text: str) -> str:
    if not (match := _HOST.fullmatch(text)):
        raise UsageError(f"--allow-host takes a name such as llama.example.com, not {text!r}")
    return match["name"] or text


def _origin(text: str) -> str:
    """As a browser spells it: in lower case, with no slash at the end and no default port."""
    if not _ORIGIN.fullmatch(origin := text.lower().removesuffix("/")):
        raise UsageError(f"--allow-origin takes a site with no path, such as http://localhost:3000, not {text!r}")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")
