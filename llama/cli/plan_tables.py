"""What `llama plan` prints."""

from collections.abc import Sequence

from llama.cli.simulating import assumptions, gpus_of
from llama.cli.tables import paragraph, table
from llama.fit import Description, Estimate, Machine

_FIT_MARKS = {"gpu": "", "expert-cache": "e", "partial": "p", "cpu": "c"}
_LEGEND = {
    "expert-cache": "e: with a cache of experts.",
    "partial": "p: partly on the CPU.",
    "cpu": "c: on the CPU.",
    "none": "-: too large for the GPU and the RAM.",
}
_BASES = {
    "calibrated": "from this machine's calibration",
    "specifications": "from specifications, not from any measurement of these parts",
}


def report(
    description: Description,
    machine: Machine,
    here: Sequence[Estimate],
    cards: Sequence[tuple[Machine, Sequence[Estimate]]],
) -> str:
    sections = [
        f"{_summary(description)}\nOn {machine}, with a context of {here[0].n_ctx:,} tokens:\n",
        table([_row(each, description, machine) for each in here], left=["Mix"]),
        f"Sizes are GiB. Speeds are tokens a second with the context full, {_BASES[here[0].basis]}.\n",
    ]
    notes = assumptions([machine, *(other for other, _ in cards)])
    if cards:
        rows = [{"GPU": gpus_of(other)} | {each.quant: _cell(each) for each in row} for other, row in cards]
        sections += ["Decoding on other GPUs, from specifications:\n", table(rows, left=["GPU"])]
        fits = {each.fit for _, row in cards for each in row}
        if legend := " ".join(words for fit, words in _LEGEND.items() if fit in fits):
            notes.insert(0, legend)
    return "\n".join(filter(None, [*sections, paragraph(notes, markdown=False)]))


def _summary(description: Description) -> str:
    size = f"{_count(description.n_params)} parameters"
    if description.n_active_params < description.n_params:
        size += f", {_count(description.n_active_params)} of them active"
    if description.estimated:
        return f"{description.name}: {size}. Its shape is a guess, so its memory is estimated."
    return f"{description.name}: {description.architecture}, {size}, {description.n_layers} layers."


def _count(count: int) -> str:
    return f"{count / 1e6:.0f}M" if count < 1e9 else f"{count / 1e9:.1f}B"


def _row(estimate: Estimate, description: Description, machine: Machine) -> dict[str, str]:
    memory = estimate.memory
    sizes = {"File": estimate.file_bytes, "Weights": memory.weights, "Context": memory.context}
    sizes |= {"Other": memory.total - memory.weights - memory.context, "Total": memory.total}
    sizes |= {"On GPU": memory.gpu} if machine.gpus else {}
    is_split_by_layers = estimate.fit == "partial" and estimate.n_gpu_layers < description.n_layers
    return (
        {"Mix": estimate.quant}
        | {name: f"{size / 2**30:.2f}" for name, size in sizes.items()}
        | {"Fit": estimate.fit + f" ({estimate.n_gpu_layers} layers)" * is_split_by_layers}
        | {"Prefill": str(estimate.prefill or "-"), "Decode": str(estimate.decode or "-")}
    )


def _cell(estimate: Estimate) -> str:
    if estimate.decode is None:
        return "-"
    return f"{estimate.decode.value:.{1 if estimate.decode.value < 10 else 0}f}{_FIT_MARKS[estimate.fit]}"
