"""Fresh virtual environments, and programs that run in them."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

from tests.exporting.machines import call
from tests.support.availability import require, require_module

ROOT = Path(__file__).parents[2]


def pip(*arguments):
    require_module("pip")
    return call(sys.executable, "-m", "pip", "--quiet", *arguments)


def require_index(folder):
    """Building a distribution downloads its build system."""
    require_module("pip")
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--retries=1", "-d", folder, "hatchling"]
    require(subprocess.run(command, capture_output=True).returncode == 0, "needs a package index")


class Environment:
    """It starts with no package at all, not even pip."""

    def __init__(self, folder):
        require(sys.platform == "linux", "needs Linux")
        venv.create(folder, symlinks=True)
        self.python = folder / "bin/python"
        (self.packages,) = folder.glob("lib/python*/site-packages")
        self.home = folder / "home"
        self.home.mkdir(0o555)

    def install(self, *arguments):
        pip("--python", self.python, "install", *arguments)

    def distributions(self):
        """Their versions, by name."""
        return dict(path.stem.split("-") for path in self.packages.glob("*.dist-info"))

    def start(self, *arguments, **options):
        """Python, with no variable but a home that is read-only."""
        variables = {"HOME": str(self.home), "PATH": os.defpath}
        command = [self.python, *arguments]
        return subprocess.Popen(
            command, cwd=self.home, env=variables, stdout=subprocess.PIPE, text=True, **options
        )

    def run(self, *arguments):
        """What the program prints, which must be JSON."""
        with self.start(*arguments, stderr=subprocess.PIPE) as process:
            printed, errors = process.communicate()
        assert process.returncode == 0, errors[-2000:]
        return json.loads(printed)
