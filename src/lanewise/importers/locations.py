"""Where a model's bytes come from: a file or the Hugging Face hub, with any weights stored beside it."""

import json
import os
import posixpath
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path, PureWindowsPath

from lanewise.errors import InputError, ModelError, ignoring, refusing
from lanewise.snapshots import Contents

# Gives the file that a model names by a relative path, or its contents.
ExternalData = Callable[[str], Path | Contents]


def nowhere(location: str) -> Path:
    raise ModelError(f"the weights are in the file {location!r}, so the model must be loaded by its path")


def locate(address: str) -> tuple[Path, ExternalData]:
    return _download(address) if address.startswith("hf://") else _local(Path(address))


def configs_beside(model: object) -> tuple[tuple[str, str], ...]:
    """The names and texts of those that may say how a model wants its pictures, the likeliest first.

    The hub keeps exports in a folder `onnx`, and the configs above that.
    """
    if not isinstance(model, str | os.PathLike):
        return ()
    is_remote = (address := os.fsdecode(model)).startswith("hf://")
    folder = posixpath.dirname(address) if is_remote else Path(os.path.abspath(address)).parent.as_posix()
    (above, last), found = posixpath.split(folder), []
    for name in ("preprocessor_config.json", "config.json"):
        for place in [folder, above] if last == "onnx" else [folder]:
            with ignoring(ModelError, OSError):  # there is no such file
                if (file := locate(posixpath.join(place, name))[0]).is_file():
                    contents = file.read_bytes()
                    found.append((name, contents.decode(json.detect_encoding(contents), "replace")))
    return tuple(found)


def inside(folder: str) -> ExternalData:
    """For a model in memory whose weights are in this folder."""
    return _local(Path(folder, "model"))[1]


def reading(file: object) -> AbstractContextManager[None]:
    return refusing(f"cannot read the model {str(file)!r}", OSError, ValueError, MemoryError)


def check_inside(location: str) -> None:
    either_spelling = PureWindowsPath(location)
    if either_spelling.anchor or ".." in either_spelling.parts:
        raise ModelError(f"external data {location!r} is outside the model's folder")


def _data_folders(model: Path) -> list[Path]:
    """Where external data may really lie. A link to anywhere else could leak a private file as weights."""
    folder = model.parent.resolve()
    if not model.is_symlink():
        return [folder]
    # In a download cache, the model and its data are both links. The hub's cache keeps the files in
    # folders named "blobs": one for each repository, and one that all repositories share.
    return [folder, model.resolve().parent, *[above / "blobs" for above in folder.parents]]


def _local(path: Path) -> tuple[Path, ExternalData]:
    path = path.absolute()

    def external_data(location: str) -> Path:
        check_inside(location)
        found = (path.parent / location).resolve()
        if not any(map(found.is_relative_to, _data_folders(path))):
            raise ModelError(f"external data {location!r} is a link to outside the model's folder")
        return found

    return path, external_data


def _download(address: str) -> tuple[Path, ExternalData]:
    needed = "hf:// addresses need version 1.13 or later (pip install -U huggingface_hub)"
    with refusing(needed, ImportError, raising=InputError):
        from huggingface_hub import hf_hub_download, parse_hf_uri
    expected = f"expected hf://owner/repo[@revision]/file, not {address!r}"
    with refusing(expected, ValueError, raising=InputError):
        uri = parse_hf_uri(address)
    if uri.is_bucket or not uri.path_in_repo:
        raise InputError(expected)
    folder, name = posixpath.split(uri.path_in_repo)

    @cache
    def external_data(location: str) -> Path:
        check_inside(location)
        file = posixpath.normpath(posixpath.join(folder, location))
        with refusing(f"cannot download {file!r} from {uri.id!r}"):
            return Path(hf_hub_download(uri.id, file, repo_type=uri.type, revision=uri.revision))

    return external_data(name), external_data
