"""What tools and constraints both know of JSON Schema. Unlike `constraints`, it does not load llguidance."""

import re
from typing import Any
from urllib.parse import unquote

# They say what a string is for, not what it holds.
FREE_FORMATS = ("binary", "password", "path", "file-path", "directory-path")
_INDEX = re.compile("0|[1-9][0-9]{0,17}")


def pointed_at(reference: object, root: dict[str, Any]) -> object:
    """What a `$ref` stands for. None unless it is a path from the root that leads somewhere."""
    if not isinstance(reference, str) or not f"{reference}/".startswith("#/"):
        return None
    target: object = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            target = target[int(step)] if _INDEX.fullmatch(step) and int(step) < len(target) else None
        else:
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return target
