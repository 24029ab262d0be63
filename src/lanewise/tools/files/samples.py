"""The files that `run` reads, and the files that it writes for them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from pathlib import Path

from lanewise.errors import InputError
from lanewise.exporting.destinations import Destinations
from lanewise.tools.files import arrays
from lanewise.tools.pictures.preprocessing import picture_suffixes

SampleFiles = tuple[Path, ...]  # the files for one call of the model
OUTPUT_SUFFIXES = (".npz", ".npy", ".png")


def find_samples(paths: Sequence[Path], inputs: int) -> list[SampleFiles]:
    if inputs > 1 and all(path.suffix.lower() == ".npy" for path in paths):
        return [tuple(paths)]
    return [(file,) for path in paths for file in (_files_in(path) if path.is_dir() else [path])]


def require_clear_order(paths: Sequence[Path]) -> None:
    """A folder's files go in the order of their names. For a stream, their numbers must agree with that."""

    def by_number(file: Path) -> list[str | int]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", file.name))]

    for folder in filter(Path.is_dir, paths):
        for first, second in pairwise(_files_in(folder)):
            if by_number(first) > by_number(second):
                raise InputError(
                    f"{first} would run before {second.name}; list the files in their order, "
                    "or pad their numbers with zeros"
                )


def _files_in(folder: Path) -> list[Path]:
    suffixes = {*picture_suffixes(), *arrays.SUFFIXES}
    files = [p for p in sorted(folder.iterdir()) if p.suffix.lower() in suffixes and p.name[0] != "."]
    if not files:
        raise InputError(f"the folder {folder} holds no pictures and no NumPy files")
    return files


def destinations(
    output: Path, samples: Sequence[SampleFiles], several: bool, other_inputs: Iterable[Path], force: bool
) -> Destinations:
    """`out.png` is that file for one input, and `out/NAME.png` for several. A folder gets .npz files."""
    is_folder = output.is_dir() or not output.suffix
    if not is_folder and output.suffix.lower() not in OUTPUT_SUFFIXES:
        raise InputError(f"cannot write {output.suffix} files; choose from {', '.join(OUTPUT_SUFFIXES)}")
    inputs = chain(*samples, other_inputs)
    if not several and not is_folder:
        return Destinations([output], inputs, named=True)
    folder, suffix = (output, ".npz") if is_folder else (output.with_suffix(""), output.suffix)
    paths = [folder / (name + suffix) for name in _distinct_names([sample[0] for sample in samples])]
    return Destinations(paths, inputs, named=False, overwrite=force)


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    stems = Counter(_folded(path.stem) for path in paths)
    names: dict[str, str] = {}
    for path in paths:
        name = path.stem if stems[_folded(path.stem)] == 1 else path.name
        while _folded(name) in names:
            name += "_"
        names[_folded(name)] = name
    return list(names.values())


def _folded(name: str) -> str:
    """Some file systems ignore case, and how an accent is encoded."""
    return unicodedata.normalize("NFD", name).casefold()
