"""Finds models on the Hugging Face Hub, and groups their repositories into families."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from huggingface_hub import HfApi, ModelInfo, constants, get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from llama._native.gguf import architecture_for
from llama.convert import quants
from llama.convert.projector_files import PREFERRED
from llama.fit.models import names, web
from llama.fit.models.records import Family, is_count, is_figure, is_repo

TEXT, VISION = "text-generation", "image-text-to-text"
SEARCHES: dict[str, dict[str, Any]] = {
    "popular": {"pipeline_tag": TEXT, "sort": "downloads", "limit": 300},
    "GGUF": {"filter": "gguf", "sort": "downloads", "limit": 500},
    "trending": {"filter": "conversational", "sort": "trending_score", "limit": 100},
    "recent": {"filter": "gguf", "sort": "last_modified", "limit": 200},
    "vision": {"pipeline_tag": VISION, "sort": "downloads", "limit": 150},
}
FIELDS: Any = ["config", "downloads", "gated", "gguf", "model-index", "pipeline_tag", "safetensors", "siblings", "tags"]
MIN_DOWNLOADS = 500  # In a month. Below this are mostly experiments.
MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH = 1 << 20, 32

# Packed for other engines, or not trained to answer.
_UNWANTED = re.compile(r"(?<![a-z0-9])(awq|gptq|mlx|bnb|exl\d|nvfp4|int[48]|w\da\d+|onnx|\dbit|base|pt)(?![a-z0-9])")


def search(known: Mapping[str, Family], seconds: float) -> list[Family]:
    """`known` has families by key. Their configs are not read again, and no namesake takes their place."""
    found = web.gather({name: partial(_listing, query) for name, query in SEARCHES.items()}, seconds * 0.6)
    repos: dict[str, ModelInfo] = {}
    for listing in found.values():
        if isinstance(listing, Exception):
            raise listing
        repos |= {info.id: info for info in listing if _is_well_formed(info) and _is_candidate(info)}
    if not (families := group(repos.values(), known)):
        raise ValueError("it listed no models")
    return _with_configs(families, seconds * 0.3)


def _listing(query: dict[str, Any]) -> list[ModelInfo]:
    listing: list[ModelInfo] = []
    try:
        listing.extend(HfApi().list_models(**query, expand=FIELDS))
    except (KeyError, TypeError):  # The client stops at an entry that lacks a field. Those before it are sound.
        if not listing:
            raise
    return listing


def _is_well_formed(info: ModelInfo) -> bool:
    """The client passes on whatever values it is sent."""
    return (
        is_repo(info.id)
        and isinstance(info.downloads, int | None)
        and isinstance(info.gguf, dict | None)
        and isinstance(info.config, dict | None)
        and isinstance(info.tags, list | None)
        and all(isinstance(text, str) for text in (*(info.tags or []), *_files(info)))
    )


def _is_candidate(info: ModelInfo) -> bool:
    return (
        not _UNWANTED.search(info.id.partition("/")[2].lower())
        and (info.downloads or 0) >= MIN_DOWNLOADS
        and info.pipeline_tag in (TEXT, VISION, "any-to-any", None)
        and "conversational" in (info.tags or [])
        and (_has_checkpoint(info) or bool(_published(info)))
    )


def group(repos: Iterable[ModelInfo], known: Mapping[str, Family]) -> list[Family]:
    """By name. A repository's stated base is not enough, as altered models often give their original as theirs."""
    members = defaultdict(list)
    for info in sorted(repos, key=lambda info: (not names.is_tuned(info.id), -(info.downloads or 0))):
        members[names.key_of(info.id)].append(info)
    families = (_family(infos, known.get(key)) for key, infos in members.items())
    return [family for family in families if family]


def _family(members: list[ModelInfo], known: Family | None) -> Family | None:
    # "X" beside "X-Instruct" is the model before it was tuned.
    is_tuned = names.is_tuned(members[0].id) or (known is not None and names.is_tuned(known.repo))
    members = [info for info in members if names.is_tuned(info.id) == is_tuned]
    family = known or (_new_family(members) if members else None)
    if family is None:
        return None
    published: dict[str, str] = {}
    for info in sorted(members, key=lambda info: bool(info.gated)):
        if _is_size_of(family, info):
            published = dict.fromkeys(_published(info), info.id) | published
    gated = next((bool(info.gated) for info in members if info.id == family.repo), family.gated)
    origins = [constants.ENDPOINT] * bool(published)
    if family.quants.keys() - published.keys():
        origins.append(family.sources["quants"])
    sources = family.sources | ({"quants": " and ".join(origins)} if origins else {})
    return replace(family, quants=family.quants | published, gated=gated, sources=sources)


