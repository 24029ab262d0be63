"""Graph to graph, one rewrite a file."""

from lanewise.graph.node import Graph
from lanewise.passes.attach_epilogues import attach_epilogues
from lanewise.passes.convolve_before_upsampling import convolve_before_upsampling
from lanewise.passes.fill_lanes import fill_lanes
from lanewise.passes.fold_padding import fold_padding
from lanewise.passes.fold_scales import fold_scales
from lanewise.passes.fold_space_to_depth import fold_space_to_depth
from lanewise.passes.merge_maps import merge_maps
from lanewise.passes.rewriting import rewrite
from lanewise.passes.select_channels import select_channels
from lanewise.passes.separate_pools import separate_pools
from lanewise.passes.sink_transposes import sink_transposes
from lanewise.passes.weights_as_convolution import weights_as_convolution

# Each line is one walk over the graph, in which every node meets the line's rules in turn.
PIPELINE = (
    (weights_as_convolution, separate_pools, fill_lanes, sink_transposes),
    (fold_padding, fold_scales, fold_space_to_depth, select_channels),
    (convolve_before_upsampling, merge_maps),
    (attach_epilogues,),
)


def optimise(graph: Graph) -> Graph:
    for rules in PIPELINE:
        graph = rewrite(graph, rules)
    return graph
