"""One model's files, loaded with whichever ends an input needs."""

import hashlib
import threading
from dataclasses import replace
from typing import Any

from lanewise.api.compiled import CompiledFileModel
from lanewise.api.loading import load_origin
from lanewise.api.model import Model
from lanewise.api.options import LoadOptions
from lanewise.api.origin import Origin
from lanewise.api.running import OpenModel
from lanewise.forking import imported
from lanewise.program.ends import NO_ENDS, Ends


class Variants:
    """Each is loaded when it is first needed, so a run on pictures alone compiles the model once."""

    def __init__(self, source: Origin | OpenModel, options: LoadOptions) -> None:
        self._source, self.options = source, options
        self._models: dict[Ends, Model] = {}
        self._lock = threading.Lock()

    @property
    def has_own_ends(self) -> bool:
        """Whether it is a compiled file that has some, and so is the only variant."""
        own = NO_ENDS if isinstance(self._source, Origin) else self._source.interface.ends
        return bool(own.preprocess or own.postprocess)

    def with_ends(self, ends: Ends) -> Model:
        with self._lock:
            if ends not in self._models:
                self._models[ends] = self._load(ends)
            return self._models[ends]

    def digest(self) -> str:
        """Of all its files. Those of external data are known once a variant has been loaded."""
        if isinstance(self._source, Origin):
            return " ".join(sorted(self._source.digests.values()))
        return hashlib.sha256(self._files()[None]).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        """The files travel, and are compiled for the machine that they reach."""
        return _reopened, (self._files(), not isinstance(self._source, Origin), self.options)

    def _files(self) -> dict[str | None, bytes]:
        return self._source.files() if isinstance(self._source, Origin) else self._source.contents()[0]

    def _load(self, ends: Ends) -> Model:
        if isinstance(self._source, Origin):
            return Model(load_origin(self._source, replace(self.options, ends=ends)))
        if self.has_own_ends:
            return Model(self._source)
        wrapping = imported("lanewise.api.wrapping")
        wrapped: Model = wrapping.load_compiled_with_ends(
            self._files()[None], self.options.threads, "reset", ends
        )
        return wrapped


def _reopened(files: dict[str | None, bytes], is_compiled: bool, options: LoadOptions) -> Variants:
    source = (
        CompiledFileModel(files[None], options.threads, "reset") if is_compiled else Origin.of_files(files)
    )
    return Variants(source, options)
