"""`llama bench --url`: its flags, and its table."""

import itertools
import json
import os
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from llama._arguments import INT32_MAX, real
from llama.cli.options import checked_by
from llama.cli.parsing import UsageError
from llama.cli.streams import note

if TYPE_CHECKING:
    from llama.tools.load import Report, Spread

MAX_CLIENTS = 1000
MAX_WORDS = 10_000_000
_HEADER = "clients", "words", "reply", "requests", "failed", "cached", "tokens/s"
_TIMES = "first ms", "first p99", "gap ms", "gap p99"


@dataclass(frozen=True)
class LoadFlags:
    url: str | None
    api_key: str | None
    timeout: float
    extra: dict[str, Any]
    shape: dict[str, Any]
    """The fields of `Workload` that are the same in every row."""


def load_flags(
    url: Annotated[
        str | None, Option("--url", metavar="URL", help="Load this OpenAI-compatible server with conversations.")
    ] = None,
    api_key: Annotated[str | None, Option(metavar="KEY", help="The server's key. [default: $LLAMA_API_KEY]")] = None,
    turns: Annotated[int, Option(min=1, max=INT32_MAX, help="Requests in each conversation.")] = 3,
    conversations: Annotated[int, Option(min=1, max=INT32_MAX, help="Conversations for each client.")] = 1,
    system_words: Annotated[int, Option(min=0, max=MAX_WORDS, help="Words in a system message that all share.")] = 0,
    seed: Annotated[int, Option("-s", "--seed", help="Chooses the conversations.")] = 0,
    ignore_eos: Annotated[bool, Option(help="Ask the server for replies of the full length.")] = True,
    extra_body: Annotated[str, Option(metavar="JSON", help="More fields for every request.")] = "{}",
    timeout: Annotated[
        float, Option(callback=checked_by(real, 0.001, 86_400), help="The seconds that the server may be silent.")
    ] = 600,
) -> LoadFlags:
    try:
        extra = json.loads(extra_body)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--extra-body is not JSON: {error}") from None
    if not isinstance(extra, dict):
        raise UsageError('--extra-body takes a JSON object, such as {"temperature": 0}')
    shape = {"turns": turns, "conversations": conversations, "system_words": system_words}
    key = os.environ.get("LLAMA_API_KEY") if api_key is None else api_key
    return LoadFlags(url, key, timeout, extra, shape | {"seed": seed, "ignore_eos": ignore_eos})


def load_server(
    flags: LoadFlags, model: str | None, clients: list[int], words: list[int], replies: list[int], as_json: bool
) -> None:
    from llama.tools.load import Endpoint, RequestError, Workload, run_load

    try:
        endpoint = Endpoint(flags.url or "", flags.api_key, flags.timeout)
    except ValueError as error:
        raise UsageError(str(error)) from None
    try:
        options = {"model": model or endpoint.first_model(), **flags.extra}
        warm_up = Workload(**flags.shape, prompt_words=4, reply_tokens=2)
        endpoint.chat([warm_up.question()], warm_up.options() | options)
    except RequestError as error:
        advice = " (try --no-ignore-eos)" * ("ignore_eos" in str(error))
        advice += " (pass --api-key)" * (str(error).startswith("HTTP 401") and not flags.api_key)
        raise RequestError(f"{endpoint.url}: {error}{advice}") from None

    note(f"{options['model']} at {endpoint.url}")
    if not as_json:
        _print_row(*_HEADER, *_TIMES)
    results = []
    for n_clients, n_words, n_tokens in itertools.product(clients, words, replies):
        workload = Workload(**flags.shape, clients=n_clients, prompt_words=n_words, reply_tokens=n_tokens)
        report = run_load(endpoint, workload, options)
        results.append(asdict(workload) | asdict(report))
        if as_json:
            note(f"--clients {n_clients} -p {n_words} -n {n_tokens}: {report.tokens_per_second:.1f} tokens/s")
        else:
            _print_row(n_clients, n_words, n_tokens, *_cells(report))
        if _was_cached(report, n_words):
            note("the server had these prompts cached, which flatters it: change --seed")
        for cause, count in report.failures.items():
            note(f"{count} failed: {cause}")
    if as_json:
        print(json.dumps({"url": endpoint.url, "model": options["model"], "results": results}, indent=2))
    if any(result["failed"] for result in results):
        raise Exit(1)


def _was_cached(report: "Report", n_words: int) -> bool:
    """Each request brings new words, of a token or more each. The server computed not even half as many."""
    n_new = (report.requests - report.failed) * n_words
    return report.cached_tokens > 0 and report.prompt_tokens - report.cached_tokens < n_new / 2


def _cells(report: "Report") -> list[object]:
    cached = f"{report.cached_tokens / max(report.prompt_tokens, 1):.0%}"
    times = *_milliseconds(report.first_token_seconds), *_milliseconds(report.gap_seconds)
    return [report.requests, report.failed, cached, f"{report.tokens_per_second:.1f}", *times]


def _milliseconds(spread: "Spread | None") -> tuple[str, str]:
    return (f"{spread.median * 1e3:.1f}", f"{spread.p99 * 1e3:.1f}") if spread else ("-", "-")


def _print_row(*cells: object) -> None:
    print(*(f"{cell!s:>9}" for cell in cells), flush=True)
