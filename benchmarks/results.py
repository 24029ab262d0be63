"""Measurements as JSON, merged from run to run so that the benchmarks can be run in pieces."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.suite import Case
from lanewise.tools.comparing.match import TOLERANCE

Row = dict[str, dict[str, Any]]  # by engine: the fields of a race's RaceResult, and `race`, when it was run


@dataclass(frozen=True)
class Results:
    path: Path

    def get(self, *keys: str) -> dict[str, Any]:
        return _branch(self._read(), keys)

    def merge(self, values: dict[str, Any], *keys: str) -> None:
        tree = self._read()
        _branch(tree, keys).update(values)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(tree, indent=1), encoding="utf-8")

    def _read(self) -> dict[str, Any]:
        return json.loads(self.path.read_bytes()) if self.path.exists() else {}


def _branch(tree: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    for key in keys:
        tree = tree.setdefault(key, {})
    return tree


def is_right(case: Case, result: dict[str, Any]) -> bool:
    """Whether an engine gave the right answer. Each rounds 8-bit tensors its own way, so there any
    answer counts that is not as far off as zeros would be."""
    limit = 0.9 if case.section == "quantised" else TOLERANCE
    return result["seconds"] is not None and (result["difference"] or 0) <= limit


def ranked_peers(case: Case, row: Row) -> list[str]:
    peers = [engine for engine, result in row.items() if engine != "lanewise" and is_right(case, result)]
    return sorted(peers, key=lambda engine: row[engine]["seconds"])


def speed_up(case: Case, row: Row) -> float | None:
    """The best peer's time over ours. A machine's speed drifts, so only times from one race are compared."""
    ours = row.get("lanewise")
    if ours is None or not is_right(case, ours):
        return None
    rivals = [row[engine] for engine in ranked_peers(case, row) if row[engine]["race"] == ours["race"]]
    return rivals[0]["seconds"] / ours["seconds"] if rivals else None
