"""Whole models in the cache."""

import weakref

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import lanewise
from lanewise import cache
from lanewise.api import origin
from tests.support.onnx_models import Net, floats, ints


@pytest.fixture
def parses(monkeypatch, empty_cache):
    """A weak reference to each model that is parsed."""
    seen, parse = [], origin.parse_model

    def parse_model(*arguments):
        source = parse(*arguments)
        seen.append(weakref.ref(source.definition.subgraphs[0]))
        return source

    monkeypatch.setattr(origin, "parse_model", parse_model)
    return seen


@pytest.fixture
def saved(tmp_path):
    """Only a model that is loaded by its path is kept whole."""

    def save(model):
        onnx.save(model, tmp_path / "saved.onnx")
        return tmp_path / "saved.onnx"

    return save


def test_a_warm_load_gives_the_same_model_without_parsing(fixed, x, parses):
    proto = onnx.load(fixed)
    onnx.helper.set_model_props(proto, {"labels": "a b"})
    onnx.save(proto, fixed)
    cold, warm = lanewise.load(fixed), lanewise.load(proto)
    assert len(parses) == 1
    assert_array_equal(warm(x), cold(x))
    assert (warm.inputs, warm.outputs, warm.metadata) == (cold.inputs, cold.outputs, {"labels": "a b"})


def test_the_parsed_file_is_dropped_without_waiting_for_the_collector(fixed, parses, no_collector):
    with lanewise.load(fixed):
        assert parses[0]() is None


@pytest.mark.portable
def test_a_warm_process_imports_neither_the_compiler_nor_a_reader(either, script, empty_cache):
    code = """
        print(lanewise.load(path, 2)(x).tobytes().hex()[-999:])
        print(*[name.removeprefix("lanewise.").partition(".")[0] for name in sys.modules])
    """
    heavy = {
        "llvmlite",
        "onnx",
        "google",
        "codegen",
        "compiler",
        "kernels",
        "lowering",
        "passes",
        "scheduling",
    }
    (result, *cold), (again, *warm) = script(code, either).split(), script(code, either).split()
    assert again == result and heavy - set(cold) <= {"onnx"} and not heavy & set(warm)


def test_a_new_bucket_of_sizes_needs_no_llvm(dynamic, script, empty_cache):
    code = 'lanewise.load(path, 1)(x[..., :{}]); print("llvmlite.binding" in sys.modules)'
    assert [script(code.format(width), dynamic) for width in (48, 5)] == ["True\n", "False\n"]


def test_a_model_of_many_parts_comes_whole_from_the_cache(parses, saved):
    """Each part works out the length of the next one's input."""
    net = Net()
    x = net.input(floats(1), ["n"])
    for _ in range(50):
        x = net.Slice(net.Neg(x), ints(0), net.Cast(net.ReduceMax(net.Abs(x)), to=onnx.TensorProto.INT64))
    cold = lanewise.load(path := saved(net.model()))
    assert len(cold._loaded().program.body.parts) > 50
    assert_array_equal(cold(floats(5, 1, 2, 3, 4, 0, 1, 2)), [5, 1, 2, 3, 4])
    assert_array_equal(lanewise.load(path)(floats(4, 1, 2, 3, 0, 1)), [4, 1, 2, 3])
    assert len(parses) == 1


def test_the_body_of_a_loop_is_not_planned_again(empty_cache, monkeypatch, saved):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 17]>
    g (float[n] x, int64 trips) => (float[n] y) {
        y = Loop (trips, "", x) <body = b (int64 i, bool c, float[n] a) => (bool d, float[n] b) {
            d = Identity (c)
            b = Add (a, a)
        }>
    }""")
    assert_array_equal(lanewise.load(path := saved(model))(floats(1, 2, 3), np.array(2)), [4, 8, 12])
    monkeypatch.delattr("lanewise.compiler.templates.Compiler.template")
    assert_array_equal(lanewise.load(path)(floats(1, 2), np.array(3)), [8, 16])


def test_an_interface_of_rare_types_is_the_same_on_a_second_load(empty_cache, saved, script):
    net = Net()
    net.Relu(net.input(floats(1, -1)))
    net.inputs.append(onnx.helper.make_tensor_value_info("unread", onnx.TensorProto.BFLOAT16, [2]))
    first = lanewise.load(path := saved(net.model()))
    assert first.inputs[1].dtype.name == "bfloat16"
    assert script("print(lanewise.load(path).inputs)", path).strip() == str(first.inputs)


def test_whatever_shapes_the_program_is_in_the_key(fixed, parses, monkeypatch):
    lanewise.load(fixed, 1)
    lanewise.load(fixed, 2)
    with pytest.raises(lanewise.ModelError, match="nodes"):
        lanewise.load(fixed, 2, limits=lanewise.Limits(nodes=1))
    monkeypatch.setattr(cache, "SOURCE_STAMP", "another release")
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
