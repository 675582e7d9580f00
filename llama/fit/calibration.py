"""Measures what each kind of work costs a device, by running small models of noise, and keeps the results."""

import functools
import hashlib
import json
import logging
import math
import statistics
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from llama._native.library import version
from llama._native.outline import Outline
from llama._settings import KV_TYPES
from llama.convert.cache import cache_root
from llama.convert.config import settings_of
from llama.convert.files import write_json
from llama.fit.machine import Gpu, Machine
from llama.fit.rates import Cost, Rates, amounts, assumed_host_cost, key_of, rates_of_card
from llama.fit.stand_ins import dense_config
from llama.fit.system import seconds_waited_for_a_core

logger = logging.getLogger(__name__)
progress = logger.getChild("progress")

FORMAT_VERSION = 1
LIFE_SECONDS, BUSY_LIFE_SECONDS = 30 * 24 * 3600, 600
BUSY_SHARE = 0.15  # of the time, spent waiting for a core
COLD_BYTES = 192 << 20  # more than the caches hold
PROMPT_TOKENS = 512
DEPTH = 4096
SPREAD = 0.8, 1.2
PLAIN_TYPE = "Q8_0"  # of the matrices that only surround what is timed


class Calibration:
    """One device's costs. Each is measured when it is first needed, in under a second."""

    def __init__(self, device: str, identity: str) -> None:
        self._device = device
        digest = hashlib.sha256(f"{device} {identity} {version()}".encode(errors="replace")).hexdigest()
        self._path = cache_root() / "calibration" / f"{digest[:16]}.json"
        self._lock = threading.RLock()
        self._expiry, self._was_busy, self.known = _read(self._path)
        self._has_warned = False

    def cost_of(self, key: str) -> Cost:
        with self._lock:
            if time.time() > self._expiry:
                self._expiry, self._was_busy, self.known = _read(self._path)
            if key not in self.known:
                start, waited = time.perf_counter(), seconds_waited_for_a_core()
                self.known[key] = self._measure(key)
                if seconds_waited_for_a_core() - waited > BUSY_SHARE * (time.perf_counter() - start):
                    self._expiry, self._was_busy = min(self._expiry, time.time() + BUSY_LIFE_SECONDS), True
                self._save()
            if self._was_busy and not self._has_warned:
                self._warn()
            return self.known[key]

    def forget(self) -> None:
        with self._lock:
            self._expiry, self._was_busy, self.known = time.time() + LIFE_SECONDS, False, {}
            self._has_warned = False
            with suppress(OSError):
                self._path.unlink()

    def _warn(self) -> None:
        self._has_warned = True
        logger.warning(
            "this machine was busy with other programs when it was measured, so speeds may be too low and the choice "
            "of a model poor: it is measured again after %d min, or by `llama plan --recalibrate`",
            math.ceil((self._expiry - time.time()) / 60),
        )

    def _measure(self, key: str) -> Cost:
        """Times one token and many, and solves for the two costs."""
        progress.info("timing %s on %s", "small ops" if key == "rest" else key, self._device)
        trials = [self._run(key, *trial) for trial in _trials(key, PROMPT_TOKENS)]
        done, seconds = np.array([done for done, _ in trials]), np.array([seconds for _, seconds in trials])
        # Noise may leave nothing for one of them, so each keeps a little of the trial that it rules.
        costs = np.maximum(np.linalg.solve(done, seconds), 0.05 * seconds / done.diagonal())
        return float(costs[0]), float(costs[1])

    def _run(self, key: str, config: dict[str, Any], n_tokens: int, depth: int) -> tuple[tuple[float, float], float]:
        """The amounts of the work that has this key, and its share of the time."""
        outline = Outline(settings_of(config), is_config=True)
        outline.set_type(PLAIN_TYPE if key in ("rest", "attention", "scans") else key)
        outline.plan([], n_tokens + depth, n_tokens, KV_TYPES["f16"], KV_TYPES["f16"], 0)
        works = outline.count_work(n_tokens, depth)
        # The trials of "rest" have matrices too small to count.
        others = [] if key == "rest" else [work for work in works if key_of(work) != key and _matters(work.kind, key)]
        known = sum(Rates(self.cost_of, "calibrated", SPREAD).seconds(work) for work in others)
        # Each trial lasts about a quarter of a second, as a shorter one is at the mercy of one interruption.
        n_repeats = 41 if key == "rest" or n_tokens == 1 else 9
        seconds = statistics.median(outline.time(self._device, n_tokens, depth, n_repeats))
        own = next(work for work in works if key_of(work) == key)
        return amounts(own), max(seconds - known, seconds / 4)

    def _save(self) -> None:
        saved = {"version": FORMAT_VERSION, "expiry": self._expiry, "busy": self._was_busy, "costs": self.known}
        try:
            write_json(self._path, saved)
        except OSError as error:
            logger.info("the calibration cannot be kept: %s", error)


