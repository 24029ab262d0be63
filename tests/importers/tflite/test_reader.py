"""A TFLite file's interface, and what its refusal says."""

import numpy as np
import pytest

import lanewise
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet


def test_an_output_that_is_listed_twice_appears_twice():
    net, x = LiteNet(), noise(2, 3)
    given = net.input(x)
    negated, absolute = net.add("NEG", given), net.add("ABS", given)
    model = lanewise.load(net.model(negated, absolute, negated))
    assert [output.name for output in model.outputs] == ["t1", "t2", "t1"]
    np.testing.assert_array_equal(model(x), [-x, abs(x), -x])


def test_an_input_that_is_also_an_output_keeps_its_name():
    net, x = LiteNet(), noise(2, 3)
    given = net.input(x)
    found = lanewise.load(net.model(given, net.add("ABS", given), given)).run(net.feeds)
    np.testing.assert_equal(found, {"t0": x, "t1": abs(x)})


def test_a_refusal_names_the_operators_that_follow_a_refused_one():
    net, quantised = LiteNet(), {"dtype": np.int8, "grid": (0.1, 0)}
    x = net.add("MATRIX_DIAG", net.input(np.int8([1, 2]), grid=(0.1, 0)), **quantised)
    x = net.add("UNIQUE", net.add("ADD", x, x, **quantised), dtype=np.int64)
    net.add("EXP", net.add("SQRT", x, dtype=np.int64), dtype=np.int64)
    with pytest.raises(lanewise.UnsupportedError) as caught:
        lanewise.load(net.model())
    named = [part.split(" (")[0] for part in str(caught.value).split(": ")[1].split("; ")]
    assert named == ["MATRIX_DIAG", "UNIQUE", "SQRT on int64", "EXP on int64"]
