"""The sweeps of the operators that choose elements."""

import math
from collections.abc import Iterator

from lanewise.graph.operators.ranking import BAD_THRESHOLD, Suppress, TopPositions, TruePositions
from lanewise.kernels.arguments import Address
from lanewise.kernels.ranking import (
    Compaction,
    CompactionArguments,
    Ranking,
    RankingArguments,
    Suppression,
    SuppressionArguments,
    kept_bytes,
)
from lanewise.kernels.support.tournament import tournament_bytes
from lanewise.lowering.calls import Sweep
from lanewise.lowering.rules.stages import PlacedNode
from lanewise.lowering.views import Buffer, View, fault_address
from lanewise.shapes.sizes import Dim, round_up
from lanewise.targets import CACHE_LINE
from lanewise.tuning import costs


def top_positions(placed: PlacedNode, op: TopPositions) -> Iterator[Sweep]:
    output, (input,), lanes = placed.views.output, placed.views.inputs, placed.target.lanes
    scratch = Buffer("scratch", tournament_bytes(input.shape[-1], input.dtype, lanes))
    rows, arguments = math.prod(input.shape[:-1]), _rows(output, input, Address(scratch, 0))
    cycles = rows * (input.shape[-1] // lanes * costs.TOURNAMENT_VECTOR + op.count * costs.TAKEN_ELEMENT)
    yield Sweep(Ranking(input.dtype, op.largest), arguments, (output, input), rows, 1, cycles)


def true_positions(placed: PlacedNode, op: TruePositions) -> Iterator[Sweep]:
    output, (flags,) = placed.views.output, placed.views.inputs
    arguments = CompactionArguments(output.address, flags.address, flags.shape[0])
    yield Sweep(Compaction(), arguments, (output, flags), items=1, unit=1, cycles=flags.shape[0])


def suppress(placed: PlacedNode, op: Suppress) -> Iterator[Sweep]:
    output, lanes = placed.views.output, placed.target.lanes
    boxes, scores, threshold, *labels = placed.views.inputs
    images, classes, length = scores.shape
    tournament = round_up(tournament_bytes(length, scores.dtype, lanes), CACHE_LINE)
    scratch = Buffer("scratch", tournament + kept_bytes(op.count, lanes))
    arguments = SuppressionArguments(
        rows=_rows(output, scores, Address(scratch, 0)),
        boxes=boxes.address,
        labels=(labels[0] if labels else scores).address,
        threshold=threshold.address,
        kept=Address(scratch, tournament),
        fault=fault_address(BAD_THRESHOLD),
        images=images,
        classes=classes,
    )
    rows = images * classes
    cycles = rows * (length // lanes * costs.TOURNAMENT_VECTOR + op.count * costs.TAKEN_ELEMENT)
    kernel = Suppression(op.inclusive, has_labels=bool(labels))
    yield Sweep(kernel, arguments, (output, scores, boxes, *labels), rows, 1, cycles)


def _rows(output: View, input: View, tournament: Address[Dim]) -> RankingArguments[Dim]:
    return RankingArguments(output.address, input.address, tournament, input.shape[-1], output.shape[-1])
