"""A constraint that is made before there is a model to compile it for."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from llama._text import read_text
from llama.errors import GrammarError


@dataclass(frozen=True)
class LlamaGrammar:
    """GBNF or a JSON schema. The call that uses it raises GrammarError if it is faulty. Nothing is ever printed."""

    sampler_options: Mapping[str, Any]

    @classmethod
    def from_string(cls, grammar: str, verbose: bool = True) -> Self:
        return cls({"grammar": grammar})

    @classmethod
    def from_file(cls, file: str | os.PathLike[str], verbose: bool = True) -> Self:
        from llama.constraints.limits import MAX_BYTES

        text = read_text(Path(file), MAX_BYTES)
        if not text.strip():
            raise GrammarError(f"the grammar file '{file}' is empty")
        return cls.from_string(text)

    @classmethod
    def from_json_schema(cls, json_schema: str | Mapping[str, Any], verbose: bool = True) -> Self:
        try:
            schema = json.loads(json_schema.removeprefix("\ufeff")) if isinstance(json_schema, str) else json_schema
        except (ValueError, RecursionError) as error:
            raise GrammarError(f"the schema is not valid JSON: {error}") from None
        if not isinstance(schema, (Mapping, bool)):
            raise GrammarError(f"a schema must be a JSON object, not {type(schema).__name__}")
        return cls({"json_schema": schema})

    @classmethod
    def from_response_format(cls, response_format: Mapping[str, Any]) -> Self | None:
        if not isinstance(response_format, Mapping):
            raise TypeError(f"response_format must be a mapping with a type, not {type(response_format).__name__}")
        match dict(response_format):
            case {"type": "text", **rest} if not rest:
                return None
            case {"type": "json_object", **rest} if rest.keys() <= {"schema"}:
                return cls.from_json_schema(rest.get("schema") or {"type": "object"})
            case {"type": "json_schema", "json_schema": {"schema": schema}}:
                return cls.from_json_schema(schema)
        raise ValueError(
            'response_format must be {"type": "text"}, {"type": "json_object"} with or without a "schema", '
            'or {"type": "json_schema", "json_schema": {"schema": ...}}'
        )
