"""A kernel's arguments are declared once, as a NamedTuple, which both its code and the plan's table follow.

A field is a `Word`, an `Address`, another such declaration, or a tuple of any of these. While planning the
words are Dims, and `flatten` lays them out as a record. In the kernel they are Scalars, which `read` loads
in the same order.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from lanewise.codegen.values import Scalar
from lanewise.shapes.sizes import Dim

Word = TypeVar("Word", Dim, Scalar)


class Address(NamedTuple, Generic[Word]):
    base: Any  # a Buffer while planning; in the kernel, its position in `bases`
    offset: Word  # in bytes


class NoArguments(NamedTuple):
    pass


Record = list[Dim | Address[Dim]]

_field_types = cache(get_type_hints)


def read(declaration: Any, lengths: Mapping[str, int], next_word: Callable[[], Any], name: str = "") -> Any:
    """Fills a declaration with words. `lengths` has the length of each tuple, by the name of its field."""
    if declaration in (Word, Any):
        return next_word()
    kind = get_origin(declaration) or declaration
    if kind is tuple:
        return tuple([read(get_args(declaration)[0], lengths, next_word) for _ in range(lengths[name])])
    return kind(*[read(hint, lengths, next_word, field) for field, hint in _field_types(kind).items()])


def flatten(arguments: tuple[Any, ...]) -> Record:
    record: Record = []
    for value in arguments:
        if isinstance(value, tuple) and type(value) is not Address:
            record += flatten(value)
        else:
            record.append(value)
    return record
