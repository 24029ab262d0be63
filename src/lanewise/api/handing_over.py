"""When the interfaces give a model that lanewise refuses to the engine that they stand in for."""

import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from types import FrameType, ModuleType

from lanewise import settings
from lanewise.errors import UnsupportedError, ignoring
from lanewise.forking import imported

_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Peer:
    name: str
    distribution: str
    modules: tuple[str, ...]  # the first that is installed serves

    def module(self, cause: str) -> ModuleType:
        """Raises the refusal if nothing may be handed over, or there is nobody to take it."""
        if settings.fallback() == "error":
            raise UnsupportedError(cause)
        for name in self.modules:
            with ignoring(ImportError):
                found: ModuleType = imported("lanewise.peers").real_module(name)
                return found
        raise UnsupportedError(
            f"{cause}. With {self.name} installed (pip install {self.distribution}), it would be handed over"
        )

    def warn(self, model: object, cause: str) -> None:
        """`model` is a path, if it has one."""
        what = repr(str(model)) if isinstance(model, Path) else "the model"
        warnings.warn(f"{what} runs on {self.name}, not on lanewise: {cause}", stacklevel=_callers_level())

    def also_refuses(self, cause: str) -> str:
        return f"{cause}. {self.name} refuses it too"


def _callers_level() -> int:
    """For a warning, which should name the program's own line."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return level
