"""Our `Interpreter` and LiteRT's get the same calls."""

import numpy as np
import pytest
from PIL import Image

from lanewise import litert
from lanewise.tools.outline import outline
from tests.support.availability import SHARED, require_module
from tests.support.onnx_models import filters, noise
from tests.support.tflite_models import LiteNet, litert_session

_BUILTIN = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
FILES = sorted(path.relative_to(SHARED).as_posix() for path in SHARED.rglob("*.tflite"))


def plain(value):
    """For `==`, which must then see types and the order of keys too."""
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else (type(value), value)


def kind_of_error(function, *arguments, **keywords):
    """Unlike `pytest.raises`, it keeps no traceback, which LiteRT would count as a use of its tensors."""
    try:
        function(*arguments, **keywords)
    except (ValueError, RuntimeError, TypeError) as error:
        return type(error)


class Twins:
    """Makes each call on ours and on theirs. They must both return, or raise the same kind of error."""

    def __init__(self, ours, theirs):
        self.ours, self.theirs = ours, theirs

    @classmethod
    def of(cls, kernels=_BUILTIN, **arguments):
        module = require_module("ai_edge_litert.interpreter")
        theirs = module.Interpreter(**arguments, experimental_op_resolver_type=module.OpResolverType[kernels])
        return cls(litert.Interpreter(**arguments), theirs)

    def both(self, method, *arguments, **keywords):
        return [getattr(side, method)(*arguments, **keywords) for side in (self.ours, self.theirs)]

    def same(self, method, *arguments, **keywords):
        ours, theirs = self.both(method, *arguments, **keywords)
        assert plain(ours) == plain(theirs), method
        return theirs

    def refuse(self, method, *arguments, **keywords):
        ours, theirs = [
            kind_of_error(getattr(side, method), *arguments, **keywords) for side in (self.ours, self.theirs)
        ]
        assert theirs and ours is theirs, method

    def details(self):
        return self.same("get_input_details"), self.same("get_output_details")

    def invoke_with(self, arrays, spread=0):
        for index, array in arrays.items():
            self.same("set_tensor", index, array)
        self.same("invoke")
        for output in self.details()[1]:
            assert_close(*self.both("get_tensor", output["index"]), output, spread)


def spread_of(path):
    """The mean difference between LiteRT's two sets of kernels on a quantised model, which amplifies ties."""
    if not outline(path.read_bytes()).quantised:
        return 0
    inputs = litert.Interpreter(path).get_input_details()
    feeds = dict(zip([details["name"] for details in inputs], arrays_for(path, inputs).values(), strict=True))
    plain_kernels, xnnpack = litert_session(path)(feeds), litert_session(path, "AUTO")(feeds)
    return min([np.abs(xnnpack[name].astype(float) - plain_kernels[name]).mean() for name in xnnpack])


def assert_close(ours, theirs, details, spread=0):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    difference = np.abs(ours.astype(float) - theirs)
    if spread:
        assert difference.mean() <= 1.5 * spread, details["name"]
    elif details["quantization"][0]:
        assert difference.max() <= 4 and difference.mean() <= 1, details["name"]
    else:
        assert difference.max(initial=0) <= 1e-3 * np.abs(theirs).max(initial=0), details["name"]


def arrays_for(path, inputs):
    """A case's own arrays if they fit, else a photo for an image and noise for anything else."""
    given = dict(np.load(path.with_suffix(".npz"))) if path.with_suffix(".npz").exists() else {}
    arrays = {}
    for details in inputs:
        shape, dtype = tuple(details["shape"]), np.dtype(details["dtype"])
        array = given.get(details["name"])
        if array is None or array.shape != shape:
            shares = np.random.default_rng(0).random(shape)
            if len(shape) == 4 and shape[3] == 3:
                photo = Image.open(SHARED / "images/astronaut.png").convert("RGB").resize(shape[2:0:-1])
                shares = np.broadcast_to(np.asarray(photo) / 255, shape)
            array = (shares if dtype.kind == "f" else shares * 255 + np.iinfo(dtype).min).astype(dtype)
        arrays[details["index"]] = array
    return arrays


