"""The wrong cases among the operators of `ai.onnx.ml`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

_MIN, _MAX = 2, 3  # TreeEnsemble's aggregate functions
_GIVE_FLOATS = {
    "FeatureVectorizer",
    "LinearRegressor",
    "Normalizer",
    "SVMRegressor",
    "Scaler",
    "TreeEnsembleRegressor",
}


def result_type(node: onnx.NodeProto, first_input: int) -> int | None:
    """The element type, for the operators that have no type inference."""
    if node.op_type == "Imputer":
        return first_input
    return onnx.TensorProto.FLOAT if node.op_type in _GIVE_FLOATS else None


def wrong_case(kind: str, given: Mapping[str, Any]) -> str | None:
    """`given` holds the node's attributes."""
    if kind == "LabelEncoder" and np.isnan(_floats(given, "keys_floats", "keys_tensor")).any():
        return "a LabelEncoder with a key of NaN"
    if kind == "TreeEnsemble":
        if given.get("post_transform"):
            return "a TreeEnsemble with a post_transform"
        if given.get("aggregate_function") in (_MIN, _MAX) and given.get("n_targets") != 1:
            return "a TreeEnsemble that takes the extremes of several targets"
    labels = [label for name, labels in given.items() if name.startswith("classlabels_") for label in labels]
    if len(labels) == 2 and _misreads_lone_score(kind, given):
        return f"this form of a {kind} with one score for two classes"
    return None


def _misreads_lone_score(kind: str, given: Mapping[str, Any]) -> bool:
    """It is right for a logit that is to become a probability, and for trees that sum to a probability."""
    transform = given.get("post_transform", b"NONE")
    if kind == "LinearClassifier":
        return len(given.get("intercepts", ())) == 1 and transform != b"LOGISTIC"
    if kind == "TreeEnsembleClassifier" and len(scored := set(given.get("class_ids", ()))) == 1:
        is_logit = (_floats(given, "class_weights", "class_weights_as_tensor") < 0).any()
        return scored != {0} or transform != (b"LOGISTIC" if is_logit else b"NONE")
    return False


def _floats(given: Mapping[str, Any], listed: str, tensor: str) -> Any:
    """Of an attribute that has two spellings. There are none if it holds another type."""
    values = numpy_helper.to_array(given[tensor]) if tensor in given else np.array(given.get(listed, ()))
    return values if values.dtype.kind == "f" else np.zeros(0)
