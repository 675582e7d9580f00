"""Measures the speed of prefill and decoding."""

import random
import statistics
import time
from dataclasses import dataclass, field
from typing import Literal

from llama._arguments import integer
from llama._settings import KvType
from llama.context import Context
from llama.model import Model
from llama.tools.profile import OpProfile, profiling
from llama.traffic import WeightTraffic

WARM_UP_STEPS = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Measurement:
    work: Literal["prefill", "decode"]
    n_tokens: int
    """For each sequence."""
    depth: int
    n_threads: int
    samples: list[float]
    """Tokens a second over all the sequences, for each repetition."""
    n_sequences: int = 1
    ops: list[OpProfile] = field(default_factory=list)
    """If a profile was asked for: where the time of one more run went."""
    traffic: WeightTraffic = field(default_factory=WeightTraffic)
    """Over all the repetitions."""

    @property
    def name(self) -> str:
        """Such as "pp512", "tg128 x4" or "tg128 @ d4096"."""
        sequences = f" x{self.n_sequences}" if self.n_sequences > 1 else ""
        depth = f" @ d{self.depth}" if self.depth else ""
        return f"{'pp' if self.work == 'prefill' else 'tg'}{self.n_tokens}{sequences}{depth}"

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


def measure(
    model: Model,
    work: Literal["prefill", "decode"],
    n_tokens: int,
    *,
    depth: int = 0,
    n_sequences: int = 1,
    n_threads: int | None = None,
    n_ubatch: int | None = None,
    repetitions: int = 5,
    type_k: KvType = "f16",
    type_v: KvType = "f16",
    warm_up: bool = True,
    profile: bool = False,
) -> Measurement:
    """Time `n_tokens` random tokens in each sequence, at once or one by one, after `depth` others and a warm-up."""
    length = integer("the number of tokens", n_tokens, 1) + integer("depth", depth, 0)
    n_ctx = length * integer("n_sequences", n_sequences, 1)
    repetitions = integer("repetitions", repetitions, 1)
    with Context(
        model, n_ctx, n_threads, n_ubatch=n_ubatch, n_seq_max=n_sequences, type_k=type_k, type_v=type_v
    ) as context:
        texts = [random.Random(seq).choices(range(model.n_vocab), k=length) for seq in range(n_sequences)]
        for seq, text in enumerate(texts if depth else []):
            context.decode(text[:depth], seq=seq)
            context.checkpoint(seq)  # Or a recurrent model would compute some of them again, on the clock.
        step = n_tokens if work == "prefill" else 1
        batches = [{seq: text[at : at + step] for seq, text in enumerate(texts)} for at in range(depth, length, step)]

        def seconds_for(batches: list[dict[int, list[int]]]) -> float:
            for seq in range(n_sequences):
                context.truncate(depth, seq)
            start = time.perf_counter()
            for batch in batches:
                context.decode_batch(batch)
            return time.perf_counter() - start

        # The first call of all also imports numpy, so one token is never timed.
        seconds_for(batches[:WARM_UP_STEPS] if warm_up else [{0: texts[0][-1:]}])
        before = context.traffic
        samples = [n_tokens * n_sequences / seconds_for(batches) for _ in range(repetitions)]
        traffic = context.traffic - before
        ops: list[OpProfile] = []
        if profile:
            with profiling(context) as ops:
                seconds_for(batches)
        return Measurement(
            work=work,
            n_tokens=n_tokens,
            depth=depth,
            n_sequences=n_sequences,
            n_threads=context.n_threads,
            samples=samples,
            ops=ops,
            traffic=traffic,
        )