@pytest.mark.parametrize(
    "file", [pytest.param(file, marks=() if "cases/tflite_" in file else pytest.mark.slow) for file in FILES]
)
def test_every_file(shared, file):
    """Published models get LiteRT's default kernels, which alone have MediaPipe's operators."""
    is_published = "cases/" not in file
    twins = Twins.of("AUTO" if is_published else _BUILTIN, model_path=shared / file)
    spread = spread_of(shared / file) if is_published else 0
    twins.same("num_subgraphs")
    ours, theirs = twins.both("get_tensor_details")
    assert plain(ours) == plain([details | {"sparsity_parameters": {}} for details in theirs])
    inputs, outputs = twins.details()
    signatures, arrays = twins.same("get_signature_list"), arrays_for(shared / file, inputs)
    index, array = next(iter(arrays.items()))
    twins.refuse("invoke")
    twins.refuse("set_tensor", index, array)
    twins.refuse("get_tensor", outputs[0]["index"])
    twins.refuse("get_signature_runner", "absent")
    try:
        twins.theirs.allocate_tensors()
    except RuntimeError:
        return twins.refuse("allocate_tensors")
    twins.same("allocate_tensors")
    twins.details()
    twins.refuse("set_tensor", index, array.astype(np.float64))
    twins.refuse("set_tensor", index, array[np.newaxis])
    twins.refuse("set_tensor", 1 << 20, array)
    twins.refuse("get_tensor", -1)
    twins.refuse("resize_tensor_input", index, [*array.shape[:-1], 999], strict=True)
    twins.invoke_with(arrays, spread)
    for key in signatures:
        twins.same("reset_all_variables")
        runners = Twins(*twins.both("get_signature_runner", key))
        inputs, outputs = runners.details()
        arrays = arrays_for(shared / file, inputs.values())
        ours, theirs = runners.both("__call__", **{name: arrays[inputs[name]["index"]] for name in inputs})
        assert list(ours) == list(theirs)
        for name, details in outputs.items():
            assert_close(ours[name], theirs[name], details, spread)
        runners.refuse("__call__")
        del runners  # LiteRT's interpreter does nothing else while one is alive


def test_the_shared_files_are_found(shared):
    assert len(FILES) > 30


def convolution(dynamic=()):
    net = LiteNet()
    x = net.input(noise(1, 8, 8, 3), dynamic=dynamic)
    y = net.add("CONV_2D", x, filters(4, 3, 3, 3), noise(4), options="Conv2D", strideH=2, strideW=2)
    net.signature("run", {"self": x}, {"y": y})
    return net.model()


def test_the_resized_case(shared):
    path = shared / "field/cases/tflite_fixed_size_resized.tflite"
    twins, x = (
        Twins.of(model_content=path.read_bytes(), num_threads=2),
        np.load(path.with_suffix(".npz"))["x"],
    )
    twins.same("resize_tensor_input", 0, x.shape)
    twins.details()
    twins.same("allocate_tensors")
    twins.details()
    twins.invoke_with({0: x})


def test_an_input_keeps_its_values_while_another_is_resized():
    net = LiteNet()
    net.add("ADD", net.input(noise(1, 2), dynamic=[0]), net.input(noise(1, 2)), options="Add")
    twins = Twins.of(model_content=net.model())
    twins.same("allocate_tensors")
    twins.same("set_tensor", 1, noise(1, 2, seed=1))
    for rows in (2, 3):
        twins.same("resize_tensor_input", 0, [rows, 2])
        twins.same("allocate_tensors")
        twins.invoke_with({0: noise(rows, 2)})


