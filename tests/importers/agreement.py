"""Checks a model twice: by its graph's NumPy meaning, which blames the importer, then as generated code."""

import warnings

import numpy as np

import lanewise
from tests.support.meaning import run_meaning
from tests.support.onnx_models import runtime_session
from tests.support.tflite_models import litert_session


def assert_same(found, expected, atol=1e-5):
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape)
        np.testing.assert_allclose(found[name].astype(float), array.astype(float), 1e-4, atol, err_msg=name)


def assert_gives(model, feeds, expected, fallback="error", atol=1e-5):
    assert_same(run_meaning(model, feeds, fallback), expected, atol)
    with warnings.catch_warnings(action="ignore"), lanewise.load(model, fallback=fallback) as loaded:
        assert_same(loaded.run(feeds), expected, atol)


def assert_matches_onnx_runtime(net, *outputs, **options):
    model = net.model(*outputs)
    assert_gives(model, net.feeds, runtime_session(model)(net.feeds), **options)


def assert_matches_litert(net, *outputs, **options):
    model = net.model(*outputs)
    assert_gives(model, net.feeds, litert_session(model)(net.feeds), **options)
