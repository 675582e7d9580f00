"""The flags that make a sampler, for any command that generates."""

import json
import math
import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from llama._sampler_options import MAX_SEED, OPTIONS, STAGE_LETTERS, checked_options, stage_names
from llama._text import read_text
from llama.cli.groups import titled
from llama.cli.options import checked_text
from llama.cli.parsing import UsageError

_LONGEST_FILE = 4 << 20  # No longer grammar or schema would be compiled.
_BIAS = re.compile(r"(\d{1,9})([-+](?:inf|\d*\.?\d+(?:e[-+]?\d+)?))")
_FILE_NAME = re.compile(r".+\.[a-zA-Z]{2,6}")


def _flag(name: str, meaning: str, *spellings: str) -> Any:
    """For one of the sampler's numbers. The library's own check is made before what may be a long download."""
    usual, check, key = OPTIONS[name]

    def callback(value: float | None) -> Any:
        try:
            return None if value is None else check("it", value)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    default = f"the model's, or {usual:g}" if key else f"{usual:g}"
    return Option(*spellings, callback=callback, help=f"{meaning} [default: {default}]")


@titled("Sampling")
def sampler_arguments(
    temperature: Annotated[
        float | None, _flag("temperature", "0 takes the best token.", "--temp", "--temperature")
    ] = None,
    top_k: Annotated[int | None, _flag("top_k", "0 keeps all.")] = None,
    top_p: Annotated[float | None, _flag("top_p", "1 keeps all.")] = None,
    min_p: Annotated[float | None, _flag("min_p", "0 keeps all.")] = None,
    typical_p: Annotated[float | None, _flag("typical_p", "1 keeps all.", "--typical", "--typical-p")] = None,
    top_n_sigma: Annotated[
        float | None, _flag("top_n_sigma", "0 or -1 keeps all.", "--top-n-sigma", "--top-nsigma")
    ] = None,
    xtc_probability: Annotated[float | None, _flag("xtc_probability", "How often to drop the top choices.")] = None,
    xtc_threshold: Annotated[float | None, _flag("xtc_threshold", "The probability that makes one.")] = None,
    dynatemp_range: Annotated[float | None, _flag("dynatemp_range", "How far entropy moves the temperature.")] = None,
    dynatemp_exponent: Annotated[
        float | None, _flag("dynatemp_exponent", "How late it does.", "--dynatemp-exp")
    ] = None,
    repeat_penalty: Annotated[float | None, _flag("repeat_penalty", "1 is none.")] = None,
    frequency_penalty: Annotated[float | None, _flag("frequency_penalty", "0 is none.")] = None,
    presence_penalty: Annotated[float | None, _flag("presence_penalty", "0 is none.")] = None,
    penalty_last_n: Annotated[
        int | None, _flag("penalty_last_n", "The tokens that penalties look back on. -1: all.", "--repeat-last-n")
    ] = None,
    dry_multiplier: Annotated[float | None, _flag("dry_multiplier", "The penalty for lengthening a repeat.")] = None,
    dry_base: Annotated[float | None, _flag("dry_base", "How it grows with each token.")] = None,
    dry_allowed_length: Annotated[int | None, _flag("dry_allowed_length", "The longest repeat that is free.")] = None,
    dry_penalty_last_n: Annotated[int | None, _flag("dry_penalty_last_n", "How far DRY looks back. -1: all.")] = None,
    dry_sequence_breaker: Annotated[
        list[str] | None, Option(help='Text that ends a repeat, in place of \\n : " and *, or none. Repeatable.')
    ] = None,
    mirostat: Annotated[int | None, _flag("mirostat", "Choose by Mirostat 1 or 2.")] = None,
    mirostat_tau: Annotated[float | None, _flag("mirostat_tau", "The surprise it aims for.", "--mirostat-ent")] = None,
    mirostat_eta: Annotated[float | None, _flag("mirostat_eta", "How fast it corrects.", "--mirostat-lr")] = None,
    adaptive_target: Annotated[float, Option(help="Favour tokens of about this probability. -1: do not.")] = -1,
    adaptive_decay: Annotated[float | None, _flag("adaptive_decay", "How long that remembers.")] = None,
    logit_bias: Annotated[
        list[str] | None, Option("-l", "--logit-bias", metavar="ID+BIAS", help="Such as 15043-1.5. Repeatable.")
    ] = None,
    ignore_eos: Annotated[bool, Option("--ignore-eos", help="Never choose a token that ends the reply.")] = False,
    samplers: Annotated[str | None, Option(metavar="NAMES", help="The stages in order: 'top_k;temperature'.")] = None,
    letters: Annotated[
        str | None, Option("--sampler-seq", "--sampling-seq", metavar="LETTERS", help="The same, such as edskypmxt.")
    ] = None,
    grammar: Annotated[str | None, Option(callback=checked_text, help="GBNF that the reply must match.")] = None,
    grammar_file: Annotated[Path | None, Option(metavar="FILE", help="A file that holds it.")] = None,
    json_schema: Annotated[
        str | None, Option("-j", "--json-schema", callback=checked_text, help="A JSON schema that it must satisfy.")
    ] = None,
    json_schema_file: Annotated[
        Path | None, Option("-jf", "--json-schema-file", metavar="FILE", help="A file that holds it.")
    ] = None,
    regex: Annotated[str | None, Option(callback=checked_text, help="A regular expression that it must match.")] = None,
    seed: Annotated[int, Option("-s", "--seed", min=-1, max=MAX_SEED, help="-1: a random one.")] = -1,
) -> dict[str, Any]:
    arguments = {name: value for name, value in locals().items() if name in OPTIONS}
    arguments |= {
        "dry_sequence_breakers": dry_sequence_breaker and _breakers(dry_sequence_breaker),
        "adaptive_target": None if adaptive_target < 0 else adaptive_target,
        "logit_bias": logit_bias and _biases(logit_bias),
        "order": _order(samplers, letters),
        "seed": None if seed == -1 else seed,
    }
    try:
        options = checked_options({name: value for name, value in arguments.items() if value is not None})
    except ValueError as error:
        raise UsageError(str(error)) from None

    if sum(each is not None for each in (grammar, grammar_file, json_schema, json_schema_file, regex)) > 1:
        raise UsageError("give only one of --grammar, --grammar-file, --json-schema, --json-schema-file and --regex")
    _check_text_and_file(grammar, grammar_file, "--grammar", sign="::=")
    _check_text_and_file(json_schema, json_schema_file, "--json-schema", sign="{")
    if json_schema is not None:
        options["json_schema"] = _schema(json_schema, "--json-schema", UsageError)
    if json_schema_file is not None:
        options["json_schema"] = _schema(read_text(json_schema_file, _LONGEST_FILE), str(json_schema_file), ValueError)
    if grammar_file is not None:
        grammar = read_text(grammar_file, _LONGEST_FILE)
    return options | {"grammar": grammar, "regex": regex}


