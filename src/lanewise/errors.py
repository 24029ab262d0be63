"""The errors that lanewise raises, and how a library's errors become them.

The caller's signal handler can raise any class at any line, as for a timeout, and that must reach the caller.
So built-in errors are converted only by `refusing` and dropped only by `ignoring`, which can tell. Where
their microsecond matters, they go inside an `except`, around a bare `raise`.
"""

import inspect
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from types import CodeType, FrameType


class LanewiseError(Exception):
    """Base of every error that lanewise raises on purpose."""


class ModelError(LanewiseError):
    """The model is unreadable, inconsistent, or cannot take inputs of this shape."""


class UnsupportedError(ModelError):
    """The model is valid but uses something that lanewise does not implement."""


class InputError(LanewiseError):
    """An array or argument from the caller is not what was expected."""


class BadValueError(InputError, ModelError):
    """A kernel met an index, a length or a divisor that it cannot take. Either side may be at fault."""


@contextmanager
def refusing(what: str, *kinds: type[Exception], raising: type[LanewiseError] = ModelError) -> Iterator[None]:
    """Turns a library's error into ours. Without `kinds`, whatever a file's content makes it raise."""
    try:
        yield
    except LanewiseError:
        raise
    except kinds as error:
        _let_signal_through(error)
        reason = getattr(error, "strerror", None) or str(error.__cause__ or error) or type(error).__name__
        raise raising(f"{what}: {reason}") from error
    except Exception as error:
        if kinds or isinstance(error, ImportError):
            raise
        _let_signal_through(error)
        raise raising(f"{what} ({type(error).__name__}: {error})") from error


@contextmanager
def prefixed(what: str) -> Iterator[None]:
    """Says what an `UnsupportedError` has prevented."""
    try:
        yield
    except UnsupportedError as error:
        error.args = (f"{what}: {error}",)
        raise


@contextmanager
def ignoring(*kinds: type[Exception]) -> Iterator[None]:
    """Like `contextlib.suppress`, but what a signal handler raises comes through."""
    try:
        yield
    except kinds as error:
        _let_signal_through(error)


def _let_signal_through(error: BaseException) -> None:
    """Raises what a signal handler raised, even if a library has since made it the cause of `error`."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        seen.append(cause)
        cause = cause.__cause__
    installed = [getattr(signal.getsignal(number), "__code__", None) for number in range(1, signal.NSIG)]
    for cause in reversed(seen):
        frames = [frame for frame, _ in traceback.walk_tb(cause.__traceback__)]
        if any(_is_signal_handler(frame, caller, installed) for caller, frame in pairwise(frames)):
            raise cause


def _is_signal_handler(frame: FrameType, caller: FrameType, installed: list[CodeType | None]) -> bool:
    """Python passes a handler the frame that it interrupts, so one that has removed itself is found too."""
    call = inspect.getargvalues(frame)
    arguments = [call.locals.get(name) for name in call.args]
    if call.varargs and isinstance(rest := call.locals.get(call.varargs), tuple):
        arguments += rest
    if any(argument is caller for argument in arguments):
        return True
    # A handler may have deleted the arguments that it does not use.
    return any(code is frame.f_code for code in installed)
