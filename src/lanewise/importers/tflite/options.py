"""An operator's kind and options, as the file has them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import tflite
from flatbuffers.number_types import Int32Flags

from lanewise.graph.limits import MOST_AXES
from lanewise.importers.tflite.tensors import listed

_BUILTIN_CODE_SLOT = 10
_OPTION_TABLES = {
    code: name for name, code in vars(tflite.BuiltinOptions).items() if name.endswith("Options")
}


@cache
def _option_getters(code: int) -> tuple[Any, dict[str, Callable[[Any], Any]]]:
    table = getattr(tflite, _OPTION_TABLES[code])
    getters: dict[str, Callable[..., Any]] = {}
    for name, member in vars(table).items():
        if name.endswith("AsNumpy"):
            getters[name.removesuffix("AsNumpy")] = partial(_listed_option, member)
        elif callable(member) and not name.endswith(("Length", "IsNone")):
            is_scalar_field = member.__code__.co_argcount == 1
            if is_scalar_field:
                getters[name] = member
    return table, getters


def _listed_option(read: Callable[[Any], Any], options: Any) -> tuple[Any, ...]:
    return listed(read(options), MOST_AXES)


def options_of(operator: tflite.Operator) -> dict[str, Any]:
    code, stored = operator.BuiltinOptionsType(), operator.BuiltinOptions()
    if stored is None or code not in _OPTION_TABLES:
        custom = operator.CustomOptionsAsNumpy()
        return {} if isinstance(custom, int) else {"custom": custom}
    table, getters = _option_getters(code)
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
