"""The files that a model came from. They are read again when needed, and must then be the same."""

import hashlib
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from lanewise.errors import ModelError, ignoring
from lanewise.graph.limits import require_within
from lanewise.importers import contents_of, parse_model
from lanewise.importers.locations import ExternalData, nowhere, reading
from lanewise.program.ends import NO_ENDS, Ends
from lanewise.program.interface import DeclaredShapes
from lanewise.program.source import Source
from lanewise.snapshots import Contents, pieces_of

Digests = dict[str | None, str]  # of each file by the name that the model gives it; None is the model itself


class _Read(dict[str | None, Contents]):
    """The files that a parsed model keeps in memory anyway. Unlike a dict, it can be referred to weakly."""


class Origin:
    def __init__(
        self, model: Path | Contents, external_data: ExternalData, *, was_read_from_disk: bool = False
    ) -> None:
        self._model, self._external_data = model, external_data
        self.path = model if isinstance(model, Path) else None  # even after `hold`
        self._given_external_data = external_data
        self._parsed: Callable[[], _Read | None] = lambda: None
        # A model that came from memory may be a secret, so nothing of it but its kernels goes to the cache.
        self.is_on_disk = was_read_from_disk or isinstance(model, Path)
        self.digests: Digests = {None: _digest(model)}

    @classmethod
    def of_files(cls, files: Mapping[str | None, bytes]) -> "Origin":
        """From what `files` returned."""
        return cls(files[None], _among(files))

    def files(self) -> dict[str | None, bytes]:
        return {name: bytes(self.contents(name)) for name in list(self.digests)}

    def hold(self) -> None:
        """Keeps the files' contents, for a model that must go on working whatever becomes of the files."""
        files = {name: self.contents(name) for name in list(self.digests)}
        self._model, self._external_data = files[None], _among(files)

    def source(
        self,
        fallback: Literal["warn", "error"],
        signature: str | None,
        shapes: DeclaredShapes | None,
        exposes_variables: bool,
        ends: Ends = NO_ENDS,
    ) -> Source:
        read = _Read({None: self.contents(None)})
        self._parsed = weakref.ref(read)
        return parse_model(
            read[None], self.external_reader(read), fallback, signature, shapes, exposes_variables, ends
        )

    def external_reader(self, read: dict[str | None, Contents] | None = None) -> ExternalData:
        """It reads each file once, into `read`. A missing one is left for the reader to report."""
        kept = {} if read is None else read

        def external_data(name: str) -> Path | Contents:
            if name not in kept:
                if isinstance(file := self._file(name), Path) and not file.is_file():
                    return file
                kept[name] = self.contents(name)
            return kept[name]

        return external_data

    def is_as_given(self) -> bool:
        """Whether the files that have been read are still on disk as they were."""
        with ignoring(ModelError, OSError):
            files = {name: self._given_external_data(name) if name else self.path for name in self.digests}
            return all(file is None or _digest(file) == self.digests[name] for name, file in files.items())
        return False

    def has(self, digests: Mapping[str | None, str]) -> bool:
        """Whether these are its files. If so, they are from now on expected to stay as they are."""
        with ignoring(ModelError, OSError):
            if all(_digest(self._external_data(name)) == digests[name] for name in filter(None, digests)):
                self.digests = dict(digests)
                return True
        return False

    def _file(self, name: str | None) -> Path | Contents:
        if name in (parsed := self._parsed() or _Read()):
            return parsed[name]
        return self._model if name is None else self._external_data(name)

    def contents(self, name: str | None) -> Contents:
        """The first reading of a file records its digest, which later readings must match."""
        file = self._file(name)
        _check_size(file)
        contents = contents_of(file)
        if isinstance(file, Path) or name not in self.digests:
            digest = _digest(contents)
            if digest != self.digests.setdefault(name, digest):
                raise ModelError(f"{str(file)!r} has changed since the model was loaded; load it again")
        return contents


def _among(files: Mapping[str | None, Contents]) -> ExternalData:
    return lambda name: files[name] if name in files else nowhere(name)


def _check_size(file: Path | Contents) -> None:
    with reading(file if isinstance(file, Path) else "in memory"):
        size = file.stat().st_size if isinstance(file, Path) else len(file)
    require_within("memory_bytes", size, "a file of the model has {} bytes")


def _digest(file: Path | Contents) -> str:
    """Cryptographic, so that a stranger's model cannot be made to pass for another in the cache."""
    _check_size(file)
    if isinstance(file, Path):
        with reading(file), file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    digest = hashlib.sha256()
    for piece in pieces_of(file):
        digest.update(piece)
    return digest.hexdigest()
