from array import array
from collections.abc import Iterable
from typing import SupportsIndex

def token_array(ids: Iterable[SupportsIndex], n_vocab: int) -> array[int]: ...
