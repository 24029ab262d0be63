"""The `lanewise` command."""

import io
import sys
import warnings
from importlib import import_module
from inspect import cleandoc

import typer

from lanewise.errors import LanewiseError

# Each is the function of that name in the file of that name, which is imported only when it is asked for.
COMMANDS = {
    "demo": "Compile, check and time a MobileNetV2. Needs no file.",
    "run": "Run a model on pictures or arrays.",
    "inspect": "Show what a model is, and the steps that it becomes.",
    "verify": "Check a model's outputs against another engine.",
    "bench": "Time a model, alone or against other engines.",
    "profile": "Time each step, against this machine's limits.",
    "compile": "Compile a model to a file that runs with NumPy alone.",
    "export": "Compile a model to a C object file, or for the web.",
    "cache": "Show or clear the cache of compiled code.",
}

_HELP = """Run ONNX and TFLite convolutional networks on vector code generated for this CPU.

\b
  lanewise demo
  lanewise run model.onnx photo.jpg --preset imagenet --labels labels.txt
  lanewise bench model.tflite --compare
"""


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    app = typer.Typer(
        help=_HELP,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name, summary in COMMANDS.items():
        command = getattr(import_module(f"{__name__}.{name}"), name) if name in arguments else lambda: None
        app.command(name, help=f"{summary}\n\n{cleandoc(command.__doc__ or '')}", short_help=summary)(command)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="lanewise")
    except (LanewiseError, OSError, MemoryError) as error:
        from lanewise.cli.terminal import show_error
        from lanewise.tools.text import reason

        show_error(reason(error))
        sys.exit(1)


def _show_warning(message: object, *where: object, **more: object) -> None:
    from lanewise.cli.terminal import note

    note(f"warning: {message}", "yellow")
