"""The lifetime of native objects."""

from typing import Generic, NoReturn, Self, TypeVar

from llama.errors import ClosedError

Handle = TypeVar("Handle")


class Owner(Generic[Handle]):
    """Holds one reference to a handle, which frees its native object when the last reference goes.

    Calls in progress and dependent objects have references of their own, so close() is safe at any moment.
    """

    _reference: Handle | None = None
    _why_closed = "is closed"

    @property
    def _handle(self) -> Handle:
        if (handle := self._reference) is None:
            raise ClosedError(f"the {type(self).__name__.lower()} {self._why_closed}")
        return handle

    @property
    def closed(self) -> bool:
        return self._reference is None

    def close(self) -> None:
        """Give the memory back, as soon as nothing else is using it. Closing twice is harmless."""
        self._reference = None

    def __enter__(self) -> Self:
        _ = self._handle
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be pickled or copied")
