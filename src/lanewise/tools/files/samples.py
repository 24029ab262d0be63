"""The files that `run` reads, and the files that it writes for them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lanewise.errors import InputError
from lanewise.tools.files import arrays
from lanewise.tools.pictures.preprocessing import picture_suffixes

SampleFiles = tuple[Path, ...]  # the files for one call of the model
OUTPUT_SUFFIXES = (".npz", ".npy", ".png")


def find_samples(paths: Sequence[Path], inputs: int) -> list[SampleFiles]:
    if inputs > 1 and all(path.suffix.lower() == ".npy" for path in paths):
        return [tuple(paths)]
    return [(file,) for path in paths for file in (_files_in(path) if path.is_dir() else [path])]


def _files_in(folder: Path) -> list[Path]:
    suffixes = {*picture_suffixes(), *arrays.SUFFIXES}
    files = [p for p in sorted(folder.iterdir()) if p.suffix.lower() in suffixes and p.name[0] != "."]
    if not files:
        raise InputError(f"the folder {folder} holds no pictures and no NumPy files")
    return files


def destinations(output: Path, samples: Sequence[SampleFiles], several: bool) -> list[Path]:
    """`out.png` is that file for one input, and `out/NAME.png` for several. A folder gets .npz files."""
    is_folder = output.is_dir() or not output.suffix
    if not is_folder and output.suffix.lower() not in OUTPUT_SUFFIXES:
        raise InputError(f"cannot write {output.suffix} files; choose from {', '.join(OUTPUT_SUFFIXES)}")
    paths = [output]
    if several or is_folder:
        folder, suffix = (output, ".npz") if is_folder else (output.with_suffix(""), output.suffix)
        paths = [folder / (name + suffix) for name in _distinct_names([sample[0] for sample in samples])]
    inputs = {path.resolve() for sample in samples for path in sample}
    if overwritten := [path for path in paths if path.resolve() in inputs]:
        raise InputError(f"--output would overwrite the input {overwritten[0]}")
    return paths


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    stems = Counter(path.stem.casefold() for path in paths)
    names: dict[str, str] = {}
    for path in paths:
        name = path.stem if stems[path.stem.casefold()] == 1 else path.name
        while name.casefold() in names:
            name += "_"
        names[name.casefold()] = name
    return list(names.values())
