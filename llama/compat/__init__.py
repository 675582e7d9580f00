"""llama-cpp-python's interface over this engine. docs/compat.md lists what differs."""

import sys

from llama.compat.callbacks import LogitsProcessorList, StoppingCriteriaList
from llama.compat.evaluation import LlamaState
from llama.compat.grammar import LlamaGrammar
from llama.compat.llm import Llama
from llama.compat.tokenizer import LlamaTokenizer

__all__ = [
    "LLAMA_POOLING_TYPE_CLS",
    "LLAMA_POOLING_TYPE_LAST",
    "LLAMA_POOLING_TYPE_MEAN",
    "LLAMA_POOLING_TYPE_UNSPECIFIED",
    "Llama",
    "LlamaGrammar",
    "LlamaState",
    "LlamaTokenizer",
    "LogitsProcessorList",
    "StoppingCriteriaList",
    "install",
]

LLAMA_POOLING_TYPE_UNSPECIFIED, LLAMA_POOLING_TYPE_MEAN, LLAMA_POOLING_TYPE_CLS, LLAMA_POOLING_TYPE_LAST = -1, 1, 2, 3


def install() -> None:
    """Make `import llama_cpp` give this module, for libraries whose imports are not yours to change."""
    if sys.modules.setdefault("llama_cpp", sys.modules[__name__]) is not sys.modules[__name__]:
        raise RuntimeError("llama_cpp has been imported already: call install() before whatever imports it")
