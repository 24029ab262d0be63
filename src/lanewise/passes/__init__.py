"""Graph to graph, one rewrite a file. `optimise` has their order."""

from collections.abc import Callable
from functools import partial
from types import UnionType

from lanewise.graph.node import INT16, DType, Graph, Node
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.indexing import Take
from lanewise.graph.operators.movement import Gather, Reshape, Slice, Transpose
from lanewise.graph.operators.rowwise import Normalise, Softmax
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Pool
from lanewise.passes.keep_rounding import keep_rounding
from lanewise.passes.quantised import lower_quantisation
from lanewise.passes.quantised.gather_quantised import gather_quantised
from lanewise.passes.quantised.quantise_matrices import quantise_matrices
from lanewise.passes.recognise.attention import recognise_attention
from lanewise.passes.recognise.gelu import recognise_gelu
from lanewise.passes.recognise.rowwise import recognise_rowwise
from lanewise.passes.simplify.attach_epilogues import attach_epilogues
from lanewise.passes.simplify.convolve_before_upsampling import convolve_before_upsampling
from lanewise.passes.simplify.fill_lanes import fill_lanes
from lanewise.passes.simplify.fold_padding import fold_padding
from lanewise.passes.simplify.fold_scales import fold_scales
from lanewise.passes.simplify.fold_space_to_depth import fold_space_to_depth
from lanewise.passes.simplify.hoist_slices import hoist_slices
from lanewise.passes.simplify.join_heads import join_heads
from lanewise.passes.simplify.merge_maps import merge_maps
from lanewise.passes.simplify.merge_pointwise import merge_pointwise
from lanewise.passes.simplify.multiply_by_shares import multiply_by_shares
from lanewise.passes.simplify.normalise_channels import normalise_channels
from lanewise.passes.simplify.select_channels import select_channels
from lanewise.passes.simplify.separate_pools import separate_pools
from lanewise.passes.simplify.sink_transposes import Movable, sink_transposes
from lanewise.passes.simplify.weights_as_convolution import weights_as_convolution
from lanewise.passes.support.rewriting import Rewrite, rewrite

RuleGroup = dict[Rewrite, type | UnionType]

# These come first, while the arithmetic is still as the file spells it.
RECOGNISERS: tuple[RuleGroup, ...] = ({recognise_rowwise: Map | Softmax}, {recognise_attention: MatMul})
# Each group is one walk over the graph: its rules, and the operators that each is offered.
PIPELINE: tuple[RuleGroup, ...] = (
    {
        weights_as_convolution: MatMul,
        gather_quantised: Take,
        normalise_channels: Normalise,
        separate_pools: Pool,
        multiply_by_shares: Map,
        fill_lanes: Conv | ConvTranspose,
        sink_transposes: Transpose | Reshape | Movable,
    },
    {
        fold_padding: Conv | Pool,
        recognise_gelu: Map,
        fold_scales: Map,
        fold_space_to_depth: Conv,
        select_channels: Reshape | Gather | Slice,
    },
    {convolve_before_upsampling: Conv, merge_maps: Map},
    {merge_pointwise: Conv, attach_epilogues: Map},
)


def optimise(graph: Graph, storage: DType = INT16, quantises: Callable[[Node], bool] | None = None) -> Graph:
    """Quantised tensors come to be stored in the type `storage`.

    `quantises` says whether a product of two float tensors is to run on 16-bit integers.
    """
    for rules in RECOGNISERS:
        graph = rewrite(graph, rules)
    graph = lower_quantisation(keep_rounding(hoist_slices(graph)), storage)
    if quantises:
        graph = rewrite(graph, {partial(quantise_matrices, quantises): MatMul})
    for rules in PIPELINE:
        graph = rewrite(graph, rules)
    return join_heads(graph)
