"""The `onnx.backend` interface, and ONNX's own node tests through it."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

from lanewise import InputError, LanewiseError, UnsupportedError, backend
from lanewise.importers.onnx.rules import RULES
from tests.support.distributions import assert_chance
from tests.support.onnx_models import Net, noise

_SHARDS = 8
_REFUSED = frozenset(Path(__file__).with_name("refused_node_tests.txt").read_text().split())
# It counts the cells that ceil_mode adds. ONNX Runtime and PyTorch do not, and nor does lanewise.
_DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
_WHOLE = {TensorProto.DataType.Value(name) for name in ("BOOL", "INT8", "UINT8", "INT16", "INT32", "INT64")}


def _types(case):
    return {value.type.tensor_type.elem_type for value in (*case.model.graph.input, *case.model.graph.output)}


@pytest.fixture(scope="module")
def node_tests():
    """Those of one native operator that take or give float32, or only integers and booleans."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    return [
        case
        for case in cases
        if [node.op_type in {*RULES, "Loop", "Scan"} for node in case.model.graph.node] == [True]
        and "_expanded" not in case.name
        and case.name != _DISPUTED
        and (TensorProto.FLOAT in _types(case) or _types(case) <= _WHOLE)
        and case.model.opset_import[0].version >= 7
    ]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def _check_values(case, model, inputs, outputs):
    for found, expected in zip(model.run(inputs), outputs, strict=True):
        np.testing.assert_allclose(found, expected, case.rtol, case.atol, strict=True)


def _check_transform(case, model, inputs, outputs):
    """Two expect an FFT's rounding errors, which exceed their own tolerance. They get the exact values."""
    if case.name in ("test_dft_inverse", "test_dft_inverse_opset19"):
        exact = np.fft.ifft(np.float64(inputs[0]) @ [1, 1j], axis=1)
        np.testing.assert_allclose(outputs[0] @ [1, 1j], exact, atol=1e-5)
        outputs = [np.float32(np.stack([exact.real, exact.imag], axis=-1))]
    _check_values(case, model, inputs, outputs)


def _many_runs(model, inputs, outputs):
    """Each output of all runs, stacked."""
    stacks = list(map(np.stack, zip(*[model.run(inputs) for _ in range(2000)], strict=True)))
    assert [(y.shape[1:], y.dtype) for y in stacks] == [(y.shape, y.dtype) for y in outputs]
    return stacks


def _check_bernoulli(case, model, inputs, outputs):
    (outcomes,) = _many_runs(model, inputs, outputs)
    for position, chance in np.ndenumerate(inputs[0]):
        assert_chance(outcomes[:, *position], float(chance))


def _check_dropout(case, model, inputs, outputs):
    if len(inputs) < 3 or not (inputs[1] and inputs[2]):
        return _check_values(case, model, inputs, outputs)
    (x, ratio, _), (y, *masks) = inputs, _many_runs(model, inputs, outputs)
    kept = masks[0] if masks else y != 0
    np.testing.assert_allclose(y, x * kept / (1 - ratio), case.rtol, case.atol)
    return assert_chance(kept, 1 - float(ratio))


_CHECKS = {"Bernoulli": _check_bernoulli, "DFT": _check_transform, "Dropout": _check_dropout}


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(_SHARDS))
@pytest.mark.usefixtures("seeded_draws")
def test_node_tests_pass_or_are_refused_by_name(node_tests, shard):
    failures, refusals, cases = {}, {}, node_tests[shard::_SHARDS]
    for case in cases:
        try:
            model = backend.prepare(case.model, fallback="error")
        except UnsupportedError as error:
            refusals[case.name] = str(error)
            assert f"{case.model.graph.node[0].op_type} " in str(error)
            continue
        try:
            for inputs, outputs in case.data_sets:
                check = _CHECKS.get(case.model.graph.node[0].op_type, _check_values)
                check(case, model, [*map(as_array, inputs)], [*map(as_array, outputs)])
        except (AssertionError, LanewiseError) as error:
            failures[case.name] = str(error)[:300]
    assert not failures
    assert refusals.keys() == _REFUSED & {case.name for case in cases}, refusals


def test_a_model_takes_an_array_a_list_or_a_mapping():
    net, x = Net(), noise(3)
    result = net.Neg(net.input(x))
    for inputs in (x, [x], {"x0": x}):
        outputs = backend.run_model(net.model(), inputs)
        np.testing.assert_array_equal([outputs[0], outputs[result]], [-x, -x])
    with pytest.raises(InputError, match="takes 1 arrays"):
        backend.run_model(net.model(), [x, x])


def test_run_node():
    (result,) = backend.run_node(
        helper.make_node("Clip", ["x", "", "high"], ["y"]), [noise(9), np.float32(0)]
    )
    np.testing.assert_array_equal(result, np.minimum(noise(9), 0))


def test_devices_and_compatibility():
    net = Net()
    net.Det(net.input(noise(3, 3)))
    assert backend.is_compatible(net.model())
    assert not backend.is_compatible(net.model(), fallback="error")
    assert not backend.is_compatible(net.model(), "CUDA")
    with pytest.raises(InputError, match="not 'CUDA:0'"):
        backend.prepare(net.model(), "CUDA:0")
