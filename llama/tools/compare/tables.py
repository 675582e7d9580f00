"""A TOML file's tables, read so that each mistake names its key."""

import difflib
import stat
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from llama._arguments import INT32_MAX, integer
from llama.convert.files import expand_home

MAX_FILE_BYTES = 1 << 20
_KINDS = {str: "a string", bool: "true or false", int: "a whole number", list: "a list", dict: "a table"}


@dataclass(frozen=True)
class Table:
    values: dict[str, Any]
    folder: Path
    """Where paths start from."""
    prefix: str = ""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(tomllib.loads(read_text(path, MAX_FILE_BYTES)), path.absolute().parent)
        except RecursionError:
            raise ValueError("its values are nested too deeply") from None

    def allow(self, keys: Collection[str], remark: str = "") -> None:
        for key in self.values:
            if key not in keys:
                near = difflib.get_close_matches(key.lower(), keys, 1)
                advice = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(keys)}"
                raise ValueError(f"unknown key {self.prefix}{key}{remark}: {advice}")

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        if key in self.values and type(self.values[key]) is not kind:
            raise ValueError(f"{self.prefix}{key} must be {_KINDS[kind]}, not {self.values[key]!r:.60}")
        return self.values.get(key, default)

    def count(self, key: str, default: int, low: int, high: int = INT32_MAX) -> int:
        return integer(self.prefix + key, self.get(key, int, default), low, high)

    def strings(self, key: str) -> list[str]:
        items: list[str] = self.get(key, list, [])
        if not all(isinstance(item, str) for item in items):
            raise ValueError(f"{self.prefix}{key} must be a list of strings")
        return items

    def path(self, name: str) -> Path:
        return self.folder / expand_home(name)

    def table(self, key: str) -> "Table":
        return Table(self.get(key, dict, {}), self.folder, f"{self.prefix}{key}.")

    def named_tables(self, key: str, most: int) -> Iterator[tuple[str, "Table"]]:
        group = self.table(key)
        if len(group.values) > most:
            raise ValueError(f"there are {len(group.values)} {key}, and the limit is {most}")
        return ((name, group.table(name)) for name in group.values)


def read_bytes(path: Path, most: int) -> bytes:
    if stat.S_ISCHR(path.stat().st_mode):
        raise ValueError(f"'{path}' is a device, not a file")
    with path.open("rb") as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise ValueError(f"'{path}' is larger than {most >> 20} MiB")
    return data


def read_text(path: Path, most: int) -> str:
    try:
        return read_bytes(path, most).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise ValueError(f"'{path}' is not UTF-8 text") from None
