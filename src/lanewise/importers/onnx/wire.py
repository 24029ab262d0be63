"""Leaves large tensors in the file. Protobuf would copy each twice, and hold the first copies to the end.

The model is rewritten on the wire so that they are external data, whose file is the model itself.
"""

from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError

from lanewise.errors import ignoring
from lanewise.importers.onnx.messages import messages
from lanewise.snapshots import Contents, release_pages

ITSELF = "\0model"  # as the location of external data

_LARGE = 1 << 16  # bytes
_DEEPEST = 32  # messages inside each other; any deeper ones are left to protobuf
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # wire types
_FLOAT_DATA, _RAW_DATA = 4, 9

# The fields that lead to tensors: for each message, the message that a field number holds.
_INNER = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}


class _Field(NamedTuple):
    """One that has a size. Its number and size lie from `start`, and its value from `value` to `end`."""

    number: int
    start: int
    value: int
    end: int


def without_weights(model: Contents) -> bytes:
    with ignoring(DecodeError, IndexError):
        return _rewritten(model, "model", 0, len(model), 0)
    return bytes(model)  # protobuf decides whether it is damaged


def _rewritten(data: Contents, message: str, start: int, end: int, depth: int) -> bytes:
    if message == "tensor":
        return _external_tensor(data, start, end)
    pieces = []
    for field in _large_fields(data, start, end):
        if field.number in _INNER[message] and depth < _DEEPEST:
            inner = _rewritten(data, _INNER[message][field.number], field.value, field.end, depth + 1)
            pieces += [data[start : field.start], _encoded(field.number << 3 | _SIZED), _encoded(len(inner))]
            pieces.append(inner)
            start = field.end
    return b"".join([*pieces, data[start:end]])


def _external_tensor(data: Contents, start: int, end: int) -> bytes:
    """A packed list of floats has the same bytes as raw data."""
    field = next(_large_fields(data, start, end), None)
    if field is None or field.number not in (_FLOAT_DATA, _RAW_DATA):
        return data[start:end]
    tensor = messages.TensorProto.FromString(data[start : field.start] + data[field.end : end])
    has_other_data = tensor.HasField("raw_data") or tensor.float_data or tensor.data_location
    if has_other_data or (field.number == _FLOAT_DATA and tensor.data_type != tensor.FLOAT):
        return data[start:end]
    release_pages()
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": ITSELF, "offset": field.value, "length": field.end - field.value}.items():
        tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())


def _large_fields(data: Contents, position: int, end: int) -> Iterator[_Field]:
    while end - position >= _LARGE:
        start = position
        tag, position = _varint(data, position)
        if tag & 7 == _VARINT:
            _, position = _varint(data, position)
        elif tag & 7 in _FIXED_BYTES:
            position += _FIXED_BYTES[tag & 7]
        else:
            size, position = _varint(data, position)
            if tag & 7 != _SIZED or position + size > end:
                raise DecodeError
            position += size
            if size >= _LARGE:
                yield _Field(tag >> 3, start, position - size, position)


def _varint(data: Contents, position: int) -> tuple[int, int]:
    """The number there, and the position after it."""
    number = 0
    for count in range(10):
        byte = data[position + count]
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, position + count + 1
    raise DecodeError


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)
