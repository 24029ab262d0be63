"""How `run` prints its answers."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile

from lanewise.cli.terminal import show, show_table
from lanewise.tools.running.answers import Answer
from lanewise.tools.text import json_text, shape_text

_MOST_IN_MEMORY = 1 << 20  # bytes of a JSON document


@contextmanager
def json_document(model: str) -> Iterator[Callable[[Answer], None]]:
    """Gives the function that adds an answer. The document is printed whole at the end, or not at all."""
    with SpooledTemporaryFile(_MOST_IN_MEMORY, "w+", encoding="ascii") as results:

        def add(answer: Answer) -> None:
            results.write(
                ("," if results.tell() else "") + "\n" + textwrap.indent(json_text(answer, 1), "  ")
            )

        yield add
        results.seek(0)
        print(f'{{\n "model": {json_text(model)},\n "results": [', end="")
        shutil.copyfileobj(results, sys.stdout)
        print("\n ]\n}")


def show_answer(answer: Answer) -> None:
    if answer.get("boxes"):
        rows = [
            [found["label"], f"{found['score']:.3f}", *[f"{edge:g}" for edge in found["box"]]]
            for found in answer["boxes"]
        ]
        show_table(["class", ">score", ">left", ">top", ">right", ">bottom"], rows)
    elif "boxes" in answer:
        show("no boxes")
    elif "top" in answer:
        show_table(["", ">"], [[entry["label"], f"{entry['score']:.3f}"] for entry in answer["top"]])
    else:
        rows = []
        for name, output in answer["outputs"].items():
            extremes = f"{output['min']:.4g} to {output['max']:.4g}" if "min" in output else ""
            rows.append([name, output["dtype"], shape_text(output["shape"]), extremes])
        show_table([""] * 4, rows)
    if "saved" in answer:
        show(f"saved {answer['saved']}" + (f" ({answer['rendering']})" if "rendering" in answer else ""))