def _new_family(members: list[ModelInfo]) -> Family | None:
    packaged = {_base_of(info) for info in members}
    first = min(members, key=lambda info: (info.id not in packaged, not _has_checkpoint(info)))
    if not (n_params := next(filter(None, map(_n_params, [first, *members])), None)):
        return None
    header = next((info.gguf for info in members if info.gguf), {})
    bases = filter(None, map(_base_of, [first, *members]))
    return Family(
        repo=first.id,
        n_params=n_params,
        n_active_params=names.active_params_in(first.id),
        model_type=_text((first.config or {}).get("model_type")),
        architecture=_text(header.get("architecture")),
        n_ctx_train=header["context_length"] if is_count(header.get("context_length")) else None,
        has_checkpoint=_has_checkpoint(first),
        sees=any(info.pipeline_tag == VISION or quants.projector_files(_files(info)) for info in members),
        base=next((base for base in bases if base != first.id), None),
        claimed_gpqa=_claimed_gpqa(first),
        sources={"facts": f"{constants.ENDPOINT}/{first.id}"},
    )


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and re.fullmatch(r"[\w.-]{1,64}", value, re.ASCII) else None


def _files(info: ModelInfo) -> list[str]:
    return [sibling.rfilename for sibling in info.siblings or []]


def _has_checkpoint(info: ModelInfo) -> bool:
    files = _files(info)
    return "config.json" in files and any(file.endswith(".safetensors") for file in files)


def _published(info: ModelInfo) -> list[str]:
    """The quantizations that name exactly one of its models."""
    files = quants.model_files(_files(info))
    named = {quant.removeprefix("UD-") for file in files if (quant := quants.quant_of(file))}
    return sorted(quant for quant in named if len(quants.matching(files, quant)) == 1)


def _n_params(info: ModelInfo) -> int | None:
    counts = (info.gguf or {}).get("total"), info.safetensors and info.safetensors.total
    return next((count for count in counts if isinstance(count, int) and is_count(count)), None)


def _is_size_of(family: Family, info: ModelInfo) -> bool:
    """Not so of a draft model or an adapter that is named for it."""
    return 0.7 < (_n_params(info) or family.n_params) / family.n_params < 1.4


def _base_of(info: ModelInfo) -> str | None:
    """From the tags base_model:REPO and base_model:RELATION:REPO. A merge of several has none."""
    bases = {tag.rpartition(":")[2] for tag in info.tags or [] if tag.startswith("base_model:")}
    return base if len(bases) == 1 and is_repo(base := bases.pop()) else None


def _claimed_gpqa(info: ModelInfo) -> float | None:
    index: Any = info.model_index
    with suppress(LookupError, TypeError, AttributeError):
        for result in index[0]["results"]:
            if "gpqa" in str(result["dataset"]).lower() and is_figure(value := result["metrics"][0]["value"]):
                return min(100.0, float(value * 100 if value <= 1 else value))
    return None


def _with_configs(families: list[Family], seconds: float) -> list[Family]:
    """One that cannot be read, as in a gated repository, leaves the family's memory to be estimated."""
    tasks = {
        family.key: partial(_config, repo)
        for family in families
        if family.config is None and (repo := _holder_of_config(family))
    }
    configs = web.gather(tasks, seconds)
    return [
        replace(family, config=config, sources=family.sources | {"config": hf_hub_url(repo, "config.json")})
        if isinstance(config := configs.get(family.key), dict) and (repo := _holder_of_config(family))
        else family
        for family in families
    ]


def _holder_of_config(family: Family) -> str | None:
    if not family.has_checkpoint:
        return family.base
    return family.repo if family.model_type is None or architecture_for(family.model_type) or family.sees else None


def _config(repo: str) -> Any:
    """Not downloaded into the Hub's cache, where it would pass for the start of a checkpoint."""
    url = hf_hub_url(repo, "config.json")
    options: dict[str, Any] = {"headers": build_hf_headers(), "timeout": web.TIMEOUT_SECONDS, "follow_redirects": True}
    with get_session().stream("GET", url, **options) as reply:
        hf_raise_for_status(reply)
        body = b""
        for piece in reply.iter_bytes():
            if len(body := body + piece) > MAX_CONFIG_BYTES:
                raise ValueError(f"it is over the limit of {MAX_CONFIG_BYTES} bytes")
    if not _is_shallow(config := json.loads(body), MAX_CONFIG_DEPTH):
        raise ValueError(f"it is nested more than {MAX_CONFIG_DEPTH} deep")
    return config


def _is_shallow(value: object, depth: int) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return all(depth > 0 and _is_shallow(item, depth - 1) for item in items)


def download_size(repo: str, quant: str | None) -> int:
    """The bytes of a quantization's files and their projector, or with None of the checkpoint."""
    sizes = {each.rfilename: each.size or 0 for each in HfApi().model_info(repo, files_metadata=True).siblings or []}
    if quant is None:
        shards = [file for file in sizes if file.endswith(".safetensors") and "/" not in file]
        return sum(sizes[file] for file in [file for file in shards if file.startswith("model")] or shards)
    files = quants.parts_of(quants.matching(quants.model_files(sizes), quant)[0])
    projectors = quants.projector_files(sizes)
    files += next(filter(None, (quants.matching(projectors, each) for each in PREFERRED)), projectors)[:1]
    return sum(sizes[file] for file in files)
