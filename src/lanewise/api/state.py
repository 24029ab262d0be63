"""Checks the use of a model with state, such as a TFLite LSTM, that is called without a stream.

The file does not say whether calls are frames of one stream or separate sequences. Starting from the initial
state is right for the first call either way.
"""

import threading

from lanewise.errors import InputError


def check_state(state: object) -> None:
    if not isinstance(state, str | None) or state not in ("reset", None):
        raise InputError(f"state must be 'reset' or None, not {state!r}")


class SingleCall:
    """Lets one call return its results, whichever thread makes it."""

    def __init__(self) -> None:
        self._used = threading.Lock()  # taken once and never released

    @property
    def is_used(self) -> bool:
        return self._used.locked()

    def use(self) -> None:
        if not self._used.acquire(blocking=False):
            raise InputError(
                "the model has state. To carry that from one call to the next, call model.stream() and run "
                'the stream. If every call should start afresh, load the model with state="reset"'
            )
