"""The machine that a model is planned for: this one, or this one with other parts."""

import re
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from llama._arguments import integer, positive
from llama._native.library import max_devices
from llama.fit.cards import GIB, MAX_NAME, Card, find_card, match_card, typical_card
from llama.fit.system import free_disk
from llama.hardware import Device, devices

MAX_BYTES = 2**50
# What a GPU is taken to get of memory that it shares, and a process where the system does not say what is free.
USABLE_SHARE = 0.75
LEAST_CUDA_CAPABILITY = 7.5

# An x may be part of a name, as in "7900 XTX" and "RX 580".
_COUNT_BEFORE = re.compile(r"(?P<count>\d{1,2}) ?[x×*] ?(?P<name>.+)", re.IGNORECASE | re.DOTALL)
_COUNT_AFTER = re.compile(r"(?P<name>.+?) ?(?:(?<![a-z])x|[×*]) ?(?P<count>\d{1,9})", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True, kw_only=True)
class Gpu:
    name: str
    backend: str
    total_bytes: int
    free_bytes: int
    shares_memory: bool
    device: str | None = None
    """What `Model` takes as its `device`. None if it is simulated."""
    card: Card | None = None
    """Its specifications, if they are known. A simulated GPU has them."""

    @classmethod
    def of_device(cls, device: Device) -> Self:
        # Vulkan's drivers add their own name in brackets.
        plain_name = re.sub(r" \([^()]*\)$", "", device.description)
        return cls(
            name=device.description,
            backend=device.name.partition(":")[0],
            total_bytes=device.total_bytes,
            free_bytes=device.free_bytes,
            shares_memory=device.kind != "discrete",
            device=device.name,
            card=match_card(plain_name, device.total_bytes),
        )

    @classmethod
    def of_card(cls, card: Card, memory_bytes: int) -> Self:
        has_cuda = card.vendor == "NVIDIA" and (card.compute_capability or 0) >= LEAST_CUDA_CAPABILITY
        size = int(memory_bytes * USABLE_SHARE) if card.shares_memory else memory_bytes
        return cls(
            name=card.name,
            backend="cuda" if has_cuda else "metal" if card.vendor == "Apple" else "vulkan",
            total_bytes=size,
            free_bytes=size,
            shares_memory=card.shares_memory,
            card=card,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Machine:
    cpu: str
    tier: str
    """The CPU's kernels, such as "avx2"."""
    n_cores: int
    ram_bytes: int
    usable_ram_bytes: int
    """What is free now, within the limits of the process's control groups."""
    disk_free_bytes: int | None
    """Where models are kept."""
    gpus: tuple[Gpu, ...] = ()
    ram_bandwidth: float | None = None
    """Bytes a second, if they are simulated."""
    simulated: bool = False
    """Nothing is measured for it."""

    @classmethod
    def detect(cls, *, cpu_only: bool = False) -> Self:
        """With the GPUs that a model would go to."""
        cpu, *gpus = devices()
        return cls(
            cpu=cpu.description,
            tier=cpu.tier or "",
            n_cores=cpu.n_cores or 1,
            ram_bytes=cpu.total_bytes,
            usable_ram_bytes=cpu.free_bytes or int(cpu.total_bytes * USABLE_SHARE),
            disk_free_bytes=free_disk(),
            gpus=tuple(Gpu.of_device(gpu) for gpu in gpus if gpu.is_default and not cpu_only),
        )

    @classmethod
    def simulate(
        cls,
        gpu: str | None = None,
        *,
        vram: int | None = None,
        bandwidth: float | None = None,
        ram: int | None = None,
        cpu_only: bool = False,
    ) -> Self:
        """This machine, with whatever is given in place of its own.

        `gpu` is such as "RTX 4090", "2x RTX 4090" or "RTX 4090 + RTX 3060". `vram` is the bytes of each GPU, and
        `bandwidth` the bytes a second of their memory or, with no GPU, of the host's. `ram` is the host's usable bytes.
        """
        if cpu_only and (gpu is not None or vram is not None):
            raise ValueError("a machine cannot be CPU-only and have a GPU or VRAM")
        vram = None if vram is None else integer("vram", vram, 1, MAX_BYTES)
        ram = None if ram is None else integer("ram", ram, 1, MAX_BYTES)
        bandwidth = None if bandwidth is None else positive("bandwidth", bandwidth)

        machine = cls.detect(cpu_only=cpu_only or gpu is not None)
        if ram:
            machine = replace(machine, ram_bytes=ram, usable_ram_bytes=ram)
        if gpu is not None:
            cards = _cards_named(gpu)
        elif vram or bandwidth:
            cards = [_card_like(own, vram) for own in machine.gpus] or ([_generic_card(vram)] if vram else [])
        else:
            return machine
        if not cards:
            return replace(machine, ram_bandwidth=bandwidth, simulated=True)
        return machine._with_cards([replace(card, bandwidth=bandwidth or card.bandwidth) for card in cards], vram, ram)

    def with_gpus(self, gpu: str) -> Self:
        """The same host with other GPUs, which are named as for `simulate`. One that shares memory brings its own."""
        return self._with_cards(_cards_named(gpu), None, None)

    def _with_cards(self, cards: list[Card], vram: int | None, ram: int | None) -> Self:
        if not any(card.shares_memory for card in cards):
            gpus = tuple(Gpu.of_card(card, vram or card.memory_bytes or 0) for card in cards)
            return replace(self, gpus=gpus, simulated=True)
        if len(cards) > 1:
            raise ValueError("a GPU that shares the host's memory cannot be combined with others")
        memory = vram or ram or cards[0].memory_bytes or self.ram_bytes
        return replace(
            self,
            ram_bytes=memory,
            usable_ram_bytes=int(memory * USABLE_SHARE),
            gpus=(Gpu.of_card(cards[0], memory),),
            simulated=True,
        )

    def gpu_labels(self) -> list[str]:
        """Each kind of GPU, with its count and its memory."""
        whole = f" of {self.ram_bytes / GIB:.4g}"
        names = [
            f"{gpu.name} ({gpu.total_bytes / GIB:.3g}{whole * (gpu.shares_memory and self.simulated)} GiB)"
            for gpu in self.gpus
        ]
        return [f"{names.count(name)}x " * (names.count(name) > 1) + name for name in dict.fromkeys(names)]

    def __str__(self) -> str:
        host = f"{self.cpu} ({self.n_cores} core{'s' * (self.n_cores > 1)})"
        ram = f"{self.usable_ram_bytes / GIB:.1f} GiB of usable RAM"
        speed = f" at {self.ram_bandwidth / 1e9:g} GB/s" if self.ram_bandwidth else ""
        return ", ".join([*self.gpu_labels(), host, ram + speed]) + " [simulated]" * self.simulated

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"gpus": list(map(asdict, self.gpus))}


def _cards_named(text: str) -> list[Card]:
    cards: list[Card] = []
    for item in re.split(r"[,+]", text):
        if not (name := item.strip()):
            raise ValueError(f"a GPU's name is missing in {text!r}")
        count = 1
        if found := _COUNT_BEFORE.fullmatch(name) or _COUNT_AFTER.fullmatch(name):
            name, count = found["name"], int(found["count"])
        if not 0 < count <= max_devices() - len(cards):
            raise ValueError(f"a machine can have 1 to {max_devices()} GPUs, which {text[:MAX_NAME]!r} is not")
        cards += [find_card(name)] * count
    return cards


def _card_like(gpu: Gpu, vram: int | None) -> Card:
    card = gpu.card or replace(_generic_card(gpu.total_bytes), name=gpu.name, shares_memory=gpu.shares_memory)
    return card if card.shares_memory else replace(card, memory_bytes=vram or gpu.total_bytes)


def _generic_card(memory_bytes: int) -> Card:
    typical = typical_card(memory_bytes)
    return replace(typical, name=f"a card like {typical.name}")
