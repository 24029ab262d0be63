"""The files that a model came from. They are read again when needed, and must then be the same."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from lanewise.errors import InputError, ModelError, refusing
from lanewise.graph.limits import require_within
from lanewise.graph.source import Source
from lanewise.importers import parse_model
from lanewise.importers.locations import Beside, locate, nowhere, reading

Digests = dict[str | None, str]  # of each file by the name that the model gives it; None is the model itself


class Origin:
    def __init__(self, model: Path | bytes, beside: Beside, digests: Digests | None = None) -> None:
        self._model, self._beside = model, beside
        self.digests: Digests = digests or {None: _digest(model)}

    @classmethod
    def of(cls, model: object) -> "Origin":
        if isinstance(model, str | os.PathLike):
            path, beside = locate(os.fsdecode(model))
            with reading(path):  # a pipe can be read only once
                return cls(path if path.is_file() else path.read_bytes(), beside)
        if isinstance(model, bytes | bytearray | memoryview):
            return cls(bytes(model), nowhere)
        if type(model).__name__ != "ModelProto":
            raise InputError(f"expected a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
        with refusing("cannot serialise the model; one over 2 GB must be saved and loaded by its path"):
            return cls(model.SerializeToString(), nowhere)  # type: ignore[attr-defined]

    def source(self, fallback: Literal["warn", "error"]) -> Source:
        def beside(name: str) -> Path | bytes:
            file = self._beside(name)
            if name not in self.digests and (isinstance(file, bytes) or file.is_file()):
                self.digests[name] = _digest(file)
            return file

        source = parse_model(self._contents(None), beside, fallback)
        for name in filter(None, list(self.digests)):
            self._expect(name, _digest(self._beside(name)))
        return source

    def has(self, digests: Digests) -> bool:
        """Whether these are its files. If so, they are from now on expected to stay as they are."""
        try:
            if any(_digest(self._beside(name)) != digests[name] for name in filter(None, digests)):
                return False
        except (ModelError, OSError):
            return False
        self.digests = digests
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        """The contents travel, since the other side may be another machine."""
        return _unpickled, ({name: self._contents(name) for name in list(self.digests)}, self.digests)

    def _file(self, name: str | None) -> Path | bytes:
        return self._model if name is None else self._beside(name)

    def _contents(self, name: str | None) -> bytes:
        if isinstance(file := self._file(name), bytes):
            return file
        with reading(file):
            contents = file.read_bytes()
        self._expect(name, _digest(contents))
        return contents

    def _expect(self, name: str | None, digest: str) -> None:
        if digest != self.digests[name]:
            raise ModelError(
                f"{str(self._file(name))!r} has changed since the model was loaded; load it again"
            )


def _digest(file: Path | bytes) -> str:
    """Cryptographic, so that a stranger's model cannot be made to pass for another in the cache."""
    with reading(file if isinstance(file, Path) else "in memory"):
        size = len(file) if isinstance(file, bytes) else file.stat().st_size
        require_within("memory_bytes", size, "a file of the model has {} bytes")
        if isinstance(file, bytes):
            return hashlib.sha256(file).hexdigest()
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()


def _unpickled(files: Mapping[str | None, bytes], digests: Digests) -> Origin:
    return Origin(files[None], lambda name: files[name] if name in files else nowhere(name), digests)
