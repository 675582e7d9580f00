"""Edits to a schema before it is compiled. Whatever satisfies the edited one also satisfies the user's."""

from llama._json_schema import FREE_FORMATS
from llama.constraints.limits import BOUNDS, MAX_EXACT
from llama.constraints.subschemas import COMBINERS, DEFINITIONS, HOLDERS, Schema, children, referent, subschemas

# llguidance's formats also allow the year 0, a 29th of February in any year and a 60th second, which parsers refuse.
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_DATE = f"({_YEAR}-((0[13-9]|1[012])-..|02-([01].|2[0-8]))|([0-9][0-9]{_FOURTH}|{_FOURTH}00)-02-29)"
_REAL_MOMENTS = {"date": f"^{_DATE}$", "time": "^..:..:[0-5]", "date-time": f"^{_DATE}...:..:[0-5]"}
_UUID_VERSIONS = {f"uuid{n}": f"^.{{14}}{n}.{{4}}[89abAB]" for n in range(1, 9)}  # Pydantic's, which llguidance lacks.
_FORMAT_PATTERNS = _REAL_MOMENTS | _UUID_VERSIONS
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_JOINING = COMBINERS | {"$ref", "const", "enum"}
_SHAPING = _JOINING | HOLDERS - DEFINITIONS | {"required", "minProperties"}


def make_enforceable(root: Schema) -> None:
    """Rewords what llguidance would refuse without need, or enforce too loosely."""
    for _, schema in subschemas(root):
        if schema.get("uniqueItems") is False:
            del schema["uniqueItems"]
        if schema.get("format") in FREE_FORMATS:
            del schema["format"]
        if (name := str(schema.get("format"))) in _FORMAT_PATTERNS and isinstance(schema.get("allOf", []), list):
            schema["format"] = "uuid" if name in _UUID_VERSIONS else name
            schema.setdefault("allOf", []).append({"pattern": _FORMAT_PATTERNS[name]})
        for keyword in _COUNTS:
            if isinstance(count := schema.get(keyword), float) and count.is_integer():
                schema[keyword] = int(count)
        for keyword, sign in BOUNDS.items():
            if isinstance(bound := schema.get(keyword), (int, float)) and bound * sign > MAX_EXACT:
                schema[keyword] = MAX_EXACT * sign


def require_tags(root: Schema) -> None:
    """Pydantic tells the branches of a union apart by a tag, even one that has a default and so is not required."""
    for _, schema in subschemas(root):
        match schema:
            case {"oneOf": _, "discriminator": {"propertyName": str(tag)}} if "required" not in schema:
                schema["required"] = [tag]


def close_objects(root: Schema) -> None:
    """An object that lists its properties gets no others unless it asks. Models would invent some."""
    joined = _joined(root)
    for _, schema in subschemas(root):
        if id(schema) in joined or not isinstance(properties := schema.get("properties"), dict):
            continue
        schema.setdefault("type", "object")
        match schema.get("required", []), schema.get("minProperties", 0):  # An unused definition may hold anything.
            case list(required), int(least) if set(map(str, required)) <= set(properties) and least <= len(properties):
                schema.setdefault("additionalProperties", False)


def _joined(root: Schema) -> set[int]:
    """The schemas that describe a value together with another, whose properties they must leave room for."""
    everything = [schema for _, schema in subschemas(root)]
    pending = [
        schema
        for schema in everything
        if (schema.keys() & _JOINING and len(schema.keys() & _SHAPING) > 1)
        or (isinstance(parts := schema.get("allOf"), list) and len(parts) > 1)
    ]
    pending += [schema for schema in everything if "properties" in schema and "patternProperties" in schema]
    joined: set[int] = set()
    while pending:
        if id(schema := pending.pop()) in joined:
            continue
        joined.add(id(schema))
        pending += [child for _, child in children(schema, skipped=DEFINITIONS)]
        if "$ref" in schema:
            if (target := referent(schema, root)) is None:
                return set(map(id, everything))
            pending.append(target)
    return joined
