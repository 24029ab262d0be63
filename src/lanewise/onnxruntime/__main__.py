"""`python -m lanewise.onnxruntime script.py ARGS` runs a program with lanewise as its ONNX Runtime."""

import argparse
import runpy
import sys
from pathlib import Path

from lanewise.onnxruntime import install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m lanewise.onnxruntime",
        usage="%(prog)s script.py [ARGS ...]",
        description="Runs a Python program with lanewise in place of ONNX Runtime.",
    )
    parser.add_argument("script", type=Path, help="all that follows it is passed on to it")
    script = parser.parse_args(sys.argv[1:2]).script
    if not script.exists():
        parser.error(f"there is no file {str(script)!r}")
    del sys.argv[0]
    if not sys.flags.safe_path:
        sys.path[0] = str(script.resolve().parent)  # as Python does for a script
    install()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
