"""Sizes of files, as people write them."""

import re
from decimal import Decimal


def parse_size(text: str) -> int:
    """K, M, G and T are powers of 1000, and Ki, Mi, Gi and Ti of 1024."""
    size = re.fullmatch(r"(\d{1,18}(?:\.\d{1,18})?(?:E\+?\d{1,2})?) ?(?:([KMGT])(I)?)?B?", text.strip().upper())
    if size is None:
        raise ValueError(f"a size is a number and a unit, such as 500M or 2G, not {text!r}")
    number, unit, binary = size.groups()
    return int(Decimal(number) * (1024 if binary else 1000) ** " KMGT".index(unit or " "))
