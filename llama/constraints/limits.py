"""What llguidance would take and then enforce only loosely, compile for minutes, or overflow its stack on."""

from collections.abc import Callable

from llama.constraints.subschemas import DEFINITIONS, Schema, children, pointer, referent, walk
from llama.errors import GrammarError

MAX_BYTES = 4 << 20
MAX_DEPTH = 120  # Of objects and arrays in a schema's text.
MAX_CHAIN = 400  # Of schemas, each within the last or referred to by it.
MAX_OPTIONAL = 2000  # Properties of one object.
MAX_REQUIRED = 2000  # Properties of one object.
MAX_JOINED = 500  # Parts of one allOf, with those of any allOf among them.
MAX_KEY_PATTERNS = 100  # In one patternProperties.
MAX_REPETITIONS = 5000  # In one regular expression, which may have as many groups.
MAX_EXACT = 2**53 - 1  # Numbers are held as doubles.

BOUNDS = {"minimum": -1, "exclusiveMinimum": -1, "maximum": 1, "exclusiveMaximum": 1}


def refusal(path: str, reason: str) -> GrammarError:
    return GrammarError(f"{path} in the JSON schema cannot be enforced: {reason}")


def regex_fault(pattern: str) -> str | None:
    if pattern.count("(") > MAX_REPETITIONS:  # One with an empty branch is as costly as a repetition.
        return f"it has more than {MAX_REPETITIONS} groups"
    count = sum(map(pattern.count, "?*{"))
    return f"it has more than {MAX_REPETITIONS} repetitions" if count > MAX_REPETITIONS else None


def check_sizes(root: Schema) -> None:
    """It stops at the first that is too large, so it comes before anything else that walks the schema."""
    parts = _check_keywords(root, _size_fault)
    # Where a reference by name or address leads is not worked out here, so it might be through every schema.
    is_opaque = any(not f"{schema.get('$ref', '#')}/".startswith("#/") for schema in parts)
    if (len(parts) if is_opaque else _longest_chain(root)) > MAX_CHAIN:
        raise refusal("#", f"its references lead more than {MAX_CHAIN} schemas deep" + ", or may" * is_opaque)


def check_strictness(root: Schema) -> None:
    _check_keywords(root, _looseness)


def _check_keywords(root: Schema, fault_of: Callable[[Schema, str, object], str | None]) -> list[Schema]:
    """Returns the schemas that it has checked."""
    parts = []
    for path, schema in walk(root):
        parts.append(schema)
        for keyword, value in schema.items():
            if reason := fault_of(schema, keyword, value):
                raise refusal(pointer(path, keyword), reason)
    return parts


def _size_fault(schema: Schema, keyword: str, value: object) -> str | None:
    match keyword, value:
        case "properties", dict(properties) if len(properties) > _n_required(schema) + MAX_OPTIONAL:
            return f"more than {MAX_OPTIONAL} are optional"
        case "required", list(names) if len(names) > MAX_REQUIRED:
            return f"more than {MAX_REQUIRED} are required"
        case "allOf", list() if _n_joined(schema) > MAX_JOINED:
            return f"it joins more than {MAX_JOINED} schemas"
        case "patternProperties", dict(patterns) if len(patterns) > MAX_KEY_PATTERNS:
            return f"it has more than {MAX_KEY_PATTERNS} patterns"
        case "pattern", str(pattern):
            return regex_fault(pattern)
        case "patternProperties", dict(patterns):
            return next(filter(None, map(regex_fault, patterns)), None)
    return None


def _looseness(schema: Schema, keyword: str, value: object) -> str | None:
    if keyword == "minProperties" and isinstance(value, int) and value > _n_required(schema) + 1:
        return "nothing keeps properties that are not required from repeating"
    if keyword in ("const", "enum", "multipleOf", *BOUNDS) and not _is_exact(value):
        return "integers are exact only below 2^53"
    return None


def _n_required(schema: Schema) -> int:
    return len(names) if isinstance(names := schema.get("required"), list) else 0


def _n_joined(schema: object) -> int:
    parts = schema.get("allOf") if isinstance(schema, dict) else None
    return sum(map(_n_joined, parts)) if isinstance(parts, list) and parts else 1


def _is_exact(value: object) -> bool:
    if isinstance(value, (list, dict)):
        return all(map(_is_exact, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, int) or abs(value) <= MAX_EXACT


def _longest_chain(root: Schema) -> int:
    """It counts no further than the limit. A reference back to a schema that the chain has passed ends it."""
    lengths: dict[int, int] = {}
    pending = [(root, 1, False)]
    while pending:
        schema, depth, is_explored = pending.pop()
        if id(schema) in lengths and not is_explored:
            continue
        if depth > MAX_CHAIN:
            return depth
        below = [child for _, child in children(schema, skipped=DEFINITIONS)]
        if (target := referent(schema, root)) is not None:
            below.append(target)
        if is_explored:
            lengths[id(schema)] = 1 + max((lengths[id(child)] for child in below), default=0)
        else:
            lengths[id(schema)] = 0
            pending += [(schema, depth, True), *((child, depth + 1, False) for child in reversed(below))]
    return lengths[id(root)]