def _matters(kind: str, key: str) -> bool:
    """Whether a trial for this key spends enough on other work of a kind to take it off."""
    return kind == "rest" or (kind == "products" and key in ("attention", "scans"))


def _trials(key: str, n_tokens: int) -> list[tuple[dict[str, Any], int, int]]:
    """The settings, tokens and depth of a step that is bound by memory or by calls, and of a prompt."""
    if key == "rest":
        narrow = dense_config(32, 1024, 16, 1, 1, head_dim=32)
        return [(narrow | {"intermediate_size": 256}, 1, 0), (narrow, n_tokens, 0)]
    if key == "attention":
        deep = dense_config(32, 32, 12, 16, 8)
        return [(deep, 1, DEPTH), (deep | {"num_hidden_layers": 1}, n_tokens, DEPTH)]
    if key == "scans":
        recurrent = dense_config(32, 32, 1, 1, 1, model_type="qwen3_5_text", linear_num_value_heads=32)
        layers = [{"num_hidden_layers": count, "layer_types": ["linear_attention"] * count} for count in (48, 4)]
        return [(recurrent | layers[0], 1, 0), (recurrent | layers[1], n_tokens, 0)]
    wide = dense_config(2048, 4096, 1, 1, 1)
    layer = Outline(settings_of(wide), is_config=True).set_type(key)
    # The last layer's MLP sees only the last token.
    return [
        (wide | {"num_hidden_layers": math.ceil(COLD_BYTES / layer)}, 1, 0),
        (wide | {"num_hidden_layers": 2}, n_tokens, 0),
    ]


def _read(path: Path) -> tuple[float, bool, dict[str, Cost]]:
    """When the costs expire, whether the machine was busy for any, and the costs."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        saved = json.loads(path.read_bytes())
        costs = {key: (float(first), float(second)) for key, (first, second) in saved["costs"].items()}
        is_sound = all(0 < cost < math.inf for pair in costs.values() for cost in pair)
        if saved["version"] == FORMAT_VERSION and 0 < saved["expiry"] - time.time() <= LIFE_SECONDS and is_sound:
            return saved["expiry"], bool(saved.get("busy")), costs
    return time.time() + LIFE_SECONDS, False, {}


@functools.cache
def _calibration(device: str, identity: str, _cache: Path) -> Calibration:
    return Calibration(device, identity)


def calibration_of(machine: Machine, gpu: Gpu | None = None) -> Calibration:
    if gpu and gpu.device:
        return _calibration(gpu.device, gpu.name, cache_root())
    return _calibration("cpu", f"{machine.cpu} {machine.tier} {machine.n_cores}", cache_root())


def recalibrate(machine: Machine) -> None:
    """Drops what has been measured of a machine, unless it is simulated."""
    for gpu in () if machine.simulated else (None, *machine.gpus):
        calibration_of(machine, gpu).forget()


@functools.lru_cache(maxsize=64)
def _rates(machine: Machine, _cache: Path) -> list[Rates]:
    if not machine.simulated:
        return [Rates(calibration_of(machine, gpu).cost_of, "calibrated", SPREAD) for gpu in (None, *machine.gpus)]
    cards = [rates_of_card(gpu.card, gpu.backend) for gpu in machine.gpus if gpu.card]
    return [Rates(functools.partial(assumed_host_cost, machine), "specifications", (0.5, 1.5)), *cards]


def rates_of(machine: Machine) -> list[Rates]:
    """The host's, and then each GPU's. A simulated machine's never depend on what has been measured here."""
    return _rates(machine, cache_root())
