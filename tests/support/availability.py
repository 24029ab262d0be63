"""What a test may need from outside the project. A user's machine may lack it; CI may not."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def require(present, reason):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        require(False, f"needs the Python package {name}")


def require_program(name):
    require(shutil.which(name), f"needs the program {name}")
    return shutil.which(name)
