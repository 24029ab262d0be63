"""NumPy files as a model's inputs and outputs."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from zipfile import ZipFile

import numpy as np

from lanewise.errors import InputError
from lanewise.graph.node import Array
from lanewise.program.interface import TensorInfo
from lanewise.tools.files.sending import InputFile

SUFFIXES = (".npy", ".npz")


def read_arrays(paths: Sequence[InputFile], inputs: Sequence[TensorInfo]) -> dict[str, Array]:
    """One .npy file for each input, in the model's order, or one .npz file.

    Arrays are matched by name. Order is used if `numpy.savez` numbered them, or if there is only one.
    """
    names = [info.name for info in inputs]
    arrays = [item for path in paths for item in _read(path).items()]
    unnamed = all(key.startswith("arr_") for key, _ in arrays) or len(arrays) == len(names) == 1
    if not unnamed:
        return dict(arrays)
    if len(arrays) != len(names):
        raise InputError(f"the model takes {len(names)} arrays ({', '.join(names)}), not {len(arrays)}")
    return {name: array for name, (_, array) in zip(names, arrays, strict=True)}


def _read(path: InputFile) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError:
        raise
    except Exception as error:  # from the header's parser, the archive or its compression
        raise InputError(f"{path.name} is damaged, or is not a NumPy file of numbers") from error
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(f"{path.name} holds files that are not NumPy arrays")
    return arrays


def as_npy(array: Array) -> bytes:
    np.save(file := BytesIO(), array)
    return file.getvalue()


def as_npz(arrays: Mapping[str, Array]) -> bytes:
    """As `numpy.savez` does, which cannot take an array named `file`."""
    with ZipFile(file := BytesIO(), "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return file.getvalue()
