"""Taking a tool's JSON Schema apart, for the notations that are not JSON."""

import json
from collections.abc import Mapping
from typing import Any

from llama._json_schema import FREE_FORMATS, pointed_at

Schema = dict[str, Any]

_KEYWORDS_OF = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "array": {"items", "prefixItems", "additionalItems", "minItems", "maxItems"},
    "object": {"properties", "required", "additionalProperties", "patternProperties", "minProperties", "maxProperties"},
}
_ON_NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
# In a schema that has been checked, no other keyword asks for anything.
_KEYWORDS = {"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}.union(_ON_NUMBERS, *_KEYWORDS_OF.values())
_MAPS_OF_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}
_VALUES = {"const", "enum", "default", "examples"}
_KINDS = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def kind_of(value: object) -> str:
    return _KINDS.get(type(value), "null")


def rewritten(schema: Any, *, root: str = "#") -> Any:
    """A copy in which OpenAPI's `nullable` is said in JSON Schema, and references start from `root`."""
    if isinstance(schema, (list, tuple)):
        return [rewritten(item, root=root) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    copy: Schema = {}
    for key, value in schema.items():
        if key in _MAPS_OF_SCHEMAS and isinstance(value, Mapping):
            copy[key] = {name: rewritten(item, root=root) for name, item in value.items()}
        elif key == "$ref" and isinstance(value, str) and value.startswith("#"):
            copy[key] = root + value[1:]
        else:
            copy[key] = value if key in _VALUES else rewritten(value, root=root)
    return {"anyOf": [copy, {"type": "null"}]} if copy.pop("nullable", False) is True else copy


def standalone(part: Schema, root: Schema) -> Schema:
    """A part of `root` as a schema of its own."""
    if '"$ref"' not in json.dumps(part):
        return part
    unnamed = {key: value for key, value in root.items() if key not in ("$id", "id", "$schema")}
    moved: Schema = rewritten({**part, "$defs": {"root": unnamed}}, root="#/$defs/root")
    return moved


def branches(schema: object, root: Schema) -> list[Schema]:
    """Alternatives that together allow what the schema does, each with no annotations and one type where it has any."""
    found: list[Schema] = []
    pending, followed = [schema], set()
    while pending:
        item = pending.pop()
        if item is False:
            continue
        stated = item.items() if isinstance(item, dict) else ()
        bare = {key: value for key, value in stated if key in _KEYWORDS}
        if bare.get("format") in FREE_FORMATS:
            del bare["format"]
        if bare.keys() == {"$ref"} and (target := pointed_at(bare["$ref"], root)) is not None:
            if bare["$ref"] not in followed:
                followed.add(bare["$ref"])
                pending.append(target)
        elif bare.keys() == {"anyOf"} and isinstance(bare["anyOf"], list):
            pending += reversed(bare["anyOf"])
        elif bare.keys() == {"allOf"} and isinstance(bare["allOf"], list) and len(bare["allOf"]) == 1:
            pending += bare["allOf"]
        else:
            found += _by_type(bare)
    return found


def is_simple(branch: Schema, kind: str, *keywords: str) -> bool:
    """Whether it has this type, and says no more than these keywords can."""
    return branch.get("type") == kind and branch.keys() <= {"type", *keywords}


def is_plain_string(branch: Schema) -> bool:
    """Whether it can be enforced on text that is not JSON."""
    return is_simple(branch, "string", "minLength", "maxLength") or is_simple(branch, "string", "enum")


def members(branch: Schema) -> Schema:
    """The schema of each property that an object names, if only as required."""
    properties: Schema = branch.get("properties", {})
    others = {
        key: branch.get("additionalProperties", {}) for key in branch.get("required", ()) if key not in properties
    }
    return {key: schema for key, schema in (properties | others).items() if schema is not False}


def unnamed_members(branch: Schema) -> object:
    """The schema of any other property. As in JSON answers, an object that lists its own has none unless it asks."""
    return branch.get("additionalProperties", "properties" not in branch)


def _by_type(schema: Schema) -> list[Schema]:
    if "const" in schema and "enum" not in schema:
        schema = {"enum" if key == "const" else key: [item] if key == "const" else item for key, item in schema.items()}
    values = schema.get("enum") if isinstance(schema.get("enum"), list) else None
    kinds = schema.get("type") or list(dict.fromkeys(map(kind_of, values or ())))
    if not kinds or not isinstance(kinds, (str, list)):
        return [schema]
    typed = []
    for kind in [kinds] if isinstance(kinds, str) else kinds:
        foreign = {keyword for other, keywords in _KEYWORDS_OF.items() if other != kind for keyword in keywords}
        branch = {key: value for key, value in schema.items() if key not in foreign} | {"type": kind}
        if values is not None:
            alike = {"integer", "number"} if kind in ("integer", "number") else {str(kind)}
            branch["enum"] = [value for value in values if kind_of(value) in alike]
        if branch.get("enum", True):
            typed.append(branch)
    return typed
