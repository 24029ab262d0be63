"""Moving channels across vector boundaries: unaligned joins and splits, shuffles, repeats and padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.values import Index, Scalar, Vector
from lanewise.graph.operators.fused import Pick
from lanewise.kernels.arguments import Word
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.image import Epilogue, Image, ImageArgument, ImageKernel, Layout, Output


class SelectionArguments(NamedTuple, Generic[Word]):
    others: tuple[ImageArgument[Word], ...]  # the inputs after the first


@dataclass(frozen=True, kw_only=True)
class Selection(ImageKernel):
    """Each output vector is shuffled together from the vectors that hold its channels."""

    Arguments = SelectionArguments

    picks: tuple[Pick | None, ...]
    input: Layout
    others: tuple[Layout, ...]
    readable: tuple[int, ...]  # channels of each input that may be read, spare lanes included
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return f"select {len(self.picks)} channels"

    def lengths(self) -> Mapping[str, int]:
        return {**super().lengths(), "others": len(self.others)}

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: SelectionArguments[Scalar]) -> None:
        inputs = [input, *[Image(k, *pair) for pair in zip(self.others, own.others, strict=True)]]
        for y, width in output.rows():
            for x in k.range(0, width, nonempty=True):
                for vector, first in enumerate(range(0, len(self.picks), k.lanes)):
                    picks = self.picks[first : first + k.lanes]
                    count = len(picks) if self.epilogue.tail else k.lanes
                    output.store([self._picked(k, inputs, picks, y, x)], y, x, vector, count)

    def _picked(
        self, k: KernelBuilder, inputs: Sequence[Image], picks: Sequence[Pick | None], y: Index, x: Index
    ) -> Vector:
        # For each input vector that is needed, the shuffle that takes its lanes and keeps the others.
        shuffles: dict[tuple[int, int], list[int]] = {}
        for lane, pick in enumerate(picks):
            if pick:
                vector, its_lane = divmod(pick.channel, k.lanes)
                shuffles.setdefault((pick.input, vector), list(range(k.lanes)))[lane] = k.lanes + its_lane
        result = k.splat(0, self.input.dtype)
        for (number, vector), lanes in shuffles.items():
            count = min(k.lanes, self.readable[number] - vector * k.lanes)
            result = result.shuffle(lanes, inputs[number].load(inputs[number].at(y, x, vector), count))
        return result
