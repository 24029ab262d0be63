"""Checks a model twice: by its graph's NumPy meaning, which blames the importer, then as generated code."""

import itertools
import warnings

import numpy as np

import lanewise
from tests.support.meaning import run_meaning
from tests.support.onnx_models import runtime_session
from tests.support.tflite_models import litert_session


def assert_same(found, expected, atol=1e-5, step=None):
    """Results that are quantised in units of `step` may differ by one, but seldom and not to one side."""
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape)
        ours, theirs = found[name].astype(float), array.astype(float)
        np.testing.assert_allclose(ours, theirs, 1e-4, atol + (step or 0), err_msg=name)
        if step:
            errors = (ours - theirs) / step
            assert abs(errors.mean()) <= 0.05 and abs(errors).mean() <= 0.1, name


def assert_gives(model, feeds, expected, fallback="error", **tolerances):
    assert_same(run_meaning(model, feeds, fallback), expected, **tolerances)
    with warnings.catch_warnings(action="ignore"), lanewise.load(model, fallback=fallback) as loaded:
        assert_same(loaded.run(feeds), expected, **tolerances)


def assert_matches_onnx_runtime(net, *outputs, **options):
    model = net.model(*outputs)
    assert_gives(model, net.feeds, runtime_session(model)(net.feeds), **options)


def assert_matches_litert(net, *outputs, **options):
    model = net.model(*outputs)
    assert_gives(model, net.feeds, litert_session(model)(net.feeds), **options)


def two_streams(model, calls, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
    """Our results and LiteRT's for each call. The calls go to two streams in turn."""
    with lanewise.load(model, fallback="error") as loaded:
        pairs = [(loaded.stream(), litert_session(model, kernels)) for _ in range(2)]
        for feeds, (stream, peer) in zip(calls, itertools.cycle(pairs)):
            given = {name: array.copy() for name, array in feeds.items()}
            found = stream.run(given)
            yield {name: array.copy() for name, array in found.items()}, peer(feeds)
            for array in (*given.values(), *found.values()):  # the state must not lie in the caller's arrays
                array[...] = 99


def assert_streams_match_litert(model, calls, **tolerances):
    for found, expected in two_streams(model, calls):
        assert_same(found, expected, **tolerances)
