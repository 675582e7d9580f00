"""The files that a family can be run from: those that are published, and those that its checkpoint can give."""

from dataclasses import dataclass

from llama._native.gguf import Header, architecture_for, projector_type_for
from llama.convert import cache, mixes
from llama.errors import ModelFormatError, UnsupportedModelError
from llama.fit.description import LEAST_PARAMS, PACKED_QUANT, Description
from llama.fit.estimates import MAX_N_CTX, USUAL_N_CTX
from llama.fit.models.records import Family

# For each step in size, the mixes that may stand for it, best first.
LADDER = (
    ("Q8_0",),
    ("Q6_K",),
    ("Q5_K_M", "Q5_K_S", "Q5_0"),
    ("Q4_K_M", "Q4_K_S", "MXFP4_MOE", "Q4_0"),
    ("IQ4_XS",),
    ("Q3_K_M", "IQ3_M", "Q3_K_S"),
    ("IQ3_XXS",),
    ("Q2_K", "IQ2_M"),
    ("IQ2_XXS",),
)
_PACKED_LADDER = (("Q8_0", PACKED_QUANT, "Q4_K_M"),)  # Experts in MXFP4 stay so, and every mix is much the same.
MADE_HERE = ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M")  # Smaller ones need an importance matrix to be of use.
MAX_PROJECTOR_BYTES = 1 << 30  # Its size is not known, so this is an allowance: for half a billion weights in halves.


@dataclass(frozen=True)
class Variant:
    repo: str
    quant: str
    is_published: bool
    """If not, the checkpoint is downloaded and quantized here."""
    file_bytes: int
    download_bytes: int

    @property
    def source(self) -> str:
        """What `Model` and -hf take."""
        return f"{self.repo}:{self.quant}"

    @property
    def is_downloaded(self) -> bool:
        return cache.recall(self.repo, self.quant) is not None

    @property
    def disk_bytes(self) -> int:
        """At the peak. Quantizing holds the checkpoint, its exact conversion and the result."""
        return self.download_bytes if self.is_published else 2 * self.download_bytes + self.file_bytes


def describe_family(family: Family) -> Description:
    """Raises UnsupportedModelError if this version cannot run it. Its `extra_bytes` are its projector's."""
    has_projector = family.sees and projector_type_for(
        family.model_type or str((family.config or {}).get("model_type"))
    )
    extra_bytes = min(family.n_params // 3, MAX_PROJECTOR_BYTES) if has_projector else 0
    if family.config:
        try:
            description = Description.from_config(family.config, name=family.name, extra_bytes=extra_bytes)
        except UnsupportedModelError:
            raise
        except ModelFormatError:
            pass
        else:
            if 0.7 < description.n_params / family.n_params < 1.4:  # The config may be its base's, and it pruned.
                return description
    kind = family.model_type or family.architecture or "not stated"
    if not (architecture_for(kind) or _runs(kind)):
        raise UnsupportedModelError(f"'{family.name}' cannot be run: its architecture ({kind}) is not supported")
    total = max(family.n_params, LEAST_PARAMS)
    active = min(max(family.n_active_params or total, LEAST_PARAMS), total)
    length = min(family.n_ctx_train or USUAL_N_CTX, MAX_N_CTX)
    return Description.from_counts(total, active, name=family.name, n_ctx_train=length, extra_bytes=extra_bytes)


def _runs(architecture: str) -> bool:
    """A header with nothing but a known architecture fails for another reason."""
    header = Header()
    header.set("general.architecture", architecture)
    try:
        header.layout()
    except ModelFormatError as error:
        return not isinstance(error, UnsupportedModelError)
    return True


def variants_of(family: Family, description: Description, quant: str | None) -> list[Variant]:
    """One for each step in size, or only that of `quant`."""
    steps = [(quant,)] if quant else _PACKED_LADDER if description.stored_quant == PACKED_QUANT else LADDER
    variants = []
    for step in steps:
        if mix := next((each for each in step if each in family.quants), None):
            size = description.file_bytes(mix)
            variants.append(Variant(family.quants[mix], mix, True, size, size))
        elif _is_convertible(family) and (not mixes.known()[quant] if quant else step[0] in MADE_HERE):
            download = _checkpoint_bytes(family, description)
            variants.append(Variant(family.repo, step[0], False, description.file_bytes(step[0]), download))
    return variants


def _packing(family: Family) -> object:
    stated = (family.config or {}).get("quantization_config")
    return stated.get("quant_method", "unknown") if isinstance(stated, dict) else stated


def _is_convertible(family: Family) -> bool:
    return family.has_checkpoint and _packing(family) in (None, "fp8", "mxfp4")


def _checkpoint_bytes(family: Family, description: Description) -> int:
    if _packing(family) == "mxfp4":
        return description.file_bytes("BF16")
    return family.n_params * (1 if _packing(family) == "fp8" else 2)
