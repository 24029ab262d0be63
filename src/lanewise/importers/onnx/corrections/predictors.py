"""The linear models, support vector machines and trees of `ai.onnx.ml`.

The reference does the work. These give it the input and the attributes in the one form that it gets right.
"""

# The reference has no annotations, and lists every attribute as an argument.
# mypy: disable-error-code="attr-defined, no-untyped-call, override"

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun
from onnx.reference.ops.aionnxml import _common_classifier as transforms
from onnx.reference.ops.aionnxml import _op_list as reference

from lanewise.graph.limits import check_shape
from lanewise.graph.node import Array

_IS_MEMBER = 6  # among TreeEnsemble's modes
_LEAST_CHANCE = 1e-7  # as in LIBSVM
_TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": np.asarray,
    "LOGISTIC": transforms.expit,
    "PROBIT": transforms.probit,
    "SOFTMAX": transforms.softmax,
    "SOFTMAX_ZERO": transforms.softmax_zero,
}


def _rows(x: Array) -> Array:
    """A vector is one row. The reference would round its results to an integer input's type."""
    return np.atleast_2d(x if x.dtype.kind == "f" else x.astype(np.float32))


class LinearRegressor(reference.LinearRegressor):
    def _run(self, x: Array, **given: Any) -> Any:
        given["intercepts"] = given["intercepts"] or [0.0]
        return super()._run(_rows(x), **given)


class LinearClassifier(reference.LinearClassifier):
    def _run(self, x: Array, **given: Any) -> Any:
        given["intercepts"] = given["intercepts"] or [0.0]
        if len(given["coefficients"]) == x.shape[-1]:  # one score for two classes
            return super()._run(_rows(x), **given)
        return _classified(super()._run, _rows(x), given)


class SVMRegressor(reference.SVMRegressor):
    def _run(self, x: Array, **given: Any) -> Any:
        return super()._run(_rows(x), **given)


class SVMClassifier(reference.SVMClassifier):
    def _run(self, x: Array, **given: Any) -> Any:
        texts = given["classlabels_strings"]
        labels = np.array(texts or given["classlabels_ints"], object if texts else np.int64)
        given |= {"classlabels_strings": None, "classlabels_ints": list(range(len(labels)))}
        numbers, scores = _even_if_empty(super()._run, _rows(x), given)
        return labels[numbers], scores

    def _probabilities(self, scores: Array, count: int) -> Array:
        """Couples the chances of each pair of classes, by the second method of Wu, Lin and Weng (2004)."""
        given, pairs = self._svm.atts, np.triu_indices(count, 1)
        beats = np.zeros((count, count))
        beats[pairs] = np.clip(
            1 / (1 + np.exp(scores * given.prob_a + given.prob_b)), _LEAST_CHANCE, 1 - _LEAST_CHANCE
        )
        beats.T[pairs] = 1 - beats[pairs]
        form = np.diag(np.square(beats).sum(0)) - beats * beats.T
        chances = np.full(count, 1 / count)
        for _ in range(100):  # LIBSVM's steps and its tolerance, which shows in the third decimal
            if np.abs(form @ chances - chances @ form @ chances).max() < 0.005 / count:
                break
            for label in range(count):
                chances[label] += (chances @ form @ chances - form[label] @ chances) / form[label, label]
                chances /= chances.sum()
        return chances


def _even_if_empty(run: Any, x: Array, given: dict[str, Any]) -> Any:
    results = run(x if len(x) else np.zeros((1, x.shape[1]), x.dtype), **given)
    return tuple([result[: len(x)] for result in results])


def _classified(run: Any, x: Array, given: dict[str, Any]) -> Any:
    """The label follows from the raw scores. The reference takes it from transformed ones, which can tie."""
    labels, scores = _even_if_empty(run, x, given | {"post_transform": "NONE"})
    return labels, _TRANSFORMS[given["post_transform"]](scores) if len(x) else scores


class TreeEnsembleRegressor(reference.TreeEnsembleRegressor):
    def _run(self, x: Array, **given: Any) -> Any:
        check_shape((len(x := _rows(x)), given["n_targets"]), x.itemsize)
        return _even_if_empty(super()._run, x, _plain_trees(given, "target"))


class TreeEnsembleClassifier(reference.TreeEnsembleClassifier):
    def _run(self, x: Array, **given: Any) -> Any:
        classified = _even_if_empty if len(set(given["class_ids"])) == 1 else _classified
        return classified(super()._run, _rows(x), _plain_trees(given, "class"))


class TreeEnsemble(reference.TreeEnsemble):
    def _run(self, x: Array, **given: Any) -> Any:
        check_shape((len(x), given["n_targets"]), x.itemsize)
        if given["membership_values"] is not None:
            given["membership_values"] = _sets_as_visited(given)
        return _even_if_empty(super()._run, x, given)


class _SetMember(float):
    """The reference ends a set at the first member that is false, as zero would be."""

    def __bool__(self) -> bool:
        return True


def _sets_as_visited(given: dict[str, Any]) -> list[float]:
    """The file's sets are in the nodes' order, each ended by a NaN. The reference takes them depth first."""
    values = given["membership_values"]
    nodes = np.flatnonzero(given["nodes_modes"] == _IS_MEMBER).tolist()
    sets = dict(zip(nodes, np.split(values, np.flatnonzero(np.isnan(values)) + 1)[:-1], strict=True))
    members: list[float] = []
    waiting = given["tree_roots"][::-1]
    for _ in given["nodes_modes"]:  # a tree has each node once
        if waiting:
            node = waiting.pop()
            members += map(_SetMember, sets.get(node, ()))
            sides = [side for side in ("false", "true") if not given[f"nodes_{side}leafs"][node]]
            waiting += [given[f"nodes_{side}nodeids"][node] for side in sides]
    return members


def _plain_trees(given: dict[str, Any], scored: str) -> dict[str, Any]:
    """`scored` is how the names of the leaves' attributes start."""
    for name in ("base_values", "nodes_values", f"{scored}_weights"):
        if (tensor := given[f"{name}_as_tensor"]) is not None:
            given[name] = tensor
    modes, trees = given["nodes_modes"], given["nodes_treeids"]
    nodes = list(zip(trees, given["nodes_nodeids"], strict=True))

    # A NaN is unequal to everything, whichever way missing values go.
    tracks = given["nodes_missing_value_tracks_true"] or [0] * len(modes)
    given["nodes_missing_value_tracks_true"] = [
        int(track or mode == "BRANCH_NEQ") for track, mode in zip(tracks, modes, strict=True)
    ]

    # The reference needs a weight at every leaf.
    leaves = {node for node, mode in zip(nodes, modes, strict=True) if mode == "LEAF"}
    bare = sorted(leaves - set(zip(given[f"{scored}_treeids"], given[f"{scored}_nodeids"], strict=True)))
    added = {"treeids": [tree for tree, _ in bare], "nodeids": [node for _, node in bare]}
    added |= {"ids": given[f"{scored}_ids"][:1] * len(bare), "weights": [0] * len(bare)}
    return given | {f"{scored}_{name}": [*given[f"{scored}_{name}"], *more] for name, more in added.items()}


OPERATORS: list[type[OpRun]] = [
    LinearClassifier,
    LinearRegressor,
    SVMClassifier,
    SVMRegressor,
    TreeEnsemble,
    TreeEnsembleClassifier,
    TreeEnsembleRegressor,
]
