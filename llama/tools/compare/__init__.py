"""Runs named configurations in alternation, and says how they compare."""

from llama.tools.compare.driver import compare
from llama.tools.compare.plan import Plan, read_plan
from llama.tools.compare.report import Comparison

__all__ = ["Comparison", "Plan", "compare", "read_plan"]
