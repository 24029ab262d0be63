"""Each row has a key, which says how it was made and from which file. So a table needs no second file."""

import hashlib
import os
import re
from functools import lru_cache
from typing import NamedTuple, Self

from lanewise.tools.files.samples import SampleFiles

_KEY = re.compile(r"([0-9a-f]{8})-([0-9a-f]{6})-([0-9a-f]{6})-([0-9a-f]{16})")


class Stamp(NamedTuple):
    """Hashes of all that decides a result, but for the sample."""

    model: str
    preprocessing: str
    options: str

    @classmethod
    def of(cls, model: object, preprocessing: object, options: object) -> Self:
        return cls(_hashed(model, 8), _hashed(preprocessing, 6), _hashed(options, 6))

    def difference(self, other: "Stamp") -> str:
        if self.model != other.model:
            return "another model"
        if self.preprocessing != other.preprocessing:
            return "other preprocessing (--preset, --mean, --std, --fit, --size, --reduce or the like)"
        return "other options (--labels, --top, --select, --score, --overlap, --head, --precision or --state)"


class Key(NamedTuple):
    stamp: Stamp
    sample: str  # its `identity`

    @classmethod
    def parsed(cls, text: object) -> Self:
        if not (isinstance(text, str) and (match := _KEY.fullmatch(text))):
            raise ValueError("not a key")
        return cls(Stamp(match[1], match[2], match[3]), match[4])

    def __str__(self) -> str:
        return "-".join([*self.stamp, self.sample])


def identity(sample: SampleFiles) -> str:
    """The same however the folder is spelt. A link to a file is a sample of its own."""
    places = [os.path.join(_real(os.getcwd(), x), name) for x, name in map(os.path.split, sample.names)]
    return _hashed(list(map(os.path.normcase, places)), 16)


@lru_cache(maxsize=1)
def _real(start: str, folder: str) -> str:
    return os.path.realpath(os.path.join(start, folder))


def _hashed(value: object, digits: int) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:digits]
