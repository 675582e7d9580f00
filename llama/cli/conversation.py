"""The turns of `llama cli`, and the commands that may be typed between them."""

import re
import sys
import time
from dataclasses import dataclass, field

from llama.cli.messages import line_reader, read_message
from llama.cli.streams import as_text, note, write
from llama.context import Context
from llama.errors import ContextFullError
from llama.generation import Usage
from llama.sampler import Sampler

_COMMAND = re.compile(r"/[\w?-]*(?: .*)?")  # Not a path such as /usr/bin, nor a comment, nor several lines.
_HELP = """\
/clear        Start over
/help         Show this
/exit, /quit  Leave, as Ctrl-D does
Ctrl-C stops a reply, or clears the line. A paste is one message, and a line that ends in \\ goes on.
To send a message that looks like a command, put a space before it."""


@dataclass
class Conversation:
    context: Context
    sampler: Sampler
    max_tokens: int | None
    stop: list[str] | None
    raw: bool
    system: str | None
    turns: list[dict[str, str]] = field(default_factory=list)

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

    def answer(self, text: str) -> bool:
        """Print the reply and remember as much as was printed. False if the user stopped it."""
        question = {"role": "user", "content": text}
        parts: list[str] = []
        times = [time.perf_counter()]
        try:
            if self.raw:
                chunks = self.context.stream(text, self.sampler, max_tokens=self.max_tokens, stop=self.stop)
            else:
                opening = [] if self.system is None else [{"role": "system", "content": self.system}]
                messages = [*opening, *self.turns, question]
                chunks = self.context.stream_chat(messages, self.sampler, max_tokens=self.max_tokens, stop=self.stop)
            for chunk in chunks:
                times.append(time.perf_counter())
                parts.append(chunk.text)
                write(chunk.text)
        except KeyboardInterrupt:
            usage = None
        else:
            usage = chunk.usage
        write("\n")
        reply = "".join(parts)
        if parts:
            self.turns += [question, {"role": "assistant", "content": reply}]
        if usage is None:
            return False
        if chunk.finish_reason == "length" and usage.completion_tokens != self.max_tokens:
            note(f"The reply was cut short: the context is full, at {_tokens(self.context.n_ctx)}.")
        elif not reply.strip() and self.max_tokens != 0:
            # A chunk has no token if the model itself has ended.
            cause = "-n" if chunk.finish_reason == "length" else "--stop" if chunk.tokens else "the model"
            note(f"The reply is empty: {cause} ended it before any text.")
        if usage.completion_tokens:
            note(_speed(usage, times))
        return True

    def _send(self, message: str) -> None:
        if not message.strip():
            return
        try:
            self.answer(as_text(message, "the message"))
        except ContextFullError as error:
            note(f"Not sent: {error}. /clear starts over.")
        except ValueError as error:
            note(f"Not sent: {error}.")

    def _obey(self, command: str) -> None:
        if command == "/clear":
            self.turns.clear()
            note("The conversation is cleared.")
        elif command in {"/help", "/?"}:
            note(_HELP)
        else:
            note(f"No such command: {command}. /help lists them. To send it as a message, put a space before it.")


def _tokens(count: int) -> str:
    return "1 token" if count == 1 else f"{count} tokens"


def _speed(usage: Usage, times: list[float]) -> str:
    """`times` has the start, and the arrival of each chunk: the first after the prompt, the rest after a step each."""
    n_new = usage.prompt_tokens - usage.cached_tokens
    prompt = f"prompt: {_tokens(n_new)}, {n_new / (times[1] - times[0]):.1f}/s"
    line = f"{prompt} | reply: {_tokens(usage.completion_tokens)}"
    n_steps = len(times) - 2
    return f"[{line}, {n_steps / (times[-1] - times[1]):.1f}/s]" if n_steps else f"[{line}]"