def test_sizes_that_keep_changing_are_compiled_twice_at_most(monkeypatch):
    loads, load = [], litert.interpreter.load_origin
    monkeypatch.setattr(litert.interpreter, "load_origin", lambda *given: loads.append(1) or load(*given))
    twins = Twins.of(model_content=convolution(dynamic=[1, 2]))
    for height, width in [(9, 12), (10, 13), (11, 15), (9, 12)]:
        x = noise(1, height, width, 3)
        twins.same("resize_tensor_input", 0, x.shape, strict=True)
        twins.refuse("invoke")
        twins.refuse("set_tensor", 0, x)
        twins.same("allocate_tensors")
        twins.details()
        twins.invoke_with({0: x})
    assert len(loads) == 2
    twins.refuse("resize_tensor_input", 0, [2, 9, 12, 3], strict=True)
    twins.refuse("resize_tensor_input", 0, [[1, 9]])
    twins.refuse("resize_tensor_input", 99, [1])
    twins.same("resize_tensor_input", 0, [1, 9, 12, 5])
    twins.refuse("allocate_tensors")


def test_a_runner_resizes_and_shares_the_first_subgraph():
    model, x = convolution(), noise(2, 5, 7, 3)
    oracle = Twins.of(model_content=model)
    oracle.same("resize_tensor_input", 0, x.shape)
    oracle.same("allocate_tensors")
    oracle.invoke_with({0: x})
    interpreter = litert.Interpreter(model_content=model)
    y = interpreter.get_signature_runner()(self=x)["y"]
    (output,) = interpreter.get_output_details()
    assert_close(y, oracle.theirs.get_tensor(output["index"]), output)
    np.testing.assert_array_equal(interpreter.get_tensor(output["index"]), y)


def test_views_and_copies():
    twins, x = Twins.of(model_content=convolution()), noise(1, 8, 8, 3)
    twins.same("allocate_tensors")
    output = twins.details()[1][0]
    for view in twins.both("tensor", 0):
        view()[...] = x
    twins.same("resize_tensor_input", 0, x.shape)
    twins.same("allocate_tensors")
    for copy in twins.both("get_tensor", 0):
        np.testing.assert_array_equal(copy, x)
        copy[...] = 0
    twins.invoke_with({})
    held = [view()[0, 1:] for view in twins.both("tensor", output["index"])]
    assert_close(*held, output)
    twins.refuse("invoke")
    twins.refuse("allocate_tensors")
    del held
    twins.invoke_with({0: -x})


def test_inputs_without_names_and_outputs_that_repeat():
    net = LiteNet()
    x, z = net.input(noise(2, 3)), net.input(noise(2, 3))
    y = net.add("SUB", x, z, options="Sub")
    for tensor in net.graph.tensors:
        tensor.name = "same"
    twins = Twins.of(model_content=net.model(y, z, y))
    twins.same("allocate_tensors")
    twins.invoke_with({x: noise(2, 3), z: noise(2, 3, seed=1)})


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"model_path": "absent.tflite"},
        {"model_content": b"not a model"},
        {"model_content": b"\xff\xff\xff\x7fTFL3"},
        {"model_path": "absent.tflite", "model_content": b"both"},
        {"model_path": "absent.tflite", "num_threads": 0},
        {"model_path": "absent.tflite", "threads": 1},
    ],
)
def test_mistakes_in_making_one(arguments):
    Twins(litert, require_module("ai_edge_litert.interpreter")).refuse("Interpreter", **arguments)


def test_inner_tensors_are_not_kept():
    interpreter = litert.Interpreter(model_content=convolution())
    interpreter.allocate_tensors()
    with pytest.raises(ValueError, match="keeps no other"):
        interpreter.get_tensor(1)


@pytest.mark.parametrize("switch", ["LANEWISE_PRECISION", "LANEWISE_FALLBACK"])
def test_the_switches_are_read(monkeypatch, switch):
    monkeypatch.setenv(switch, "other")
    with pytest.raises(RuntimeError, match=switch):
        litert.Interpreter(model_content=convolution()).allocate_tensors()
