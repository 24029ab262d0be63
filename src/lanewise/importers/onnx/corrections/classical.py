"""The wrong cases among the operators of `ai.onnx.ml`."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from lanewise.errors import ModelError, refusing

_MIN, _MAX = 2, 3  # TreeEnsemble's aggregate functions
_GIVE_FLOATS = {
    "FeatureVectorizer",
    "LinearRegressor",
    "Normalizer",
    "OneHotEncoder",
    "SVMRegressor",
    "SVMClassifier",
    "Scaler",
    "TreeEnsembleClassifier",
    "TreeEnsembleRegressor",
}


def result_type(node: onnx.NodeProto, first_input: int) -> int | None:
    """The element type, for the results that type inference leaves out."""
    if node.op_type == "Imputer":
        return first_input
    return onnx.TensorProto.FLOAT if node.op_type in _GIVE_FLOATS else None


def wrong_case(kind: str, given: Mapping[str, Any]) -> str | None:
    """`given` holds the node's attributes. Where the standard is vague, ONNX Runtime decides."""
    if kind == "LabelEncoder" and np.isnan(_floats(given, "keys_floats", "keys_tensor")).any():
        return "a LabelEncoder with a key of NaN"
    if kind in ("TreeEnsembleClassifier", "TreeEnsembleRegressor"):
        _require_no_cycle(given)
    if kind == "TreeEnsemble":
        case = _wrong_ensemble(given)
    elif kind.endswith("Regressor"):
        case = _wrong_regressor(given)
    elif kind.endswith("Classifier"):
        case = _wrong_classifier(kind, given)
    else:
        return None
    return case and f"a {kind} {case}"


def _wrong_ensemble(given: Mapping[str, Any]) -> str | None:
    if given.get("post_transform"):
        return "with a post_transform"
    if given.get("aggregate_function") in (_MIN, _MAX) and given.get("n_targets") != 1:
        return "that takes the extremes of several targets"
    children = [
        child
        for side in ("true", "false")
        for child, is_leaf in zip(
            given.get(f"nodes_{side}nodeids", ()), given.get(f"nodes_{side}leafs", ()), strict=False
        )
        if not is_leaf
    ]
    # It copies a shared node for each path to it, and a small file can have billions of paths.
    return "whose branches share a node" if len(set(children)) < len(children) else None


def _wrong_regressor(given: Mapping[str, Any]) -> str | None:
    if given.get("post_transform", b"NONE") != b"NONE":
        return "with a post_transform"
    if given.get("aggregate_function") in (b"MIN", b"MAX"):
        scored = _scored_at_leaves(given, "target").values()
        if any(len(targets) < given.get("n_targets", 1) for targets in scored):
            return "that takes the extremes of targets which some leaves lack"
    has_bases = _floats(given, "base_values", "base_values_as_tensor").size > 1
    if has_bases and len(_always_scored(given, "target")) < given.get("n_targets", 1):
        return "with base values, that leaves some targets without a score"
    return None


def _wrong_classifier(kind: str, given: Mapping[str, Any]) -> str | None:
    classes = sum([len(labels) for name, labels in given.items() if name.startswith("classlabels_")])
    transform = given.get("post_transform", b"NONE")
    if classes == 1:
        return "with one class"
    if kind == "SVMClassifier" and not any(given.get("vectors_per_class", ())):
        return "without support vectors"
    if classes == 2:
        return None if _is_usual_for_two_classes(kind, transform, given) else "for two classes, in this form"
    if kind == "TreeEnsembleClassifier":
        # A class that gets no score cannot win, even against negative ones.
        has_bases = _floats(given, "base_values", "base_values_as_tensor").size
        may_lose_to_zero = _has_negative_weights(given) and not has_bases
        if len(set(given.get("class_ids", ()))) == 1 or (
            may_lose_to_zero and len(_always_scored(given, "class")) < classes
        ):
            return "that leaves some classes without a score"
    return None


def _is_usual_for_two_classes(kind: str, transform: bytes, given: Mapping[str, Any]) -> bool:
    """A lone score must be a logit that is to become a probability, a probability from trees, or a margin."""
    if kind == "LinearClassifier":
        return len(given.get("intercepts", ())) == 2 or transform == b"LOGISTIC"
    if kind == "SVMClassifier":
        is_margin = min(given.get("coefficients", ()), default=0) < 0 and transform in (b"NONE", b"LOGISTIC")
        return is_margin or bool(given.get("prob_a"))
    return (
        set(given.get("class_ids", ())) == {0}
        and _floats(given, "base_values", "base_values_as_tensor").size < 2
        and transform == (b"LOGISTIC" if _has_negative_weights(given) else b"NONE")
    )


def _has_negative_weights(given: Mapping[str, Any]) -> bool:
    return bool((_floats(given, "class_weights", "class_weights_as_tensor") < 0).any())


def _columns(given: Mapping[str, Any], prefix: str, *names: str) -> Iterator[tuple[Any, ...]]:
    with refusing(f"the lists {prefix}_* differ in length", ValueError):
        yield from zip(*[given.get(f"{prefix}_{name}", ()) for name in names], strict=True)


def _scored_at_leaves(given: Mapping[str, Any], prefix: str) -> dict[tuple[int, int], set[int]]:
    """The classes or targets that each leaf has a weight for, by its tree and its number."""
    nodes = _columns(given, "nodes", "treeids", "nodeids", "modes")
    scored: dict[tuple[int, int], set[int]] = {
        (tree, node): set() for tree, node, mode in nodes if mode == b"LEAF"
    }
    for tree, node, number in _columns(given, prefix, "treeids", "nodeids", "ids"):
        scored.get((tree, node), set()).add(number)
    return scored


def _always_scored(given: Mapping[str, Any], prefix: str) -> set[int]:
    by_tree: dict[int, set[int]] = {}
    for (tree, _), classes in _scored_at_leaves(given, prefix).items():
        by_tree[tree] = by_tree.get(tree, classes) & classes
    return set().union(*by_tree.values())


def _require_no_cycle(given: Mapping[str, Any]) -> None:
    """The reference would follow one for ever."""
    nodes = _columns(given, "nodes", "treeids", "nodeids", "modes", "truenodeids", "falsenodeids")
    sorter: TopologicalSorter[tuple[int, int]] = TopologicalSorter()
    for tree, node, mode, *children in nodes:
        if mode != b"LEAF":
            sorter.add((tree, node), *[(tree, child) for child in children])
    try:
        sorter.prepare()
    except CycleError:
        raise ModelError("a tree has a cycle") from None


def _floats(given: Mapping[str, Any], listed: str, tensor: str) -> Any:
    """Of an attribute that has two spellings. There are none if it holds another type."""
    values = numpy_helper.to_array(given[tensor]) if tensor in given else np.array(given.get(listed, ()))
    return values if values.dtype.kind == "f" else np.zeros(0)
