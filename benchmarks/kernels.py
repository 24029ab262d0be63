"""The kernel table: `lanewise.ops` on one thread, beside PyTorch, LiteRT and what the machine allows.

python -m benchmarks.kernels [FAMILY ...]
"""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Annotated, NamedTuple

import numpy as np
import torch
import typer
from ai_edge_litert.interpreter import Interpreter
from torch.nn import functional

from lanewise import ops
from lanewise.api.roofline import peak_flops
from lanewise.runtime.memory import pages
from lanewise.settings import host_target
from lanewise.shapes.sizes import round_up
from lanewise.tools.comparing.race import typical
from lanewise.tools.comparing.worker import time_calls
from tests.support.tflite_models import LiteNet

SIZES = [(112, 32), (56, 144), (28, 192), (14, 384), (14, 576), (7, 960)]  # MobileNetV2's, as side, channels
SAME, VALID = 0, 1  # TFLite's
PAGE = 1024  # floats
BURST = 0.004  # seconds
Inference = Callable[[], object]
random = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)


class Row(NamedTuple):
    name: str
    x: np.ndarray
    ours: Callable[..., np.ndarray]  # takes x, out and threads
    reference: Callable[[], np.ndarray | torch.Tensor]
    litert: Inference | None = None
    multiply_adds: int = 0


