"""A model in the cache. One entry has its program and first templates, and each later one a template."""

import hashlib
import weakref
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from lanewise import cache
from lanewise.api.origin import Digests, Origin
from lanewise.executable.model import CompiledModel, Template
from lanewise.executable.serialising import ByContents, deserialise, serialise
from lanewise.program.interface import Interface
from lanewise.runtime.memory import pages

_MOST_ENTRIES = 32  # for each subgraph; one that needs a template for every call must not write for ever


class Compiled(NamedTuple):
    interface: Interface
    model: CompiledModel
    is_complete: bool  # whether every call can do without the model's files


class StoredModel:
    """Nothing is written of a model that came from memory, nor any template that holds a caller's data."""

    def __init__(self, origin: Origin, key: Hashable) -> None:
        self._origin, self._name = origin, f"model_{hashlib.sha256(repr(key).encode()).hexdigest()[:48]}"
        self._entries, self._counts = 0, Counter[int]()  # the counts are of templates, by subgraph
        self.constants: ByContents = weakref.WeakValueDictionary()  # of the entries so far

    def read(self) -> Compiled | None:
        """Reads up to the first entry that is missing, is for other files, or needs weights that are gone."""
        first = self._read()
        if first is None or not self._origin.has(first[0]):
            return None
        digests, compiled = first[0], Compiled(*first[1])
        templates, self._entries = list(compiled.model.templates), 1
        while (entry := self._read()) is not None and entry[0] == digests:
            templates.append(entry[1])
            self._entries += 1
        self._counts.update([template.subgraph for template in templates])
        return compiled._replace(model=replace(compiled.model, templates=tuple(templates)))

    def write(self, compiled: Compiled) -> None:
        templates = tuple([template for template in compiled.model.templates if not template.holds_data])
        is_complete = compiled.is_complete and templates == compiled.model.templates
        self._write((compiled.interface, replace(compiled.model, templates=templates), is_complete))

    def append(self, template: Template) -> None:
        if not template.holds_data and self._counts[template.subgraph] < _MOST_ENTRIES:
            self._write(template)
            self._counts[template.subgraph] += 1

    def _read(self) -> tuple[Digests, Any] | None:
        entry = cache.read(f"{self._name}_{self._entries}", pages)
        return None if entry is None else deserialise(entry, self.constants)

    def _write(self, value: object) -> None:
        if self._origin.is_on_disk:
            cache.write(
                f"{self._name}_{self._entries}", *serialise((self._origin.digests, value), self.constants)
            )
            self._entries += 1
