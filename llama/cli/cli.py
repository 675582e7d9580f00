"""`llama cli`: one answer, or a conversation."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from llama._text import read_text
from llama.adapter import Adapter
from llama.chat.calls import ChatOptions
from llama.cli import options
from llama.cli.attaching import attached_files, projector_arguments
from llama.cli.calling import check_tool_flags, tool_runner
from llama.cli.chatting import chat_options
from llama.cli.choosing import chosen
from llama.cli.contexts import context_arguments, scaled_adapters
from llama.cli.conversation import Conversation
from llama.cli.groups import with_flags
from llama.cli.parsing import UsageError
from llama.cli.placing import load_model, model_arguments
from llama.cli.sampling import sampler_arguments
from llama.cli.speculating import SpeculationFlags, speculation_flags
from llama.cli.streams import note, read_pipe_if_fed, read_prompt
from llama.cli.tooling import mcp_flags
from llama.context import Context
from llama.mcp import McpSettings
from llama.media.parts import Attachment
from llama.model import Model, handle_of
from llama.sampler import Sampler

SLOW_MEDIA_TOKENS = 600


def _checked_stops(stops: list[str] | None) -> list[str] | None:
    if stops and "" in stops:
        raise typer.BadParameter("it cannot be empty")
    return stops and [options.checked_text(stop) for stop in stops]


def _require_decoder(model: Model) -> None:
    if not handle_of(model).has_decoder:
        raise ValueError("this model is an encoder alone, and cannot write text: use `llama embed`")


def _do_without_template(
    model: Model, system: str | None, chat: ChatOptions, mcp: McpSettings, files: list[Attachment]
) -> None:
    if files:
        files[0].require_among(model.modalities, handle_of(model).why_no_projector)
        raise ValueError(
            "images and audio need a chat template, and this model has none: give one with --chat-template"
        )
    if system is not None:
        raise ValueError("a system message needs a chat template, and this model has none")
    if chat:
        raise ValueError("the --reasoning flags and --chat-template-kwargs need a template, and this model has none")
    if mcp.servers:
        raise ValueError("tools need a chat template, and this model has none")
    if not handle_of(model).has_encoder:  # An encoder-decoder model answers its input as it is.
        note("llama: this model has no chat template, so it continues the text instead of answering it")


def _check_raw(has_system: bool, chat: ChatOptions, mcp: McpSettings, files: list[Attachment]) -> None:
    if files:
        raise UsageError("--image and --audio need a chat, which --raw leaves out")
    if has_system:
        raise UsageError("a system message needs the chat template, which --raw leaves out")
    if chat:
        raise UsageError("the --reasoning and --chat-template flags need a chat, which --raw leaves out")
    if mcp.servers:
        raise UsageError("--mcp-config needs a chat, which --raw leaves out")


@with_flags(
    files=attached_files,
    projector=projector_arguments,
    chat=chat_options,
    mcp=mcp_flags,
    sampling=sampler_arguments,
    speculation=speculation_flags,
    memory=context_arguments,
    adapters=scaled_adapters,
    loading=model_arguments,
)
def cli(
    source: options.Source,
    prompt: options.Prompt = None,
    file: options.PromptFile = None,
    stdin: Annotated[
        bool | None,
        Option("--stdin/--no-stdin", help="Wait for piped text to put before -p or -f, or never look for it."),
    ] = None,
    system: Annotated[
        str | None, Option("-sys", "--system-prompt", callback=options.checked_text, help="A system message.")
    ] = None,
    system_file: Annotated[
        Path | None, Option("-sysf", "--system-prompt-file", metavar="FILE", help="A file that holds it.")
    ] = None,
    raw: Annotated[
        bool, Option("--raw", "-no-cnv", "--no-conversation", help="Continue the text, without the chat template.")
    ] = False,
    interactive: Annotated[
        bool, Option("-i", "--interactive", "-cnv", "--conversation", help="Converse, even after -p or in a pipe.")
    ] = False,
    n_predict: Annotated[
        int, Option("-n", "--n-predict", min=-1, max=sys.maxsize, help="The most tokens a reply. -1: no limit.")
    ] = -1,
    stop: Annotated[
        list[str] | None, Option("-r", "--stop", callback=_checked_stops, help="End a reply at this text. Repeatable.")
    ] = None,
    *,
    files: list[Attachment],
    projector: dict[str, Any],
    chat: ChatOptions,
    shows_reasoning: Annotated[
        bool, Option("--show-reasoning/--hide-reasoning", help="Print what the model thinks, on stderr.")
    ] = True,
    mcp: McpSettings,
    mcp_allow: Annotated[
        list[str] | None, Option(metavar="TOOL", help="Run this tool without asking. '*' is any text. Repeatable.")
    ] = None,
    sampling: dict[str, Any],
    speculation: SpeculationFlags,
    memory: dict[str, Any],
    adapters: list[tuple[str, float]],
    loading: dict[str, Any],
) -> None:
    """Answer a prompt, or hold a conversation."""
    is_given = prompt is not None or file is not None
    if system is not None and system_file is not None:
        raise UsageError("give the system message with -sys or with -sysf, not both")
    if raw:
        _check_raw(system is not None or system_file is not None, chat, mcp, files)
    check_tool_flags(mcp, mcp_allow or [])
    if interactive and stdin is not None:
        raise UsageError("-i reads its messages from standard input, so it takes neither --stdin nor --no-stdin")
    if stdin is False and not is_given:
        raise UsageError("--no-stdin needs a prompt from -p or -f")

    if system_file is not None:
        system = read_text(system_file).removesuffix("\n")
    interactive = interactive or (not is_given and not stdin and sys.stdin.isatty())
    text = read_prompt(prompt, file) if is_given or not interactive else ""
    if prompt is None:
        text = text.removesuffix("\n")

    source = chosen(source, loading, memory["n_ctx"])
    # The draft comes first, since the model fills whatever a GPU has left.
    guessing = speculation.build(lambda draft: load_model(draft, loading, **memory))
    model = load_model(source, loading | projector, speculation=guessing, **memory)
    _require_decoder(model)
    if not raw and not model.chat_template and "chat_template" not in chat:
        _do_without_template(model, system, chat, mcp, files)
        raw = True
    if is_given and not interactive and stdin is not False:
        # Only now, so that whatever feeds the pipe has had the time of the load as well.
        piped = read_prompt(None, None) if stdin else read_pipe_if_fed()
        text = "\n\n".join(filter(None, [piped.removesuffix("\n"), text]))
    if not text and not files and not raw and not interactive:
        raise (ValueError if prompt is None else UsageError)("the prompt is empty")
    sampler = Sampler(model, **sampling)
    context = Context(model, speculation=guessing, **memory)
    context.set_adapters({Adapter(model, name): scale for name, scale in adapters})
    max_tokens = None if n_predict == -1 else n_predict
    with tool_runner(mcp, mcp_allow or []) as tools:
        conversation = Conversation(
            model, context, sampler, max_tokens, stop, raw, system, chat, shows_reasoning, tools
        )
        if (n_tokens := conversation.attach(files)) > SLOW_MEDIA_TOKENS:
            note(f"The attachments take {n_tokens} tokens, which may be slow to read. --image-max-tokens makes fewer.")
        if interactive:
            conversation.run(text)
        elif not conversation.answer(text):
            raise KeyboardInterrupt
