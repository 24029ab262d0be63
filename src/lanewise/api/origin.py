"""The files that a model came from. They are read again when needed, and must then be the same."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from lanewise.errors import ModelError, ignoring
from lanewise.graph.limits import require_within
from lanewise.graph.source import DeclaredShapes, Source
from lanewise.importers import contents_of, parse_model
from lanewise.importers.locations import Beside, nowhere, reading

Digests = dict[str | None, str]  # of each file by the name that the model gives it; None is the model itself


class Origin:
    def __init__(self, model: Path | bytes, beside: Beside) -> None:
        self._model, self._beside = model, beside
        self.digests: Digests = {None: _digest(model)}

    @classmethod
    def of_files(cls, files: Mapping[str | None, bytes]) -> "Origin":
        """From what `files` returned."""
        return cls(files[None], _among(files))

    def files(self) -> dict[str | None, bytes]:
        return {name: self._contents(name) for name in list(self.digests)}

    def hold(self) -> None:
        """Keeps the files in memory, for a model that must go on working whatever becomes of them."""
        files = self.files()
        self._model, self._beside = files[None], _among(files)

    def source(
        self, fallback: Literal["warn", "error"], signature: str | None, shapes: DeclaredShapes | None
    ) -> Source:
        def beside(name: str) -> Path | bytes:
            file = self._beside(name)
            if name not in self.digests and (isinstance(file, bytes) or file.is_file()):
                self.digests[name] = _digest(file)
            return file

        source = parse_model(self._contents(None), beside, fallback, signature, shapes)
        for name in filter(None, list(self.digests)):
            self._expect(name, _digest(self._beside(name)))
        return source

    def has(self, digests: Mapping[str | None, str]) -> bool:
        """Whether these are its files. If so, they are from now on expected to stay as they are."""
        with ignoring(ModelError, OSError):
            if all(_digest(self._beside(name)) == digests[name] for name in filter(None, digests)):
                self.digests = dict(digests)
                return True
        return False

    def _file(self, name: str | None) -> Path | bytes:
        return self._model if name is None else self._beside(name)

    def _contents(self, name: str | None) -> bytes:
        file = self._file(name)
        contents = contents_of(file)
        if isinstance(file, Path):
            self._expect(name, _digest(contents))
        return contents

    def _expect(self, name: str | None, digest: str) -> None:
        if digest != self.digests[name]:
            raise ModelError(
                f"{str(self._file(name))!r} has changed since the model was loaded; load it again"
            )


def _among(files: Mapping[str | None, bytes]) -> Beside:
    return lambda name: files[name] if name in files else nowhere(name)


def _digest(file: Path | bytes) -> str:
    """Cryptographic, so that a stranger's model cannot be made to pass for another in the cache."""
    with reading(file if isinstance(file, Path) else "in memory"):
        size = len(file) if isinstance(file, bytes) else file.stat().st_size
        require_within("memory_bytes", size, "a file of the model has {} bytes")
        if isinstance(file, bytes):
            return hashlib.sha256(file).hexdigest()
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
