from convert.conftest import cache, hub
from families.conftest import converted

__all__ = ["cache", "converted", "hub"]
