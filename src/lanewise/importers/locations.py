"""Where a model's bytes come from: a file or the Hugging Face hub, with any weights stored beside it."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from lanewise.errors import InputError, ModelError, refusing

# Gives the file that a model names by a relative path, or its contents.
Beside = Callable[[str], Path | bytes]

_HUB_ADDRESS = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>refs/pr/\d+|[^/]+))?/(?P<file>.+)")


def nowhere(location: str) -> Path:
    raise ModelError(f"the weights are in the file {location!r}, so the model must be loaded by its path")


def locate(address: str) -> tuple[Path, Beside]:
    return _download(address) if address.startswith("hf://") else _local(Path(address))


@contextmanager
def reading(file: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, MemoryError) as error:
        reason = getattr(error, "strerror", None) or repr(error)
        raise ModelError(f"cannot read the model {str(file)!r}: {reason}") from error


def _check_inside(location: str) -> None:
    either_spelling = PureWindowsPath(location)
    if either_spelling.anchor or ".." in either_spelling.parts:
        raise ModelError(f"external data {location!r} is outside the model's folder")


def _local(path: Path) -> tuple[Path, Beside]:
    path = path.absolute()

    def beside(location: str) -> Path:
        """In a download cache, the model and its weights are both links into another folder."""
        _check_inside(location)
        found = (path.parent / location).resolve()
        if not any(map(found.is_relative_to, (path.parent.resolve(), path.resolve().parent))):
            raise ModelError(f"external data {location!r} is a link to outside the model's folder")
        return found

    return path, beside


def _download(address: str) -> tuple[Path, Beside]:
    parts = _HUB_ADDRESS.fullmatch(address)
    if parts is None:
        raise InputError(f"expected hf://owner/repo[@revision]/file, not {address!r}")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise InputError("hf:// addresses need a package: pip install huggingface_hub") from error
    folder, name = posixpath.split(parts["file"])
    revision = parts["revision"] and unquote(parts["revision"])

    @cache
    def beside(location: str) -> Path:
        _check_inside(location)
        file = posixpath.normpath(posixpath.join(folder, location))
        with refusing(f"cannot download {file!r} from {parts['repo']!r}"):
            return Path(hf_hub_download(parts["repo"], file, revision=revision))

    return beside(name), beside
