"""The flags that say how a conversation is laid out, and how much the model thinks."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from llama._text import read_text
from llama.chat.calls import ChatOptions
from llama.cli.groups import titled
from llama.cli.options import checked_text
from llama.cli.parsing import UsageError

_LONGEST_TEMPLATE = 1 << 20  # The sandbox's own limit. To import that would load Jinja for every command.


@titled("Chat")
def chat_options(
    reasoning: Annotated[
        Literal["on", "off", "auto"], Option("-rea", "--reasoning", help="Whether to think. auto: as the model likes.")
    ] = "auto",
    reasoning_budget: Annotated[
        int, Option(min=-1, max=sys.maxsize, help="The most tokens to think for. -1: no limit.")
    ] = -1,
    reasoning_budget_message: Annotated[
        str | None, Option(callback=checked_text, help="What to end the reasoning with when they are spent.")
    ] = None,
    reasoning_effort: Annotated[
        str | None, Option(metavar="LEVEL", callback=checked_text, help="Such as low, for a template that takes it.")
    ] = None,
    chat_template: Annotated[
        str | None, Option(metavar="JINJA", callback=checked_text, help="A template in place of the model's own.")
    ] = None,
    chat_template_file: Annotated[Path | None, Option(metavar="FILE", help="A file that holds it.")] = None,
    chat_template_kwargs: Annotated[
        str | None, Option(metavar="JSON", callback=checked_text, help="An object of variables for the template.")
    ] = None,
    jinja: Annotated[bool, Option("--jinja", hidden=True)] = False,  # llama.cpp's users type it, and it is always so.
) -> ChatOptions:
    """Only what was given."""
    options = ChatOptions()
    if reasoning != "auto":
        options["thinking"] = reasoning == "on"
    if reasoning_budget != -1:
        options["thinking_budget"] = reasoning_budget
    if reasoning_budget_message is not None:
        options["thinking_budget_message"] = reasoning_budget_message
    variables = {} if chat_template_kwargs is None else _variables(chat_template_kwargs)
    if reasoning_effort not in (None, "default"):
        variables["reasoning_effort"] = reasoning_effort
    if variables:
        options["template_options"] = variables
    if chat_template is not None and chat_template_file is not None:
        raise UsageError("give the template with --chat-template or with --chat-template-file, not both")
    if chat_template is not None and "{" not in chat_template:
        raise UsageError(f"--chat-template takes Jinja, not {chat_template!r}: for a file, use --chat-template-file")
    if chat_template_file is not None:
        chat_template = read_text(chat_template_file, _LONGEST_TEMPLATE)
    if chat_template is not None:
        options["chat_template"] = chat_template
    return options


def _variables(text: str) -> dict[str, Any]:
    try:
        variables = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--chat-template-kwargs is not valid JSON: {error}") from None
    if not isinstance(variables, dict):
        raise UsageError("--chat-template-kwargs must hold a JSON object")
    return variables
