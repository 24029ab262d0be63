"""`lanewise inspect`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any

import typer

from lanewise import settings
from lanewise.cli.inspect_compiled import compiled_report, show_compiled
from lanewise.cli.loading import local_file
from lanewise.cli.options import Json, PrecisionOption, RunnablePath, ShapeOptions, Threads, chosen_feeds
from lanewise.cli.terminal import show, show_json, show_steps, show_table, tensor_text
from lanewise.codegen.llvm import assembly
from lanewise.compiler.code import symbol_for
from lanewise.compiler.pipeline import plan_by_images
from lanewise.errors import InputError, ModelError
from lanewise.executable.container import is_compiled
from lanewise.executable.steps import StepInfo
from lanewise.graph.node import Graph, Input
from lanewise.importers import read_model
from lanewise.importers.locations import locate
from lanewise.program.interface import TensorInfo
from lanewise.program.parts import Fallback, parts_of_kind
from lanewise.program.source import Source
from lanewise.scheduling.plan import Plan
from lanewise.shapes.sizes import peek, specialise_within, specialised_by
from lanewise.tools.comparing.feeds import OpenShapeError
from lanewise.tools.meaning import Evaluation
from lanewise.tools.outline import outline
from lanewise.tools.text import shape_text

StepOption = Annotated[
    int | None, typer.Option(min=0, metavar="STEP", help="Print only this code of one step.")
]


def inspect(
    path: RunnablePath,
    shape: ShapeOptions = None,
    asm: StepOption = None,
    ir: StepOption = None,
    threads: Threads = None,
    precision: PrecisionOption = None,
    as_json: Json = False,
) -> None:
    """It also describes a model that lanewise cannot run, and says why. Of a compiled file it reads only
    the header.

    \b
      lanewise inspect model.onnx
      lanewise inspect detector.onnx --shape 1x3x640x640 --asm 3
    """
    if (file := locate(path)[0]).is_file() and is_compiled(file):
        if shape or threads or precision or asm is not None or ir is not None:
            raise typer.BadParameter("a compiled file is only described; give these options the model itself")
        (show_json if as_json else show_compiled)({"model": path} | compiled_report(file))
        return
    if asm is None and ir is None:
        print_report = show_json if as_json else _show
        print_report(_report(path, shape, threads, precision))
        return
    if as_json:
        raise typer.BadParameter("--asm and --ir print code, not JSON")
    plans = _plans(_graphs(read_model(path, "warn"), shape), threads, precision)
    for number, as_assembly in ((ir, False), (asm, True)):
        if number is not None:
            print(_code(plans, number, as_assembly))


def _graphs(source: Source, shapes: Sequence[str] | None) -> list[Graph]:
    calls = Evaluation(source, chosen_feeds(source.interface, None, shapes)).calls()
    return [graph for graph, _ in calls]


def _plans(graphs: Sequence[Graph], threads: int | None, precision: str | None) -> list[Plan]:
    target, threads = settings.host_target(settings.precision(precision)), settings.thread_count(threads)
    return [specialise_within(plan_by_images(graph, target, threads)) for graph in graphs]


def _specialised(graphs: Sequence[Graph]) -> list[dict[str, Any]]:
    """The open axes whose extent some node needed as a plain number, once the graphs have been planned."""
    return [
        {"tensor": x.op.name, "axis": axis, "nodes": nodes}
        for graph in graphs
        for x in graph.inputs
        if isinstance(x.op, Input)
        for axis, extent in enumerate(x.shape)
        if (nodes := specialised_by(extent))
    ]


def _code(plans: Sequence[Plan], number: int, as_assembly: bool) -> str:
    steps = [(plan, step) for plan in plans for step in plan.steps]
    if number >= len(steps):
        raise InputError(f"there is no step {number}; the model has {len(steps)}, counted from 0")
    plan, step = steps[number]
    kernels = [plan.kernels[position] for position in dict.fromkeys(step.kernels)]
    texts = [kernel.ir(plan.target, symbol_for(kernel, plan.target)) for kernel in kernels]
    return "\n".join(assembly(text, plan.target) if as_assembly else text for text in texts)


def _report(
    path: str, shapes: Sequence[str] | None, threads: int | None, precision: str | None
) -> dict[str, Any]:
    source, report = None, dict[str, Any]()
    try:
        source = read_model(path, "warn")
        fallbacks = parts_of_kind(Fallback, source.definition.program.body)
        report["fallbacks"] = [{"node": part.label, "operator": part.operator} for part in fallbacks]
        graphs = _graphs(source, shapes)
        plans = _plans(graphs, threads, precision)
        report["specialised"] = _specialised(graphs)
        report["steps"] = [
            _step(step.converted(peek), peek(plan.images)) for plan in plans for step in plan.steps
        ]
        report["multiply_adds"] = sum(step["multiply_adds"] for step in report["steps"])
        report["arena_bytes"] = max((plan.arena_bytes for plan in plans), default=0)
        report["packed_weight_bytes"] = sum(buffer.size for plan in plans for buffer in plan.constants)
    except OpenShapeError as error:
        report["unplanned"] = str(error)
    except ModelError as error:
        if source is None and not _has_outline(path):
            raise
        report["cannot_run"] = str(error)
    file = outline(local_file(path).read_bytes())
    return {
        "model": path,
        "format": file.format,
        "inputs": [_tensor(info) for info in (source.interface if source else file).inputs],
        "outputs": [_tensor(info) for info in (source.interface if source else file).outputs],
        "signatures": {
            key: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
            for key, signature in file.signatures.items()
        },
        "operators": dict(file.operators.most_common()),
        "weights": file.weights,
    } | report


def _step(step: StepInfo[int], passes: int) -> dict[str, Any]:
    """Its shape is that of one pass, and its work that of a whole call."""
    work = {"multiply_adds": passes * step.multiply_adds, "bytes": passes * step.bytes}
    fields = {name: value for name, value in asdict(step).items() if name != "products"}
    return fields | work | {"arithmetic": step.arithmetic, "passes": passes}


def _has_outline(path: str) -> bool:
    try:
        return bool(outline(local_file(path).read_bytes()).operators)
    except (ModelError, OSError):
        return False


def _tensor(info: TensorInfo) -> dict[str, Any]:
    return asdict(info) | {"dtype": str(info.dtype)}


def _show(report: Any) -> None:
    rows = [("format", report["format"])]
    for side in ("input", "output"):
        rows += [(side, tensor_text(tensor)) for tensor in report[f"{side}s"]]
    for key, names in report["signatures"].items():
        rows.append(("signature", f"{key}  {', '.join(names['inputs'])} -> {', '.join(names['outputs'])}"))
    rows.append(("operators", ", ".join(f"{kind} {count}" for kind, count in report["operators"].items())))
    rows.append(("weights", f"{report['weights']:,}"))
    if "steps" in report:
        rows.append(("packed weights", f"{report['packed_weight_bytes'] / 1e6:.2f} MB"))
        rows.append(("multiply-adds", f"{report['multiply_adds']:,}"))
        rows.append(("arena", f"{report['arena_bytes'] / 1e6:.2f} MB"))
    if "fallbacks" in report:
        slow = [f"{part['node']}, in NumPy" for part in report["fallbacks"]]
        rows += [("falls back", text) for text in slow or ["nothing"]]
    show_table(["", ""], rows)
    show()
    if "steps" in report:
        steps = [
            [
                number,
                step["label"],
                shape_text(step["shape"]) + (f" x {step['passes']}" if step["passes"] > 1 else ""),
                f"{step['multiply_adds']:,}",
                step["arithmetic"],
                ", ".join(step["nodes"]),
            ]
            for number, step in enumerate(report["steps"])
        ]
        show_steps(
            [">step", "kernel", "result", ">multiply-adds", "arithmetic", "nodes fused into it"], steps
        )
        for number, step in enumerate(report["steps"]):
            for note in step["notes"]:
                show(f"step {number}, {note}")
        for entry in report["specialised"]:
            axis, nodes = f"axis {entry['axis']} of {entry['tensor']!r}", ", ".join(entry["nodes"])
            show(f"A new size on {axis} may need a new plan, because of {nodes}")
    elif "unplanned" in report:
        show(f"The steps depend on the size: {report['unplanned']}")
    else:
        for line in f"lanewise cannot run this model: {report['cannot_run']}".splitlines():
            show(line, "red")
