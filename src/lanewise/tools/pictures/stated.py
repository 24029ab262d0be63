"""The pixel values that a model was trained on, where its file or the hub's config beside it states them."""

import json
import os
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.errors import InputError, ModelError, ignoring
from lanewise.graph.node import Array
from lanewise.importers.locations import locate
from lanewise.importers.packed import Numbers, export_notes, tflite_normalisation

Config = Mapping[str, Any]


@dataclass(frozen=True)
class Stated:
    """The model takes (pixel - mean) / std, for pixels of 0 to 255. The numbers are in the order RGB."""

    mean: Numbers
    std: Numbers
    source: str
    bgr: bool = False


def stated_pixels(address: str, metadata: Mapping[str, str]) -> Stated | None:
    """The model's own word comes before that of a file beside it."""
    path = locate(address)[0]
    if normalisation := tflite_normalisation(path):
        return _checked(*normalisation, "the model's TFLite metadata")
    if export_notes(path, metadata).get("author") == "Ultralytics":
        return Stated((0,), (255,), "the model's Ultralytics metadata")
    for name, read in (("preprocessor_config.json", _from_transformers), ("config.json", _from_timm)):
        for source, file in _files_beside(address, name):
            try:
                config = json.loads(file.read_bytes())
                if isinstance(config, dict) and (stated := read(config, source)):
                    return stated
            except (ValueError, OverflowError, RecursionError) as error:
                raise InputError(f"cannot read {source} ({error}); mend it, or give --preset") from None
    return None


def _files_beside(address: str, name: str) -> Iterator[tuple[str, Path]]:
    """With their addresses. The hub keeps exports in a folder `onnx`, and the configs above that."""
    is_remote = address.startswith("hf://")
    folder = posixpath.dirname(address) if is_remote else Path(os.path.abspath(address)).parent.as_posix()
    above, last = posixpath.split(folder)
    for place in [folder, above] if last == "onnx" else [folder]:
        with ignoring(ModelError):  # the hub has no such file
            if (file := locate(source := posixpath.join(place, name))[0]).is_file():
                yield source, file


def _from_transformers(config: Config, source: str) -> Stated | None:
    """A key that is absent has the default of the processor's class. Only the rescaling is alike in all."""
    bgr = _flag(config, "do_flip_channel_order", _flag(config, "do_flip_channels", False))
    has_numbers = config.get("image_mean") is not None and config.get("image_std") is not None
    normalises = _flag(config, "do_normalize", has_numbers)
    if normalises and not has_numbers:
        return None
    if not (normalises or bgr or config.keys() & {"do_normalize", "do_rescale", "rescale_factor"}):
        return None
    factor, mean, std = np.ones(1), np.zeros(1), np.ones(1)
    if normalises:
        mean, std = _numbers(config, "image_mean"), _numbers(config, "image_std")
    if _flag(config, "do_rescale", True):
        factor = _numbers(config, "rescale_factor") if "rescale_factor" in config else factor / 255
        mean = mean + _flag(config, "rescale_offset", False)  # EfficientNet's: it subtracts 1
    if _flag(config, "include_top", False):  # EfficientNet's: it divides twice
        std = std * _numbers(config, "image_std")
    if not factor.all():
        raise ValueError("rescale_factor is zero")
    return _checked(mean / factor, std / factor, source, bgr)


def _from_timm(config: Config, source: str) -> Stated | None:
    """Its older configs have the same keys at the top."""
    section = config.get("pretrained_cfg", config if "architecture" in config else None)
    if not isinstance(section, dict) or not section.keys() >= {"mean", "std"}:
        return None
    return _checked(255 * _numbers(section, "mean"), 255 * _numbers(section, "std"), source)


def _flag(config: Config, key: str, default: bool) -> bool:
    value = default if config.get(key) is None else config[key]
    if value not in (True, False):
        raise ValueError(f"{key} must be true or false")
    return bool(value)


def _numbers(config: Config, key: str) -> Array:
    values = config[key] if isinstance(config.get(key), list) else [config.get(key)]
    if not all(type(value) in (int, float) for value in values):
        raise ValueError(f"{key} must be a number or a list of numbers")
    return np.array(values, np.float64)


def _checked(mean: Numbers | Array, std: Numbers | Array, source: str, bgr: bool = False) -> Stated:
    if not (len(mean) and len(std) and np.isfinite([*mean, *std]).all() and all(std)):
        raise InputError(f"{source} has no usable mean and std; give --preset")
    return Stated(_shortest(mean), _shortest(std), source, bgr)


def _shortest(numbers: Numbers | Array) -> Numbers:
    """One number, if all channels share it."""
    return tuple(map(float, numbers[:1] if len(set(numbers)) == 1 else numbers))
