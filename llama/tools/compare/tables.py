"""A TOML file's tables, read so that each mistake names its key."""

import difflib
import stat
import tomllib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from llama._arguments import INT32_MAX, integer
from llama.convert.files import expand_home

MAX_FILE_BYTES = 1 << 20
_KINDS = {str: "a string", bool: "true or false", int: "a whole number", list: "a list", dict: "a table"}
_Content = TypeVar("_Content")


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

    def file(self, key: str, name: str, read: Callable[[Path, int], _Content], most: int) -> _Content:
        """What is in a file that `key` names."""
        path = self.path(name)
        try:
            return read(path, most)
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise ValueError(f"{self.prefix}{key}: cannot read '{path}': {reason}") from None

    def table(self, key: str) -> "Table":
        return Table(self.get(key, dict, {}), self.folder, f"{self.prefix}{key}.")

    def named_tables(self, key: str, most: int) -> Iterator[tuple[str, "Table"]]:
        group = self.table(key)
        if len(group.values) > most:
            raise ValueError(f"there are {len(group.values)} {key}, and the limit is {most}")
        for name in group.values:
            if not name.strip() or not name.isprintable():  # It is a cell of the report.
                raise ValueError(f"each of the {key} needs a name that can be printed on one line, unlike {name!r}")
        return ((name, group.table(name)) for name in group.values)


def read_bytes(path: Path, most: int) -> bytes:
    if stat.S_ISCHR(path.stat().st_mode):
        raise ValueError("it is a device, not a file")
    with path.open("rb") as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise ValueError(f"it is larger than {most >> 20} MiB")
    return data


def read_text(path: Path, most: int) -> str:
    try:
        return read_bytes(path, most).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
