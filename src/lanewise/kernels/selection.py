"""Moving channels across vector boundaries: unaligned joins and splits, shuffles, repeats and padding."""

from dataclasses import dataclass

from lanewise.codegen.values import Vector
from lanewise.kernels.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.kernel import KernelBuilder

Pick = tuple[int, int] | None  # a source and one of its channels, or None for zero


@dataclass(frozen=True)
class Selection(ImageKernel):
    """Each output vector is shuffled together from the vectors that hold its channels.

    Own arguments: the sources.
    """

    picks: tuple[Pick, ...]
    sources: tuple[Layout, ...]
    readable: tuple[int, ...]  # channels of each source that may be read, spare lanes included
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return f"select {len(self.picks)} channels"

    def emit(self, k: KernelBuilder) -> None:
        output = Output(k, self.epilogue)
        sources = [Image(k, layout, 0 if i else k.source_shift) for i, layout in enumerate(self.sources)]
        for y, width in output.rows():
            for x in k.range(0, width, nonempty=True):
                for vector, first in enumerate(range(0, len(self.picks), k.lanes)):
                    picks = self.picks[first : first + k.lanes]
                    result: Vector = k.splat(0)
                    for source, part in dict.fromkeys((p[0], p[1] // k.lanes) for p in picks if p):
                        count = min(k.lanes, self.readable[source] - part * k.lanes)
                        lanes = list(range(k.lanes))
                        for lane, pick in enumerate(picks):
                            if pick and (pick[0], pick[1] // k.lanes) == (source, part):
                                lanes[lane] = k.lanes + pick[1] % k.lanes
                        result = result.shuffle(
                            lanes, sources[source].load(sources[source].at(y, x, part), count)
                        )
                    output.store([result], y, x, vector, len(picks) if self.epilogue.tail else k.lanes)
