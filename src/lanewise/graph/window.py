"""The geometry of a filter that slides over an image."""

from typing import NamedTuple

from lanewise.errors import ModelError
from lanewise.shapes.sizes import Dim, ceil_div, larger, smaller


class WindowAxis(NamedTuple):
    """A window along one axis. Output `o` reads inputs `o * stride - before + tap * dilation`."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def check(self) -> None:
        if min(self.taps, self.stride, self.dilation) < 1:
            raise ModelError(
                f"filter size, stride and dilation must be positive; found {self.taps}, {self.stride} and "
                f"{self.dilation}"
            )

    def outputs(self, extent: Dim) -> Dim:
        self.check()
        if self.before < 0 or self.after < 0:
            raise ModelError(f"padding must not be negative; found {self.before} and {self.after}")
        padded, span = extent + self.before + self.after, self.span
        if padded < span:
            raise ModelError(f"the window spans {self.span} pixels, but the padded input has only {padded}")
        return (padded - span) // self.stride + 1

    def same(self, extent: Dim, extra_first: bool = False) -> "WindowAxis":
        """Padded to give ceil(extent / stride) outputs. An odd cell goes last unless `extra_first`."""
        self.check()
        total: Dim = self.span - 1
        if self.stride > 1:
            needed = (ceil_div(extent, self.stride) - 1) * self.stride + self.span - extent
            total = larger(needed, 0)
        before = total - total // 2 if extra_first else total // 2
        return self._replace(before=before, after=total - before)

    def ceiled(self, extent: Dim) -> "WindowAxis":
        """Padded further to keep a last, partial window, unless that would start in the padding."""
        self.check()
        if self.stride == 1:
            return self
        steps = ceil_div(extent + self.before + self.after - self.span, self.stride)
        steps = larger(smaller(steps, (extent + self.before - 1) // self.stride), steps - 1)
        needed = steps * self.stride + self.span - extent - self.before
        return self._replace(after=larger(needed, 0))


class Window(NamedTuple):
    rows: WindowAxis = WindowAxis()
    columns: WindowAxis = WindowAxis()

    def outputs(self, height: Dim, width: Dim) -> tuple[Dim, Dim]:
        return self.rows.outputs(height), self.columns.outputs(width)


POINTWISE = Window()
