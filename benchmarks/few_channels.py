"""Single layers with too few channels, or columns, to fill a vector, against ONNX Runtime."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnx.parser

from benchmarks import startup
from lanewise.tools.comparing.engines import ENGINES, Job
from lanewise.tools.comparing.race import Entrant, race

RIVALS = ("lanewise", "onnxruntime")


@dataclass(frozen=True)
class Layer:
    text: str  # nodes from `x` to `y`, in ONNX's syntax
    shape: tuple[int, ...]
    dtype: str = "float32"
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    def model(self, dynamic: bool = False) -> onnx.ModelProto:
        """With `dynamic`, every axis of over 100 elements is left open."""
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["" : 19]> g () => () {{{self.text}}}'
        )
        shape = [f"axis{i}" if dynamic and extent > 100 else extent for i, extent in enumerate(self.shape)]
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        model.graph.input.append(onnx.helper.make_tensor_value_info("x", element, shape))
        model.graph.output.append(onnx.ValueInfoProto(name="y"))
        model.graph.initializer.extend(
            map(onnx.numpy_helper.from_array, self.constants.values(), self.constants)
        )
        return model

    def feeds(self) -> dict[str, np.ndarray]:
        return {"x": np.random.default_rng(0).integers(0, 256, self.shape, np.uint8).astype(self.dtype)}


def _resize(mode: str, layout: str, dtype: str, before: tuple[int, int], after: tuple[int, int]) -> Layer:
    shape, sizes = ((1, 3, *size) if layout == "NCHW" else (1, *size, 3) for size in (before, after))
    text = f'y = Resize <mode = "{mode}"> (x, , , sizes)'
    if dtype == "uint8" and mode == "linear":
        text = f'f = Cast <to = 1> (x) y = Resize <mode = "{mode}"> (f, , , sizes)'
    return Layer(text, shape, dtype, {"sizes": np.array(sizes)})


def _pad(mode: str, shape: tuple[int, ...], widths: tuple[int, ...]) -> Layer:
    return Layer(f'y = Pad <mode = "{mode}"> (x, pads)', shape, constants={"pads": np.array(widths * 2)})


def _filter(operator: str, shape: tuple[int, ...], weights: tuple[int, ...]) -> Layer:
    values = np.random.default_rng(1).standard_normal(weights, np.float32)
    return Layer(f"y = {operator} (x, w)", shape, constants={"w": values})


def _heads(shape: tuple[int, ...], count: int) -> Layer:
    """As in a detector: a 1x1 and then a 3x3 filter to one channel, and a sigmoid."""
    random, text, constants = np.random.default_rng(1), "", {}
    for i in range(count):
        constants[f"v{i}"] = random.standard_normal((1, shape[1], 1, 1), np.float32) / 2048
        constants[f"w{i}"] = random.standard_normal((1, 1, 3, 3), np.float32)
        text += f"a{i} = Conv (x, v{i}) b{i} = Conv <pads = [1, 1, 1, 1]> (a{i}, w{i}) c{i} = Sigmoid (b{i}) "
    scores = ", ".join(f"c{i}" for i in range(count))
    return Layer(f"{text} y = Concat <axis = 1> ({scores})", shape, constants=constants)


_SIZES = {"4K to 224": ((2160, 3840), (224, 224)), "360p to 1080p": ((360, 640), (1080, 1920))}
LAYERS = {
    **{
        f"resize {name}, {mode}, {layout}, {dtype}": _resize(mode, layout, dtype, *sizes)
        for name, sizes in _SIZES.items()
        for mode in ("nearest", "linear")
        for layout in ("NCHW", "NHWC")
        for dtype in ("float32", "uint8")
    },
    **{
        f"pad 1080p, {mode}": _pad(mode, (1, 3, 1080, 1920), (0, 0, 4, 4))
        for mode in ("reflect", "edge", "wrap")
    },
    "pad 1080p, reflect, NHWC": _pad("reflect", (1, 1080, 1920, 3), (0, 4, 4, 0)),
    "pad 64x128x128, reflect": _pad("reflect", (1, 64, 128, 128), (0, 0, 1, 1)),
    **{
        f"transposed 9x9, stride 4, 56 to {outputs}": _filter(
            "ConvTranspose <strides = [4, 4], pads = [4, 4, 4, 4], output_padding = [3, 3]>",
            (1, 56, 128, 128),
            (56, outputs, 9, 9),
        )
        for outputs in (1, 3)
    },
    "transposed 4x4, stride 2, 64 to 3": _filter(
        "ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]>", (1, 64, 128, 128), (64, 3, 4, 4)
    ),
    "5x1 on a column, 64 to 128": _filter("Conv <pads = [2, 0, 2, 0]>", (1, 64, 2048, 1), (128, 64, 5, 1)),
    "1x5 on a row, 64 to 128": _filter("Conv <pads = [0, 2, 0, 2]>", (1, 64, 1, 2048), (128, 64, 1, 5)),
    "1x1, 64 to 1": _filter("Conv", (1, 64, 160, 160), (1, 64, 1, 1)),
    "3x3, 1 to 1": _filter("Conv <pads = [1, 1, 1, 1]>", (1, 1, 480, 640), (1, 1, 3, 3)),
    "three heads, 64 to 1": _heads((1, 64, 160, 160), 3),
    "3x3, 64 to 3": _filter("Conv <pads = [1, 1, 1, 1]>", (1, 64, 160, 160), (3, 64, 3, 3)),
}


def measure(layer: Layer, threads: int, rounds: int) -> dict[str, dict[str, float]]:
    """Each engine's seconds per call, and the bytes that it adds at its peak, with a warm cache."""
    with TemporaryDirectory() as folder:
        job = Job(Path(folder, "layer.onnx"), layer.feeds(), ("y",), threads)
        onnx.save(layer.model(), job.path)
        results = race({name: Entrant(ENGINES[name], job) for name in RIVALS}, rounds)
        if failures := [result.failure for result in results.values() if result.failure]:
            raise RuntimeError(failures)
        startup.in_new_process("lanewise", job, folder).result()
        return {
            name: {
                "seconds": results[name].seconds,
                "peak": startup.in_new_process(name, job, folder).result()["peak"],
            }
            for name in RIVALS
        }
