"""ONNX Runtime's functions about the process as a whole."""

import operator
from types import ModuleType

from lanewise import settings

VERSION = "1.22.0"  # of the interface, for callers that compare it
PROVIDER = "CPUExecutionProvider"

_for_peer: dict[
    str, tuple[str, tuple[int, ...]]
] = {}  # by subject: the latest call, which is still to be made


def pass_on_to(peer: ModuleType) -> None:
    """Gives the real ONNX Runtime what the program has set since it last got a model."""
    for subject in list(_for_peer):
        if call := _for_peer.pop(subject, None):
            getattr(peer, call[0])(*call[1])


def get_available_providers() -> list[str]:
    return [PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"lanewise, with the interface of ONNX Runtime {VERSION}"


def set_seed(seed: int) -> None:
    """Makes the random operators of later sessions repeatable."""
    settings.default_seed = operator.index(seed)
    _for_peer["seed"] = "set_seed", (seed,)


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Does nothing: lanewise needs no such library."""


def set_default_logger_severity(level: int) -> None:
    """lanewise itself logs nothing."""
    _for_peer["severity"] = "set_default_logger_severity", (level,)


def set_default_logger_verbosity(level: int) -> None:
    _for_peer["verbosity"] = "set_default_logger_verbosity", (level,)


def disable_telemetry_events() -> None:
    """lanewise itself has no telemetry."""
    _for_peer["telemetry"] = "disable_telemetry_events", ()


def enable_telemetry_events() -> None:
    _for_peer["telemetry"] = "enable_telemetry_events", ()
