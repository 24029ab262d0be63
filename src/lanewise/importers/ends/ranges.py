"""The size that follows a frame, where the model was compiled for a range of sizes."""

from collections.abc import Callable

from lanewise.graph.frame_tables import HeightAndWidth
from lanewise.importers.ends.pictures import PictureInput
from lanewise.program.interface import Ranges
from lanewise.shapes.sizes import Dim, larger, smaller


def side_ranges(ranges: Ranges, picture: PictureInput) -> Ranges:
    """The heights and the widths."""
    return ranges[-2:] if picture.channels_first else ranges[-3:-1]


def size_within(
    ranges: Ranges,
    picture: PictureInput,
    frame: HeightAndWidth,
    following: Callable[[HeightAndWidth], HeightAndWidth],
) -> HeightAndWidth:
    """It keeps the frame's proportions as far as the ranges allow. `following` gives the size without any."""
    heights, widths = side_ranges(ranges, picture)
    height, width = frame
    if not (picture.width or picture.height):
        frame = _scaled(height, heights, width, widths), _scaled(width, widths, height, heights)
    height, width = following(frame)
    return _nearest(heights, height), _nearest(widths, width)


def _scaled(side: Dim, sides: range, other: Dim, others: range) -> Dim:
    """Enlarged until both sides reach their ranges, and then shrunk until neither exceeds its own."""
    least, most = ((side * end + other // 2) // other for end in (others[0], others[-1]))
    return smaller(larger(larger(side, sides[0]), least), smaller(most, sides[-1]))


def _nearest(sides: range, side: Dim) -> Dim:
    if len(sides) == 1:
        return sides[0]
    steps = (smaller(larger(side, sides[0]), sides[-1]) - sides[0] + sides.step // 2) // sides.step
    return sides[0] + steps * sides.step
