"""From a JSON schema, or a Pydantic model, to the body of a Lark rule."""

import bisect
import functools
import json
import typing
from collections.abc import Mapping

from llama.constraints.guidance import fault_of
from llama.constraints.limits import MAX_BYTES, MAX_DEPTH, check_sizes, check_strictness, refusal
from llama.constraints.mistakes import check_mistakes
from llama.constraints.narrowing import close_objects, make_enforceable, require_tags
from llama.constraints.subschemas import DEFINITIONS, HOLDERS, Schema, pointer, subschemas
from llama.errors import GrammarError

# Bounded, or a model that is kept from what it would say may write spaces for ever.
_WHITESPACE = r"\x20|\n[\x20\t]{0,40}"
_NAMES = {"$id", "id", "$anchor", "$schema"}  # References may need them.
_TOO_DEEP = f"it nests more than {MAX_DEPTH} deep"


def lark_json(schema: object) -> str:
    """Raises a GrammarError that names the path of a keyword which cannot be enforced."""
    return _compiled(_as_text(schema))


def checked_schema(schema: object) -> Schema:
    """The schema as plain data, if it can be enforced."""
    text = _as_text(schema)
    _compiled(text)
    plain: Schema = json.loads(text)
    return plain


def _as_text(schema: object) -> str:
    if isinstance(schema, str):
        try:
            schema = json.loads(schema.removeprefix("\ufeff"))
        except RecursionError:
            raise GrammarError(f"the JSON schema cannot be read: {_TOO_DEEP}") from None
        except ValueError as error:
            raise GrammarError(f"the JSON schema is not valid JSON: {error}") from None
    elif isinstance(schema, type) and hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema()
    elif hasattr(schema, "core_schema") and hasattr(schema, "json_schema"):  # Pydantic's TypeAdapter
        schema = schema.json_schema()
    if schema is False:
        raise refusal("#", "no value satisfies false")
    if schema is not True and not isinstance(schema, Mapping):
        raise TypeError(
            f"a JSON schema must be a dict, its text, a Pydantic model or a TypeAdapter, not {_named(schema)}"
        )
    try:
        text = json.dumps(_plain({} if schema is True else schema, MAX_DEPTH), allow_nan=False, ensure_ascii=False)
        size = len(text.encode())
    except (TypeError, ValueError) as error:
        raise GrammarError(f"the JSON schema cannot be read: {error}") from None
    if size > MAX_BYTES:
        raise GrammarError(f"the JSON schema has {size} bytes, and the limit is {MAX_BYTES}")
    return text


def _named(mistake: object) -> str:
    if isinstance(mistake, type) or typing.get_origin(mistake):
        name = mistake.__name__ if isinstance(mistake, type) else str(mistake)
        return f"the type {name}: give pydantic.TypeAdapter({name})"
    return type(mistake).__name__ + ": give the class, and not an instance" * hasattr(mistake, "model_json_schema")


def _plain(value: object, levels_left: int) -> object:
    if not isinstance(value, (Mapping, list, tuple)):
        return value
    if levels_left == 0:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, Mapping):
        return {key: _plain(item, levels_left - 1) for key, item in value.items()}
    return [_plain(item, levels_left - 1) for item in value]


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> str:
    loose = json.loads(text)
    check_sizes(loose)
    check_mistakes(loose)

    # Whether the branches of a oneOf exclude each other must be shown before their objects are closed.
    make_enforceable(loose)
    check_sizes(loose)  # Formats have become parts of an allOf.
    check_strictness(loose)
    require_tags(loose)
    _check(loose)

    schema = json.loads(text)
    make_enforceable(schema)
    close_objects(schema)
    require_tags(schema)
    return _body(schema) if fault_of(_body(schema)) is None else _body(loose)


def _body(schema: Schema, *, one_of_is_any_of: bool = False) -> str:
    options = {"whitespace_pattern": _WHITESPACE, "coerce_one_of": one_of_is_any_of}
    return "%json " + json.dumps(schema | {"x-guidance": options})


def _check(schema: Schema) -> None:
    """llguidance does not say where a fault is, so keywords are taken out until it goes away."""
    if (reason := fault_of(_body(schema))) is None:
        return
    places = [(index, keyword) for index, (_, part) in enumerate(subschemas(schema)) for keyword in part][::-1]
    if blames_one_of := fault_of(_body(schema, one_of_is_any_of=True)) is None:
        places = [place for place in places if place[1] == "oneOf"]
    else:
        places = [place for place in places if place[1] not in _NAMES | DEFINITIONS]
        places.sort(key=lambda place: (place[1] in HOLDERS, place[1] in ("type", "required")))  # Others rely on these.

    def fault_without(count: int) -> str | None:
        copy = json.loads(json.dumps(schema))
        parts = subschemas(copy)
        for index, keyword in places[:count]:
            value = parts[index][1].pop(keyword)
            if blames_one_of:
                parts[index][1]["anyOf"] = value
        return fault_of(_body(copy, one_of_is_any_of=not blames_one_of))

    count = bisect.bisect_left(range(len(places) + 1), True, key=lambda count: fault_without(count) is None)
    if not 0 < count <= len(places):
        raise refusal("#", reason)
    index, keyword = places[count - 1]
    path = pointer(subschemas(schema)[index][0], keyword)
    if blames_one_of:
        raise refusal(path, "a value may fit several of its branches, as anyOf would allow")
    raise refusal(path, fault_without(count - 1) or reason)
