"""ONNX Runtime's functions about the process as a whole."""

import operator

from lanewise import settings

VERSION = "1.22.0"  # of the interface, for callers that compare it
PROVIDER = "CPUExecutionProvider"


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


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Does nothing: lanewise needs no such library."""


def set_default_logger_severity(level: int) -> None:
    """Does nothing: lanewise logs nothing."""


set_default_logger_verbosity = set_default_logger_severity


def disable_telemetry_events() -> None:
    """Does nothing: lanewise has no telemetry."""


enable_telemetry_events = disable_telemetry_events
