"""Measurements as JSON, merged from run to run so that the benchmarks can be run in pieces."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# One model at one thread count, by entrant. Each has `race`, when it ran, and then either `failure`,
# or `ms`, `rounds` (the ms of each burst), `error`, `right` and, if its times are means, `mean`.
Row = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Results:
    path: Path

    def get(self, *keys: str) -> dict[str, Any]:
        return _branch(self._read(), keys)

    def merge(self, values: dict[str, Any], *keys: str) -> None:
        tree = self._read()
        _branch(tree, keys).update(values)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(_text(tree) + "\n", encoding="utf-8")

    def _read(self) -> dict[str, Any]:
        return json.loads(self.path.read_bytes()) if self.path.exists() else {}


def _branch(tree: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    for key in keys:
        tree = tree.setdefault(key, {})
    return tree


def _text(tree: dict[str, Any], indent: str = "") -> str:
    """JSON with a line for each measurement, to four significant digits."""
    if not any(isinstance(value, dict) for value in tree.values()):
        rounded = json.loads(json.dumps(tree), parse_float=lambda digits: float(f"{float(digits):.4g}"))
        return json.dumps(rounded, separators=(",", ":"))
    lines = [f"{indent} {json.dumps(key)}: {_text(value, indent + ' ')}" for key, value in tree.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
