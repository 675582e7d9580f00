"""Measures the speed of prefill and decoding."""

import random
import statistics
import time
from dataclasses import dataclass
from typing import Literal

from llama._arguments import integer
from llama._settings import KvType
from llama.context import Context
from llama.model import Model

WARM_UP_STEPS = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Measurement:
    work: Literal["prefill", "decode"]
    n_tokens: int
    depth: int
    n_threads: int
    samples: list[float]
    """Tokens a second, for each repetition."""

    @property
    def name(self) -> str:
        """Such as "pp512" or "tg128 @ d4096"."""
        return f"{'pp' if self.work == 'prefill' else 'tg'}{self.n_tokens}{f' @ d{self.depth}' if self.depth else ''}"

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


def measure(
    model: Model,
    work: Literal["prefill", "decode"],
    n_tokens: int,
    *,
    depth: int = 0,
    n_threads: int | None = None,
    n_ubatch: int | None = None,
    repetitions: int = 5,
    type_k: KvType = "f16",
    type_v: KvType = "f16",
) -> Measurement:
    """Time `n_tokens` random tokens, as one batch or one by one, after `depth` others and an untimed warm-up."""
    n_ctx = integer("the number of tokens", n_tokens, 1) + integer("depth", depth, 0)
    repetitions = integer("repetitions", repetitions, 1)
    with Context(model, n_ctx, n_threads, n_ubatch=n_ubatch, type_k=type_k, type_v=type_v) as context:
        tokens = random.Random(0).choices(range(model.n_vocab), k=n_ctx)
        if depth:
            context.decode(tokens[:depth])
            context.checkpoint()  # Or a recurrent model would compute some of them again, on the clock.
        batches = [tokens[depth:]] if work == "prefill" else [[token] for token in tokens[depth:]]

        def seconds_for(batches: list[list[int]]) -> float:
            context.truncate(depth)
            start = time.perf_counter()
            for batch in batches:
                context.decode(batch)
            return time.perf_counter() - start

        seconds_for(batches[:WARM_UP_STEPS])
        samples = [n_tokens / seconds_for(batches) for _ in range(repetitions)]
        return Measurement(work=work, n_tokens=n_tokens, depth=depth, n_threads=context.n_threads, samples=samples)
