"""A stage's record, which depends on how its channels are cut and on what lives in scratch."""

from lanewise.graph.window import POINTWISE
from lanewise.kernels.arguments import Record
from lanewise.kernels.support.image import Extents, Images
from lanewise.lowering.calls import Stage
from lanewise.lowering.images import image_argument, rows_follow_on
from lanewise.lowering.views import View
from lanewise.shapes.sizes import Dim, round_up


def stage_record(
    stage: Stage,
    lanes: int,
    group_channels: Dim,
    held_input: View | None = None,
    held_output: View | None = None,
) -> Record:
    """A `held` view replaces the stage's own. It is in scratch, which holds only the current group."""
    input, output = held_input or stage.input, held_output or stage.output
    kernel, window, channels = stage.kernel, stage.window or POINTWISE, stage.channels
    if stage.groups > 1:
        group_channels = channels // stage.groups
        input_step, output_step = (
            input.step(1, input.shape[1] // stage.groups),
            output.step(1, group_channels),
        )
    else:
        channels = channels if kernel.epilogue.tail else round_up(channels, lanes)
        input_step = 0 if held_input or stage.mixes_channels else input.step(1, group_channels)
        output_step = 0 if held_output else output.step(1, group_channels)
    width = stage.output.shape[3]
    views = [output, input, *stage.operands, *stage.other_inputs]
    extents = Extents(
        width=width,
        channels=channels,
        group_channels=group_channels or channels,
        flat=int(stage.window == POINTWISE and rows_follow_on(views, width)),
        input_height=stage.input.shape[2],
        input_width=stage.input.shape[3],
        top=window.rows.before,
        left=window.columns.before,
    )
    operands = zip(stage.operands, kernel.epilogue.operands, strict=True)
    images = Images(
        extents=extents,
        output=image_argument(output, kernel.epilogue.output, output_step),
        operands=tuple(
            [image_argument(view, layout, view.step(1, group_channels)) for view, layout in operands]
        ),
        input=image_argument(input, kernel.input, input_step),
    )
    return kernel.encode(images, stage.arguments)
