"""The errors that lanewise raises, and how a library's errors become them."""

from collections.abc import Iterator
from contextlib import contextmanager


class LanewiseError(Exception):
    """Base of every error that lanewise raises on purpose."""


class ModelError(LanewiseError):
    """The model is unreadable, inconsistent, or cannot take inputs of this shape."""


class UnsupportedError(ModelError):
    """The model is valid but uses something that lanewise does not implement."""


class InputError(LanewiseError):
    """An array or argument from the caller is not what was expected."""


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Whatever a file's content makes a library raise reaches the user as a ModelError."""
    try:
        yield
    except (LanewiseError, ImportError):
        raise
    except Exception as error:
        raise ModelError(f"{what} ({type(error).__name__}: {error})") from error
