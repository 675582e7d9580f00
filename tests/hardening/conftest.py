from capi.conftest import build, link_flags  # noqa: F401
from cli.test_commands import call  # noqa: F401
from families.conftest import converted  # noqa: F401
from memory.conftest import model_of, path_of  # noqa: F401
from server.conftest import endless_model  # noqa: F401