def _check_text_and_file(text: str | None, file: Path | None, flag: str, *, sign: str) -> None:
    """Each is easily given to the other's flag. The text holds `sign`, and a file's name hardly does."""
    if text and sign not in text and text not in ("true", "false") and (_FILE_NAME.fullmatch(text) or _exists(text)):
        raise UsageError(f"{flag} takes the text itself: for a file, use {flag}-file {shlex.quote(text)}")
    if file and sign in str(file) and not _exists(file):
        raise UsageError(f"{flag}-file takes the name of a file: for the text itself, use {flag}")


def _exists(name: str | Path) -> bool:
    return os.path.exists(name)  # noqa: PTH110 (Path's raises for a name that is too long)


def _breakers(texts: list[str]) -> list[str]:
    """The word none drops those before it. A shell makes a line break hard to type, so \\n is one."""
    breakers: list[str] = []
    for text in texts:
        breakers = [] if text == "none" else [*breakers, checked_text(text).replace("\\n", "\n")]
    return breakers


def _biases(texts: list[str]) -> dict[int, float]:
    biases: dict[int, float] = {}
    for text in texts:
        if not (match := _BIAS.fullmatch(text)) or float(match[2]) == math.inf:
            raise UsageError(f"--logit-bias takes an id and a signed bias, such as 15043+1 or 15043-inf, not {text!r}")
        biases[int(match[1])] = biases.get(int(match[1]), 0) + float(match[2])
    return biases


def _order(names: str | None, letters: str | None) -> list[str] | None:
    if letters is None:
        return None if names is None else stage_names(names)
    if names is not None:
        raise UsageError("give the order with --samplers or with --sampler-seq, not both")
    if not set(letters) <= STAGE_LETTERS.keys():
        raise UsageError(f"--sampler-seq takes letters from {''.join(STAGE_LETTERS)}, not {letters!r}")
    return stage_names(";".join(STAGE_LETTERS[letter] for letter in letters))


def _schema(text: str, origin: str, refusal: type[Exception]) -> Any:
    try:
        schema = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise refusal(f"{origin} is not valid JSON: {error}") from None
    if not isinstance(schema, (dict, bool)):
        raise refusal(f"{origin} must hold a JSON object")
    return schema
