"""`llama cli`: one answer, or a conversation."""

import contextlib
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from llama.cli import options
from llama.cli.streams import note, read_prompt, read_text, write
from llama.context import Context
from llama.errors import ContextFullError
from llama.generation import Usage
from llama.sampler import Sampler


def cli(
    source: options.Source,
    prompt: options.Prompt = None,
    file: options.PromptFile = None,
    system: Annotated[str | None, Option("-sys", "--system-prompt", help="A system message.")] = None,
    system_file: Annotated[Path | None, Option("-sysf", "--system-prompt-file", help="A file that holds it.")] = None,
    raw: Annotated[
        bool, Option("--raw", "-no-cnv", "--no-conversation", help="Continue the text, without the chat template.")
    ] = False,
    interactive: Annotated[
        bool, Option("-i", "--interactive", "-cnv", "--conversation", help="Converse, even after -p or in a pipe.")
    ] = False,
    n_predict: Annotated[int, Option("-n", "--n-predict", min=-1, help="The most tokens a reply. -1: no limit.")] = -1,
    stop: Annotated[list[str] | None, Option("-r", "--stop", help="End a reply at this text. Repeatable.")] = None,
    temperature: Annotated[float, Option("--temp", "--temperature", min=0, help="0 takes the best token.")] = 0.8,
    top_k: Annotated[int, Option(min=0, help="0 keeps all.")] = 40,
    top_p: Annotated[float, Option(min=0, max=1, help="1 keeps all.")] = 0.95,
    min_p: Annotated[float, Option(min=0, max=1, help="0 keeps all.")] = 0.05,
    repeat_penalty: Annotated[float, Option(help="1 is none.")] = 1.0,
    frequency_penalty: Annotated[float, Option(help="0 is none.")] = 0.0,
    presence_penalty: Annotated[float, Option(help="0 is none.")] = 0.0,
    repeat_last_n: Annotated[int, Option(min=-1, help="The tokens that penalties look back on. -1: all.")] = 64,
    seed: Annotated[int, Option("-s", "--seed", min=-1, help="-1: a random one.")] = -1,
    n_ctx: Annotated[int, Option("-c", "--ctx-size", min=0, help="The context's length. 0: the model's own.")] = 0,
    threads: Annotated[int, Option("-t", "--threads", min=-1, help="0 or -1: the usable cores.")] = 0,
    batch: options.Batch = None,
    micro_batch: options.MicroBatch = options.MICRO_BATCH,
    gpu_layers: options.GpuLayers = "auto",
    device: options.Device = None,
    repack: options.Repack = True,
) -> None:
    """Answer a prompt, or hold a conversation."""
    if system_file is not None:
        if system is not None:
            raise ValueError("give the system message with -sys or with -sysf, not both")
        system = read_text(system_file).removesuffix("\n")
    if prompt is None and file is None and (interactive or sys.stdin.isatty()):
        interactive = True
    else:
        text = read_prompt(prompt, file)
        prompt = text if prompt is not None else text.removesuffix("\n")

    model = options.load_model(source, gpu_layers, device, repack)
    raw = raw or not model.chat_template
    if raw and system is not None:
        raise ValueError("a system message needs the model's chat template")
    if prompt == "" and not raw:
        raise ValueError("the prompt is empty")
    sampler = Sampler(
        model,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repeat_penalty=repeat_penalty,
        frequency_penalty=frequency_penalty,
        presence_penalty=presence_penalty,
        penalty_last_n=repeat_last_n,
        seed=None if seed == -1 else seed,
    )
    n_ubatch = min(micro_batch, batch or micro_batch)
    context = Context(model, n_ctx or None, threads if threads > 0 else None, n_ubatch=n_ubatch)
    opening = [] if system is None else [{"role": "system", "content": system}]
    conversation = Conversation(context, sampler, None if n_predict == -1 else n_predict, stop, raw, opening)
    if interactive:
        conversation.run(prompt)
    elif not conversation.answer(prompt or ""):
        raise typer.Exit(130)


@dataclass
class Conversation:
    context: Context
    sampler: Sampler
    max_tokens: int | None
    stop: list[str] | None
    raw: bool
    messages: list[dict[str, str]]

    def run(self, first: str | None) -> None:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (it gives input() line editing and history)

        note("Ctrl-C stops a reply, /clear starts over, and /exit or Ctrl-D leaves.")
        n_opening = len(self.messages)
        line = first or _read_message()
        while line != "/exit":
            if line == "/clear":
                del self.messages[n_opening:]
            elif line.strip():
                try:
                    self.answer(line)
                except (ContextFullError, ValueError) as error:
                    note(f"Not sent: {error}. /clear starts over.")
            line = _read_message()

    def answer(self, text: str) -> bool:
        """Print the reply and remember as much as was printed. False if the user stopped it."""
        question = {"role": "user", "content": text}
        parts: list[str] = []
        times = [time.perf_counter()]
        try:
            if self.raw:
                chunks = self.context.stream(text, self.sampler, max_tokens=self.max_tokens, stop=self.stop)
            else:
                messages = [*self.messages, question]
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
        if parts:
            self.messages += [question, {"role": "assistant", "content": "".join(parts)}]
        if usage is None:
            return False
        if chunk.finish_reason == "length" and usage.completion_tokens != self.max_tokens:
            note(f"The reply was cut short: the context's {self.context.n_ctx} tokens are used up.")
        if usage.completion_tokens:
            note(_speed(usage, times))
        return True


def _read_message() -> str:
    """A line, or several if each but the last ends with a backslash."""
    lines: list[str] = []
    try:
        while (line := input(("  " if lines else "> ") if sys.stdin.isatty() else "")).endswith("\\"):
            lines.append(line[:-1])
    except (EOFError, KeyboardInterrupt):
        note("")
        return "/exit"
    return "\n".join([*lines, line])


def _speed(usage: Usage, times: list[float]) -> str:
    """`times` has the start, and the arrival of each chunk: the first after the prompt, the rest after a step each."""
    n_new = usage.prompt_tokens - usage.cached_tokens
    line = f"prompt: {n_new} tokens, {n_new / (times[1] - times[0]):.1f}/s | reply: {usage.completion_tokens} tokens"
    n_steps = len(times) - 2
    return f"[{line}, {n_steps / (times[-1] - times[1]):.1f}/s]" if n_steps else f"[{line}]"