def channels_last(x: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(x).permute(0, 3, 1, 2)


def litert(x: np.ndarray, kind: str, *constants: np.ndarray, **options: object) -> Inference:
    """One operator under XNNPACK. Only `invoke` is timed, not the copies in and out."""
    net = LiteNet()
    result = net.add(kind, net.input(x), *constants, **options)
    for _ in range(2):  # XNNPACK passes over a node whose output has no shape, so the first round finds it
        interpreter = Interpreter(model_content=net.model(), num_threads=1)
        interpreter.allocate_tensors()
        net.graph.tensors[result].shape = interpreter.get_output_details()[0]["shape"].tolist()
    interpreter.set_tensor(0, x)
    return interpreter.invoke


def images(sizes: list[tuple[int, int]] = SIZES) -> Iterator[tuple[str, np.ndarray, int]]:
    for side, channels in sizes:
        yield f"{side}x{side}x{channels}", random((1, side, side, channels)), channels


def depthwise() -> Iterator[Row]:
    for name, x, channels in images():
        for taps, stride in ((3, 1), (3, 2), (5, 1), (5, 2)):
            weight, bias = random((channels, 1, taps, taps)), random(channels)
            tensors = channels_last(x), torch.from_numpy(weight), torch.from_numpy(bias)
            yield Row(
                f"{name} {taps}x{taps}/{stride}", x, ops.DepthwiseConv2d(weight, bias, stride, taps // 2),
                partial(functional.conv2d, *tensors, stride, taps // 2, groups=channels),
                litert(x, "DEPTHWISE_CONV_2D", weight.transpose(1, 2, 3, 0), bias, options="DepthwiseConv2D",
                       padding=SAME, strideH=stride, strideW=stride, depthMultiplier=1),
                weight.size * (-(-x.shape[1] // stride)) ** 2,
            )  # fmt: skip


def transposed() -> Iterator[Row]:
    for name, x, channels in images():
        for taps in (3, 4, 5):
            weight, bias, crop = random((channels, 1, taps, taps)), random(channels), (taps - 1) // 2
            tensors = channels_last(x), torch.from_numpy(weight), torch.from_numpy(bias)
            yield Row(
                f"{name} {taps}x{taps}/2", x, ops.DepthwiseConvTranspose2d(weight, bias, 2, crop),
                partial(functional.conv_transpose2d, *tensors, 2, crop, groups=channels),
                multiply_adds=x.size * taps**2,
            )  # fmt: skip


def pools(*windows: tuple[int, int]) -> Iterator[Row]:
    for name, x, _ in images():
        for taps, stride in windows:
            options = {"stride": stride, "padding": (taps - 1) // 2}
            for function, kind in (("max_pool2d", "MAX_POOL_2D"), ("avg_pool2d", "AVERAGE_POOL_2D")):
                yield Row(
                    f"{name} {function[:3]} {taps}x{taps}/{stride}", x,
                    partial(getattr(ops, function), kernel=taps, **options),
                    partial(getattr(functional, function), channels_last(x), taps, **options),
                    litert(x, kind, options="Pool2D", padding=SAME if taps % 2 else VALID, strideH=stride,
                           strideW=stride, filterHeight=taps, filterWidth=taps),
                )  # fmt: skip


def copying(view: np.ndarray) -> Callable[[], np.ndarray]:
    """NumPy's way to rearrange: a strided view, copied into an array that is already there."""
    out = np.empty(view.shape, view.dtype)
    return lambda: np.copyto(out, view) or out


def conversions() -> Iterator[Row]:
    for name, x, _ in images([(224, 1), (224, 3), (224, 4), *SIZES]):
        for source, target, order in (("NHWC", "NCHW", (0, 3, 1, 2)), ("NCHW", "NHWC", (0, 2, 3, 1))):
            ours = partial(ops.convert_layout, source=source, target=target)
            peer = litert(x, "TRANSPOSE", np.int32(order))
            yield Row(f"{name} {source} to {target}", x, ours, copying(x.transpose(order)), peer)
            x = x.transpose(order).copy()


def packing() -> Iterator[Row]:
    for name, x, channels in images():
        for block in (4, 8, 16):
            layout, shape = f"NC{block}HW{block}", (1, -1, channels // block, block)
            planes = x.transpose(0, 3, 1, 2).copy()
            blocks = x.reshape(shape).transpose(0, 2, 1, 3)
            packed = blocks.copy().reshape(1, -1, *x.shape[1:3], block)
            for source, target, array, view in (
                ("NCHW", layout, planes, planes.reshape(1, shape[2], block, -1).transpose(0, 1, 3, 2)),
                ("NHWC", layout, x, blocks),
                (layout, "NCHW", packed, packed.transpose(0, 1, 4, 2, 3)),
                (layout, "NHWC", packed, packed.transpose(0, 2, 3, 1, 4)),
            ):
                ours = partial(ops.convert_layout, source=source, target=target)
                yield Row(f"{name} {source} to {target}", array, ours, copying(view))


def space_to_batch() -> Iterator[Row]:
    def split(x: np.ndarray, padding: tuple[int, int]) -> np.ndarray:
        padded = np.pad(x[0], [padding, padding, (0, 0)])
        return padded.reshape(len(padded) // 2, 2, -1, 2, x.shape[3]).transpose(1, 3, 0, 2, 4).copy()

    for name, x, _ in images():
        for padding in ((0, x.shape[1] % 2), (2, 2 + x.shape[1] % 2)):
            ours = partial(ops.space_to_batch, block=2, padding=(padding, padding))
            peer = litert(x, "SPACE_TO_BATCH_ND", np.int32([2, 2]), np.int32([padding, padding]))
            yield Row(f"{name} block 2, padding {padding}", x, ours, partial(split, x, padding), peer)


def tiny_call() -> Iterator[Row]:
    x, weight = random((1, 4, 4, 8)), random((8, 8, 3, 3))
    reference = partial(functional.conv2d, channels_last(x), torch.from_numpy(weight))
    yield Row("4x4x8 conv 3x3", x, ops.Conv2d(weight), reference)


FAMILIES = {
    "depthwise": depthwise,
    "transposed": transposed,
    "small-pools": partial(pools, (2, 2), (3, 1), (3, 2)),
    "large-pools": partial(pools, (5, 1), (9, 1), (13, 1)),
    "conversions": conversions,
    "packing": packing,
    "space-to-batch": space_to_batch,
    "tiny-call": tiny_call,
}


def plain_copy(count: int) -> Inference:
    """Between aligned arrays half a page apart: at some other distances a copy takes ten times as long."""
    gap = round_up(count, PAGE) + PAGE // 2
    memory = pages(4 * (gap + count)).view(np.float32)
    memory[...] = 1
    return partial(np.copyto, memory[gap:], memory[:count])


def measure(row: Row, rounds: int) -> list[float | None]:
    """Seconds for lanewise, the reference, LiteRT and the limit."""
    out, expected = row.ours(row.x), row.reference()
    if isinstance(expected, torch.Tensor):
        expected = expected.permute(0, 2, 3, 1).numpy()
    np.testing.assert_allclose(out, expected.reshape(out.shape), atol=1e-4)
    ours = partial(row.ours, row.x, out=out, threads=1)
    calls = [ours, row.reference, row.litert, plain_copy((row.x.size + out.size) // 2)]
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, samples in zip(calls, times, strict=True):
            samples += time_calls(call, BURST) if call else []
    *seconds, copy = [typical(samples) if samples else None for samples in times]
    return [*seconds, max(copy, 2 * row.multiply_adds / peak_flops(host_target()))]


def main(
    families: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(FAMILIES)}.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Bursts for each engine.")] = 8,
) -> None:
    """Print a Markdown table for each family: microseconds, then each column's time over lanewise's."""
    if unknown := set(families or ()) - set(FAMILIES):
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(FAMILIES)}")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for family in families or FAMILIES:
        print(f"\n| {family} | lanewise | PyTorch or NumPy | LiteRT | limit |\n|---|--:|--:|--:|--:|")
        table = []
        for row in FAMILIES[family]():
            table.append(measure(row, rounds))
            print("|", " | ".join([row.name, *[f"{t * 1e6:.1f}" if t else "" for t in table[-1]]]), "|")
        ratios = [[times[i] / times[0] for times in table if times[i]] for i in range(4)]
        print("| geometric mean |", " | ".join(f"{geometric_mean(r):.2f}x" if r else "" for r in ratios), "|")


if __name__ == "__main__":
    typer.run(main)
