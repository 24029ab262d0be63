"""An operator's kind and options, as the file has them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import tflite
from flatbuffers.number_types import Int32Flags

from lanewise.graph.limits import MOST_AXES
from lanewise.importers.tflite.tensors import listed

_BUILTIN_CODE_SLOT = 10
# The schema keeps the options of newer operators in a second union.
_OPTION_TABLES, _NEWER_OPTION_TABLES = [
    {code: name for name, code in vars(union).items() if name.endswith("Options")}
    for union in (tflite.BuiltinOptions, tflite.BuiltinOptions2)
]
_UNREAD = "CompositeAttributes"  # of any length, and of no use to a decomposition


@cache
def _option_getters(table_name: str) -> tuple[Any, dict[str, Callable[[Any], Any]]]:
    table = getattr(tflite, table_name)
    getters: dict[str, Callable[..., Any]] = {}
    for name, member in vars(table).items():
        if name.endswith("AsNumpy"):
            getters[name.removesuffix("AsNumpy")] = partial(_listed_option, member)
        elif callable(member) and not name.endswith(("Length", "IsNone")):
            is_scalar_field = member.__code__.co_argcount == 1
            if is_scalar_field:
                getters[name] = member
    getters.pop(_UNREAD, None)
    return table, getters


def _listed_option(read: Callable[[Any], Any], options: Any) -> tuple[Any, ...]:
    return listed(read(options), MOST_AXES)


def options_of(operator: tflite.Operator) -> dict[str, Any]:
    table_name, stored = _OPTION_TABLES.get(operator.BuiltinOptionsType()), operator.BuiltinOptions()
    if table_name is None:
        table_name = _NEWER_OPTION_TABLES.get(operator.BuiltinOptions2Type())
        stored = table_name and operator.BuiltinOptions2()
    if stored is None or table_name is None:
        custom = operator.CustomOptionsAsNumpy()
        return {} if isinstance(custom, int) else {"custom": custom}
    table, getters = _option_getters(table_name)
    options = table()
    options.Init(stored.Bytes, stored.Pos)
    return {name: read(options) for name, read in getters.items()}


def kind_of(code: tflite.OperatorCode) -> str:
    # The schema has an old and a new field for the operator, and a writer may leave either at zero.
    # The bindings would read only the old one.
    number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags))
    if number == tflite.BuiltinOperator.CUSTOM:
        return "CUSTOM " + repr((code.CustomCode() or b"").decode(errors="replace"))
    return str(tflite.BUILTIN_OPCODE2NAME.get(number, f"builtin operator {number}"))
