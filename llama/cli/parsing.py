"""How every command reads its flags, and describes them in help and in errors."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from llama.cli.needless import NEEDLESS

_SHORT_FLAG_WITH_NUMBER = re.compile(r"-[a-z]-?\d[\d.,]*")

# A later setting overrides an earlier one, but a later input would leave the earlier one unread.
_INPUT_FLAGS = frozenset(
    {"--file", "--imatrix", "--calibrate", "--grammar-file", "--json-schema-file", "--chat-template-file"}
)

# typer's names for the kinds of value, and its notation for their ranges.
_KIND = re.compile(r" <(?:list\[)?([^ \]>]+)\]?(?: range)?>")
_RANGE = re.compile(r"(?:; |(?<=\[))(?:[-+.\de]+<=)?x[<>]=[-+.\de]+")
_PLACEHOLDERS = {"int": "N", "float": "X", "str": "TEXT"}

# pydantic's kinds of fault.
_FAULTS = {
    "int_parsing": "{input!r} is not a whole number",
    "int_parsing_size": "the number is too long",
    "float_parsing": "{input!r} is not a number",
    "greater_than_equal": "it must be at least {ge:.20g}, not {input}",
    "less_than_equal": "it must be at most {le:.20g}, not {input}",
    "value_error": "{error}",
}


class UsageError(typer.TyperException):
    """The command line is wrong, whatever the model and the files may hold."""

    exit_code = 2


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        n_own = next((i for i, word in enumerate(args) if not word.startswith("-")), len(args))
        _sort_words(args[:n_own], _flags(self.get_params(ctx)))
        return super().parse_args(ctx, args)


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = _flags(self.get_params(ctx))
        options, arguments = _sort_words(args, flags)
        _refuse_repeated_inputs(options, flags, self.params)
        takes_arguments = not all(isinstance(param, TyperOption) for param in self.params)
        if arguments and not takes_arguments and set(options).isdisjoint(ctx.help_option_names):
            advice = ": give the model with -m" * ("--model" in flags)
            advice += ", and the text with -p, in quotes" * ("--prompt" in flags)
            raise UsageError(f"unexpected argument {arguments[0]!r}{advice}")
        try:
            return super().parse_args(ctx, [*options, "--", *arguments])
        except typer.BadParameter as error:
            error.message = _plain_fault(error)
            raise

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        titles = getattr(self.callback, "titles", {})
        for param in self.get_params(ctx):
            if record := param.get_help_record(ctx):
                is_option = isinstance(param, TyperOption)
                names = _KIND.sub(_placeholder if is_option else _choices, record[0])
                meaning = _RANGE.sub("", record[1]).replace("[; ", "[").removesuffix("[]").rstrip()
                title = titles.get(param.name, "Options") if is_option else "Arguments"
                sections.setdefault(title, []).append((names, meaning))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _flags(params: Iterable[object]) -> dict[str, bool]:
    """Each spelling of each flag, and whether it takes a value."""
    options = [param for param in params if isinstance(param, TyperOption)]
    return {name: not (each.is_flag or each.count) for each in options for name in [*each.opts, *each.secondary_opts]}


def _sort_words(args: list[str], flags: dict[str, bool]) -> tuple[list[str], list[str]]:
    """The flags with their values, and the other words. Left to itself, typer would read -prompt as -p rompt."""
    options: list[str] = []
    arguments: list[str] = []
    words = iter(args)
    for word in words:
        name, equals, attached = word.partition("=")
        if word == "--":
            arguments += words
        elif word == "-" or not word.startswith("-"):
            arguments.append(word)
        elif flags.get(name):
            if (value := attached if equals else next(words, None)) is None:
                raise UsageError(f"{name} needs a value")
            options += [name, value]
        elif name in flags:
            if equals:
                raise UsageError(f"{name} takes no value")
            options.append(name)
        elif flags.get(word[:2]) and _SHORT_FLAG_WITH_NUMBER.fullmatch(word):
            options += [word[:2], word[2:]]
        else:
            raise _unknown(name, list(words), flags)
    return options, arguments


def _unknown(name: str, later: list[str], flags: dict[str, bool]) -> UsageError:
    """A command line of llama.cpp's is told of all that it must lose, and not of one flag a try."""
    if name in NEEDLESS and ("--ctx-size" in flags or "-ngl" in flags):
        names = dict.fromkeys(word for word in [name, *later] if word in NEEDLESS and word not in flags)
        return UsageError(f"leave out {'; '.join(f'{each}, since {NEEDLESS[each]}' for each in names)}")
    close = get_close_matches(name, [flag for flag in flags if len(flag) > 2], n=1, cutoff=0.75)
    return UsageError(f"No such option: {name}" + (f". Did you mean {close[0]}?" if close else ""))


def _refuse_repeated_inputs(options: list[str], flags: dict[str, bool], params: Iterable[object]) -> None:
    words = iter(options)
    given = [(name, next(words)) for name in words if flags[name]]
    for param in params:
        names = param.opts if isinstance(param, TyperOption) and not param.multiple else []
        if _INPUT_FLAGS.intersection(names) and len({value for name, value in given if name in names}) > 1:
            raise UsageError(f"{' or '.join(names)} takes one file, and was given several")


def _plain_fault(error: typer.BadParameter) -> str:
    if list_faults := getattr(error.__cause__, "errors", None):
        fault = list_faults()[0]
        if wording := _FAULTS.get(fault["type"]):
            return wording.format(input=fault["input"], **fault.get("ctx", {}))
    return error.message


def _choices(kind: re.Match[str]) -> str:
    return f" {kind[1]}" if "|" in kind[1] else ""


def _placeholder(kind: re.Match[str]) -> str:
    return _choices(kind) or f" {_PLACEHOLDERS.get(kind[1], kind[1].upper())}"
