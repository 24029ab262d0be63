"""`lanewise inspect`, for a compiled file. None of its code is loaded."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from lanewise.cli.terminal import show, show_table, tensor_text
from lanewise.errors import refusing
from lanewise.executable.container import FileReader
from lanewise.executable.header import read_ends
from lanewise.program.interface import ranges_text


def compiled_report(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, refusing(f"{str(path)!r} has a damaged header"):
        reader = FileReader(file, repr(str(path)))
        header, programs = reader.header, {x["name"]: x["programs"] for x in reader.header["targets"]}
        refusals = [text for own in programs.values() for program in own for _, text in program["refusals"]]
        ends = read_ends(header)
        return {
            "format": "lanewise",
            "version": reader.version,
            "compiled_by": str(header["lanewise"]),
            "precision": str(header["precision"]),
            "inputs": [
                _tensor(x) | {"ranges": x["ranges"], "takes": _takes(x["ranges"])} for x in header["inputs"]
            ],
            "outputs": list(map(_tensor, header["outputs"])),
            "state": list(map(_tensor, header["state"])),
            "preprocess": ends.preprocess and asdict(ends.preprocess),
            "postprocess": ends.postprocess and asdict(ends.postprocess),
            "targets": {
                name: {
                    "threads": [x["threads"] for x in own],
                    "plans": sum([len(x["templates"]) for x in own]),
                }
                for name, own in programs.items()
            },
            "packed_weight_bytes": int(header["weights"][1]),
            "bytes": reader.size,
            "refusals": list(dict.fromkeys(refusals))[:1],
        }


def _tensor(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: entry[key] for key in ("name", "shape", "dtype", "scale", "zero_point")}


def _takes(ranges: list[list[int]]) -> str:
    return ranges_text(tuple([range(first, last + 1, step) for first, last, step in ranges]))


def show_compiled(report: dict[str, Any]) -> None:
    rows = [("format", f"compiled file, version {report['version']}, by lanewise {report['compiled_by']}")]
    for tensor in report["inputs"]:
        is_open = any(first != last for first, last, _ in tensor["ranges"])
        rows.append(("input", tensor_text(tensor) + f", for {tensor['takes']}" * is_open))
    rows += [("output", tensor_text(tensor)) for tensor in report["outputs"]]
    rows += [("state", tensor_text(tensor)) for tensor in report["state"]]
    for end in filter(report.get, ("preprocess", "postprocess")):
        rows.append((end, ", ".join([f"{name}={x!r}" for name, x in report[end].items() if x is not None])))
    for name, target in report["targets"].items():
        threads = ", ".join(map(str, target["threads"]))
        rows.append(("target", f"{name}: {target['plans']} plans, cut for threads {threads}"))
    rows.append(("precision", report["precision"]))
    rows.append(("packed weights", f"{report['packed_weight_bytes'] / 1e6:.2f} MB"))
    rows.append(("file", f"{report['bytes'] / 1e6:.2f} MB"))
    show_table(["", ""], rows)
    for text in report["refusals"]:
        show(f"The model cannot take every shape or value. For example, {text}")
