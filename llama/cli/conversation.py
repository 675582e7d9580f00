"""The turns of `llama cli`, and the commands that may be typed between them."""

import operator
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from llama.chat.calls import ChatOptions, ToolCall, assistant_message, join_tool_calls
from llama.cli.attaching import read_attachment, typed_names
from llama.cli.calling import ToolRunner
from llama.cli.messages import line_reader, read_message
from llama.cli.replies import ReplyPrinter
from llama.cli.streams import as_text, note
from llama.context import Context
from llama.errors import ContextFullError, LlamaError
from llama.generation import Chunk, Usage
from llama.mcp.results import ToolResult
from llama.media.parts import Attachment, Kind
from llama.model import Model, handle_of, media_of
from llama.sampler import Sampler, constraint_of
from llama.traffic import WeightTraffic

_COMMAND = re.compile(r"/[\w?-]*(?: .*)?")  # Not a path such as /usr/bin, nor a comment, nor several lines.
_HELP = """\
/image FILE   Attach an image to the next message
/audio FILE   Attach a recording
/clear        Start over
/tools        List the tools
/help         Show this
/exit, /quit  Leave, as Ctrl-D does
Ctrl-C stops a reply, or clears the line. A paste is one message, and a line that ends in \\ goes on.
To send a message that looks like a command, put a space before it."""


