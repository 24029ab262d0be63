"""The page that tries a picture model on a photo or the camera."""

from collections.abc import Sequence

from lanewise.exporting.interface import CInterface
from lanewise.program.interface import Interface


def page_files(
    interface: CInterface, declared: Interface, model: object, labels: Sequence[str] | None = None
) -> dict[str, str]:
    """Text by file name. `declared` is the source's interface, and `model` is as `export` was given it."""
    return {}
