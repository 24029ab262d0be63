"""The one way that `export` and the commands write files, so that none of the user's is lost."""

import os
import secrets
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from lanewise.errors import InputError, ignoring, refusing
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
        if existing := {identity: path for path in paths if (identity := _identity(path))}:
            for source in inputs:
                if (identity := _identity(source)) and (path := existing.get(identity)):
                    raise InputError(f"writing {path} would overwrite the input {source}; write elsewhere")
        for path in paths:
            with _writing([path]):
                self._check(path)

    def write(self, files: Mapping[Path, bytes]) -> None:
        """All or none. A failure leaves the earlier files whole, and removes the folders that were made."""
        with _writing(files), ExitStack() as undo:
            for path in files:
                self._check(path)  # again, because the work may have taken long
            staged = [self._stage(path, contents, undo) for path, contents in files.items()]
            for finished, place in filter(None, staged):
                finished.replace(place)
            undo.pop_all()

    def _check(self, path: Path) -> None:
        folder = next(filter(os.path.lexists, path.parents), Path())
        if not os.path.isdir(folder):
            raise InputError(f"cannot write {path}: {folder} is not a folder")
        place = self._place(path)
        if os.path.isdir(place):
            raise InputError(f"cannot write {path}: it is a folder")
        if os.path.lexists(place) and not (self._named or self._overwrite or _is_ours(place)):
            raise InputError(
                f"{path} exists, and is not lanewise's own unedited output; move it, write elsewhere, "
                "or replace it with --force (overwrite=True in Python)"
            )
        if os.path.exists(place) and not os.access(place, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")

    def _place(self, path: Path) -> Path:
        """Where the path leads once its folders are made. `new/../main.c` does not exist before that.

        A link at its end is followed only if the user named it.
        """
        return Path(os.path.realpath(path)) if self._named else Path(os.path.realpath(path.parent), path.name)

    def _stage(self, path: Path, contents: bytes, undo: ExitStack) -> tuple[Path, Path] | None:
        """A finished file, and the place that it is to take."""
        if self._named and path.exists() and not path.is_file():  # a pipe or a device
            path.write_bytes(contents)
            return None
        for folder in reversed(path.parents):
            if not folder.is_dir():
                folder.mkdir(exist_ok=True)
                undo.callback(folder.rmdir)
        place = self._place(path)
        # Not in a temporary folder: on Windows the file would keep that folder's private permissions.
        finished = place.with_name(f".lanewise-{secrets.token_hex(8)}")
        finished.touch(0o600 if place.is_file() else 0o666, exist_ok=False)
        undo.callback(finished.unlink, missing_ok=True)
        finished.write_bytes(contents if self._named else sealed(contents, path.suffix))
        if place.is_file():
            shutil.copymode(place, finished)  # a private file stays private
        return finished, place


def remove_if_ours(path: Path) -> None:
    """Unless it has been edited or made read-only."""
    with ignoring(OSError):
        if _is_ours(path) and os.access(path, os.W_OK):
            path.unlink()


def _writing(paths: Iterable[Path]) -> AbstractContextManager[None]:
    return refusing(f"cannot write {', '.join(map(str, paths))}", OSError, ValueError, raising=InputError)


def _identity(path: Path) -> tuple[int, int] | None:
    """Of the file that the path leads to, if there is one."""
    with ignoring(OSError, ValueError):
        status = os.stat(os.path.realpath(path))
        return status.st_dev, status.st_ino
    return None


def _is_ours(path: Path) -> bool:
    is_plain = path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
    return is_plain and has_intact_seal(path.read_bytes(), path.suffix)
