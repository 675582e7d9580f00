"""What can go wrong. A wrong argument is a plain ValueError or TypeError."""


class LlamaError(Exception):
    """The base of this package's errors."""


class ModelNotFoundError(LlamaError, FileNotFoundError):
    """No such file, folder or repository."""


class ModelFormatError(LlamaError):
    """A file is cut, corrupt, or not a model."""


class UnsupportedModelError(ModelFormatError):
    """A sound model needs something that this version lacks."""


class FileAccessError(LlamaError, OSError):
    """A file cannot be read or written."""


class DownloadError(LlamaError):
    """A model cannot be fetched."""


class ContextFullError(LlamaError):
    """The tokens do not fit in the context."""


class QueueFullError(LlamaError):
    """An engine has as many requests as it takes. The same one may be sent again later."""


class OutOfMemoryError(LlamaError, MemoryError):
    """An allocation has failed."""


class BackendError(LlamaError):
    """A device is absent or has failed."""


class DeviceMemoryError(BackendError, OutOfMemoryError):
    """A GPU, or its budget, has no room for this. It may have room for less."""


class GrammarError(LlamaError, ValueError):
    """A grammar, regex or schema is malformed or cannot be enforced, or a token breaks it."""


class ClosedError(LlamaError):
    """An object was used after its close()."""
