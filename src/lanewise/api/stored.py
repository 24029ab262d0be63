"""A model's templates in the cache. Each numbered entry has one, and the weights that no earlier one has."""

import hashlib
import weakref
from collections import Counter
from collections.abc import Hashable

from lanewise import cache
from lanewise.api.origin import Origin
from lanewise.executable.model import CompiledPart
from lanewise.executable.serialising import ByContents, deserialise, serialise
from lanewise.runtime.memory import pages

_MOST_ENTRIES = 32  # for each part; one that needs a template for every call must not write for ever


class StoredModel:
    def __init__(self, key: Hashable) -> None:
        self._name = f"model_{hashlib.sha256(repr(key).encode()).hexdigest()[:48]}"
        self._counts = Counter[int]()  # of entries, by the position of their part
        self.constants: ByContents = weakref.WeakValueDictionary()  # of the entries so far

    def read(self, origin: Origin) -> list[CompiledPart]:
        """Up to the first entry that is missing, is for other files, or needs weights that are gone."""
        parts: list[CompiledPart] = []
        while (entry := cache.read(self._next_name(), pages)) is not None:
            part = deserialise(entry, self.constants)
            if part is None or not (part.digests == parts[0].digests if parts else origin.has(part.digests)):
                break
            parts.append(part)
            self._counts[part.position] += 1
        return parts

    def append(self, part: CompiledPart) -> None:
        if self._counts[part.position] < _MOST_ENTRIES:
            cache.write(self._next_name(), *serialise(part, self.constants))
            self._counts[part.position] += 1

    def _next_name(self) -> str:
        return f"{self._name}_{self._counts.total()}"
