"""Whole models in the cache."""

import gc
import weakref

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import lanewise
from lanewise.api import finished, origin
from tests.support.onnx_models import Net, floats


@pytest.fixture
def parses(monkeypatch, empty_cache):
    """A weak reference to each model that is parsed."""
    seen, parse = [], origin.parse_model

    def parse_model(*arguments):
        source = parse(*arguments)
        seen.append(weakref.ref(source.parts(frozenset())[0]))
        return source

    monkeypatch.setattr(origin, "parse_model", parse_model)
    return seen


def test_a_warm_load_gives_the_same_model_without_parsing(fixed, x, parses):
    proto = onnx.load(fixed)
    onnx.helper.set_model_props(proto, {"labels": "a b"})
    cold, warm = lanewise.load(proto), lanewise.load(proto.SerializeToString())
    assert len(parses) == 1
    assert_array_equal(warm(x), cold(x))
    assert (warm.inputs, warm.outputs, warm.metadata) == (cold.inputs, cold.outputs, {"labels": "a b"})


def test_the_parsed_file_is_dropped_without_waiting_for_the_collector(fixed, parses):
    gc.disable()
    try:
        with lanewise.load(fixed):
            assert parses[0]() is None
    finally:
        gc.enable()


def test_a_warm_process_imports_no_reader_and_compiles_nothing(fixed, script):
    code = """
        from lanewise.compiler import code
        code.compile_progress.set(lambda kernels: print("compiling") or kernels)
        print(lanewise.load(path, 2)(x).tobytes().hex()[-999:], "google.protobuf" in sys.modules)
    """
    cold, warm = script(code, fixed).split(), script(code, fixed).split()
    assert warm == [cold[-2], "False"]


def test_whatever_shapes_the_program_is_in_the_key(fixed, parses, monkeypatch):
    lanewise.load(fixed, 1)
    lanewise.load(fixed, 2)
    with pytest.raises(lanewise.ModelError, match="nodes"):
        lanewise.load(fixed, 2, limits=lanewise.Limits(nodes=1))
    monkeypatch.setattr(finished, "PACKAGE_FINGERPRINT", "another release")
    lanewise.load(fixed, 2)
    assert len(parses) == 3


def test_new_weights_beside_the_same_file_are_noticed(tmp_path, parses):
    net = Net()
    net.Add(net.input(floats(0, 0)), floats(1, 2))
    onnx.save(net.model(), tmp_path / "m", save_as_external_data=True, location="w", size_threshold=0)
    for weights in ((1, 2), (1, 2), (3, 4)):
        (tmp_path / "w").write_bytes(floats(*weights).tobytes())
        assert_array_equal(lanewise.load(tmp_path / "m")(np.zeros(2, np.float32)), weights)
    assert len(parses) == 2
    (tmp_path / "w").unlink()
    with pytest.raises(lanewise.ModelError, match="not a file"):
        lanewise.load(tmp_path / "m")
