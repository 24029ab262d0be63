"""A seal is a checksum of a file, kept inside it where the format's readers ignore it.

It shows that lanewise wrote the file and that nobody has changed it since, wherever it has been moved.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import xxhash

_WORDS = b"Written by lanewise, checksum "
BLANK_SEAL = _WORDS + b"0" * 16  # an object file must hold this among its data
_TEXT_SUFFIXES = ".c", ".h", ".mjs", ".mts", ".html"
_PNG_END = 12  # bytes of the last chunk


class _SealFormat(NamedTuple):
    add: Callable[[bytes, int], bytes]  # from contents and their checksum
    remove: Callable[[bytes], bytes]  # its inverse, which gives nonsense for a file without a seal


def sealed(contents: bytes, suffix: str) -> bytes:
    return _FORMATS[suffix.lower()].add(contents, xxhash.xxh3_64_intdigest(contents))


def has_intact_seal(contents: bytes, suffix: str) -> bool:
    if suffix.lower() in _TEXT_SUFFIXES:  # on Windows, git changes the ends of their lines
        contents = contents.replace(b"\r\n", b"\n")
    return sealed(_FORMATS[suffix.lower()].remove(contents), suffix) == contents


def _text(checksum: int) -> bytes:
    return _WORDS + b"%016x" % checksum


def _c_comment(checksum: int) -> bytes:
    return b"/* %b */\n" % _text(checksum)


def _html_comment(checksum: int) -> bytes:
    return b"<!-- %b -->\n" % _text(checksum)


def _wasm_section(checksum: int) -> bytes:
    """An empty custom section, with the seal as its name."""
    return bytes([0, len(BLANK_SEAL) + 1, len(BLANK_SEAL)]) + _text(checksum)


def _png_chunk(checksum: int) -> bytes:
    chunk = b"tEXtSoftware\0" + _text(checksum)
    return (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)


def _zip_comment(checksum: int) -> bytes:
    """It takes the place of an archive's last two bytes, the length of its empty comment."""
    return len(BLANK_SEAL).to_bytes(2, "little") + _text(checksum)


def _in_object(contents: bytes, seal: bytes) -> bytes:
    """In place, because Apple's tools refuse an object with bytes after its end."""
    before, _, after = contents.rpartition(_WORDS)
    return b"".join([before, seal, after[len(seal) - len(_WORDS) :]])


def _in_npy_padding(contents: bytes, old_length: int, padding: bytes) -> bytes:
    """Replaces the end of the header's padding. The length of a version 1 header is at byte 8."""
    length = int.from_bytes(contents[8:10], "little")
    newline, new_length = 9 + length, (length - old_length + len(padding)) % (1 << 16)
    header = contents[10 : newline - old_length] + padding
    return b"".join([contents[:8], new_length.to_bytes(2, "little"), header, contents[newline:]])


def _white_space(checksum: int) -> bytes:
    """Readers of .npy refuse other keys or trailing bytes, but skip white space. The data stays aligned."""
    return f"{checksum:064b}".replace("0", " ").replace("1", "\t").encode()


def _at_end(seal: Callable[[int], bytes]) -> _SealFormat:
    return _SealFormat(lambda data, n: data + seal(n), lambda data: data[: -len(seal(0))])


_FORMATS = {
    **dict.fromkeys([".c", ".h", ".mjs", ".mts"], _at_end(_c_comment)),
    ".html": _at_end(_html_comment),
    ".wasm": _at_end(_wasm_section),
    ".weights": _at_end(_text),
    ".o": _SealFormat(lambda data, n: _in_object(data, _text(n)), lambda data: _in_object(data, BLANK_SEAL)),
    ".npy": _SealFormat(
        lambda data, n: _in_npy_padding(data, 0, _white_space(n)),
        lambda data: _in_npy_padding(data, len(_white_space(0)), b""),
    ),
    ".npz": _SealFormat(
        lambda data, n: data[:-2] + _zip_comment(n),
        lambda data: data[: -len(_zip_comment(0))] + bytes(2),
    ),
    ".png": _SealFormat(
        lambda data, n: data[:-_PNG_END] + _png_chunk(n) + data[-_PNG_END:],
        lambda data: data[: -_PNG_END - len(_png_chunk(0))] + data[-_PNG_END:],
    ),
}
