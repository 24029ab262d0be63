"""The one way that `export` and the commands write files, so that none of the user's is lost."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from lanewise.errors import InputError, reraise_from_signal_handler
from lanewise.exporting.seals import has_intact_seal, sealed


class Destinations:
    """Files that are about to be written. Making this refuses at once any that may not be.

    An input is never replaced. Any other file is if the user `named` it, if it is our own unedited output,
    or with `overwrite`.
    """

    def __init__(
        self, paths: Sequence[Path], inputs: Iterable[Path], *, named: bool, overwrite: bool = False
    ) -> None:
        self.paths, self._named, self._overwrite = list(paths), named, overwrite
        # A file's identity is the same through any link or spelling of its name.
        if existing := {_identity(path): path for path in paths if os.path.exists(path)}:
            for source in inputs:
                if os.path.exists(source) and (path := existing.get(_identity(source))):
                    raise InputError(f"writing {path} would overwrite the input {source}; write elsewhere")
        for path in paths:
            self._check(path)

    def write(self, files: Mapping[Path, bytes]) -> None:
        """All or none. A failure leaves the earlier files whole, and removes the folders that were made."""
        for path in files:
            self._check(path)  # again, because the work may have taken long
        try:
            with ExitStack() as undo:
                with ExitStack() as staging:
                    staged = [self._stage(path, contents, staging, undo) for path, contents in files.items()]
                    for finished, place in filter(None, staged):
                        finished.replace(place)
                undo.pop_all()
        except (OSError, ValueError) as error:
            reraise_from_signal_handler(error)
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"cannot write {', '.join(map(str, files))}: {reason}") from None

    def _check(self, path: Path) -> None:
        folder = next(filter(os.path.lexists, path.parents), Path())
        if not os.path.isdir(folder):
            raise InputError(f"cannot write {path}: {folder} is not a folder")
        if os.path.isdir(path):
            raise InputError(f"cannot write {path}: it is a folder")
        if os.path.lexists(path) and not (self._named or self._overwrite or _is_ours(path)):
            raise InputError(
                f"{path} exists, and is not lanewise's own unedited output; move it, write elsewhere, "
                "or replace it with --force (overwrite=True in Python)"
            )
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")

    def _stage(
        self, path: Path, contents: bytes, staging: ExitStack, undo: ExitStack
    ) -> tuple[Path, Path] | None:
        """A finished file, and the place that it is to take. A link is followed only if the user named it."""
        if self._named and path.exists() and not path.is_file():  # a pipe or a device
            path.write_bytes(contents)
            return None
        place = Path(os.path.realpath(path)) if self._named else path
        for folder in reversed(place.parents):
            if not folder.is_dir():
                folder.mkdir(exist_ok=True)
                undo.callback(folder.rmdir)
        finished = Path(staging.enter_context(tempfile.TemporaryDirectory(dir=place.parent)), place.name)
        finished.write_bytes(contents if self._named else sealed(contents, path.suffix))
        if place.is_file():
            shutil.copymode(place, finished)  # a private file stays private
        return finished, place


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_ours(path: Path) -> bool:
    is_plain = path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
    return is_plain and has_intact_seal(path.read_bytes(), path.suffix)
