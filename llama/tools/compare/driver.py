"""Gives each configuration its turns."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from llama._native.library import system_info, version
from llama.context import Context
from llama.convert.quants import parts_of
from llama.errors import LlamaError
from llama.hardware import Device, devices
from llama.model import Model
from llama.tools.compare.local import loaded
from llama.tools.compare.plan import Config, EngineConfig, Plan, ServerConfig, Test
from llama.tools.compare.remote import connected
from llama.tools.compare.report import Comparison, DeviceProbe, rows_of
from llama.tools.compare.subject import Sample, Subject
from llama.tools.load import RequestError
from llama.tools.profile import probe_device

WARM_UP_CHARACTERS = 200

Tell = Callable[[str], None]


def compare(plan: Plan, tell: Tell = lambda _: None) -> Comparison:
    """`tell` is given a line for each turn, and any doubts."""
    # It also fills an expert cache, so its text is of the tests' kind.
    warm_up = Test("warm-up", plan.tests[0].prompt[:WARM_UP_CHARACTERS], 4)
    has_images = any(test.images for test in plan.tests)
    samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    about: dict[str, dict[str, Any]] = {config.name: {} for config in plan.configs}
    for round_ in range(plan.rounds):
        for config in order_of(plan.configs, round_):
            tell(f"round {round_ + 1} of {plan.rounds}: {config.name}")
            marks = random.Random(repr((plan.seed, round_, _earlier_on_its_server(config, plan.configs))))
            turn = loaded(config, has_images) if isinstance(config, EngineConfig) else connected(config)
            with _blamed(f"configs.{config.name}"), turn as subject:
                subject.ask(warm_up)
                for test in plan.tests:
                    with _blamed(f"tests.{test.name}"):
                        samples[test.name, config.name].append(_sample(subject, test, marks))
            if round_ and subject.about.get("placement") != about[config.name].get("placement"):
                tell(f"{config.name} was placed differently this time: {subject.about['placement']}")
            about[config.name] = subject.about

    for doubt in _doubts(plan, samples):
        tell(doubt)
    local = [each for each in about.values() if "url" not in each]
    hashes = {model: _sha256(model) for model in {each["model"] for each in local}}
    for each in local:
        each["sha256"] = hashes[each["model"]]
    hardware = devices()
    return Comparison(
        build=f"llama-engine {version()}",
        system=system_info(),
        hardware=hardware,
        rounds=plan.rounds,
        seed=plan.seed,
        configs=about,
        rows=[row for test in plan.tests for row in rows_of(test.name, {n: samples[test.name, n] for n in about})],
        probes=list(_probes(local, hardware, tell)) if plan.probes else [],
    )


def order_of(configs: list[Config], round_: int) -> list[Config]:
    """Each order is followed by its reverse, which cancels a steady drift. Then another goes first."""
    first = round_ // 2 % len(configs)
    order = configs[first:] + configs[:first]
    return order[::-1] if round_ % 2 else order


def _earlier_on_its_server(config: Config, configs: list[Config]) -> int:
    """A round's prompts are the same for all, but for those that would find them in a server's cache."""
    urls = [each.endpoint.url if isinstance(each, ServerConfig) and not each.command else None for each in configs]
    index = configs.index(config)
    return urls[:index].count(urls[index]) if urls[index] else 0


def _sample(subject: Subject, test: Test, marks: random.Random) -> Sample:
    """A number goes before the prompt, so that no cache holds the rest."""
    before = subject.traffic()
    reply = subject.ask(replace(test, prompt=f"{marks.randrange(10**6):06}\n{test.prompt}"))
    after = subject.traffic()
    return Sample.of(reply, None if before is None or after is None else after - before)


@contextmanager
def _blamed(key: str) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        advice = " (try ignore_eos = false)"
        is_due = "ignore_eos" in str(error) and advice not in str(error)
        raise RequestError(f"{key}: {error}{advice * is_due}") from None
    except (LlamaError, ValueError, OSError) as error:
        raise LlamaError(f"{key}: {error}") from error


def _doubts(plan: Plan, samples: Mapping[tuple[str, str], list[Sample]]) -> Iterator[str]:
    lengths = {test.name: test.max_tokens for test in plan.tests}
    for (test, config), taken in samples.items():
        if (shortest := min(sample.completion_tokens for sample in taken)) < lengths[test]:
            yield f"{config} wrote as few as {shortest} of the {lengths[test]} tokens of {test}"
        if any(2 * sample.cached_tokens > sample.prompt_tokens for sample in taken):
            yield f"{config} had most of the prompt of {test} cached, so its prefill is of few tokens"


def _sha256(model: str) -> str:
    """Of a split model's parts, one after another."""
    digest = hashlib.sha256()
    for part in parts_of(model):
        with Path(part).open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _probes(local: Iterable[Mapping[str, Any]], hardware: list[Device], tell: Tell) -> Iterator[DeviceProbe]:
    """Of the CPU with each number of threads, and of each GPU that took part."""
    wanted: dict[tuple[str, str, int | None], None] = {}
    for about in local:
        wanted[about["model"], "cpu", about["n_threads"]] = None
        for device in hardware:
            if device.kind != "cpu" and f" on {device.name} " in about["placement"]:
                wanted[about["model"], device.name, None] = None
    for path, name, n_threads in wanted:
        tell(f"probing {name}")
        try:
            with (
                Model(path, mmproj=False, device="cpu", repack=False) as model,
                Context(model, 1, n_threads) as context,
            ):
                yield DeviceProbe(path, name, n_threads, probe_device(context, name))
        except (LlamaError, MemoryError) as error:  # The rounds are worth keeping.
            tell(f"{name} could not be probed: {error}")
