"""What a model needs of a machine, and how fast it would run there. docs/plan.md explains the figures."""

from llama.fit.description import Description
from llama.fit.estimates import Estimate, Fit, Memory, estimate
from llama.fit.machine import Gpu, Machine
from llama.fit.models.catalogue import load_catalogue
from llama.fit.ranking import Pick, Ranking, rank
from llama.fit.sources import describe
from llama.fit.speed import Speed

__all__ = [
    "Description",
    "Estimate",
    "Fit",
    "Gpu",
    "Machine",
    "Memory",
    "Pick",
    "Ranking",
    "Speed",
    "describe",
    "estimate",
    "load_catalogue",
    "rank",
]
