"""The files that `run` reads, and the files that it writes for them."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from lanewise.errors import InputError
from lanewise.exporting.destinations import Destinations
from lanewise.tools.files import arrays
from lanewise.tools.pictures.reading import picture_suffixes

OUTPUT_SUFFIXES = (".npz", ".npy", ".png")


class SampleFiles(NamedTuple):
    """The files for one call of the model. There may be millions, and a `Path` is several times as large."""

    names: tuple[str, ...]  # as the user spelt them
    subfolder: str = ""  # within the folder that the user gave

    @property
    def name(self) -> str:
        return " ".join(self.names)

    @property
    def paths(self) -> list[Path]:
        return list(map(Path, self.names))

    @property
    def is_picture(self) -> bool:
        return not self.names[0].lower().endswith(arrays.SUFFIXES)


def find_samples(paths: Sequence[Path], recursive: bool, needs_clear_order: bool) -> list[SampleFiles]:
    """One for each file. A folder's go in the order of their names."""
    samples = []
    for path in paths:
        found = _samples_in(path, recursive) if path.is_dir() else [SampleFiles((str(path),))]
        if needs_clear_order:
            _require_clear_order(found)
        samples += found
    return samples


def _samples_in(folder: Path, recursive: bool) -> list[SampleFiles]:
    suffixes = {*picture_suffixes(), *arrays.SUFFIXES}
    if samples := list(_walk(folder, Path(), suffixes, set() if recursive else None)):
        return samples
    has_more = not recursive and any(x.is_dir() and x.name[0] != "." for x in folder.iterdir())
    hint = "; for its subfolders, give --recursive" if has_more else ""
    raise InputError(f"the folder {folder} holds no pictures and no NumPy files{hint}")


def _walk(
    top: Path, subfolder: Path, suffixes: Collection[str], seen: set[Path] | None
) -> Iterator[SampleFiles]:
    """Subfolders are entered only if there is a set of those that have been `seen`."""
    folder, within = top / subfolder, str(subfolder)
    with os.scandir(folder) as entries:
        listed = {x.name: _leads_to_folder(x) for x in entries if x.name[0] != "."}
    prefix = os.path.join(folder, "") if folder.parts else ""
    for name in sorted(listed, key=os.path.normcase):
        if not listed[name]:
            if os.path.splitext(name)[1].lower() in suffixes:
                yield SampleFiles((prefix + name,), within)
        elif seen is not None and _is_new(folder / name, top, seen):
            try:
                yield from _walk(top, subfolder / name, suffixes, seen)
            except PermissionError:  # reading it as a file gives the same error, in a row of its own
                yield SampleFiles((prefix + name,), within)


def _leads_to_folder(entry: os.DirEntry[str]) -> bool:
    """Only the entry knows a folder that cannot be reached, but it raises for a loop of links."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _is_new(folder: Path, top: Path, seen: set[Path]) -> bool:
    """A link is followed once, and not to what lies in the `top` folder anyway, or above it."""
    place, start = folder.resolve(), top.resolve()
    is_alias = place.is_relative_to(start) and place != start / folder.relative_to(top)
    if is_alias or place in seen or start.is_relative_to(place):
        return False
    seen.add(place)
    return True


def _require_clear_order(samples: Sequence[SampleFiles]) -> None:
    """For a stream, the numbers in the files' names must agree with the order of the names."""

    def by_number(sample: SampleFiles) -> list[list[str | int]]:
        pieces = [re.split(r"([0-9]+)", part) for part in sample.paths[0].parts]
        return [[int(x) if i % 2 else x for i, x in enumerate(part)] for part in pieces]

    for first, second in pairwise(samples):
        if by_number(first) > by_number(second):
            later = Path(second.subfolder, second.paths[0].name)
            raise InputError(
                f"{first.name} would run before {later}; list the files in their order, "
                "or pad their numbers with zeros"
            )


def input_files(samples: Iterable[SampleFiles], others: Iterable[Path]) -> Iterator[Path]:
    return chain(chain.from_iterable(sample.paths for sample in samples), others)


def saved_suffix(output: Path) -> str:
    """A folder gets .npz files."""
    suffix = ".npz" if _is_folder(output) else output.suffix.lower()
    if suffix not in OUTPUT_SUFFIXES:
        kinds = ", ".join([*OUTPUT_SUFFIXES, ".csv", ".jsonl"])
        raise InputError(f"cannot write {output.suffix} files; choose from {kinds}")
    return suffix


def _is_folder(output: Path) -> bool:
    return output.is_dir() or not output.suffix


def destinations(
    output: Path, samples: Sequence[SampleFiles], several: bool, inputs: Iterable[Path], force: bool
) -> Destinations:
    """`out.png` is that file for one input, and `out/NAME.png` for several."""
    is_folder = _is_folder(output)
    if not several and not is_folder:
        return Destinations([output], inputs, named=True)
    folder, suffix = (output, ".npz") if is_folder else (output.with_suffix(""), output.suffix)
    names = _distinct_names([Path(sample.subfolder, sample.paths[0].name) for sample in samples])
    return Destinations([folder / (name + suffix) for name in names], inputs, named=False, overwrite=force)


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    stems = [str(path.parent / path.stem) for path in paths]
    counts = Counter(map(_folded, stems))
    names: dict[str, str] = {}
    for path, stem in zip(paths, stems, strict=True):
        name = stem if counts[_folded(stem)] == 1 else str(path)
        while _folded(name) in names:
            name += "_"
        names[_folded(name)] = name
    return list(names.values())


def _folded(name: str) -> str:
    """Some file systems ignore case, and how an accent is encoded."""
    return unicodedata.normalize("NFD", name).casefold()
