"""A model's templates in the cache. Each numbered entry has one, and the weights that no earlier one has."""

import hashlib
import weakref
from collections.abc import Hashable

from lanewise import cache
from lanewise.api.origin import Origin
from lanewise.errors import ignoring
from lanewise.executable.model import CompiledPart
from lanewise.executable.serialising import ByContents, deserialise, serialise
from lanewise.runtime.memory import pages

_MOST_ENTRIES = 48  # a model that needs a template for every call must not write for ever


class StoredModel:
    def __init__(self, key: Hashable) -> None:
        self._name = f"model_{hashlib.sha256(repr(key).encode()).hexdigest()[:48]}"
        self._count = 0
        self.constants: ByContents = weakref.WeakValueDictionary()  # of the entries so far

    def read(self, origin: Origin) -> list[CompiledPart]:
        """Up to the first entry that is missing, is for other files, or needs weights that are gone."""
        parts: list[CompiledPart] = []
        while (entry := cache.read(f"{self._name}_{self._count}", pages)) is not None:
            part = deserialise(entry, self.constants)
            if part is None or not (part.digests == parts[0].digests if parts else origin.has(part.digests)):
                break
            parts.append(part)
            self._count += 1
        return parts

    def append(self, part: CompiledPart) -> None:
        if self._count < _MOST_ENTRIES:
            with ignoring(TypeError):  # its interface is not plain data, so it is compiled each time
                cache.write(f"{self._name}_{self._count}", *serialise(part, self.constants))
                self._count += 1