@dataclass
class Conversation:
    model: Model
    context: Context
    sampler: Sampler
    max_tokens: int | None
    stop: list[str] | None
    raw: bool
    system: str | None
    chat: ChatOptions
    shows_reasoning: bool
    tools: ToolRunner | None = None
    turns: list[dict[str, Any]] = field(default_factory=list)
    attached: list[Attachment] = field(default_factory=list)
    """For the next message."""

    def run(self, first: str | None) -> None:
        note("Ctrl-C stops a reply, /help lists the commands, and /exit or Ctrl-D leaves.")
        if first:
            self._send(first)
        with line_reader() as read_line:
            while True:
                try:
                    message = read_message(read_line)
                    if not _COMMAND.fullmatch(message):
                        self._send(message)
                    elif (command := message.rstrip()) in {"/exit", "/quit"}:
                        return
                    else:
                        self._obey(command)
                except EOFError:
                    return
                except KeyboardInterrupt:
                    if not sys.stdin.isatty():  # There is no line to clear, and no other way to leave.
                        raise

    def attach(self, files: list[Attachment]) -> int:
        """All of them or, if this raises, none. Returns the number of their tokens."""
        for file in files:
            file.require_among(self.model.modalities, handle_of(self.model).why_no_projector)
        n_tokens = sum(len(media_of(self.model).handle(file).tokens) for file in files)
        self.attached += files
        return n_tokens

    def answer(self, text: str) -> bool:
        """Print the reply, run its calls, and go on until a reply has none. False if the user stopped it."""
        news = [self._message(text)]
        if self.tools:
            for _ in range(self.tools.max_rounds):
                if not (calls := self._reply(news, self.tools.definitions)):
                    return calls is not None
                if not self._run(self.tools, calls):
                    return False
                news = []
            note(f"The model must now answer without tools: --mcp-max-rounds is {self.tools.max_rounds}.")
        return self._reply(news, []) is not None

    def _message(self, text: str) -> dict[str, Any]:
        """Its attachments go before the text, as models are trained."""
        parts = [{"type": file.kind, file.kind: file.source} for file in self.attached]
        self.attached = []
        return {"role": "user", "content": [*parts, text] if parts and text else parts or text}

    def _reply(self, news: list[dict[str, Any]], tools: list[dict[str, Any]]) -> list[ToolCall] | None:
        """Print one reply and remember as much as was printed. Returns its calls, or None if the user stopped it."""
        printer = ReplyPrinter(self.shows_reasoning)
        guessed_before, moved_before = _guesses(self.context), self.context.traffic
        times = [time.perf_counter()]
        try:
            for chunk in self._stream(news, tools):
                times.append(time.perf_counter())
                printer.add(chunk)
        except KeyboardInterrupt:
            usage = None
        else:
            usage = chunk.usage
        printer.end()
        calls = join_tool_calls(printer.calls) if usage and chunk.finish_reason == "tool_calls" else []
        if len(times) > 1:
            self.turns += [*news, assistant_message(printer.text, printer.reasoning, calls)]
        if usage is None:
            return None
        if not calls and (shortfall := self._shortfall(printer, chunk, usage)):
            note(shortfall)
        if usage.completion_tokens:
            n_right, n_guessed = map(operator.sub, _guesses(self.context), guessed_before)
            guesses = f" | guesses: {n_right} right of {n_guessed}" if self.context.speculation_counters else ""
            traffic = self.context.traffic - moved_before
            moved = "" if traffic == WeightTraffic() else f" | {traffic}"
            note(f"[{_speed(usage, times)}{guesses}{moved}]")
        return calls

    def _shortfall(self, printer: ReplyPrinter, last: Chunk, usage: Usage) -> str | None:
        """Why the reply is less than the user asked for."""
        is_cut = last.finish_reason == "length"
        if is_cut and usage.completion_tokens != self.max_tokens:
            return f"The reply was cut short: the context is full, at {_tokens(self.context.n_ctx)}."
        if printer.calls:
            return "The reply was cut short by -n, so its tool calls were not run."
        if not printer.text.strip() and self.max_tokens != 0:
            # A chunk has no token if the model itself has ended.
            cause = "-n" if is_cut else "--stop" if last.tokens else "the model"
            advice = " --reasoning-budget leaves room for an answer." if printer.reasoning and is_cut else ""
            return f"The reply is empty: {cause} ended it before any text.{advice}"
        if is_cut and constraint_of(self.sampler) is not None:
            return "The reply was cut short by -n, so it may not satisfy its grammar, schema or regex."
        return None

    def _run(self, tools: ToolRunner, calls: list[ToolCall]) -> bool:
        """False if the user stopped it. Each call gets a result even then, since templates require one."""
        results: list[ToolResult] = []
        with suppress(KeyboardInterrupt):
            results.extend(map(tools.run, calls))
        stopped = ToolResult("the user stopped this call.", is_error=True)
        for call, result in zip_longest(calls, results):
            self.turns.append({"role": "tool", "tool_call_id": call.id, "content": (result or stopped).for_model})
        return len(results) == len(calls)

    def _stream(self, news: list[dict[str, Any]], tools: list[dict[str, Any]]) -> Iterator[Chunk]:
        if self.raw:
            return self.context.stream(news[0]["content"], self.sampler, max_tokens=self.max_tokens, stop=self.stop)
        opening = [] if self.system is None else [{"role": "system", "content": self.system}]
        messages, options = [*opening, *self.turns, *news], self.chat | ChatOptions(tools=tools)
        return self.context.stream_chat(messages, self.sampler, max_tokens=self.max_tokens, stop=self.stop, **options)

    def _send(self, message: str) -> None:
        if not message.strip() and not self.attached:
            return
        n_turns = len(self.turns)
        attached = self.attached
        try:
            self.answer(as_text(message, "the message"))
            if attached and len(self.turns) == n_turns:
                self.attached = attached
                note("Stopped before any reply. What was attached goes with the next message.")
        except (ContextFullError, ValueError) as error:
            outcome = "Not sent" if len(self.turns) == n_turns else "The tools have run, but the model cannot go on"
            note(f"{outcome}: {error}.{' /clear starts over.' if isinstance(error, ContextFullError) else ''}")

    def _obey(self, command: str) -> None:
        name, _, argument = command.partition(" ")
        if name in {"/image", "/audio"}:
            self._attach_typed("image" if name == "/image" else "audio", argument.strip())
        elif command == "/clear":
            self.turns.clear()
            self.attached.clear()
            note("The conversation is cleared.")
        elif command == "/tools" and self.tools:
            self.tools.list_tools()
        elif command == "/tools":
            note("There are no tools. --mcp-config brings them in.")
        elif command in {"/help", "/?"}:
            note(_HELP)
        else:
            note(f"No such command: {command}. /help lists them. To send it as a message, put a space before it.")

    def _attach_typed(self, kind: Kind, argument: str) -> None:
        if self.raw:
            note("Not attached: images and audio need a chat template.")
        elif not argument:
            note(f"Name a file: /{kind} FILE")
        else:
            try:
                n_tokens = self.attach([read_attachment(kind, name) for name in typed_names(argument)])
            except (LlamaError, ValueError, OSError) as error:
                note(f"Not attached: {error}.")
            else:
                note(f"Attached to the next message: {_tokens(n_tokens)}.")


def _tokens(count: int) -> str:
    return "1 token" if count == 1 else f"{count} tokens"


def _guesses(context: Context) -> tuple[int, int]:
    counters = context.speculation_counters
    return (counters.accepted, counters.proposed) if counters else (0, 0)


def _speed(usage: Usage, times: list[float]) -> str:
    """`times` has the start, and the arrival of each chunk: the first after the prompt, the rest after a step each."""
    n_new = usage.prompt_tokens - usage.cached_tokens
    prompt = f"prompt: {_tokens(n_new)}, {n_new / (times[1] - times[0]):.1f}/s"
    line = f"{prompt} | reply: {_tokens(usage.completion_tokens)}"
    if usage.reasoning_tokens:
        line += f" ({usage.reasoning_tokens} of reasoning)"
    n_steps = len(times) - 2
    return f"{line}, {n_steps / (times[-1] - times[1]):.1f}/s" if n_steps else line
