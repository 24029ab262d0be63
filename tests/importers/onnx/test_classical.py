"""Each operator of `ai.onnx.ml` falls back and gives ONNX Runtime's answer, or is refused by name."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import lanewise
from tests.support.onnx_models import noise

pytestmark = pytest.mark.filterwarnings("ignore:these operators run slowly")

X = noise(12, 3) * 2
WHOLE, WORDS = np.round(X).astype(np.int64), np.array([["one", "three"], ["other", "one"]], object)
WITH_NAN = np.where(abs(X) < 0.7, np.nan, X)
FORMS = [X, X[0], X[:0], WHOLE, WHOLE.astype(np.int32), X.astype(np.float64)]
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"]


def floats(count, seed=1):
    return noise(count, seed=seed).tolist()


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


def case(kind, *inputs, opset=1, **attributes):
    return kind, inputs, opset, {name: value for name, value in attributes.items() if value is not None}


def features():
    for x in FORMS:
        yield case("Scaler", x, offset=floats(3), scale=floats(3, 2))
        yield case("Scaler", x, offset=[0.5], scale=[0.3])
        if x.size:  # ONNX Runtime aborts otherwise
            yield case("FeatureVectorizer", x, x, inputdimensions=[2, 5])
        yield case("ArrayFeatureExtractor", x, np.int64([2, 0]))
        if x.dtype != np.int32:
            yield case("OneHotEncoder", x, cats_int64s=[1, -1, 0])
        for norm in ("MAX", "L1", "L2"):
            yield case("Normalizer", x, norm=norm)
    for norm in ("MAX", "L1", "L2"):
        yield case("Normalizer", np.float32([[0, 0], [-1, -4], [-3, 0]]), norm=norm)
    for x in (WITH_NAN, WITH_NAN[0], WITH_NAN.reshape(4, 3, 3)):
        yield case("Imputer", x, imputed_value_floats=floats(3), replaced_value_float=np.nan)
    yield case("Imputer", np.float32(WHOLE), imputed_value_floats=[7.0])
    yield case("Imputer", WHOLE, imputed_value_int64s=[7, 8, 9], replaced_value_int64=1)
    yield case("Binarizer", X)
    yield case("Binarizer", X[0], threshold=0.7)
    yield case("ArrayFeatureExtractor", WORDS, np.int64([[1]]))
    yield case("OneHotEncoder", WORDS, cats_strings=["three", "one"])
    yield case("OneHotEncoder", np.sign(WHOLE).reshape(2, 6, 3), cats_int64s=[1, -1, 0], zeros=0)


def labels():
    keys = {
        "int64s": (WHOLE, [0, 1]),
        "floats": (np.float32(WHOLE) / 10, [0.1, -0.1]),
        "strings": (WORDS, ["one", "three"]),
    }
    defaults = {"int64s": 9, "floats": 0.5, "strings": "no such key"}
    for (key, (x, listed)), (value, (_, values)) in itertools.product(keys.items(), repeat=2):
        given = {f"keys_{key}": listed, f"values_{value}": values}
        for opset in (2, 4):
            yield case("LabelEncoder", x, opset=opset, **given)
        yield case("LabelEncoder", x[:0], opset=2, **given)
        yield case("LabelEncoder", x, opset=2, **given, **{f"default_{value[:-1]}": defaults[value]})
    tensors = {"keys_tensor": tensor([0, 1], np.int64), "values_tensor": tensor([0.1, 0.2], np.float64)}
    yield case("LabelEncoder", WHOLE, opset=4, **tensors, default_tensor=tensor([7], np.float64))
    for x in (WORDS, WHOLE):
        yield case("LabelEncoder", x, classes_strings=["three", "one"])


def linear_models():
    for x in FORMS[:3]:
        yield case("LinearRegressor", x, coefficients=floats(6), intercepts=floats(2), targets=2)
    for x in FORMS:
        yield case(
            "LinearClassifier", x, coefficients=floats(9), intercepts=floats(3), classlabels_ints=[4, 2, 7]
        )
    yield case("LinearRegressor", X, coefficients=floats(3))
    for transform, targets in itertools.product(TRANSFORMS, (1, 2)):
        given = {
            "coefficients": floats(3 * targets),
            "intercepts": [0.5] * targets,
            "post_transform": transform,
        }
        yield case("LinearRegressor", X / 50, targets=targets, **given)
    for transform, (rows, classes) in itertools.product(TRANSFORMS, [(1, 1), (1, 2), (2, 2), (3, 3)]):
        given = {"coefficients": floats(3 * rows), "intercepts": [0.2] * rows, "post_transform": transform}
        x = X / 50 if transform == "PROBIT" else X * 9
        yield case("LinearClassifier", x, classlabels_ints=[4, 2, 7][:classes], **given)
        yield case("LinearClassifier", x, classlabels_strings=["one", "three", "other"][:classes], **given)


def machines():
    for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        usual = {"kernel_type": kernel, "kernel_params": [0.2, 0.5, 3.0]}
        for one_class, x in itertools.product((0, 1), FORMS[:3]):
            given = {"coefficients": floats(4), "support_vectors": floats(12, 2), "n_supports": 4}
            yield case("SVMRegressor", x, rho=[0.1], one_class=one_class, **given, **usual)
        yield case("SVMRegressor", X, rho=[0.1], coefficients=floats(3), **usual)
    for transform in TRANSFORMS:
        yield case("SVMRegressor", X, rho=[0.1], coefficients=floats(3), post_transform=transform, **usual)
    for classes, has_chances, transform, sign in itertools.product((2, 3, 4), (0, 1), TRANSFORMS[:4], (0, 1)):
        pairs, coefficients = classes * (classes - 1) // 2, noise(2 * classes * (classes - 1), seed=3)
        given = {"coefficients": (abs(coefficients) if sign else coefficients).tolist(), "rho": floats(pairs)}
        given |= {"support_vectors": floats(6 * classes, 2), "vectors_per_class": [2] * classes} | usual
        given |= {"prob_a": floats(pairs, 4), "prob_b": floats(pairs, 5)} if has_chances else {}
        for x in FORMS if (classes, transform, sign) == (3, "NONE", 0) else [X]:
            yield case(
                "SVMClassifier", x, classlabels_ints=[4, 2, 7, 1][:classes], post_transform=transform, **given
            )
        yield case(
            "SVMClassifier", X, classlabels_strings=list("dcba"[:classes]), post_transform=transform, **given
        )
    for classes, offsets in [(2, 1), (2, 2), (3, 1), (3, 3)]:
        given = {"coefficients": floats(3 * classes), "rho": floats(offsets), "kernel_params": [0.0] * 3}
        yield case("SVMClassifier", X, classlabels_ints=[4, 2, 7][:classes], **given)


def forest(scored, ids, weights, mode="BRANCH_LEQ", tracks=None):
    """Two trees of three leaves. There is a weight for each of `ids`, at the leaves in turn."""
    leaves = [(tree, node) for _ in range(3) for tree in (0, 1) for node in (1, 3, 4)][: len(ids)]
    leaves, ids, weights = zip(*sorted(zip(leaves, ids, weights, strict=True)), strict=True)
    return {
        "nodes_treeids": [0] * 5 + [1] * 5,
        "nodes_nodeids": [0, 1, 2, 3, 4] * 2,
        "nodes_featureids": [0, 0, 1, 0, 0, 2, 0, 0, 0, 0],
        "nodes_modes": [mode, "LEAF", mode, "LEAF", "LEAF"] * 2,
        "nodes_values": [0.0, 0.0, 1.0, 0.0, 0.0] * 2,
        "nodes_truenodeids": [1, 0, 3, 0, 0] * 2,
        "nodes_falsenodeids": [2, 0, 4, 0, 0] * 2,
        "nodes_missing_value_tracks_true": tracks,
        f"{scored}_treeids": [tree for tree, _ in leaves],
        f"{scored}_nodeids": [node for _, node in leaves],
        f"{scored}_ids": list(ids),
        f"{scored}_weights": list(weights),
    }


def regression_trees():
    kind, usual = "TreeEnsembleRegressor", forest("target", [0] * 6, floats(6))
    for x in (X, X[:0], np.float64(X)):
        yield case(kind, x, n_targets=1, **usual)
    for test, tracks in itertools.product(
        ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"], (None, [0] * 10, [1] * 10)
    ):
        yield case(
            kind,
            np.round(WITH_NAN),
            n_targets=1,
            **forest("target", [0] * 6, floats(6), f"BRANCH_{test}", tracks),
        )
    for function, ids in itertools.product(
        ("SUM", "AVERAGE", "MIN", "MAX"), ([0] * 6, [0] * 4, [0, 1] * 3, [0] * 6 + [1] * 6)
    ):
        given, targets = forest("target", ids, floats(len(ids))), max(ids) + 1
        yield case(
            kind, X, n_targets=targets, aggregate_function=function, base_values=floats(targets), **given
        )
    for transform in TRANSFORMS:
        yield case(kind, X, n_targets=1, post_transform=transform, **usual)
    doubles = {
        f"{name}_as_tensor": tensor(usual[name], np.float64) for name in ("nodes_values", "target_weights")
    }
    doubles |= {
        "nodes_values": None,
        "target_weights": None,
        "base_values_as_tensor": tensor([5], np.float64),
    }
    yield case(kind, np.float64(X), opset=3, n_targets=1, **usual | doubles)


def classifying_trees():
    kind, ids = "TreeEnsembleClassifier", [0] * 6 + [1] * 6 + [2] * 6
    for x in FORMS[:1] + FORMS[2:]:
        yield case(kind, x, classlabels_strings=["one", "three", "other"], **forest("class", ids, floats(18)))
    layouts = [
        (1, [0] * 6),
        (2, [0] * 6),
        (2, [1] * 6),
        (2, ids[:12]),
        (2, [0, 1] * 3),
        (3, ids),
        (3, [0, 1, 2] * 2),
        (3, [0] * 6),
    ]
    for (classes, ids), transform, sign, bases in itertools.product(
        layouts, TRANSFORMS[:4], (0, 1), (0, 1, 2)
    ):
        weights = noise(len(ids), seed=2) / 3
        given = forest("class", ids, (abs(weights) if sign else weights).tolist())
        count = classes if bases == 2 else bases * (classes == 2)
        given |= {"base_values": floats(count) or None, "post_transform": transform}
        yield case(kind, X, classlabels_int64s=[4, 2, 7][:classes], **given)


def newer_trees():
    usual = {
        "nodes_featureids": [0, 1, 2],
        "nodes_splits": tensor([0, 1, 0], np.float32),
        "tree_roots": [0, 2],
    }
    usual |= {"nodes_truenodeids": [0, 1, 3], "nodes_trueleafs": [1, 1, 1], "n_targets": 2}
    usual |= {
        "nodes_falsenodeids": [1, 2, 4],
        "nodes_falseleafs": [0, 1, 1],
        "leaf_targetids": [0, 1, 0, 1, 0],
    }
    usual |= {"leaf_weights": tensor(floats(5), np.float32), "nodes_modes": tensor([0] * 3, np.uint8)}
    x = np.round(WITH_NAN)
    yield case("TreeEnsemble", x[:0], opset=5, **usual)
    for mode, tracks in itertools.product(range(6), (None, [1] * 3)):
        given = {"nodes_modes": tensor([mode] * 3, np.uint8), "nodes_missing_value_tracks_true": tracks}
        yield case("TreeEnsemble", x, opset=5, **usual | given)
    for function in range(4):
        yield case("TreeEnsemble", x, opset=5, aggregate_function=function, **usual)
    for members, roots in itertools.product(
        ([1, 2, np.nan, -1, np.nan], [0, 1, np.nan, -1, np.nan]), ([0, 2], [2, 0])
    ):
        given = {"nodes_modes": tensor([6, 0, 6], np.uint8), "membership_values": tensor(members, np.float32)}
        yield case("TreeEnsemble", np.round(X), opset=5, **usual | given | {"tree_roots": roots})


def model_of(kind, inputs, opset, attributes):
    feeds = {f"x{position}": x for position, x in enumerate(inputs)}
    outputs = ["y", "z"] if kind.endswith("Classifier") else ["y"]
    graph = helper.make_graph(
        [helper.make_node(kind, feeds, outputs, domain="ai.onnx.ml", **attributes)],
        "classical",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString(), feeds


def is_run(kind, *rest):
    model, feeds = model_of(kind, *rest)
    try:
        found = lanewise.load(model).run(feeds).values()
    except lanewise.UnsupportedError as error:
        assert "onnx.reference gets" in str(error)
        return False
    for ours, theirs in zip(found, onnxruntime.InferenceSession(model).run(None, feeds), strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
    return True


@pytest.mark.parametrize(
    ("cases", "refused"),
    [
        (features, 0),
        (labels, 0),
        (linear_models, 26),
        (regression_trees, 10),
        (newer_trees, 2),
        pytest.param(machines, 20, marks=pytest.mark.slow),
        pytest.param(classifying_trees, 148, marks=pytest.mark.slow),
    ],
)
def test_the_answers_are_onnx_runtimes(cases, refused):
    assert [is_run(*case) for case in cases()].count(False) == refused


def test_a_tree_with_a_cycle_is_broken():
    given = forest("target", [0] * 6, floats(6)) | {"nodes_falsenodeids": [2, 0, 0, 0, 0] * 2}
    with pytest.raises(lanewise.ModelError, match="a tree has a cycle"):
        lanewise.load(model_of(*case("TreeEnsembleRegressor", X, n_targets=1, **given))[0])
