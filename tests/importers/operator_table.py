"""Writes docs/operators.md from the importers' rules: python -m tests.importers.operator_table"""

import textwrap
from pathlib import Path

import onnx
from onnx.reference.ops import load_op

from lanewise.importers.dtypes import EXACT, NARROW, NATIVE
from lanewise.importers.onnx.control import CONTROL_FLOW
from lanewise.importers.onnx.rules import RULES as ONNX_RULES
from lanewise.importers.onnx.sequences.history import EDITS, READERS, STARTS
from lanewise.importers.tflite.operation import Inserted
from lanewise.importers.tflite.rules import RULES as TFLITE_RULES

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
_OPSET = 23  # the newest that every supported release of onnx has, so the page is the same with each
_SEQUENCES = {*STARTS, *EDITS, *READERS}

_TEMPLATE = """\
# Operators

This page is generated from the importers by `python -m tests.importers.operator_table`.

A **native** operator runs as generated code, on the types listed; float16 and bfloat16 count as float32.
On other types, or in an excepted case, an ONNX operator takes the [fallback](models.md#the-fallback) and a
TFLite one is refused by name. Whatever reads only constants and shapes, as shape arithmetic does, is folded
while planning, and needs no fallback.

## ONNX

### Native

{onnx_native}

`If`, `Loop` and `Scan` run native bodies. These are native on float32, bool and integers, in
[most uses of a sequence](models.md#sequences):
{sequences}.

### Fallback

{fallback}

So do operators newer than opset {opset}, if `onnx.reference` has them. So do those of `ai.onnx.ml`,
except `CastMap`, `CategoryMapper`, `DictVectorizer` and `ZipMap`.

### Refused

- {refused}, and the operators of other domains that are not listed above.
- Opset 8's `Scan` with `sequence_lens`.
- Where they are not native, the cases that `onnx.reference` gets wrong: a grouped `ConvTranspose`; `Softmax`,
  `LogSoftmax` or `Hardmax` before opset 13; `Resize` before opset 11; `Scan` before opset 9; a cubic
  `GridSample` with border padding; `RNN`, `GRU` or `LSTM` with `clip`, `input_forget`, other activations than
  the default, or `sequence_lens` shorter than the input.
- For the same reason, these of `ai.onnx.ml`:
  - a `LabelEncoder` with a key of NaN;
  - a regressor or a `TreeEnsemble` with a `post_transform`;
  - a `TreeEnsemble` with a shared node, or with the extremes of several targets;
  - trees that can leave a class or a target without a score, where that changes the answer;
  - a classifier of one class, and an `SVMClassifier` without support vectors;
  - a classifier of two classes, unless it is linear with two scores, a logit with the `LOGISTIC` transform,
    a probability from trees with no transform, or an `SVMClassifier` that gives probabilities or a margin
    from coefficients of both signs.

## TFLite

### Native

Quantised tensors count as float32.

{tflite_native}

`IF` and `WHILE` run native bodies, and `STABLEHLO_COMPOSITE` its decomposition.
`VAR_HANDLE`, `READ_VARIABLE`, `ASSIGN_VARIABLE` and `CALL_ONCE` become the model's [state](models.md#state).

### Fallback

A complex64 tensor is held as its real and imaginary parts, so the operators that only move elements take it
natively. NumPy splits or joins one that enters or leaves a model, a branch, a loop or a variable.

### Refused

Every other operator.
"""


def _types(rule):
    if rule.types >= NATIVE:
        return "float32, bool, integers"
    names = [name for name in ("float32", "bool") if name in map(str, rule.types)]
    names += ["8- and 16-bit integers"] if rule.types >= NARROW else sorted(map(str, rule.types & NARROW))
    names += sorted(map(str, rule.types - EXACT))
    return ", ".join(names) or "constants only"


def _quoted(kinds):
    return ", ".join(f"`{kind}`" for kind in sorted(kinds))


def _table(rules):
    rows = {}
    for kind, rule in sorted(rules.items()):
        if not isinstance(kind, Inserted):
            rows.setdefault((_types(rule), "; ".join(rule.limits)), []).append(kind)
    lines = [f"| {_quoted(kinds)} | {types} | {limits} |" for (types, limits), kinds in rows.items()]
    return "\n".join(["| operators | types | except with |", "|---|---|---|", *lines])


def _has_reference(kind):
    try:
        load_op("", kind, _OPSET, evaluator_cls=onnx.reference.ReferenceEvaluator)
    except (NotImplementedError, RuntimeError) as error:
        return "context dependent" in str(error)
    return True


def page():
    schemas = onnx.defs.get_all_schemas_with_history()
    others = {s.name for s in schemas if not s.domain and s.since_version <= _OPSET} - {
        *ONNX_RULES,
        *_SEQUENCES,
        "Constant",
        *CONTROL_FLOW,
    }
    fallback = set(filter(_has_reference, others))
    return _TEMPLATE.format(
        sequences=textwrap.fill(_quoted(_SEQUENCES), 110),
        onnx_native=_table(ONNX_RULES),
        fallback=textwrap.fill(_quoted(fallback) + " run through `onnx.reference`.", 110),
        refused=_quoted(others - fallback),
        opset=_OPSET,
        tflite_native=_table(TFLITE_RULES),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
