"""A cache of what was used most recently. It takes no lock, so threads and forks need no care."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Kept = TypeVar("Kept")


@dataclass(slots=True)
class _Entry(Generic[Kept]):
    value: Kept
    last_use: int


class LruCache(Generic[Kept]):
    def __init__(self, most: int, fitting: Callable[[Sequence[Kept]], int]) -> None:
        """`fitting` is given the values, newest first, and says how many of them there is memory for."""
        self._most, self._fitting = most, fitting
        self._entries: dict[Hashable, _Entry[Kept]] = {}
        self._clock = itertools.count()

    def get(self, key: Hashable) -> Kept | None:
        if (entry := self._entries.get(key)) is None:
            return None
        entry.last_use = next(self._clock)
        return entry.value

    def newest_first(self) -> list[tuple[Any, Kept]]:
        entries = sorted(self._entries.copy().items(), key=lambda item: -item[1].last_use)
        return [(key, entry.value) for key, entry in entries]

    def put(self, key: Hashable, value: Kept) -> bool:
        """Says whether that has pushed another out."""
        self._entries[key] = _Entry(value, next(self._clock))
        entries = self.newest_first()
        count = self._fitting([kept for _, kept in entries[: self._most]])
        for old, _ in entries[count:]:
            self._entries.pop(old, None)
        return count < len(entries)

    def clear(self) -> None:
        self._entries.clear()
