"""Finding one's way in a JSON schema."""

from collections.abc import Iterator
from typing import Any

from llama._json_schema import pointed_at

Schema = dict[str, Any]

DEFINITIONS = frozenset({"$defs", "definitions"})
COMBINERS = frozenset({"allOf", "anyOf", "oneOf"})
_MAPS = DEFINITIONS | {"properties", "patternProperties"}
HOLDERS = _MAPS | COMBINERS | {"items", "prefixItems", "additionalItems", "additionalProperties"}


def pointer(path: str, key: object) -> str:
    return f"{path}/{str(key).replace('~', '~0').replace('/', '~1')}"


def children(schema: Schema, path: str = "#", skipped: frozenset[str] = frozenset()) -> Iterator[tuple[str, Schema]]:
    """The schemas directly within one, and their paths. True and false are left out."""
    for keyword, value in schema.items():
        if keyword not in HOLDERS or keyword in skipped:
            continue
        here = pointer(path, keyword)
        if isinstance(value, list):
            found = [(pointer(here, index), item) for index, item in enumerate(value)]
        elif keyword in _MAPS and isinstance(value, dict):
            found = [(pointer(here, name), item) for name, item in value.items()]
        else:
            found = [(here, value)]
        yield from ((place, item) for place, item in found if isinstance(item, dict))


def walk(root: Schema, skipped: frozenset[str] = frozenset()) -> Iterator[tuple[str, Schema]]:
    """The schema, all within it, and whatever else of it they refer to, in the order of the text."""
    seen: set[int] = set()
    pending, referred = [("#", root)], list[tuple[str, Schema]]()
    while pending or referred:
        path, schema = (pending or referred).pop()
        if id(schema) not in seen:
            seen.add(id(schema))
            yield path, schema
            pending += reversed(list(children(schema, path, skipped)))
            if (target := referent(schema, root)) is not None:
                referred.append((schema["$ref"], target))


def subschemas(root: Schema, skipped: frozenset[str] = frozenset()) -> list[tuple[str, Schema]]:
    """A whole walk, for those who then edit what it found."""
    return list(walk(root, skipped))


def referent(schema: Schema, root: Schema) -> Schema | None:
    """What its `$ref` points to, if that is a path from the root."""
    target = pointed_at(schema.get("$ref"), root)
    return target if isinstance(target, dict) else None
