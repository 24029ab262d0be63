"""The ELF objects that have been linked into this process."""

from collections.abc import Mapping

from lanewise.executable.linking import link
from lanewise.runtime.loader import executable_copy

_addresses: dict[str, int] = {}


def load_code(objects: Mapping[str, bytes]) -> dict[str, int]:
    """The address of each function, given the object that defines it. A symbol is loaded only once."""
    if missing := {symbol: code for symbol, code in objects.items() if symbol not in _addresses}:
        image, offsets = link(missing)
        base = executable_copy(image)
        for symbol, offset in offsets.items():
            _addresses.setdefault(symbol, base + offset)
    return {symbol: _addresses[symbol] for symbol in objects}
