"""An input file that travels to a machine which lacks it."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, Literal, Self, TypeAlias


@dataclass(frozen=True)
class SentFile:
    """It stands in for a `Path` that is only read, and fails as that would have."""

    name: str
    suffix: str
    contents: bytes | OSError

    @classmethod
    def of(cls, path: Path) -> Self:
        try:
            return cls(path.name, path.suffix, path.read_bytes())
        except OSError as error:
            return cls(path.name, path.suffix, error)

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        if isinstance(self.contents, OSError):
            raise self.contents
        return BytesIO(self.contents)


InputFile: TypeAlias = Path | SentFile
